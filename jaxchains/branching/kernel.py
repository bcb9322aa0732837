"""A generation's size from the last one's, on the device, in 64 bits and with no rejection loop."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.branching.normal import Cumulants
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import LARGEST, Sums, sums_of
from jaxchains.engine.hardware import fold, gather, on_cpu, repeat, stored
from jaxchains.engine.protocols import Kernel, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.finite.sampling import AliasTable, _sparse_table

# Sizes that stand for faults.
OVERFLOWED, UNTABLED = LARGEST + 1, LARGEST + 2
_MOST_LEVELS = 62
_MOST_VALUES = 2**25  # in the rows of all a schedule's laws


class _Law(NamedTuple):
    """Where a law's rows are in the table, and how it goes on beyond them. See `Sums`."""

    first_rows: Any  # by level
    shifts: Any
    masks: Any
    covered: Any
    mode: Any
    step: Any
    cumulants: Cumulants
    normal: Any


@pytree
class Breeder:
    """Draws the children of any number of parents.

    That number is cut into a few digits, and the children of each digit's parents come from an alias table of
    their exact law. Beyond the tables they come from the normal expansion.
    """

    table: AliasTable
    least: Any  # the children that each row's first slot stands for
    laws: _Law  # each field has the laws on axis 0
    law_at: Any  # by generation; the last goes on
    levels: int | None = static()  # None where loops take runtime bounds

    def children(self, parents: jax.Array, keys: Keys, t: jax.Array) -> jax.Array:
        law = jax.tree.map(lambda field: field[at_generation(self.law_at, t)], self.laws)

        def digit(level: Any, parents: jax.Array) -> jax.Array:
            row = stored(law.first_rows[level] + (parents >> law.shifts[level] & law.masks[level]).astype(jnp.uint32))
            slot = self.table.pick_for_block(row, keys.bits(2 * level + 1), lambda: keys.bits(2 * level + 2))
            return stored(gather(self.least, row)) + law.step * slot.astype(jnp.int64)

        def any_parents() -> jax.Array:
            inside = parents < law.covered
            tabled = stored(jnp.where(inside, parents, 0))
            levels = (fold(jnp.maximum, tabled) >> law.shifts > 0).sum(dtype=jnp.int32)
            exact = repeat(levels, self.levels, lambda level, so_far: so_far + digit(level, tabled), 0 * parents)
            return _unless(most < law.covered, exact, lambda: jnp.where(inside, exact, _beyond(law, parents, keys)))

        most = fold(jnp.maximum, parents)
        if self.levels:
            return any_parents()
        return lax.cond(most <= law.masks[0], lambda: digit(0, parents), any_parents)


def _unless(needless: jax.Array, usual: jax.Array, general: Any) -> jax.Array:
    return lax.cond(needless, lambda: usual, general) if on_cpu() else general()


def _beyond(law: _Law, parents: jax.Array, keys: Keys) -> jax.Array:
    high, low = keys.words(0)
    odd = stored((high.astype(jnp.int64) << 32 | low.astype(jnp.int64)) >> 10 | 1)
    z = stored(2**0.5 * lax.erf_inv(odd.astype(jnp.float64) * 2.0**-53))
    many = parents.astype(jnp.float64)
    steps = stored(jnp.where(law.cumulants.variance > 0, jnp.round(law.cumulants.quantile(many, z)), 0))
    # Integers wrap in silence, so a float says whether they did.
    fits = many * law.mode + steps * law.step < 2 * LARGEST
    children = jnp.clip(parents * law.mode + steps.astype(jnp.int64) * law.step, 0, OVERFLOWED)
    return jnp.where(fits, jnp.where(law.normal, children, UNTABLED), OVERFLOWED)


def at_generation(values: jax.Array, t: Any) -> jax.Array:
    return values[jnp.minimum(t, len(values) - 1)]


