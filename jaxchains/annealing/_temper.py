"""The verb `temper`."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks
from jaxchains.annealing import tuning
from jaxchains.annealing.climb import Climb, stages
from jaxchains.annealing.measurement import Measurement
from jaxchains.annealing.problem import Problem, Setup
from jaxchains.annealing.tempered import Disorder, Tempering
from jaxchains.engine.pytrees import PyTree, pytree, size_in_bytes
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers import Histogram, Moments
from jaxchains.ensemble.observers.tally import Tally

_MOST_DRAWS, _SAMPLE_BYTES = 1000, 2**26


def temper(
    problem: Problem | Sequence[Problem],
    *,
    beta: float = 1.0,
    chains: int = 64,
    sweeps: int = 2000,
    warmup: int | None = None,
    rungs: int | None = None,
    hottest: float | None = None,
    betas: Any = None,
    observe: Any = None,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Any:
    """Sample with weight exp(-beta x cost) by parallel tempering, and return a `Tempering`.

    Args:
        problem: An `Ising`, a `Tour` or a `Landscape`. A list, such as the samples of a spin glass, shares the
            ladder that is tuned on the first, and gives a `Disorder`.
        beta: Of the target.
        chains: Independent ladders. The errors come from their spread.
        sweeps: Measured rounds, each a sweep at every rung and then swaps.
        warmup: Rounds before those. By default an eighth to a half of `sweeps`, and more if the ladders
            have not settled.
        rungs: How many; by default about twice the communication barrier.
        hottest: The least beta. By default 0, or beta / 256 for a `Landscape` with no reference.
        betas: A rising ladder to use as it is, in place of `beta`, `rungs` and `hottest`.
        observe: A JAX function of the state, `Moments` or a `Histogram`, to be averaged at every rung.
        draws: Samples to keep from each ladder; by default up to 1,000, or what fits in 64 MB.
        seed, progress, workers, block, checkpoint: As for `simulate`.
    """
    problems = list(problem) if isinstance(problem, Sequence) else [problem]
    if not problems or not all(isinstance(one, Problem) for one in problems):
        raise TypeError(f"temper takes an Ising, a Tour, a Landscape or a list of them, not {type(problem).__name__}.")
    chains, seed = checks.whole("chains", chains, 1), checks.seed_or_fresh(seed)
    sweeps = checks.whole("sweeps", sweeps, 4, checks.MAX_STEPS // 8)
    usual = max(256, min(sweeps // 2, 1024), sweeps // 8)
    warm = checks.whole("warmup", usual if warmup is None else warmup, 0, checks.MAX_STEPS // 2)
    setup = problems[0].setup("temper")
    ladder = _first_ladder(problems[0], setup, beta, rungs, hottest, betas)
    draw_bytes = chains * (size_in_bytes(setup.state) + 8)
    draws = max(4, min(_MOST_DRAWS, _SAMPLE_BYTES // draw_bytes)) if draws is None else checks.whole("draws", draws, 1)
    kept = np.arange(1, min(draws, sweeps) + 1) * sweeps // min(draws, sweeps)
    checks.require_memory(2 * len(problems) * len(kept) * draw_bytes, "The samples", "Keep fewer with draws=.")
    settings = {"chains": chains, "sweeps": sweeps, **environment()}
    finished: list[Tempering] = []
    measuring: Measurement | None = None

    def result() -> Tempering | Disorder | None:
        runs = finished or list(filter(None, [measuring.result(False) if measuring else None]))
        if not isinstance(problem, Sequence) or not runs:
            return runs[0] if runs else None
        return Disorder(runs=runs, seed=seed, settings=settings, complete=len(finished) == len(problems))

    with (
        keeping(result),
        Progress(None if warmup is None else len(problems) * chains * (sweeps + warm), progress) as report,
    ):
        for stream, one in enumerate(problems):
            setup = one.setup("temper") if stream else setup
            options = {"chains": chains, "seed": seed, "stream": stream, "workers": workers}
            climb = Climb(setup.mover, ladder, _statistic(observe, setup), report, **options)
            tuned = warm // 2 if betas is None and not stream else 0
            climb.tune(tuned, resize=rungs is None)
            climb.settle(warm - tuned, patient=warmup is None)
            if not stream:
                ladder = np.append(climb.betas[:-1].astype(float), ladder[-1])
            measuring = Measurement(setup, ladder, climb.warmup, seed, {"model": repr(one), **settings})
            for half, planned in enumerate((stages(0, sweeps // 2), stages(sweeps // 2, sweeps))):
                for done, length in resumable(planned, climb, measuring):
                    measuring.add(half, *climb.stage(length, kept[(kept > done) & (kept <= done + length)] - done))
            finished += filter(None, [measuring.result(True)])
        return result()


def _first_ladder(problem: Problem, setup: Setup, beta: Any, rungs: Any, hottest: Any, betas: Any) -> np.ndarray:
    proper = setup.log_reference_mass is not None
    if betas is not None:
        ladder = np.array([checks.real("Each of betas", value, 0) for value in np.atleast_1d(betas)])
        if len(ladder) < 2 or (np.diff(ladder) <= 0).any():
            raise ValueError(f"betas must be two or more rising values, not {betas!r}.")
    else:
        beta = checks.real("beta", beta, 0)
        hottest = (0.0 if proper else beta / 256) if hottest is None else checks.real("hottest", hottest, 0)
        if hottest >= beta:
            raise ValueError(f"beta must be above that of the hottest rung, {hottest:g}, and is {beta:g}.")
        rungs = tuning.rungs_for(problem.barrier(beta)) if rungs is None else rungs
        count = checks.whole("rungs", rungs, 2, tuning.MOST_RUNGS)
        ladder = np.geomspace(hottest, beta, count) if hottest else beta * np.linspace(0, 1, count) ** 2
    if ladder[0] == 0 and not proper:
        raise ValueError("With no reference, the law at beta 0 may be improper. Give reference=, or start above 0.")
    return ladder


@pytree
class _Indicators:
    """A histogram as a statistic: which bin a state is in. A value outside them all is NaN."""

    tally: Tally

    @property
    def footprint(self) -> int:
        return self.tally.footprint

    def __call__(self, states: PyTree) -> jax.Array:
        bins = self.tally.bin_of(self.tally.values(states, 0), None)[..., None]  # type: ignore[arg-type]
        return jnp.where(bins < self.tally.bins, bins == jnp.arange(self.tally.bins, dtype=jnp.uint32), jnp.nan)


def _statistic(observe: Any, setup: Setup) -> Any:
    if observe is None:
        return None
    model = Prepared(setup.mover, setup.state, setup.start, setup.params)
    if isinstance(observe, Histogram):
        return _Indicators(observe.bind(model).observer)  # type: ignore[arg-type]
    if not isinstance(observe, Moments) and (not callable(observe) or inspect.isclass(observe)):
        raise TypeError(f"temper observes a function of the state, Moments(...) or Histogram(...), not {observe!r}.")
    statistic = observe.statistic if isinstance(observe, Moments) else observe
    return Moments(statistic or (lambda state: state)).bind(model).observer.statistic  # type: ignore[attr-defined]
