"""Tables of counts with fixed margins."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.landscape import Landscape
from jaxchains.annealing.problem import Setup
from jaxchains.backend.hardware import gather, stored
from jaxchains.backend.traits import device_traits
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import Array, PyTree, pytree
from jaxchains.engine.random import Keys
from jaxchains.ensemble.model import Prepared
from jaxchains.finite.chain import FiniteChain
from jaxchains.finite.coupling import north_west_corner
from jaxchains.finite.sequences import counts_of_pairs
from jaxchains.models.states import StateSpace, are_counts

_MOST_CELLS = 2 * 10**7  # of all the tables listed
_MOST_TOTAL = 2**30
_MOST_REWRITTEN = 64  # cells up to which a pass over them all is about as quick as a scatter on the CPU


class ContingencyTables:
    """A walk on the tables of counts with these row and column sums. Its stationary law is uniform.

    A step picks two rows and two columns, and adds 1 to one diagonal of their four cells and -1 to the other,
    unless a count would fall below 0. A state is a table; by default the first is filled greedily from the top left.
    """

    def __init__(self, rows: Sequence[int] | np.ndarray, columns: Sequence[int] | np.ndarray) -> None:
        self.rows = _margin("rows", rows)
        self.columns = _margin("columns", columns)
        total = self.rows.sum()
        if total != self.columns.sum():
            raise ValueError(f"The rows sum to {total:,} and the columns to {self.columns.sum():,}, so no table fits.")
        checks.whole("The total", total, 0, _MOST_TOTAL)
        self.shape = len(self.rows), len(self.columns)

    def __repr__(self) -> str:
        return f"ContingencyTables({self.shape[0]:,} x {self.shape[1]:,}, total {self.rows.sum():,})"

    @cached_property
    def tables(self) -> np.ndarray:
        """All of them in dictionary order, with shape (count, rows, columns), if they are few enough to list."""
        tables = np.zeros((1, *self.shape), np.int32)
        row_room, column_room = self.rows[None], self.columns[None]
        for row, column in np.ndindex(self.shape):
            # Any count in this range can be completed to a table, so no work is wasted.
            least = np.maximum(row_room[:, row] - column_room[:, column + 1 :].sum(axis=1), 0)
            choices = np.minimum(row_room[:, row], column_room[:, column]) - least + 1
            if choices.sum() * tables[0].size > _MOST_CELLS:
                raise ValueError(
                    f"There are at least {choices.sum():,} tables, too many to list. simulate samples them, and "
                    "temper(tables.penalty()).log_z estimates the log of their number."
                )
            parents = np.arange(len(tables)).repeat(choices)
            counts = least[parents] + np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
            tables, row_room, column_room = tables[parents], row_room[parents], column_room[parents]
            tables[:, row, column] = counts
            row_room[:, row] -= counts
            column_room[:, column] -= counts
        tables.flags.writeable = False
        return tables

    def finite_chain(self) -> FiniteChain:
        """The walk as a matrix on `tables`, with tuples of rows as labels."""
        tables = self.tables
        moves = math.comb(self.shape[0], 2) * math.perm(self.shape[1], 2)
        if tables.size * moves > 20 * _MOST_CELLS:
            raise ValueError(f"{len(tables):,} tables with {moves:,} moves each are too many. simulate samples them.")
        own = np.arange(len(tables))
        filled = np.moveaxis(tables > 0, 0, -1).copy()
        sources, targets = [], []
        for top, bottom in itertools.combinations(filled, 2):
            for left, right in itertools.permutations(range(self.shape[1]), 2):
                # A move keeps the dictionary order, and leads to just those tables from which its reverse is allowed.
                sources.append(np.flatnonzero(top[left] & bottom[right]))
                targets.append(np.flatnonzero(top[right] & bottom[left]))
        moved = np.concatenate(sources)
        ways = np.append(np.ones(len(moved)), moves - np.bincount(moved, minlength=len(tables)))
        counts = counts_of_pairs(np.append(moved, own), np.concatenate([*targets, own]), ways, len(tables))
        return FiniteChain.from_counts(counts, _nested_tuples(tables))

    def penalty(self) -> Landscape:
        """A problem for which `temper(problem).log_z` estimates the log of the number of tables.

        Its states have the right row sums, so they are easy to count and to draw. Its cost grows with the units that
        are in the wrong column, so steeply that at beta 1 such states add under a millionth to the count.
        """
        height, width = self.shape
        rows = self.rows.astype(np.int32)
        columns = self.columns.astype(np.int32)
        # A table has at most this many neighbours that are one unit further from the margins.
        steepness = math.log(height * width * (width - 1)) + 14

        def misplaced(table: jax.Array) -> jax.Array:
            return steepness * jnp.maximum(table.sum(axis=0) - columns, 0).sum().astype(float)

        def sample(key: jax.Array) -> jax.Array:
            """Each row as stars and bars. A new bar falls into any of the gaps, so all arrangements are as likely."""
            bits = jax.random.bits(key, (width - 1, height), jnp.uint32)
            unplaced = jnp.zeros((height, width), jnp.int32)

            def add_bar(places: jax.Array, drawn: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
                number, word = drawn
                gap = lax.mulhi(word, (rows + number + 1).astype(jnp.uint32)).astype(jnp.int32)[:, None]
                # The bars at or after the new one move along.
                return jnp.where(jnp.arange(width) == number, gap, places + (places >= gap)), None

            places = lax.scan(add_bar, unplaced, (jnp.arange(width - 1, dtype=jnp.int32), bits))[0]
            places = jnp.sort(places.at[:, -1].set(rows + width - 1), axis=1)
            return jnp.diff(places, axis=1, prepend=np.int32(-1)) - 1

        def propose(key: jax.Array, table: jax.Array) -> jax.Array:
            """Move units along a row, and half of the time back along another, which keeps the margins."""
            first, second, extra = jax.random.bits(key, (3,), jnp.uint32)
            one, other = _two_of(height, first)
            source, target = _two_of(width, second)
            down = (jnp.arange(height) == one).astype(jnp.int32) - ((jnp.arange(height) == other) & (extra % 2 == 1))
            across = down[:, None] * ((jnp.arange(width) == target).astype(jnp.int32) - (jnp.arange(width) == source))
            # Steps of every scale, since hot rungs range as widely as the counts are large.
            scale = lax.mulhi(extra, np.uint32(max(1, (int(rows.max()) // width).bit_length())))
            moved = table + (across << scale.astype(jnp.int32))
            return jnp.where((moved >= 0).all(), moved, table)

        log_states = sum(math.log(math.comb(total + width - 1, width - 1)) for total in self.rows.tolist())
        return _Penalty(misplaced, propose, reference=(sample, lambda table: 0.0), log_states=log_states)

    def prepare(self, start: ArrayLike | None = None, start_law: None = None, params: PyTree = None) -> Prepared:
        """`start` is a table with the right margins."""
        if start_law is not None:
            raise TypeError("start_law= is for a FiniteChain, such as tables.finite_chain().")
        table = north_west_corner(self.rows, self.columns).toarray() if start is None else np.asarray(start)
        if table.shape != self.shape or not are_counts(table).all():
            raise ValueError(f"start must be a table of counts with shape {self.shape}, not {start!r}.")
        if not self._are_states(table[None]).all():
            rows, columns = table.sum(axis=1), table.sum(axis=0)
            raise ValueError(f"start has the margins {rows} and {columns}, not {self.rows} and {self.columns}.")
        table = table.astype(np.int32)
        return Prepared(TableKernel(table), jax.ShapeDtypeStruct(self.shape, np.int32), table, params)

    @property
    def definition(self) -> tuple[object, ...]:
        return self.rows, self.columns

    def check_states(self, states: np.ndarray) -> np.ndarray:
        """The tables on axis 0 as a kernel takes them, or a ValueError that names the first bad one."""
        description = f"a table of counts with the margins {self.rows} and {self.columns}"
        return StateSpace(self.shape, np.int32, description, self._are_states).checked(states)

    def _are_states(self, tables: np.ndarray) -> np.ndarray:
        valid = np.asarray(are_counts(tables).all(axis=(1, 2)))
        counts = tables[valid].astype(np.int32)
        right_rows = (counts.sum(axis=2) == self.rows).all(axis=1)
        right_columns = (counts.sum(axis=1) == self.columns).all(axis=1)
        valid[valid.nonzero()] = right_rows & right_columns
        return valid


@pytree
class TableKernel(Kernel):
    """A block has shape (cells, chains)."""

    origin: Array  # the first table

    @property
    def footprint(self) -> int:
        return 4 * self.origin.size

    def start(self, keys: Keys) -> jax.Array:
        return jnp.broadcast_to(self.origin.reshape(-1, 1), (self.origin.size, len(keys.low)))

    def draw(self, keys: Keys) -> tuple[jax.Array, ...]:
        """The two cells that gain a unit, and the two that lose one."""
        height, width = self.origin.shape
        one, other = _two_of(height, keys.bits(0))
        source, target = _two_of(width, keys.bits(1))
        return stored((one * width + target, other * width + source, one * width + source, other * width + target))

    def step(self, block: jax.Array, noise: tuple[jax.Array, ...], t: jax.Array) -> jax.Array:
        gains, losses = noise[:2], noise[2:]
        chains = block.shape[-1]

        def places(cell: jax.Array) -> jax.Array:
            return cell * chains + jnp.arange(chains, dtype=jnp.int32)

        first, second = (gather(block.ravel(), places(cell)) for cell in losses)
        unit = stored(((first > 0) & (second > 0)).astype(jnp.int32))
        if device_traits().core_per_block and len(block) > _MOST_REWRITTEN:
            where = jnp.concatenate([places(cell) for cell in noise])
            changes = jnp.concatenate([unit, unit, -unit, -unit])
            where, changes = stored((where, changes))
            changed = block.ravel().at[where].add(changes, mode="promise_in_bounds", wrap_negative_indices=False)
            return changed.reshape(block.shape)
        cells = jnp.arange(len(block), dtype=jnp.int32)[:, None]
        gained, lost = ((cells == one) | (cells == other) for one, other in (gains, losses))
        return block + jnp.where(gained, unit, jnp.where(lost, -unit, 0))

    def show(self, block: jax.Array) -> jax.Array:
        return block.T.reshape(-1, *self.origin.shape)

    def take(self, states: jax.Array) -> jax.Array:
        return states.reshape(len(states), -1).T.astype(jnp.int32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Penalty(Landscape):
    """With a reference that is uniform on a known number of states, each of which then counts 1 in log Z."""

    log_states: float

    def setup(self, purpose: str, start: ArrayLike | None = None, negated: bool = False) -> Setup:
        return replace(super().setup(purpose, start, negated), log_reference_mass=self.log_states)


def _two_of(count: int, bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two different positions. A pair and its reverse are exactly as likely."""
    rest = bits | np.uint32(1)
    first = lax.mulhi(rest, np.uint32(count))
    second = lax.mulhi(rest * np.uint32(count), np.uint32(count - 1))
    second += second >= first
    swapped = rest == bits
    return jnp.where(swapped, second, first).astype(jnp.int32), jnp.where(swapped, first, second).astype(jnp.int32)


def _nested_tuples(tables: np.ndarray) -> Iterator[tuple[tuple[int, ...], ...]]:
    rows = (zip(*row.tolist(), strict=True) for row in np.moveaxis(tables, 0, -1))
    return zip(*rows, strict=True)


def _margin(name: str, sums: Sequence[int] | np.ndarray) -> np.ndarray:
    if np.ndim(sums) != 1 or len(sums) < 2:
        raise ValueError(f"{name} must be two or more sums, not {sums!r}.")
    return np.array([checks.whole(f"Each of {name}", total, 0, _MOST_TOTAL) for total in sums])
