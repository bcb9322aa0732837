"""An estimate of the distance from pairs in which one copy runs ahead of the other."""

import itertools
import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.run import RunState
from jaxchains.mixing.kernels import Pair
from jaxchains.mixing.method import Outlook
from jaxchains.mixing.waiting import WaitingMethod, WaitingState, Waits

_MOST_PAIRS = 2**14
_LEAST_MOVERS = 64


def least_moving(chains: int) -> float:
    """The share of the chains in which a number must move, for enough lagged pairs to have felt it."""
    return min(1 / 4, _LEAST_MOVERS / min(chains, _MOST_PAIRS))


@dataclass(frozen=True)
class LaggedPairs(WaitingMethod):
    """They give no bounds, and spend no risk. The limit must be at least 2."""

    pair: Pair

    def kernel_of(self, state: WaitingState) -> Kernel:
        return replace(self.pair, lag=np.int32(state.lag))

    def goal(self, state: WaitingState) -> float:
        return 0

    def init(self, stream: int, limit: int, patience: int) -> WaitingState:
        # Copies of a periodic chain can meet only if its period divides the lag, and would then suggest that it mixes.
        lag = next(filter(_is_prime, itertools.count(max(16, patience // 2))))
        if 2 * lag > limit:
            lag = next(filter(_is_prime, range(limit // 2, 2, -1)), 1)
        return WaitingState(stream, limit - lag, patience=lag, chains=min(self.request.chains, _MOST_PAIRS), lag=lag)

    def concluded(self, state: WaitingState, waits: Waits, is_stalled: bool) -> WaitingState:
        estimate = LaggedEstimate(waits, state.lag)
        steps = 0 if estimate.unmet else math.ceil(1.5 * estimate.mixing_time(self.request.eps))
        advice = self.advice_if_stalled(state, state.limit) if is_stalled else None
        return state._replace(run=RunState(), outlook=Outlook(min(steps, self.request.limit), advice=advice))

    def estimate(self, state: WaitingState) -> "LaggedEstimate | None":
        if state.outlook is None or state.waits is None:
            return None
        return LaggedEstimate(state.waits, state.lag, state.outlook.advice)


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


class LaggedEstimate(NamedTuple):
    """That of Biswas, Jacob and Vanetti (2019): the mean of max(0, ceil((tau - lag - t) / lag))."""

    waits: Waits
    lag: int
    advice: str | None = None  # if the pairs stalled
    doubt: str | None = None  # why their meeting says nothing

    @property
    def unmet(self) -> int:
        return int(self.waits.chains - self.waits.counts.sum())

    def curve(self, times: int | np.ndarray) -> np.ndarray:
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
