"""The verb `tv_curve`."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.engine.progress import Progress
from jaxchains.engine.run import Outcome, Run, environment
from jaxchains.finite import evolution
from jaxchains.finite.chain import FiniteChain
from jaxchains.mixing import histograms, schedule
from jaxchains.mixing.curve import Curve
from jaxchains.mixing.histograms import Bounds
from jaxchains.results.interruption import keeping

_CHEAP = 2 * 10**9  # multiplications that an exact curve may always take


def tv_curve(
    chain: FiniteChain,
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
        chain: A `FiniteChain`.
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
    if not isinstance(chain, FiniteChain):
        raise TypeError(f"tv_curve takes a FiniteChain, not {type(chain).__name__}.")
    chains, seed = checks.whole("chains", chains, 2), checks.seed_or_fresh(seed)
    eps, risk = checks.fraction("eps", eps), 1 - checks.fraction("confidence", confidence)
    open_ended, cells = steps is None and times is None, 2 * len(chain)
    if open_ended:
        last = checks.whole("max_steps", max_steps, 0, checks.MAX_STEPS)
        stretches = schedule.open_ended(last, risk, cells)
    else:
        last, chosen = checks.observation_times(steps, times)
        rows = len(chosen)
        checks.require_memory(100 * rows, f"A curve of {rows:,} steps", "Choose fewer with times=.")
        last, stretches = int(chosen[-1]), schedule.fixed(chosen, risk, cells)

    notes = []
    if start is None and start_law is None:
        start = chain.worst_start(eps)
        notes.append(f"The start is the worst one: no state takes longer to come within {eps:g}.")
    model, law = chain.prepare(start, start_law), chain.law_at_start(start, start_law)
    ending = chain.recurrence.only_class(law)
    target, period = chain.recurrence.law(ending), chain.recurrence.period(ending)
    if (classes := len(chain.recurrence.classes)) > 1:
        notes.append(
            f"The chain has {classes:,} recurrent classes. The target is the law of the one this start reaches."
        )
    stuck = period > 1 and law[chain.recurrence.classes[ending]].max() == 1 and eps < 1 - 1 / period
    if period > 1:
        notes.append(f"The chain has period {period}, so from a recurrent state it never mixes. (P + I) / 2 does.")

    settings = {"model": repr(chain), "start": model.start, "chains": chains, **environment()}
    settings |= {"max_steps": last} if open_ended else {"steps": last}
    streamed = not open_ended and rows * cells <= schedule.MOST_CELLS
    observer = histograms.HalvesTally(None, cells, ())
    run: Run | None = None
    parts: list[tuple[np.ndarray, Bounds]] = []

    def bounds_of(outcome: Outcome) -> tuple[np.ndarray, Bounds]:
        return outcome.times, histograms.bounds(outcome.totals[0].reshape(-1, 2, len(chain)), target, stretch.risk)

    def curve(used: int, complete: bool) -> Curve:
        observed = np.concatenate([part[0] for part in parts])
        return Curve(
            times=observed,
            **histograms.tightened([part[1] for part in parts])._asdict(),
            exact=_exact(chain, law, target, observed, used),
            start=model.start,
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
            parts.append(bounds_of(outcome))
        return curve(outcome.chains if outcome else chains, False) if parts else None

    with keeping(partial_curve), Progress(None if open_ended else chains * last, progress) as report:
        every_step = times is None
        run = Run(
            model.kernel,
            observer,
            chains=chains,
            seed=seed,
            resident=not streamed,
            every_step=every_step,
            workers=workers,
        )
        for stretch in stretches:
            parts.append(bounds_of(run.advance(stretch.times, int(stretch.times[-1]), report)))
            settled = any(part[1].upper.min() <= eps for part in parts)
            # Once no lower bound is above eps, only more chains could say more.
            starved = histograms.noise_floor(target, chains, stretch.risk) > eps
            exhausted = starved and parts[-1][1].lower[-1] <= eps
            if open_ended and stretch.ends_stage and (settled or exhausted or stuck):
                break
        if not settled and not stuck:
            notes.append(
                f"{chains:,} chains are too few to show a distance below {eps:g} on {len(chain):,} states. Run more."
                if starved
                else f"Not settled by step {parts[-1][0][-1]:,}. Raise {'max_steps' if open_ended else 'steps'}."
            )
        return curve(chains, True)


def _exact(
    chain: FiniteChain, law: np.ndarray, target: np.ndarray, times: np.ndarray, chains: int
) -> np.ndarray | None:
    """The exact curve, if it costs little or no more than the run did."""
    matrix = chain.matrix
    if evolution.cost_of_laws_at(matrix, times) > max(_CHEAP, chains * int(times[-1])):
        return None
    return np.array([evolution.distance(later, target) for later in evolution.laws_at(matrix, law, times.tolist())])
