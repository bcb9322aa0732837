"""Offspring laws by generation, and the exact theory of one founder's line under them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from jaxchains.branching import series
from jaxchains.branching.offspring import NEGLIGIBLE, Offspring
from jaxchains.branching.sums import LARGEST

ESCAPE_RISK = 1e-12
NO_ESCAPE = 2 * LARGEST
_LOG_RANGE = math.log(1e280)
_TILTS = 1.5 ** -np.arange(20)  # the values of y that `most_parents` tries


@dataclass(frozen=True)
class Schedule:
    """Parents in generation `starts[i]` and later have children by `laws[i]`, until the next start."""

    starts: tuple[int, ...]
    laws: tuple[Offspring, ...]

    def backwards(self, end: int) -> Iterator[tuple[Offspring, int]]:
        """Each law that acts before generation `end`, the latest first, with the generations that it lasts."""
        for start, law in zip(self.starts[::-1], self.laws[::-1], strict=True):
            if start < end:
                yield law, end - start
                end = start

    def by_generation(self) -> list[Offspring]:
        """The law of each generation, up to the last change."""
        return [law for law, length in self.backwards(self.starts[-1] + 1) for _ in range(length)][::-1]

    def _within_floats(self, end: int) -> list[tuple[Offspring, int]]:
        """`backwards`, unless a chance of survival would underflow where there are members enough to make it count."""
        phases = list(self.backwards(end))
        if len(phases) > 1 and all(law.mean for law, _ in phases):
            logs = np.cumsum([0, *(length * math.log(law.mean) for law, length in phases[::-1])])
            rise = logs - np.minimum.accumulate(logs)
            fall = logs - np.minimum.accumulate(logs[::-1])[::-1]
            if np.minimum(rise, fall).max() > _LOG_RANGE:
                raise ValueError(
                    f"By generation {end:,} the mean size grows more than 1e280-fold and then shrinks as much, "
                    "which float64 cannot follow. Change the law sooner."
                )
        return phases

    def log_pgf(self, x: ArrayLike, generation: int) -> np.ndarray:
        for law, length in self._within_floats(generation):
            x = law.iterated(x, length)
        return np.asarray(x)

    def log_extinct_by(self, last: int) -> np.ndarray:
        """log P(extinct by generation g), for g = 0..last."""
        logs = np.array([-np.inf])
        for law, length in self._within_floats(last):
            later = law.iterated(logs[1:], length) if len(logs) > 1 else logs[1:]
            logs = np.append(law.orbit(-np.inf, length + 1), later)
        return logs

    @cached_property
    def log_extinction(self) -> np.ndarray:
        """log P(the line of one member of generation g ever dies out), for g up to the last change."""
        logs = [self.laws[-1].log_extinction]
        last_change = self.starts[-1]
        for law, length in self._within_floats(last_change) if logs[0] else self.backwards(last_change):
            logs += law.orbit(logs[-1], length + 1)[1:].tolist()
        return np.array(logs[::-1])

    @cached_property
    def escape_sizes(self) -> np.ndarray:
        """By generation up to the last change: the least size whose chance of ever dying out is below ESCAPE_RISK."""
        with np.errstate(divide="ignore", over="ignore"):
            sizes = np.floor(-np.log(ESCAPE_RISK) / abs(self.log_extinction)) + 1
        return np.where(sizes > LARGEST, NO_ESCAPE, sizes).astype(np.int64)

    def most_parents(self, founders: int, generations: int) -> int:
        """A size that a family passes before it escapes with a negligible chance, if at all.

        If log f(exp y) <= r y for every law, and r >= 1, then exp(y size / r^generation) is a supermartingale.
        Ville's inequality bounds its maximum.
        """
        most = min(max(founders, int(self.escape_sizes.max()) - 1), LARGEST)
        if most < LARGEST:
            return most
        with np.errstate(over="ignore"):
            logs = [np.log1p(np.expm1(np.outer(_TILTS, law.counts)) @ law.probabilities) for law in self.laws]
            growth = np.maximum(np.max(logs, axis=0) / _TILTS, 1) ** generations
            return int(min(most, (growth * (founders - math.log(NEGLIGIBLE) / _TILTS)).min()))

    def size_law(self, generation: int, length: int) -> tuple[np.ndarray, float]:
        """The first probabilities of a generation's size, and the log of the very first."""
        sizes = series.monomial(1, length)
        log_first = -math.inf
        for law, repeats in self._within_floats(generation):
            logs = law.orbit(log_first, repeats + 1).tolist()
            for now, log_next in pairwise(logs):
                before, sizes = sizes, series.composed(law.counts, law.probabilities, sizes, now)
                sizes[0] = math.exp(log_next)
                if (before == sizes).all():
                    break
            log_first = logs[-1]
        return sizes, log_first

    def total_size_law(self, length: int) -> np.ndarray:
        # Under one law, P(total = n) = P(n parents have n - 1 children) / n, by the hitting time theorem.
        one = self.laws[-1].coefficients(length)
        children = series.monomial(0, length)
        total = np.zeros(length)
        for n in range(1, length):
            children = series.product(children, one)
            total[n] = children[n - 1] / n
        # A line is its head, and the lines of that one's children.
        for law in self.by_generation()[-2::-1]:
            total = np.append(0, series.composed(law.counts, law.probabilities, total, -math.inf)[:-1])
        return total
