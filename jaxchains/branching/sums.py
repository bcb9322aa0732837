"""The exact laws of the children of n parents, for enough n that their binary digits make up all the others.

Numbers of children are counted in steps from the likeliest one: children = mode + step x Y.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxchains.branching.laws import MOST_VALUES, NEGLIGIBLE
from jaxchains.branching.normal import Cumulants
from jaxchains.branching.offspring import Offspring

LARGEST = 10**18  # a size; the sum of a few still fits in 64 bits
_LEVEL_ROWS, _LEVEL_VALUES, _ALL_VALUES = 256, 2**15, 2**22
# Errors of the normal expansion: the one at which tables stop, and the most that will do once they are full.
_AIM, _TOLERATED = 1e-8, 1e-5
_PEAK = 256


class Row(NamedTuple):
    """The law of a sum of Y's, from its `least` value on."""

    least: int
    law: np.ndarray

    def plus(self, other: "Row") -> "Row":
        return Row(self.least + other.least, _convolved(self.law, other.law)).trimmed()

    def trimmed(self) -> "Row":
        first, dropped = (int(law.cumsum().searchsorted(NEGLIGIBLE)) for law in (self.law, self.law[::-1]))
        law = self.law[first : len(self.law) - dropped]
        return Row(self.least + first, law / law.sum())


class Sums(NamedTuple):
    """`levels[i][d]` is the row of d x 2^`shifts[i]` parents. Together they cover fewer than 2^`shifts[-1]`."""

    mode: int
    step: int
    levels: list[list[Row]]
    shifts: list[int]
    cumulants: Cumulants
    normal: bool  # whether the normal expansion was found good from there on


@lru_cache(maxsize=16)
def sums_of(offspring: Offspring, parents: int) -> Sums:
    """Rows for up to so many parents. They stop sooner where the normal expansion takes over, or at a memory limit."""
    mode = int(offspring.counts[offspring.probabilities.argmax()])
    step = int(np.gcd.reduce(offspring.counts - mode)) or 1
    values = (offspring.counts - mode) // step
    if (width := values[-1] - values[0] + 1) > MOST_VALUES:
        raise ValueError(f"These offspring spread over {width:,} values, and {MOST_VALUES:,} can be simulated.")
    cumulants = Cumulants.of(values.astype(float), offspring.probabilities)
    nobody, one = Row(0, np.ones(1)), Row(int(values[0]), np.bincount(values - values[0], offspring.probabilities))
    levels, shifts = [[nobody, one.trimmed()]], [0, 1]
    while True:
        rows, covered = levels[-1], 1 << shifts[-1]
        following = rows[-1].plus(rows[1])
        error = cumulants.error(covered, *following)
        overflows = 2 * covered * int(offspring.counts[-1]) > LARGEST
        full = overflows or sum(map(_values, levels)) + 2 * len(following.law) > _ALL_VALUES
        if covered > parents or error < _AIM or full:
            return Sums(mode, step, levels, shifts, cumulants, error < (_TOLERATED if full else _AIM))
        # One more binary digit of the number of parents: in this level while it is small, or else in a new one.
        if len(rows) < _LEVEL_ROWS and _values(rows) < _LEVEL_VALUES:
            rows.append(following)
            while len(rows) << shifts[-2] < 2 * covered:
                rows.append(rows[-1].plus(rows[1]))
            shifts[-1] += 1
        else:
            levels.append([nobody, following])
            shifts.append(shifts[-1] + 1)


def _values(rows: list[Row]) -> int:
    return sum(len(row.law) for row in rows)


def _convolved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if len(first) * len(second) <= 2**24 or min(len(first), len(second)) <= _PEAK:
        return np.convolve(first, second)
    # An FFT's rounding noise scales with the largest entries and would bury a long tail, so peaks go directly.
    first, second, result = first.copy(), second.copy(), np.zeros(len(first) + len(second) - 1)
    for own, other in ((first, second), (second, first)):
        start = max(0, int(own.argmax()) - _PEAK // 2)
        part = np.convolve(own[start : start + _PEAK], other)
        result[start : start + len(part)] += part
        own[start : start + _PEAK] = 0
    length = 1 << len(result).bit_length()
    rest = np.fft.irfft(np.fft.rfft(first, length) * np.fft.rfft(second, length))[: len(result)]
    return result + np.where(rest > 1e-15 * np.linalg.norm(first) * np.linalg.norm(second), rest, 0)
