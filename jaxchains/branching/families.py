"""Families followed until they die out or escape: their kernel, and the census that is taken of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.branching.kernel import Breeder, at_generation, breeder_of, describe_size, padded
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.hardware import on_cpu, stored
from jaxchains.engine.protocols import Arrays, Kernel, Observer, pytree
from jaxchains.engine.random import Keys

ESCAPE_RISK = 1e-12
NO_ESCAPE = 2 * LARGEST
_COUNTED = 2**16  # values below this are counted directly, and the few others are sorted


def escape_sizes(schedule: Schedule) -> np.ndarray:
    """By generation up to the last change: the least size whose chance of ever dying out is below ESCAPE_RISK."""
    with np.errstate(divide="ignore", over="ignore"):
        sizes = np.floor(-np.log(ESCAPE_RISK) / abs(schedule.log_doom)) + 1
    return np.where(sizes > LARGEST, NO_ESCAPE, sizes).astype(np.int64)


class Family(NamedTuple):
    size: Any  # once it is not followed: -2 g if it died in generation g, and -2 g - 1 if it escaped then
    total: Any


@pytree
class FamilyKernel(Kernel):
    breeder: Breeder
    founders: Any
    escape: Any

    @classmethod
    def of(cls, schedule: Schedule, founders: int) -> "FamilyKernel":
        escape = escape_sizes(schedule)
        return cls(breeder_of(schedule, min(int(escape.max()) - 1, LARGEST)), np.int64(founders), padded(escape, 64))

    @property
    def footprint(self) -> int:
        return 8

    @property
    def first_drop(self) -> int:
        return 4 if on_cpu() else super().first_drop

    def start(self, keys: Keys) -> Family:
        founders = jnp.full(keys.low.shape, self.founders)
        return Family(self._marked(founders, jnp.int32(0)), founders)

    def step(self, block: Family, noise: Keys, t: jax.Array) -> Family:
        children = stored(self.breeder.children(jnp.maximum(block.size, 0), noise, t))
        return Family(jnp.where(block.size > 0, self._marked(children, t + 1), block.size), block.total + children)

    def _marked(self, size: jax.Array, t: jax.Array) -> jax.Array:
        escaped = (size >= at_generation(self.escape, t)) & (size <= LARGEST)
        return jnp.where(size == 0, -2 * t, jnp.where(escaped, -2 * t - 1, size))

    def finished(self, block: Family) -> jax.Array:
        return block.size < 0

    @property
    def can_finish(self) -> bool:
        return True

    def faulty(self, block: Family) -> jax.Array:
        return block.total > LARGEST

    def describe_fault(self, block: Family, slot: int) -> str:
        return describe_size(int(block.size[slot]))


class Tally(NamedTuple):
    """Distinct whole numbers, rising, and how often each was seen."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, seen: np.ndarray) -> "Tally":
        counts = np.bincount(seen if seen.max(initial=0) < _COUNTED else np.minimum(seen, _COUNTED))
        values = np.flatnonzero(counts[:_COUNTED])
        large, repeats = np.unique(seen[seen >= _COUNTED] if len(counts) > _COUNTED else seen[:0], return_counts=True)
        return cls(np.append(values, large), np.append(counts[values], repeats))

    @classmethod
    def merged(cls, tallies: Any) -> "Tally":
        values, counts = map(np.concatenate, zip(*tallies, strict=True))
        distinct, where = np.unique(values, return_inverse=True)
        totals = np.zeros(len(distinct), np.int64)
        np.add.at(totals, where, counts)
        return cls(distinct, totals)


@pytree
class Census(Observer):
    """Tallies of when and how each family ended, and of its total size. Their values are codes; see `keep`."""

    def keep(self, memory: None, states: Family) -> list[jax.Array]:
        """2 g or 2 g + 1 as in `Family`, or 0 if alive; and twice the total, plus 1 if alive, or 0 if escaped."""
        ending, alive = jnp.maximum(-states.size, 0), states.size > 0
        return [ending.astype(jnp.int32), jnp.where(ending % 2 == 1, 0, 2 * states.total + alive)]

    def digest(self, kept: list[np.ndarray]) -> Arrays:
        return [list(Tally.of(codes)) for codes in kept]
