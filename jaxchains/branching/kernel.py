"""A generation's size from the last one's, on the device, in 64 bits and with no rejection loop."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.branching.normal import Cumulants
from jaxchains.branching.schedule import Schedule
from jaxchains.branching.sums import FEW, LARGEST, Sums, sums_of
from jaxchains.engine.hardware import default_device, fold, gather, on_cpu, repeat, stored
from jaxchains.engine.protocols import Kernel, pytree, static
from jaxchains.engine.random import Keys
from jaxchains.finite import alias
from jaxchains.finite.sampling import AliasTable, sparse_table

# Any size above LARGEST is a fault. One from here on means that the number of parents had no table.
UNTABLED = 4 * LARGEST
_MOST_LEVELS = 62
SITES = 3 + 2 * _MOST_LEVELS
_MOST_LAWS = 1000
_MOST_VALUES = 2**25  # in the rows of all a schedule's laws


class _Law(NamedTuple):
    """Where a law's rows are in the tables, and how it goes on beyond them. See `Sums`."""

    few_first: Any
    few_mask: Any
    level_firsts: Any
    level_shifts: Any
    level_masks: Any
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

    few: AliasTable  # of the lowest digit, which is usually the only one
    many: AliasTable
    least: Any  # the children that the first slot stands for, in each row of `many`
    laws: _Law  # each field has the laws on its last axis
    law_at: Any  # see `by_generation`
    levels: int | None = static()  # None where loops take runtime bounds

    def children(self, parents: jax.Array, generation: Any, bits: jax.Array, keys: Keys, site: Any = 0) -> jax.Array:
        """For parents in a `generation` that is shared or each chain's own.

        It takes 32 random `bits` for each chain, and may draw more at the SITES - 1 sites after `site`.
        """
        own = partial(gather, index=at_generation(self.law_at, generation))
        row = own(self.laws.few_first) + (parents & own(self.laws.few_mask)).astype(jnp.uint32)

        def in_general() -> jax.Array:
            few = self.few.pick_for_block(row, bits, lambda: keys.bits(site + 1))
            return few + self._of_many(parents & ~own(self.laws.few_mask), own, keys, site + 2)

        if self.levels is not None:
            return in_general()
        # One test for the usual case: every number of parents has one digit, and the bits settle every draw.
        slack, finish = self.few.begin(row, bits)
        usual = fold(jnp.minimum, jnp.where(parents > self.laws.few_mask.min(), 0, slack)) > 0
        return lax.cond(usual, lambda: finish(None).astype(jnp.int64), in_general)

    def _of_many(self, parents: jax.Array, own: Callable[[Any], jax.Array], keys: Keys, site: Any) -> jax.Array:
        laws, inside = self.laws, parents < own(self.laws.covered)
        tabled = stored(jnp.where(inside, parents, 0))

        def add_digit(level: jax.Array, children: jax.Array) -> jax.Array:
            digit = tabled >> own(laws.level_shifts[level]) & own(laws.level_masks[level])
            row, first = stored(own(laws.level_firsts[level]) + digit.astype(jnp.uint32)), site + 1 + 2 * level
            slot = self.many.pick_for_block(row, keys.bits(first), lambda: keys.bits(first + 1))
            return children + stored(gather(self.least, row)) + own(laws.step) * slot.astype(jnp.int64)

        def with_normal() -> jax.Array:
            law = jax.tree.map(own, laws._replace(level_firsts=None, level_shifts=None, level_masks=None))
            return jnp.where(inside, exact, _beyond(law, parents, keys.words(site)))

        needed = (fold(jnp.maximum, tabled) >> laws.level_shifts.min(axis=1) > 0).sum(dtype=jnp.int32)
        exact = repeat(needed, self.levels, add_digit, jnp.zeros_like(parents))
        return lax.cond(inside.all(), lambda: exact, with_normal) if self.levels is None else with_normal()


def _beyond(law: _Law, parents: jax.Array, words: tuple[jax.Array, jax.Array]) -> jax.Array:
    high, low = words
    odd = stored((high.astype(jnp.int64) << 32 | low.astype(jnp.int64)) >> 10 | 1)
    z = stored(2**0.5 * lax.erf_inv(odd.astype(jnp.float64) * 2.0**-53))
    many = parents.astype(jnp.float64)
    steps = stored(jnp.where(law.cumulants.variance > 0, jnp.round(law.cumulants.quantile(many, z)), 0))
    # Integers wrap in silence, so a float says whether they did.
    fits = many * law.mode + abs(steps) * law.step < 8 * LARGEST
    children = jnp.clip(parents * law.mode + steps.astype(jnp.int64) * law.step, 0, 2 * LARGEST)
    return jnp.where(fits, jnp.where(law.normal, children, UNTABLED), 2 * LARGEST)


