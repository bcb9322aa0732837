"""The verb `temper`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing import tuning
from jaxchains.annealing.problem import Problem, Setup
from jaxchains.annealing.tempered import Disorder, Tempering
from jaxchains.annealing.temperer import TemperState, TemperVerb
from jaxchains.annealing.warmup import Warmup
from jaxchains.driver.call import calling
from jaxchains.driver.identity import Subject
from jaxchains.driver.sweeping import SweepVerb
from jaxchains.engine.pytrees import PyTree, pytree, size_in_bytes
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers import Histogram, Moments
from jaxchains.ensemble.observers.states import LastStates
from jaxchains.ensemble.observers.tally import Tally

_MOST_DRAWS, _SAMPLE_BYTES = 1000, 2**26


@overload
def temper(problem: Problem, **options: Any) -> Tempering: ...
@overload
def temper(problem: Sequence[Problem], **options: Any) -> Disorder: ...
def temper(  # type: ignore[misc]
    problem: Problem | Sequence[Problem],
    *,
    beta: float = 1.0,
    chains: int = 64,
    sweeps: int = 2000,
    warmup: int | None = None,
    rungs: int | None = None,
    hottest: float | None = None,
    betas: ArrayLike | None = None,
    observe: Callable[..., PyTree] | Moments | Histogram | None = None,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    block: int | None = None,
    checkpoint: checks.FilePath | None = None,
) -> Tempering | Disorder:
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
    with calling("temper", locals()) as call:
        problems = list(problem) if isinstance(problem, Sequence) else [problem]
        if not problems or not all(isinstance(one, Problem) for one in problems):
            raise TypeError(
                f"temper takes an Ising, a Tour, a Landscape or a list of them, not {type(problem).__name__}."
            )
        chains = checks.whole("chains", chains, 1)
        sweeps = checks.whole("sweeps", sweeps, 4, checks.MAX_STEPS // 8)
        usual = max(256, min(sweeps // 2, 1024), sweeps // 8)
        warm = checks.whole("warmup", usual if warmup is None else warmup, 0, checks.MAX_STEPS // 2)
        first = problems[0].setup("temper")
        ladder = _first_ladder(problems[0], first, beta, rungs, hottest, betas)
        kept = _rounds_to_keep(draws, sweeps, chains * (size_in_bytes(first.state) + 8), len(problems))
        settings = {"chains": chains, "sweeps": sweeps, **call.settings}

        def temperer(number: int, earlier: Sequence[TemperState] = ()) -> TemperVerb:
            setup = problems[number].setup("temper") if number else first
            tuned = warm // 2 if betas is None and not number else 0
            return TemperVerb(
                engine=call.engine,
                stream=number,
                setup=setup,
                betas=np.append(earlier[0].warmup.betas[:-1].astype(float), ladder[-1]) if earlier else ladder,
                warmup=Warmup(tuned, warm - tuned, may_resize=rungs is None, is_patient=warmup is None),
                chains=chains,
                sweeps=sweeps,
                kept=kept,
                statistic=_statistic(observe, setup),
                settings={"model": repr(problems[number]), **settings},
            )

        def gather(runs: list[Tempering], complete: bool) -> Disorder:
            return Disorder(runs=runs, seed=call.seed, settings=settings, complete=complete)

        each = map(temperer, range(len(problems)))
        subjects = (Subject(one.setup.mover, LastStates(one.statistic, 0)) for one in each)
        steps = None if warmup is None else len(problems) * chains * (sweeps + warm)
        if isinstance(problem, Sequence):
            return call.drive(SweepVerb(len(problems), temperer, gather), problems, subjects, steps)
        return call.drive(temperer(0), problem, subjects, steps)


def _rounds_to_keep(draws: int | None, sweeps: int, draw_bytes: int, problems: int) -> np.ndarray:
    if draws is None:
        draws = max(4, min(_MOST_DRAWS, _SAMPLE_BYTES // draw_bytes))
    draws = min(checks.whole("draws", draws, 1), sweeps)
    checks.require_memory(2 * problems * draws * draw_bytes, "The samples", "Keep fewer with draws=.")
    return np.arange(1, draws + 1) * sweeps // draws


def _first_ladder(
    problem: Problem, setup: Setup, beta: float, rungs: int | None, hottest: float | None, betas: ArrayLike | None
) -> np.ndarray:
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


def _statistic(observe: object, setup: Setup) -> PyTree:
    if observe is None:
        return None
    model = Prepared(setup.mover, setup.state, setup.start, setup.params)
    if isinstance(observe, Histogram):
        return _Indicators(observe.bind(model).reducer)  # type: ignore[arg-type]
    if not isinstance(observe, Moments) and (not callable(observe) or inspect.isclass(observe)):
        raise TypeError(f"temper observes a function of the state, Moments(...) or Histogram(...), not {observe!r}.")
    statistic = observe.statistic if isinstance(observe, Moments) else observe
    return Moments(statistic or (lambda state: state)).bind(model).reducer.statistic  # type: ignore[attr-defined]
