"""The exact laws of the children of n parents, for enough n that their binary digits make up all the others.

Numbers of children are counted in steps from the likeliest one: children = mode + step x Y.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxchains.branching.laws import MOST_VALUES
from jaxchains.branching.offspring import NEGLIGIBLE, Offspring
from jaxchains.engine.samplers.expansion import Cumulants

LARGEST = 10**18  # a size; the sum of a few still fits in 64 bits
_ALL_VALUES = 2**22
# Errors of the normal expansion: the one at which tables stop, and the most that will do once they are full.
_AIM, _TOLERATED = 1e-8, 1e-5
_MOST_SKEW = 0.05  # of a sum whose error is worth working out
_PEAK = 256


class Room(NamedTuple):
    """How large the tables may be. Larger ones save draws, and take longer to build."""

    rows: int = 256  # for each digit
    few: int = 512  # numbers of children in the rows of the lowest digit
    tight: bool = False  # whether that digit does without the rows that no family reaches


class Row(NamedTuple):
    """The law of a sum of Y's, from its `least` value on."""

    least: int
    law: np.ndarray

    def plus(self, other: "Row") -> "Row":
        return Row(self.least + other.least, _convolved(self.law, other.law)).trimmed()

    def trimmed(self) -> "Row":
        first = 0 if self.law[0] >= NEGLIGIBLE else _negligible(self.law)
        law = self.law[first : len(self.law) - _negligible(self.law[::-1])]
        return Row(self.least + first, law / np.add.reduce(law))


_NOBODY = Row(0, np.ones(1))


class Sums(NamedTuple):
    """The rows for each digit of a number of parents below 2^`shifts[-1]`.

    `few[n, k]` is the probability that n parents have k children; it serves the lowest digit. `levels[i][d]` is
    the row of d x 2^`shifts[i]` parents.
    """

    few: np.ndarray
    levels: list[list[Row]]
    shifts: list[int]
    mode: int
    step: int
    cumulants: Cumulants
    normal: bool  # whether the normal expansion was found good for more parents


@lru_cache(maxsize=16)
def sums_of(offspring: Offspring, parents: int, room: Room) -> Sums:
    """For up to so many parents. The rows stop sooner where the normal expansion takes over, or memory is full."""
    mode = int(offspring.counts[offspring.probabilities.argmax()])
    step = int(np.gcd.reduce(offspring.counts - mode)) or 1
    values = (offspring.counts - mode) // step
    width = values[-1] - values[0] + 1
    if width > MOST_VALUES:
        raise ValueError(f"These offspring spread over {width:,} values, and {MOST_VALUES:,} can be simulated.")
    cumulants = Cumulants.of(values.astype(float), offspring.probabilities)
    one = Row(int(values[0]), np.bincount(values - values[0], offspring.probabilities)).trimmed()
    few, unit = _few(one, mode, step, parents, room)
    levels: list[list[Row]] = []
    shifts = [(len(few) - 1).bit_length()]
    while True:  # one more binary digit at a time; `unit` is the row of `covered` parents
        covered = 1 << shifts[-1]
        overflows = 2 * covered * int(offspring.counts[-1]) > LARGEST
        full = overflows or sum(map(_values, levels)) + 2 * len(unit.law) > _ALL_VALUES
        skewed = cumulants.third**2 > _MOST_SKEW**2 * covered * cumulants.variance**3
        in_question = covered <= parents and (full or not skewed)
        normal = in_question and cumulants.error(covered, *unit) < (_TOLERATED if full else _AIM)
        if covered > parents or normal or full:
            return Sums(few, levels, shifts, mode, step, cumulants, normal)
        if not levels or len(levels[-1]) >= room.rows or _values(levels[-1]) >= room.rows * room.few // 4:
            levels.append([_NOBODY])
            shifts.append(shifts[-1])
        level = levels[-1]
        for _ in range(len(level)):
            level.append(unit)
            unit = unit.plus(level[1])
        shifts[-1] += 1


def _few(one: Row, mode: int, step: int, parents: int, room: Room) -> tuple[np.ndarray, Row]:
    """The laws for 0, 1, 2, ... parents: all those needed, or else a power of two of them. And the next row."""
    needed = parents + 1 if room.tight else 1 << parents.bit_length()
    table = np.zeros((min(needed, room.rows), room.few))
    rows = [_NOBODY]
    for number, children in enumerate(table):
        least, law = rows[-1]
        first = number * mode + step * least
        if first + step * (len(law) - 1) >= room.few:
            break
        children[first : first + step * len(law) : step] = law
        rows.append(rows[-1].plus(one))
    count = len(rows) - 1
    if count < needed:
        count = 1 << count.bit_length() - 1
    return table[:count], rows[count]


def _negligible(law: np.ndarray) -> int:
    """How many of its first values are."""
    return int(np.add.accumulate(law).searchsorted(NEGLIGIBLE))


def _values(rows: list[Row]) -> int:
    return sum(len(row.law) for row in rows)


def _convolved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if len(first) * len(second) <= 2**24 or min(len(first), len(second)) <= _PEAK:
        return np.convolve(first, second)
    # An FFT's rounding noise scales with the largest entries and would bury a long tail, so peaks go directly.
    first, second = first.copy(), second.copy()
    result = np.zeros(len(first) + len(second) - 1)
    for own, other in ((first, second), (second, first)):
        start = max(0, int(own.argmax()) - _PEAK // 2)
        part = np.convolve(own[start : start + _PEAK], other)
        result[start : start + len(part)] += part
        own[start : start + _PEAK] = 0
    length = 1 << len(result).bit_length()
    rest = np.fft.irfft(np.fft.rfft(first, length) * np.fft.rfft(second, length))[: len(result)]
    return result + np.where(rest > 1e-15 * np.linalg.norm(first) * np.linalg.norm(second), rest, 0)
