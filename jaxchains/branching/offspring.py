"""The law of one individual's number of children, and its generating function f.

A probability s is held as x = log s, which keeps both s and 1 - s to full relative accuracy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

_ROUNDING = 4 * np.finfo(float).eps
_BATCH = 2**18  # terms evaluated at a time


@dataclass(frozen=True, eq=False)
class Offspring:
    """The possible numbers of children, rising, with their positive probabilities. Equal laws compare equal."""

    counts: np.ndarray
    probabilities: np.ndarray
    excess: float  # the mean less 1, kept apart since near criticality it has digits that the mean has not

    @classmethod
    def of(cls, counts: np.ndarray, weights: np.ndarray, mean: float = math.nan) -> "Offspring":
        """The law with these weights. A `mean` known by formula replaces the summed one if they agree."""
        counts, probabilities = counts[weights > 0].astype(np.int64), weights[weights > 0] / math.fsum(weights)
        counts.flags.writeable = probabilities.flags.writeable = False
        excess = math.fsum((counts - 1) * probabilities)
        if math.isclose(mean, 1 + excess, rel_tol=1e-13):
            excess = mean - 1
        # Rounding must not decide the regime of a law such as [0.4, 0.3, 0.2, 0.1].
        critical = abs(excess) <= _ROUNDING * (abs(counts - 1) @ probabilities)
        return cls(counts, probabilities, 0.0 if critical else excess)

    @cached_property
    def _contents(self) -> tuple[bytes, bytes, float]:
        return self.counts.tobytes(), self.probabilities.tobytes(), self.excess

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Offspring) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)

    @property
    def mean(self) -> float:
        return 1 + self.excess if self.excess > -0.75 else float(self.counts @ self.probabilities)

    @property
    def variance(self) -> float:
        return float((self.counts - self.mean) ** 2 @ self.probabilities)

    @property
    def regime(self) -> str:
        return "subcritical" if self.excess < 0 else "supercritical" if self.excess else "critical"

    def coefficients(self, length: int) -> np.ndarray:
        """The probabilities of 0, 1, 2, ... children: the first `length`, or all if they are fewer."""
        listed, inside = np.zeros(min(length, self.counts[-1] + 1)), self.counts < length
        listed[self.counts[inside]] = self.probabilities[inside]
        return listed

    def log_pgf(self, x: ArrayLike) -> np.ndarray:
        """log f(exp x), for x from -inf to 0."""
        x = np.asarray(x, float)
        if x.size > 1 and x.size * len(self.counts) > _BATCH:
            return np.concatenate(list(map(self.log_pgf, np.array_split(x.ravel(), 2)))).reshape(x.shape)
        exponents = np.maximum(x, -1e4)[..., None] * self.counts  # not -inf, which times 0 is NaN
        with np.errstate(divide="ignore"):
            deficit = np.maximum(np.expm1(exponents) @ self.probabilities, -0.5)
            return np.where(deficit > -0.5, np.log1p(deficit), np.log(np.exp(exponents) @ self.probabilities))

    def orbit(self, x: float, length: int) -> np.ndarray:
        """x, log_pgf(x), log_pgf(log_pgf(x)) and so on: `length` values."""
        values, counts = np.empty(length), self.counts.astype(float)
        for index in range(length):
            values[index] = x
            # The usual branch of log_pgf, on a scalar: a long curve spends its time here.
            deficit = np.expm1(max(x, -1e4) * counts) @ self.probabilities
            x = math.log1p(deficit) if deficit > -0.5 else float(self.log_pgf(x))
            if x == values[index]:
                values[index:] = x
                break
        return values

    def iterated(self, x: ArrayLike, times: int) -> np.ndarray:
        """`log_pgf` applied so many times."""
        distinct, where = np.unique(x, return_inverse=True)
        for _ in range(times):
            before, distinct = distinct, self.log_pgf(distinct)
            if (before == distinct).all():
                break
        return distinct[where].reshape(np.shape(x))

    @cached_property
    def log_extinction(self) -> float:
        """The log of the least root of f(s) = s."""
        if self.counts[0]:
            return -math.inf
        if self.excess <= 0:
            return 0.0

        def below_root(y: float) -> bool:
            if self.excess > 1:
                return bool(self.log_pgf(-y) < -y)
            # E exp(-y (X - 1)) = 1, with the linear term taken out so that nothing cancels near criticality.
            return bool(_expm1_less_linear(y * (1 - self.counts)) @ self.probabilities < self.excess * y)

        return -threshold(below_root, -math.log(self.probabilities[0]))

    def tilted(self, x: float) -> "Offspring":
        """The law given that every child's line dies out, which each does with probability exp x."""
        factors = np.exp(max(x, -1e4) * (self.counts - self.counts[0]))
        return self if x == 0 else Offspring.of(self.counts, self.probabilities * factors)


def threshold(holds: Callable[[float], bool], high: float, low: float = 1e-150, accuracy: float = 0) -> float:
    """The point of (low, high] at which `holds` stops being true, to a relative accuracy however small it is."""
    while low * (1 + accuracy) < (middle := math.sqrt(low * high)) < high:
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high


def _expm1_less_linear(y: np.ndarray) -> np.ndarray:
    """exp(y) - 1 - y."""
    small = np.clip(y, -0.01, 0.01)
    series = small**2 * np.polyval([1 / math.factorial(power) for power in range(7, 1, -1)], small)
    return np.where(y == small, series, np.expm1(np.minimum(y, 700)) - y)
