"""Upper bounds from couplings and strong stationary times, and the estimate from lagged couplings."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks, intervals
from jaxchains.checks import Times
from jaxchains.engine.protocols import Arrays, Kernel, PyTree, pytree
from jaxchains.engine.run import Outcome, Run
from jaxchains.ensemble.observers.hitting import NOT_HIT, FirstHit
from jaxchains.mixing import schedule
from jaxchains.mixing.method import Found, Method, Question
from jaxchains.mixing.waits import Pair, Waiting

_PILOT = 2048
_LAGGED_PAIRS = 2**14
_APART = (
    "do not approach each other under shared random numbers. Unless the chain is periodic or has separate wells, "
    "a coupled_step= on a Chain can draw them together"
)


@pytree
class FirstDone(FirstHit):
    since: Any

    def values(self, states: Waiting, t: Any) -> jax.Array:
        return states.done & (t >= self.since)

    def keep(self, memory: jax.Array, states: Waiting) -> PyTree:
        return memory, None if states.gap is None else jnp.where(memory == NOT_HIT, states.gap, 0)

    def digest(self, kept: PyTree) -> Arrays:
        gaps = kept[1] if self.per_chain and kept[1] is not None else []
        return [*super().digest(kept[0])[:2], np.array(gaps, float)]


class Waits(NamedTuple):
    """`counts[i]` chains were done at `times[i]`. A pilot of pairs has `gaps`, which are 0 once met."""

    chains: int
    times: np.ndarray
    counts: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> "Waits":
        times, counts, gaps = map(np.concatenate, zip(*outcome.digests, strict=True))
        order = np.argsort(times)
        return cls(outcome.chains, times[order], counts[order], gaps)

    def left(self, t: Any) -> Any:
        """How many were still waiting after step t."""
        return self.chains - np.append(0, self.counts.cumsum())[np.searchsorted(self.times, t, "right")]


def _no_closer(gains: np.ndarray) -> bool:
    return len(gains) > 0 and not gains.mean() > 4 * gains.std() / math.sqrt(len(gains))


def _wait(
    question: Question, kernel: Kernel, chains: int, goal: float, limit: int, patience: int, lag: int = 0
) -> tuple[Waits, bool]:
    """Run until at most `goal` chains are waiting. Also says whether they stalled: neither met nor drew closer."""
    run = question.run(kernel, FirstDone(None, True, np.int32(lag)), chains, resident=True)
    gaps: dict[int, np.ndarray] = {}
    for steps in schedule.landmarks(limit):
        waits = Waits.of(run.advance(range(0), lag + steps, question.report))
        gaps[steps], half = waits.gaps, max(earlier for earlier in [0, *gaps] if 2 * earlier <= steps)
        left = waits.left(lag + steps)
        stalled = left > max(goal, 0.9 * waits.left(lag + half)) and _no_closer(gaps[half] - waits.gaps)
        if left <= goal or (stalled and steps >= max(2 * patience, 64)):
            break
    return waits, bool(stalled)


class Wait(Method):
    """d(t) <= P(still waiting at t), with Clopper and Pearson's bound on that."""

    def __init__(self, question: Question, name: str, kernel: Kernel) -> None:
        self.name, self._question, self._kernel = name, question, kernel
        self._run: Run | None = None

    def explore(self, limit: int, patience: int) -> int:
        question, kernel = self._question, self._kernel
        chains = min(question.chains, max(_PILOT, math.ceil(100 / question.eps)))
        goal = chains * question.eps / 5
        pilot, stalled = _wait(question, kernel, chains, goal, limit, patience if question.times is None else limit)
        self._worthwhile = bool(len(pilot.times))
        if stalled and self.name == "coupling":
            given = isinstance(kernel, Pair) and kernel.coupled
            self.advice = f"The pairs {'of coupled_step= do not approach each other' if given else _APART}."
        elif stalled:
            self.advice = "The top and bottom states do not approach each other."
        elif 1 - intervals.binomial_lower(question.chains, question.chains, self.risk / (limit + 1)) > question.eps:
            self.advice = f"{question.chains:,} chains are too few to show a distance below {question.eps:g}. Run more."
        reached = pilot.times[pilot.left(pilot.times) <= goal]
        return int(reached[0]) if len(reached) else patience if stalled else limit

    def run(self, times: Times) -> None:
        if self._worthwhile:
            question, self._times = self._question, checks.listed(times)
            self._run = question.run(self._kernel, FirstDone(None, False, np.int32(0)), question.chains)
            self._run.advance(range(0), int(times[-1]), question.report)

    def found(self) -> Found | None:
        outcome = self._run.so_far() if self._run else None
        if outcome is None or outcome.steps < self._times[0]:
            return None
        times, chains = self._times[self._times <= outcome.steps], outcome.chains
        done, where = np.unique(chains - Waits.of(outcome).left(times), return_inverse=True)
        return Found(
            chains, times, upper=1 - intervals.binomial_lower(done, chains, self.risk / len(self._times))[where]
        )


class Lagged(NamedTuple):
    """The estimate of Biswas, Jacob and Vanetti (2019): the mean of max(0, ceil((tau - lag - t) / lag))."""

    waits: Waits
    lag: int
    stalled: bool

    @classmethod
    def run(cls, question: Question, pairs: Callable[[int], Kernel], lag: int, limit: int) -> "Lagged":
        # Copies of a periodic chain can meet only if its period divides the lag, and would then suggest that it mixes.
        lag = next(n for n in itertools.count(lag) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
        chains, limit = min(question.chains, _LAGGED_PAIRS), min(limit, checks.MAX_STEPS - lag)
        waits, stalled = _wait(question, pairs(lag), chains, 0, limit, lag, lag)
        return cls(waits, lag, stalled)

    @property
    def unmet(self) -> int:
        return int(self.waits.chains - self.waits.counts.sum())

    def curve(self, times: Any) -> np.ndarray:
        """Pairs that never met could add any amount, so with one of them it says nothing."""
        if self.unmet:
            return np.ones(np.shape(times))
        later = range(self.lag, int(self.waits.times[-1]) + 1, self.lag)
        return np.minimum(1, sum(self.waits.left(np.add(times, shift)) for shift in later) / self.waits.chains)

    def mixing_time(self, eps: float) -> float:
        if self.unmet:
            return math.inf
        return bisect_left(range(int(self.waits.times[-1])), True, key=lambda t: bool(self.curve(t) <= eps))

    def note(self, eps: float) -> str:
        if not self.unmet:
            return (
                f"Pairs with a lag of {self.lag:,} suggest a mixing time of at most {self.mixing_time(eps):,}. That is "
                "an estimate and no bound: it cannot see wells that no chain visited."
            )
        cause = f"They {_APART}" if self.stalled else "Raise max_steps"
        return f"The lagged estimate is unresolved: {self.unmet:,} of {self.waits.chains:,} pairs never met. {cause}."
