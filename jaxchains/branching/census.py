"""Running teams of families, and counting their records."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.backend.traits import device_traits
from jaxchains.branching.breeder import describe_size
from jaxchains.branching.families import COUNTED, TeamKernel
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.reducer import Arrays, Reducer
from jaxchains.engine.run import Run

_MOST_TEAMS, _MOST_PER_LANE = 16, 256


class Tally(NamedTuple):
    """Distinct whole numbers, rising, and how often each was seen."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def merged(cls, parts: Iterable[Any]) -> "Tally":
        """From pairs of values and counts, in which values may repeat."""
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, where = np.unique(values, return_inverse=True)
        totals = np.zeros(len(distinct), np.int64)
        np.add.at(totals, where, counts)
        return cls(distinct, totals)


@pytree
class Records(Reducer):
    """The teams' records of the last spell, as values and counts."""

    def keep(self, memory: None, states: jax.Array) -> jax.Array:
        return states

    def digest(self, kept: np.ndarray) -> Arrays:
        counts, lists = kept[:, 1:COUNTED].sum(axis=0), kept[:, COUNTED:]
        small = np.flatnonzero(counts > 0)
        large, repeats = np.unique(lists[lists != 0], return_counts=True)
        return [np.append(small + 1, large), np.append(counts[small], repeats)]


def census(
    kernel: TeamKernel, families: int, streams: Iterable[int], report: Callable[[int], None], **options: Any
) -> Iterator[Tally]:
    """The records of so many families: after each batch, all those so far. `report` hears of families that end."""
    count = _Count()
    for stream, (teams, quota) in resumable(zip(streams, _batches(kernel, families), strict=False), count):
        batch = replace(kernel, quota=np.int32(quota))
        run = Run(batch, Records(), chains=teams, stream=stream, resident=True, **options)
        count.records = Tally.merged([count.records, *_spells(run, batch, teams * quota, report)])
        yield count.records


class _Count:
    carried = ("records",)
    records = Tally(*np.zeros((2, 0), np.int64))


def _batches(kernel: TeamKernel, families: int) -> Iterator[tuple[int, int]]:
    """Numbers of teams, and of families for each. Those of an extended run begin as they did before."""
    for done, wanted in itertools.pairwise([0, *extended_from(), families]):
        while done < wanted:
            teams = _teams(wanted - done, int(kernel.generations))
            quota = min((wanted - done) // teams, _MOST_PER_LANE * kernel.layout.lanes)
            yield teams, quota
            done += teams * quota


def _teams(families: int, generations: int) -> int:
    """A power of two. More teams feed more cores, but each costs a little, so they grow slowly with the work."""
    worthwhile = min(math.isqrt(families * generations) // 2048, families // 2048)
    return min(_MOST_TEAMS, 1 << worthwhile.bit_length()) if device_traits().core_per_block else 1


def _spells(run: Run, kernel: TeamKernel, families: int, report: Callable[[int], None]) -> Iterator[Arrays]:
    ends = itertools.count(kernel.layout.spell, kernel.layout.spell)
    while families:
        [(values, counts)] = run.advance(range(0), next(ends)).digests
        if (worst := values.min(initial=0)) < 0:
            cause = describe_size(LARGEST - worst, kernel.largest_total)
            raise ValueError(f"By generation {kernel.generations:,}, {cause}")
        families -= int(counts.sum())
        report(int(counts.sum()))
        yield [values, counts]
