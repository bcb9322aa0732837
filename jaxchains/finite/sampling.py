"""Tables that turn a 64-bit draw, given as two words, into a move. A move costs the same whatever the states."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import fold, gather, stored
from jaxchains.backend.traits import device_traits
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.finite import alias, threads
from jaxchains.finite.matrices import Matrix, as_dense, is_sparse

_ALWAYS_DENSE = 256  # states; so small sparse matrices of one size share a compilation
_BATCH = 2**16  # slots built at a time, which stay in the cache

Finish = Callable[[jax.Array | None], jax.Array]


class Table(ABC):
    @abstractmethod
    def begin(self, row: jax.Array, high: jax.Array) -> tuple[jax.Array, Finish]:
        """A number that is 0 where the second word can matter, and the state as a function of that word or None."""

    def pick(self, row: jax.Array, high: jax.Array, low: jax.Array) -> jax.Array:
        return self.begin(row, high)[1](low)

    def pick_for_block(self, row: jax.Array, high: jax.Array, draw_low: Callable[[], jax.Array]) -> jax.Array:
        """As `pick`, but where branches are cheap the second word is drawn only on the rare steps that need it."""
        slack, finish = self.begin(row, high)
        if not device_traits().cheap_branches or len(row) < 256:
            return finish(draw_low())
        return lax.cond(fold(jnp.minimum, slack) == 0, lambda: finish(draw_low()), lambda: finish(None))


@pytree
class AliasTable(Table):
    """A row has 2^b slots. A draw spends b bits on a slot, and the rest on keeping it or taking its alias.

    In a dense table every row has `width` slots, and slot j stands for state j. In a sparse one, row i
    has the slots that `rows[i]` describes, and they stand for their `targets`.
    """

    high: np.ndarray  # a threshold's leading bits, above the b bits of the alias
    low: np.ndarray  # its other 32 bits
    rows: PyTree  # None, or twice the row's offset plus its width, which is then the lowest bit set
    targets: np.ndarray | None
    width: int = static()

    def begin(self, row: jax.Array, high: jax.Array) -> tuple[jax.Array, Finish]:
        width: jax.Array | np.uint32
        if self.rows is None:
            width = np.uint32(self.width)
            offset = row * width
        else:
            described = stored(gather(self.rows, row))
            width = described & -described
            offset = (described - width) >> 1
        mask = width - np.uint32(1)
        entry = stored(gather(self.high, offset + (high & mask)))

        def finish(low: jax.Array | None) -> jax.Array:
            keep = high < entry
            if low is not None:
                tied = (high ^ entry) <= mask
                keep = jnp.where(tied, low < stored(gather(self.low, offset + (high & mask))), keep)
            slot = jnp.where(keep, high, entry) & mask
            return slot if self.targets is None else gather(self.targets, stored(offset + slot)).astype(jnp.uint32)

        return (high ^ entry) & ~mask, finish


@pytree
class EvenTable(Table):
    """For rows whose moves are equally likely, as on an unweighted graph: move floor(draw x count / 2^64)."""

    starts: np.ndarray
    counts: np.ndarray
    targets: np.ndarray

    def begin(self, row: jax.Array, high: jax.Array) -> tuple[jax.Array, Finish]:
        count = stored(gather(self.counts, row))
        index = stored(gather(self.starts, row) + lax.mulhi(high, count))

        def finish(low: jax.Array | None) -> jax.Array:
            carried = index if low is None else index + (lax.mulhi(low, count) > ~(high * count))
            return gather(self.targets, carried).astype(jnp.uint32)

        return jnp.maximum(~(high * count), count) - count, finish


def is_kept_dense(matrix: Matrix) -> bool:
    return not is_sparse(matrix) or matrix.shape[1] <= _ALWAYS_DENSE


def table_of(matrix: Matrix) -> Table:
    """The table of a matrix whose rows sum to 1."""
    states = matrix.shape[1]
    if is_kept_dense(matrix):
        return _dense_table(as_dense(matrix))
    starts = matrix.indptr[:-1]
    counts = np.diff(matrix.indptr)
    if matrix.nnz < 2**32 and (matrix.data == np.repeat(matrix.data[starts], counts)).all():
        targets = padded(matrix.indices.astype(_narrowest(states)))
        return EvenTable(starts.astype(np.uint32), counts.astype(np.uint32), targets)
    return sparse_table(matrix.indptr, matrix.indices, matrix.data, states)


def table_of_law(law: np.ndarray) -> AliasTable:
    """A table of one row."""
    support = np.flatnonzero(law)
    return sparse_table(np.array([0, len(support)]), support, law[support], len(law))


def _dense_table(matrix: np.ndarray) -> AliasTable:
    rows, states = matrix.shape
    width = _ceil_power(states)
    high, low = (np.empty(rows * width, np.uint32) for _ in range(2))

    def fill(batch: slice) -> None:
        probabilities = np.zeros((batch.stop - batch.start, width))
        probabilities[:, :states] = matrix[batch]
        span = slice(batch.start * width, batch.stop * width)
        high[span], low[span] = alias.slots(probabilities)

    threads.each(fill, _batches(rows, width), high.size)
    return AliasTable(high, low, None, None, width)


def sparse_table(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, states: int) -> AliasTable:
    """The table of the rows of a CSR matrix, each as wide as its length rounded up to a power of two."""
    lengths = np.diff(starts)
    bits = np.frexp(lengths - 1)[1]
    parts = []
    size = 0
    # Widest first, so that every offset is a multiple of its row's width.
    for power in np.flatnonzero(np.bincount(bits))[::-1].tolist():
        members = np.flatnonzero(bits == power)
        width = 1 << power
        parts += [(members[batch], width, size + batch.start * width) for batch in _batches(len(members), width)]
        size += len(members) * width
    if size > 2**31:
        raise ValueError(f"A sampling table has at most 2^31 slots, and this matrix needs {size:,}.")
    high, low = (np.zeros(_ceil_power(size), np.uint32) for _ in range(2))
    rows = np.empty(len(lengths), np.uint32)
    targets = np.zeros(len(high), _narrowest(states))

    def fill(part: tuple[np.ndarray, int, int]) -> None:
        members, width, offset = part
        place = np.arange(len(members) * width) & (width - 1)
        used = place < lengths[members].repeat(width)
        source = (starts[members].repeat(width) + place) * used
        span = slice(offset, offset + len(place))
        high[span], low[span] = alias.slots((values[source] * used).reshape(-1, width))
        targets[span] = columns[source]
        rows[members] = 2 * np.arange(span.start, span.stop, width) + width

    threads.each(fill, parts, size)
    return AliasTable(high, low, rows, targets, 0)


def _batches(rows: int, width: int) -> list[slice]:
    size = max(1, _BATCH // width)
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]


def padded(array: np.ndarray) -> np.ndarray:
    """To a power of two, so that similar matrices share a compilation."""
    return np.pad(array, (0, _ceil_power(len(array)) - len(array)))


def _narrowest(states: int) -> type[np.unsignedinteger]:
    return np.uint16 if states <= 2**16 else np.uint32


def _ceil_power(number: int) -> int:
    return 1 << (number - 1).bit_length()