def by_generation(values: np.ndarray) -> np.ndarray:
    """Values for each generation, of which the last goes on, in the form that `at_generation` reads."""
    return values if len(values) == 1 else _padded(values, 64)


def at_generation(values: jax.Array, generation: Any) -> jax.Array:
    return values[0] if len(values) == 1 else gather(values, jnp.minimum(generation, len(values) - 1))


def _padded(values: np.ndarray, least: int) -> np.ndarray:
    """Axis 0 lengthened to `least` times a power of 4, so that most processes share one compilation."""
    while least < len(values):
        least *= 4
    return np.pad(values, [(0, least - len(values))] + [(0, 0)] * (values.ndim - 1), "edge")


def breeder_of(schedule: Schedule, parents: int) -> Breeder:
    """A breeder for at most so many parents."""
    return _breeder(schedule, parents, on_cpu(), default_device())


@lru_cache(maxsize=4)
def _breeder(schedule: Schedule, parents: int, runtime_bounds: bool, device: Any) -> Breeder:
    numbers = {law: number for number, law in enumerate(dict.fromkeys(schedule.laws))}
    if len(numbers) > _MOST_LAWS:
        raise ValueError(f"At most {_MOST_LAWS:,} different offspring laws can be simulated, not {len(numbers):,}.")
    # Many laws get fewer rows each, and so take more draws.
    most_rows = min(256, max(4, 4096 >> len(numbers).bit_length()))
    laws: list[_Law] = []
    few: list[np.ndarray] = []
    many, least, levels = [np.ones(1)], [0], 0
    for offspring in numbers:
        sums = sums_of(offspring, parents, most_rows)
        laws.append(_placed(sums, len(few), len(many)))
        few.extend(sums.few)
        levels = max(levels, len(sums.levels))
        for level, shift in zip(sums.levels, sums.shifts, strict=False):
            many += [row.law for row in level]
            least += [(digit << shift) * sums.mode + row.least * sums.step for digit, row in enumerate(level)]
        if sum(map(len, many)) > _MOST_VALUES:
            raise ValueError(
                f"The tables of these {len(numbers):,} offspring laws would hold more than {_MOST_VALUES:,} "
                "probabilities. Change the law less often."
            )
    values = np.concatenate(many)
    # A slot's place in its row says what it stands for, so the table needs no targets.
    table = sparse_table(np.cumsum([0, *map(len, many)]), np.zeros(len(values), np.uint8), values, 1)
    breeder = Breeder(
        _padded_table(*alias.slots(np.array(few)), None, FEW),
        _padded_table(table.high, table.low, _padded(table.rows, 1024), 0),
        _padded(np.array(least, np.int64), 1024),
        jax.tree.map(lambda *fields: _padded(np.array(fields), 4).T.copy(), *laws),
        by_generation(np.array([numbers[law] for law in schedule.by_generation()], np.int32)),
        None if runtime_bounds else levels,
    )
    with jax.enable_x64(True):
        return jax.device_put(breeder, device)


def _padded_table(high: np.ndarray, low: np.ndarray, rows: np.ndarray | None, width: int) -> AliasTable:
    least = 2**17 if rows is None else 2**18
    return AliasTable(_padded(high, least), _padded(low, least), rows, None, width)


def _placed(sums: Sums, few_first: int, many_first: int) -> _Law:
    def by_level(values: Any, rest: int, dtype: Any = np.int64) -> np.ndarray:
        return np.array([*values, *[rest] * (_MOST_LEVELS - len(values))], dtype)

    lengths = np.array(list(map(len, sums.levels)))
    return _Law(
        few_first=np.uint32(few_first),
        few_mask=len(sums.few) - 1,
        # A level that only other laws have is row 0, of no parents.
        level_firsts=by_level(many_first + lengths.cumsum() - lengths, 0, np.uint32),
        level_shifts=by_level(sums.shifts[:-1], 63),
        level_masks=by_level(lengths - 1, 0),
        covered=1 << sums.shifts[-1],
        mode=sums.mode,
        step=sums.step,
        cumulants=sums.cumulants,
        normal=sums.normal,
    )


def describe_size(size: int, limit: int = LARGEST) -> str:
    """What is wrong with a size above `LARGEST`, and the remedy."""
    if size >= UNTABLED:
        return (
            "a family has outgrown the exact tables of its offspring law, whose tail or gaps are too wide for a "
            "normal approximation to take over. Run fewer generations, or cut the law's tail."
        )
    return f"a family would pass {limit:.2g} members, and soon overflow. Run fewer generations."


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
        return self.breeder.children(block, t, noise.bits(0), noise)

    def finished(self, block: jax.Array) -> jax.Array:
        return block == 0

    @property
    def can_finish(self) -> bool:
        return True

    def faulty(self, block: jax.Array) -> jax.Array:
        return block > LARGEST

    def describe_fault(self, block: jax.Array, slot: int) -> str:
        return describe_size(int(block[slot]))
