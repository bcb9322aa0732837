"""Running relays of families, and counting their records."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.branching.families import RelayKernel
from jaxchains.branching.kernel import describe_size
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.protocols import Arrays, Observer, pytree
from jaxchains.engine.run import Run

_BATCH = 2**22  # families whose records are in memory together
_CACHED = 2**16  # records tallied at a time
_COUNTED = 2**14  # values below this are counted directly, and the few others are sorted


class Tally(NamedTuple):
    """Distinct whole numbers, rising, and how often each was seen."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, seen: np.ndarray) -> "Tally":
        unsigned = seen.view(np.uint64)
        counts, others = np.zeros(_COUNTED + 1, np.int64), []
        for part in np.array_split(unsigned, -(-len(seen) // _CACHED)):
            counts += np.bincount(np.minimum(part, _COUNTED).view(np.int64), minlength=_COUNTED + 1)
            others.append(part.compress(part >= _COUNTED).view(np.int64))
        small = np.flatnonzero(counts[:-1] > 0)
        return cls.merged([(small, counts[small]), np.unique(np.concatenate(others), return_counts=True)])

    @classmethod
    def merged(cls, parts: Iterable[Any]) -> "Tally":
        """From pairs of values and counts, in which values may repeat."""
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, where = np.unique(values, return_inverse=True)
        totals = np.zeros(len(distinct), np.int64)
        np.add.at(totals, where, counts)
        return cls(distinct, totals)


@pytree
class Census(Observer):
    """Tallies the records of a wave's first so many families. Its last relay may have followed a few more."""

    families: Any

    def keep(self, memory: None, states: jax.Array) -> jax.Array:
        return states

    def digest(self, kept: np.ndarray) -> Arrays:
        return list(Tally.of(kept.ravel()[: self.families]))


def census(
    schedule: Schedule,
    founders: int,
    generations: int,
    chains: int,
    seed: int,
    streams: range,
    workers: int | None,
    report: Callable[[int], None],
) -> Iterator[Tally]:
    """The records of `chains` families: after each batch, all those so far."""
    batches = -(-chains // _BATCH)
    size = -(-chains // batches)
    kernel = RelayKernel.of(schedule, founders, generations, size)
    relays, records = -(-size // kernel.families), Tally(*np.zeros((2, 0), np.int64))

    def done(steps: int) -> None:
        report(steps * generations * size // (relays * kernel.steps))

    for batch in range(batches):
        families = len(range(batch, chains, batches))
        options: dict[str, Any] = {"seed": seed, "stream": streams[batch], "every_step": False, "workers": workers}
        run = Run(kernel, Census(np.int64(families)), chains=relays, resident=True, **options)
        records = Tally.merged([records, *run.advance(range(0), kernel.steps, done).digests])
        if (worst := records.values[0]) < 0:
            raise ValueError(f"By generation {generations:,}, {describe_size(LARGEST - worst, kernel.largest_total)}")
        yield records