def padded(values: np.ndarray, least: int, mode: Any = "edge") -> np.ndarray:
    """Axis 0 lengthened to `least` times a power of 4, so that most processes share one compilation."""
    while least < len(values):
        least *= 4
    return np.pad(values, [(0, least - len(values))] + [(0, 0)] * (values.ndim - 1), mode)


def breeder_of(schedule: Schedule, parents: int) -> Breeder:
    """A breeder for at most so many parents."""
    return _breeder(schedule, parents, on_cpu())


@lru_cache(maxsize=4)
def _breeder(schedule: Schedule, parents: int, runtime_bounds: bool) -> Breeder:
    numbers = {law: number for number, law in enumerate(dict.fromkeys(schedule.laws))}
    laws, rows, least, levels = [], [], [], 0
    for offspring in numbers:
        sums = sums_of(offspring, parents)
        laws.append(_placed(sums, len(rows)))
        levels = max(levels, len(sums.levels))
        for level, shift in zip(sums.levels, sums.shifts, strict=False):
            rows += [row.law for row in level]
            least += [(digit << shift) * sums.mode + row.least * sums.step for digit, row in enumerate(level)]
        if sum(map(len, rows)) > _MOST_VALUES:
            raise ValueError(
                f"The tables of these {len(numbers):,} offspring laws would hold more than {_MOST_VALUES:,} "
                "probabilities. Change the law less often."
            )
    values = np.concatenate(rows)
    # A slot's place in its row says what it stands for, so the table needs no targets.
    table = _sparse_table(np.cumsum([0, *map(len, rows)]), np.zeros(len(values), np.uint8), values, 1)
    high, low = (padded(words, 2**18, "constant") for words in (table.high, table.low))
    return Breeder(
        AliasTable(high, low, padded(table.rows, 1024), None, 0),
        padded(np.array(least, np.int64), 1024),
        jax.tree.map(lambda *fields: padded(np.array(fields), 4), *laws),
        padded(np.array([numbers[law] for law in schedule.by_generation()], np.int32), 64),
        None if runtime_bounds else levels,
    )


def _placed(sums: Sums, first_row: int) -> _Law:
    def by_level(values: Any, rest: int, dtype: Any = np.int64) -> np.ndarray:
        return np.array([*values, *[rest] * (_MOST_LEVELS - len(values))], dtype)

    lengths = np.array(list(map(len, sums.levels)))
    return _Law(
        first_rows=by_level(first_row + lengths.cumsum() - lengths, 0, np.uint32),
        shifts=by_level(sums.shifts[:-1], 63),
        masks=by_level(lengths - 1, 0),
        covered=1 << sums.shifts[-1],
        mode=sums.mode,
        step=sums.step,
        cumulants=sums.cumulants,
        normal=sums.normal,
    )


def describe_size(size: int) -> str:
    """What is wrong with a size above `LARGEST`, and the remedy."""
    if size == UNTABLED:
        return (
            "the family has outgrown the exact tables of its offspring law, whose tail or gaps are too wide for a "
            "normal approximation to take over. Run fewer generations, or cut the law's tail."
        )
    return f"the family would pass {LARGEST:.0e} members, and soon 64 bits. Run fewer generations."


@pytree
class SizeKernel(Kernel):
    breeder: Breeder
    founders: Any

    @property
    def footprint(self) -> int:
        return 8

    def start(self, keys: Keys) -> jax.Array:
        return jnp.full(keys.low.shape, self.founders)

    def step(self, block: jax.Array, noise: Keys, t: jax.Array) -> jax.Array:
        return self.breeder.children(block, noise, t)

    def finished(self, block: jax.Array) -> jax.Array:
        return block == 0

    @property
    def can_finish(self) -> bool:
        return True

    def faulty(self, block: jax.Array) -> jax.Array:
        return block > LARGEST

    def describe_fault(self, block: jax.Array, slot: int) -> str:
        return describe_size(int(block[slot]))
