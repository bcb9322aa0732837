"""Alias tables in exact integer arithmetic: a transition costs the same whatever the number of states.

A row has 2^b slots. A 64-bit draw spends b bits on a slot and the rest on whether to keep it or take its
alias, so each probability is a whole number of 2^-63.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.hardware import fold, on_cpu, stored
from jaxchains.engine.protocols import pytree, static
from jaxchains.finite.matrices import Matrix, as_dense, is_sparse

_TOTAL = 2**63
_ALWAYS_DENSE = 256  # states; so small sparse matrices of one size share a compilation
_BATCH = 2**16  # slots built at a time, which stay in the cache


@pytree
class AliasTable:
    """The slots of all rows, end to end.

    In a dense table every row has `width` slots, and slot j stands for state j. In a sparse one, row i
    has the slots that `rows[i]` describes, and they stand for their `targets`.
    """

    high: Any  # a threshold's leading bits, above the b bits of the alias
    low: Any  # its other 32 bits
    rows: Any  # twice the row's offset plus its width, which is then the lowest bit set
    targets: Any
    width: int = static()

    def pick(self, row: jax.Array, high: jax.Array, low: jax.Array) -> jax.Array:
        """The state that the two words of a draw choose from `row`."""
        offset, mask, entry = self._find(row, high)
        tied_below = ((high ^ entry) <= mask) & (low < stored(_at(self.low, offset + (high & mask))))
        return self._target(offset, mask, high, entry, ((high | mask) < entry) | tied_below)

    def pick_for_block(self, row: jax.Array, high: jax.Array, draw_low: Any) -> jax.Array:
        """As `pick`, but on the CPU the second word is drawn only on the rare steps when it decides."""
        if not on_cpu() or len(row) < 256:
            return self.pick(row, high, draw_low())
        offset, mask, entry = self._find(row, high)
        return jax.lax.cond(
            fold(jnp.minimum, (high ^ entry) & ~mask) == 0,
            lambda: self.pick(row, high, draw_low()),
            lambda: self._target(offset, mask, high, entry, high < entry),
        )

    def _find(self, row: jax.Array, high: jax.Array) -> tuple[Any, Any, jax.Array]:
        width: Any
        if self.rows is None:
            offset, width = row * np.uint32(self.width), np.uint32(self.width)
        else:
            packed = stored(_at(self.rows, row))
            width = packed & -packed
            offset = (packed - width) >> 1
        mask = width - np.uint32(1)
        return offset, mask, stored(_at(self.high, offset + (high & mask)))

    def _target(self, offset: Any, mask: Any, high: jax.Array, entry: jax.Array, keep: jax.Array) -> jax.Array:
        slot = jnp.where(keep, high, entry) & mask
        return slot if self.targets is None else _at(self.targets, stored(offset + slot)).astype(jnp.uint32)


def _at(table: Any, index: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def build(matrix: Matrix) -> AliasTable:
    """The table of a matrix whose rows sum to 1."""
    if is_sparse(matrix) and matrix.shape[1] > _ALWAYS_DENSE:
        return _build_sparse(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])
    width = _ceil_power(matrix.shape[1])
    high, low = _slots(np.pad(as_dense(matrix), ((0, 0), (0, width - matrix.shape[1]))))
    return AliasTable(high, low, None, None, width)


def build_for_law(law: np.ndarray) -> AliasTable:
    """A table of one row."""
    support = np.flatnonzero(law)
    return _build_sparse(np.array([0, len(support)]), support, law[support], len(law))


def _build_sparse(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, states: int) -> AliasTable:
    lengths = np.diff(starts)
    widths = np.int64(1) << np.frexp(lengths - 1)[1]
    if widths.sum() > 2**31:
        raise ValueError(f"A sampling table has at most 2^31 slots, and this matrix needs {widths.sum():,}.")
    # Sizes are rounded up so that similar matrices share a compilation.
    high, low, targets = (np.zeros(_ceil_power(int(widths.sum())), np.uint32) for _ in range(3))
    rows, offset = np.empty(len(lengths), np.uint32), 0
    # Widest first, so that every offset is a multiple of its row's width.
    for width in np.unique(widths)[::-1].tolist():
        members = np.flatnonzero(widths == width)
        used = np.arange(width) < lengths[members, None]
        source = np.where(used, starts[members, None] + np.arange(width), 0)
        span = slice(offset, offset + used.size)
        high[span], low[span] = _slots(np.where(used, values[source], 0))
        targets[span] = columns[source].ravel()
        rows[members] = 2 * np.arange(span.start, span.stop, width) + width
        offset = span.stop
    return AliasTable(high, low, rows, targets.astype(np.uint16 if states <= 2**16 else np.uint32), 0)


def _slots(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two words of every slot, for rows whose width is a power of two."""
    width = probabilities.shape[1]
    batches = np.array_split(probabilities, min(len(probabilities), -(-probabilities.size // _BATCH)))
    high, low = [], []
    for batch in batches:
        threshold, alias = _sweep(_whole_weights(batch))
        threshold <<= 1  # a slot's part of a draw has 64 - b bits, one more than its capacity
        high.append(((threshold >> 32) * width).astype(np.uint32) | alias.astype(np.uint32))
        low.append(threshold.astype(np.uint32))
    return np.concatenate(high, axis=None), np.concatenate(low, axis=None)


def _whole_weights(probabilities: np.ndarray) -> np.ndarray:
    """Integers that sum to 2^63 in each row. The largest takes up the rounding."""
    weights = np.rint(probabilities * float(_TOTAL)).astype(np.uint64)
    weights[np.arange(len(weights)), probabilities.argmax(axis=1)] += np.uint64(_TOTAL) - weights.sum(axis=1)
    return weights


def _sweep(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds and aliases for all rows at once.

    Lay the light slots' deficits end to end, and the heavy slots' surpluses likewise. A light slot is filled
    by the heavy one under its start. That may overdraw the heavy one, which the next heavy one then fills.
    """
    capacity = np.uint64(_TOTAL // weights.shape[1])
    light = weights < capacity
    deficit = capacity - np.minimum(weights, capacity)
    deficits, surpluses = deficit.cumsum(axis=1), (np.maximum(weights, capacity) - capacity).cumsum(axis=1)
    overdrawn = np.take_along_axis(deficits, _count_below(deficits, surpluses), axis=1) - surpluses
    missing = np.where(light, deficit, np.where(weights > capacity, overdrawn, 0))
    donor = _count_below(surpluses, np.where(light, deficits - deficit, surpluses) + 1)
    full = missing == 0
    return np.where(full, 0, capacity - missing), np.where(full, np.arange(weights.shape[1]), donor)


def _count_below(sorted_rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """`searchsorted`, row by row."""
    if sorted_rows.shape[1] > 32:
        return np.stack([row.searchsorted(query) for row, query in zip(sorted_rows, queries, strict=True)])
    count = np.zeros(queries.shape, np.uint8)
    for column in sorted_rows.T:
        count += column[:, None] < queries
    return count


def _ceil_power(number: int) -> int:
    return 1 << (number - 1).bit_length()
