"""How families ended, each as one whole number: its record.

A record is the family's total size, above `ending_bits` bits that say how it ended. Those are 2 g if it died in
generation g, 2 g + 1 if it escaped then, and 0 if it lived to the last. An escaped family has no total. A negative
record is a fault: LARGEST less the size that stands for it.
"""

from typing import NamedTuple

import numpy as np

from jaxchains.branching.sums import LARGEST
from jaxchains.saved import saved_as


def ending_bits(generations: int) -> int:
    return (2 * generations + 1).bit_length()


def largest_total(generations: int) -> int:
    return min(LARGEST, 2**62 >> ending_bits(generations))


@saved_as("counts of records")
class Counts(NamedTuple):
    """Distinct whole numbers, rising, and how often each was seen."""

    values: np.ndarray = np.zeros(0, np.int64)
    counts: np.ndarray = np.zeros(0, np.int64)

    @classmethod
    def of_sorted(cls, values: np.ndarray, counts: np.ndarray) -> "Counts":
        """In which values may repeat."""
        is_new = np.ones(len(values), bool)
        is_new[1:] = values[1:] != values[:-1]
        firsts = is_new.nonzero()[0]
        return cls(values[firsts], np.add.reduceat(counts, firsts))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def plus(self, other: "Counts") -> "Counts":
        if not len(self.values):
            return other
        values, counts = map(np.concatenate, zip(self, other, strict=True))
        order = values.argsort(kind="stable")
        return Counts.of_sorted(values[order], counts[order])
