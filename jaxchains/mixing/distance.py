"""The verb `tv_curve`."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.annealing.problem import AtBeta
from jaxchains.engine.progress import Progress
from jaxchains.engine.run import Outcome, Run, environment
from jaxchains.finite.chain import FiniteChain
from jaxchains.mixing import histograms, schedule
from jaxchains.mixing.curve import Curve
from jaxchains.mixing.histograms import Bounds
from jaxchains.mixing.targets import target_of
from jaxchains.results.interruption import keeping, verb


@verb
def tv_curve(
    chain: FiniteChain | AtBeta,
    *,
    chains: int = 100_000,
    steps: int | None = None,
    start: Any = None,
    start_law: Any = None,
    times: Any = None,
    eps: float = 0.25,
    max_steps: int = 100_000,
    confidence: float = 0.99,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
) -> Curve:
    """Bound the total-variation distance from stationarity at each step, and so the mixing time.

    Args:
        chain: A `FiniteChain`, or `problem.at(beta)` for an `Ising` of up to 20 spins.
        chains: How many copies to run. The bounds narrow as 1 / sqrt(chains).
        steps: How long to run. With neither this nor `times`, the run goes on until the mixing time is
            settled, cannot be, or exceeds `max_steps`.
        start: A label. With neither this nor `start_law`, the state with the longest mixing time.
        start_law: Probabilities in state order or by label.
        times: The steps at which to bound the distance; by default every one, from 0.
        eps: The distance that counts as mixed, for choosing the start and when to stop.
        confidence: The probability that all the bounds hold together.
        seed, progress, workers: As for `simulate`.
    """
    chains, seed = checks.whole("chains", chains, 2), checks.seed_or_fresh(seed)
    eps, risk = checks.fraction("eps", eps), 1 - checks.fraction("confidence", confidence)
    open_ended = steps is None and times is None
    if open_ended:
        last = checks.whole("max_steps", max_steps, 0, checks.MAX_STEPS)
    else:
        chosen = checks.observation_times(steps, times)[1]
        checks.require_memory(100 * len(chosen), f"A curve of {len(chosen):,} steps", "Choose fewer with times=.")
        last = int(chosen[-1])
    target = target_of(chain, start, start_law, eps)
    states, notes = len(target.law), list(target.notes)
    stretches = schedule.open_ended(last, risk, 2 * states) if open_ended else schedule.fixed(chosen, risk, 2 * states)
    streamed = not open_ended and len(chosen) * 2 * states <= schedule.MOST_CELLS
    settings = {"model": repr(chain), "start": target.model.start, "chains": chains, **environment()}
    settings |= {"max_steps": last} if open_ended else {"steps": last}
    run: Run | None = None
    parts: list[tuple[np.ndarray, Bounds]] = []

    def record(outcome: Outcome) -> np.ndarray:
        """Add an outcome's bounds to the curve, and return the latest law that it saw."""
        halves = outcome.totals[0].reshape(-1, 2, states)
        parts.append((outcome.times, histograms.bounds(halves, target.law, stretch.risk)))
        return halves[-1].sum(axis=0) / outcome.chains

    def curve(used: int, complete: bool) -> Curve:
        observed = np.concatenate([part[0] for part in parts])
        return Curve(
            times=observed,
            **histograms.tightened([part[1] for part in parts])._asdict(),
            exact=target.exact(observed, used),
            start=target.model.start,
            chains=used,
            confidence=float(confidence),
            eps=eps,
            notes=notes,
            seed=seed,
            settings=settings,
            complete=complete,
        )

    def partial_curve() -> Curve | None:
        outcome = run.so_far() if run else None
        if outcome and len(outcome.times) and not (parts and outcome.times[0] <= parts[-1][0][-1]):
            record(outcome)
        return curve(outcome.chains if outcome else chains, False) if parts else None

    with keeping(partial_curve), Progress(None if open_ended else chains * last, progress) as report:
        observer = histograms.HalvesTally(target.position, 2 * states, ())
        options: dict[str, Any] = {"resident": not streamed, "every_step": times is None, "workers": workers}
        run, settled = Run(target.model.kernel, observer, chains=chains, seed=seed, **options), False
        for stretch in stretches:
            latest = record(run.advance(stretch.times, int(stretch.times[-1]), report))
            bounds = parts[-1][1]
            settled |= bool(bounds.upper.min() <= eps)
            stuck = target.floor(latest, chains) > eps
            # Once no lower bound is above eps, only more chains could say more.
            starved = histograms.noise_floor(target.law, chains, stretch.risk) > eps
            if open_ended and stretch.ends_stage and (settled or stuck or (starved and bounds.lower[-1] <= eps)):
                break
        if not settled and not stuck:
            notes.append(
                f"{chains:,} chains are too few to show a distance below {eps:g} on {states:,} states. Run more."
                if starved
                else f"Not settled by step {parts[-1][0][-1]:,}. Raise {'max_steps' if open_ended else 'steps'}."
            )
        return curve(chains, True)
