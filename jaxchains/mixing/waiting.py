"""Upper bounds from couplings and strong stationary times, and the estimate from lagged couplings."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks, intervals
from jaxchains.checks import Times
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, pytree
from jaxchains.engine.reducer import Arrays, Reducer, Several
from jaxchains.engine.run import Outcome, Run
from jaxchains.ensemble.observers.hitting import NOT_HIT, FirstHit
from jaxchains.mixing import schedule
from jaxchains.mixing.kernels import Pair, Stopped, Waiting
from jaxchains.mixing.method import Found, Method, Question

_PILOT = 2048
_LEAST_TRIAL = 64  # steps, before pairs are said not to approach each other
_LAGGED_PAIRS, _LEAST_MOVERS = 2**14, 64
_MOST_GAPS = 2**14  # that are kept, to tell whether pairs draw closer
# So few chains are their own pilot, since another would take longer to compile than they do to run.
_FEW_CHAINS, _FEW_BYTES = 2**18, 2**23


@pytree
class FirstDone(FirstHit):
    since: Any

    def values(self, states: Waiting, t: Any) -> jax.Array:
        return states.done & (t >= self.since)

    def keep(self, memory: jax.Array, states: Waiting) -> PyTree:
        if states.gap is None or not self.per_chain:
            return memory, None
        return memory, jnp.where(memory == NOT_HIT, states.gap, 0)

    def digest(self, kept: PyTree) -> Arrays:
        return [*super().digest(kept[0])[:2], np.array([] if kept[1] is None else kept[1][:_MOST_GAPS], float)]


class Waits(NamedTuple):
    """`counts[i]` chains were done at `times[i]`. A pilot of pairs has `gaps`, which are 0 once met."""

    chains: int
    steps: int
    times: np.ndarray
    counts: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, outcome: Outcome) -> "Waits":
        times, counts, gaps = map(np.concatenate, zip(*outcome.digests, strict=True))
        order = np.argsort(times)
        return cls(outcome.chains, outcome.steps, times[order], counts[order], gaps)

    def left(self, t: Any) -> Any:
        """How many were still waiting after step t."""
        return self.chains - np.append(0, self.counts.cumsum())[np.searchsorted(self.times, t, "right")]


def _no_closer(gains: np.ndarray) -> bool:
    return len(gains) > 0 and not gains.mean() > 4 * gains.std() / math.sqrt(len(gains))


def _exploring(question: Question, kernel: Kernel, chains: int, lag: int = 0) -> Run:
    return question.run(kernel, FirstDone(None, True, np.int32(lag)), chains, resident=True)


def _wait(
    question: Question, run: Run, goal: float, limit: int, patience: int, lag: int = 0
) -> tuple[Waits, str | None]:
    """Run until at most `goal` chains are waiting. If they seem to wait in vain, say so."""
    kernel, gaps = run.job.kernel, dict[int, np.ndarray]()
    # A stopping time gives no sign that it draws near, and may come long after the chain has mixed.
    due = max(16 * patience, 4096) if isinstance(kernel, Stopped) else max(2 * patience, _LEAST_TRIAL)
    for steps in schedule.landmarks(limit):
        waits = Waits.of(run.advance(range(0), lag + steps, question.report))
        gaps[steps], half = waits.gaps, max(earlier for earlier in [0, *gaps] if 2 * earlier <= steps)
        left = waits.left(lag + steps)
        no_sign = steps >= due if isinstance(kernel, Stopped) else _no_closer(gaps[half] - waits.gaps)
        stalled = no_sign and left > max(goal, 0.9 * waits.left(lag + half))
        if left <= goal or (stalled and steps >= due):
            break
    return waits, kernel.advice if stalled and isinstance(kernel, Pair | Stopped) else None


class Wait(Method):
    """d(t) <= P(still waiting at t), with Clopper and Pearson's bound on that.

    Another method may add `guests`, which then observe the same chains at the `observed` times.
    """

    def __init__(self, question: Question, name: str, kernel: Kernel) -> None:
        self.name, self._question, self.kernel = name, question, kernel
        self.guests: list[Reducer] = []
        self.observed: Times = range(0)
        self._run: Run | None = None
        self._times: Times = range(0)

    def explore(self, limit: int, patience: int) -> int:
        question, kernel, chains = self._question, self.kernel, self._question.chains
        if self.guests or chains > min(_FEW_CHAINS, _FEW_BYTES // kernel.footprint):
            chains = min(chains, max(_PILOT, math.ceil(100 / question.eps)))
        run, goal, self._limit = _exploring(question, kernel, chains), chains * question.eps / 5, limit
        self._own_pilot = chains == question.chains and not self.guests
        if self._own_pilot:
            self._run, self._times = run, range(limit + 1) if question.times is None else question.times
        pilot, stalled = _wait(question, run, goal, limit, patience if question.times is None else limit)
        self._worthwhile, self._explored = bool(len(pilot.times)), pilot.steps
        self.advice = stalled if pilot.steps >= _LEAST_TRIAL else None
        if not self.advice and intervals.binomial_upper(0, question.chains, self.risk / (limit + 1)) > question.eps:
            self.advice = f"{question.chains:,} chains are too few to show a distance below {question.eps:g}. Run more."
        reached = pilot.times[pilot.left(pilot.times) <= goal]
        return int(reached[0]) if len(reached) else patience if stalled else limit

    def run(self, times: Times) -> None:
        if not self._worthwhile and not self.guests:
            self._run = None
            return
        question, self._times, last = self._question, times, int(times[-1])
        if self._run is None:
            own = FirstDone(None, False, np.int32(0))
            observer = Several([own, *self.guests]) if self.guests else own
            self._run = question.run(self.kernel, observer, question.chains, every_step=bool(self.guests))
        else:
            last = max(last, self._explored)
        self._run.advance(self.observed, last, question.report)

    def outcomes(self) -> list[Outcome]:
        """So far: its own, and then one for each guest."""
        outcome = self._run.so_far() if self._run else None
        if outcome is None or not self.guests:
            return [outcome] if outcome else []
        parts = zip(outcome.totals, zip(*outcome.digests, strict=True), strict=True)
        return [outcome._replace(totals=totals, digests=list(digests)) for totals, digests in parts]

    def found(self) -> Found | None:
        outcome = next(iter(self.outcomes()), None)
        if outcome is None or outcome.steps < self._times[0]:
            return None
        times = checks.listed(self._times[: bisect_right(self._times, outcome.steps)])
        shares = np.full(len(times), 1 / len(self._times))
        if self._own_pilot and self._question.times is None:  # the shares must not depend on a length that they chose
            shares = schedule.harmonic_shares(times, self._limit)
        # Shares of the risk only fall, so a count gives its best bound when it is first seen.
        left, first, where = np.unique(Waits.of(outcome).left(times), return_index=True, return_inverse=True)
        upper = intervals.binomial_upper(left, outcome.chains, self.risk * shares[first])
        return Found(outcome.chains, times, upper=upper[where])


def least_moving(chains: int) -> float:
    """The share of the chains in which a number must move, for enough lagged pairs to have felt it."""
    return min(1 / 4, _LEAST_MOVERS / min(chains, _LAGGED_PAIRS))


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


class Lagged(NamedTuple):
    """The estimate of Biswas, Jacob and Vanetti (2019): the mean of max(0, ceil((tau - lag - t) / lag))."""

    waits: Waits
    lag: int
    advice: str | None  # if the pairs stalled
    doubt: str | None = None  # why their meeting says nothing

    @classmethod
    def run(cls, question: Question, pairs: Callable[[int], Kernel], lag: int, limit: int) -> "Lagged":
        """With a lag near this one. No copy goes past step `limit`, which is at least 2."""
        # Copies of a periodic chain can meet only if its period divides the lag, and would then suggest that it mixes.
        lag = next(filter(_is_prime, itertools.count(lag)))
        if question.overrun is not None:
            limit = min(lag + question.overrun, checks.MAX_STEPS)
        elif 2 * lag > limit:
            lag = next(filter(_is_prime, range(limit // 2, 2, -1)), 1)
        run = _exploring(question, pairs(lag), min(question.chains, _LAGGED_PAIRS), lag)
        waits, advice = _wait(question, run, 0, limit - lag, lag, lag)
        return cls(waits, lag, advice if limit - lag >= _LEAST_TRIAL else None)

    @property
    def unmet(self) -> int:
        return int(self.waits.chains - self.waits.counts.sum())

    def curve(self, times: Any) -> np.ndarray:
        """Pairs that never met could add any amount, so with one of them it says nothing."""
        if self.unmet or self.doubt:
            return np.ones(np.shape(times))
        later = range(self.lag, int(self.waits.times[-1]) + 1, self.lag)
        return np.minimum(1, sum(self.waits.left(np.add(times, shift)) for shift in later) / self.waits.chains)

    def mixing_time(self, eps: float) -> float:
        if self.unmet or self.doubt:
            return math.inf
        return bisect_left(range(int(self.waits.times[-1])), True, key=lambda t: bool(self.curve(t) <= eps))

    def note(self, eps: float, limit_name: str) -> str:
        if self.doubt:
            return f"Lagged pairs give no estimate, since {self.doubt}."
        if not self.unmet:
            return (
                f"Pairs with a lag of {self.lag:,} suggest a mixing time of at most {self.mixing_time(eps):,}. That is "
                "an estimate and no bound: it cannot see wells that no chain visited."
            )
        cause = self.advice or f"Raise {limit_name}."
        return f"The lagged estimate is unresolved: {self.unmet:,} of {self.waits.chains:,} pairs never met. {cause}"
