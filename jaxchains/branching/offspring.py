"""The law of one individual's number of children, and its generating function f.

A probability s is held as x = log s, which keeps both s and 1 - s to full relative accuracy.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

NEGLIGIBLE = 2.0**-64  # less than a 64-bit draw can show
_ROUNDING = 4 * np.finfo(float).eps
_BATCH = 2**16  # terms evaluated at a time
_UNDERFLOW = 750  # exp(-750) is 0


@dataclass(frozen=True, eq=False)
class Offspring:
    """The possible numbers of children, rising, with their positive probabilities. Equal laws compare equal."""

    counts: np.ndarray
    probabilities: np.ndarray
    excess: float  # the mean less 1, kept apart since near criticality it has digits that the mean has not

    @classmethod
    def of(cls, counts: np.ndarray, weights: np.ndarray, mean: float = math.nan) -> "Offspring":
        """The law with these weights. A `mean` known by formula replaces the summed one if they agree."""
        counts = counts[weights > 0].astype(np.int64)
        probabilities = weights[weights > 0] / math.fsum(weights)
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
    def definition(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Without the last digits and the far tail, in which releases of SciPy differ. Growth magnifies the mean's."""
        shown = self.probabilities > NEGLIGIBLE
        return self.counts[shown], self.probabilities[shown].astype(np.float32), float(f"{self.mean:.13g}")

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
        listed = np.zeros(min(length, self.counts[-1] + 1))
        inside = self.counts < length
        listed[self.counts[inside]] = self.probabilities[inside]
        return listed

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The counts and their probabilities, without the tail that rounding hides in f(s) and in 1 - f(s)."""
        beyond = (self.counts * self.probabilities)[:0:-1].cumsum()
        kept = 1 + np.count_nonzero(beyond > 2.0**-60 * beyond[-1:])
        return self.counts[:kept].astype(float), self.probabilities[:kept]

    def log_pgf(self, x: ArrayLike) -> np.ndarray:
        """log f(exp x), for x from -inf to 0."""
        x = np.maximum(x, -1e4)  # not -inf, which times 0 is NaN
        counts, probabilities = self._terms
        # Later terms underflow at every x.
        kept = int(counts.searchsorted(_UNDERFLOW / (1e-20 - x.max(initial=-1e4))))
        if x.size > 1 and x.size * kept > _BATCH:
            return np.concatenate(list(map(self.log_pgf, np.array_split(x.ravel(), 2)))).reshape(x.shape)
        exponents = x.reshape(-1, 1) * counts[:kept]
        deficit = np.expm1(exponents) @ probabilities[:kept] - probabilities[kept:].sum()
        logs = np.log1p(np.maximum(deficit, -0.5))
        small = deficit <= -0.5
        with np.errstate(divide="ignore"):
            logs[small] = np.log(np.exp(exponents[small]) @ probabilities[:kept])
        return logs.reshape(x.shape)

    def _log_pgf_at(self, x: float) -> float:
        """The same for one number, without the cost of handling arrays."""
        counts, probabilities = self._terms
        if x * counts[-1] < -_UNDERFLOW:
            return float(self.log_pgf(x))
        exponents = x * counts
        deficit = np.expm1(exponents).dot(probabilities)
        return float(np.log1p(deficit) if deficit > -0.5 else np.log(np.exp(exponents).dot(probabilities)))

    def orbit(self, x: float, length: int) -> np.ndarray:
        """x, log_pgf(x), log_pgf(log_pgf(x)) and so on: `length` values."""
        counts, probabilities = self.counts.astype(float), self.probabilities
        near_zero = -0.05 / max(float(self._terms[0][-1]), 1)
        values = [x]
        with np.errstate(divide="ignore"):
            for _ in range(length - 1):
                # A long curve spends its time near 0, where a short series will do.
                if x > near_zero:
                    deficit = 0.0
                    for coefficient in self._taylor:
                        deficit = (deficit + coefficient) * x
                else:
                    exponents = counts * (x if x > -1e4 else -1e4)
                    deficit = float(np.expm1(exponents).dot(probabilities))
                x = math.log1p(deficit) if deficit > -0.5 else float(np.log(np.exp(exponents).dot(probabilities)))
                if x == values[-1]:
                    break
                values.append(x)
        orbit = np.full(length, x)
        orbit[: len(values)] = values
        return orbit

    @cached_property
    def _taylor(self) -> list[float]:
        """The coefficients of x^9 down to x in f(exp x)."""
        counts, probabilities = self._terms
        return [float(counts**power @ probabilities) / math.factorial(power) for power in range(9, 0, -1)]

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
        if self.counts[1] == 1 and self.probabilities[1] > 0.5:
            # Only children leave the root where it is, and would drown the digits of the others.
            others = np.delete(self.probabilities, 1)
            share = math.fsum(others)
            return Offspring(np.delete(self.counts, 1), others / share, self.excess / share).log_extinction

        def gap(y: float) -> float:
            """A convex function, which is 0 at y = 0 and at minus the log of the root."""
            if self.excess > 0.25:
                return self._log_pgf_at(-y) + y
            # E exp(-y (X - 1)) - 1, with the linear term taken out so that nothing cancels near criticality.
            return float(_expm1_less_linear(y * (1 - self.counts)) @ self.probabilities) - self.excess * y

        # Secants from above the root fall to it, and never pass it.
        y = -float(self.log_pgf(-math.inf))
        step = 1.0
        before, now = gap(y + 1), gap(y)
        while 0 < now < before:
            step *= now / (before - now)
            y -= step
            before, now = now, gap(y)
        return -y

    def tilted(self, x: float) -> "Offspring":
        """The law given that every child's line dies out, which each does with probability exp x."""
        factors = np.exp(max(x, -1e4) * (self.counts - self.counts[0]))
        return self if x == 0 else Offspring.of(self.counts, self.probabilities * factors)


def _expm1_less_linear(y: np.ndarray) -> np.ndarray:
    """exp(y) - 1 - y."""
    small = np.clip(y, -0.01, 0.01)
    series = small**2 * np.polyval([1 / math.factorial(power) for power in range(7, 1, -1)], small)
    return np.where(y == small, series, np.expm1(y) - y)
