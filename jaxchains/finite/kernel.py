"""A finite chain's step on the device: for whole blocks, and inside a user's own step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import Array, pytree
from jaxchains.engine.random import Keys
from jaxchains.finite.matrices import Matrix, as_sparse
from jaxchains.finite.sampling import AliasTable, Table

INVALID = -1

_Flagged = tuple[jax.Array, jax.Array]  # states, and whether each chain has stepped past the last matrix


@pytree
class MatrixKernel(Kernel):
    """A block is the chains' states, as uint32."""

    moves: Table
    starts: AliasTable
    absorbing: Array | None  # by state; None where no chain is ever dropped

    def start(self, keys: Keys) -> jax.Array:
        support = self.starts.targets
        if support is not None and len(support) == 1:
            return jnp.full_like(keys.low, support[0])
        return self.starts.pick(jnp.zeros_like(keys.low), keys.bits(0), keys.bits(1))

    def draw(self, keys: Keys) -> tuple[jax.Array, Keys]:
        return keys.bits(0), keys

    def step(self, block: jax.Array, noise: tuple[jax.Array, Keys], t: jax.Array) -> jax.Array:
        high, keys = noise
        return self.moves.pick_for_block(block, high, lambda: keys.bits(1))

    def show(self, block: jax.Array) -> jax.Array:
        return block.astype(jnp.int32)

    def take(self, states: jax.Array) -> jax.Array:
        return states.astype(jnp.uint32)

    def finished(self, block: jax.Array) -> jax.Array | None:
        return None if self.absorbing is None else jnp.asarray(self.absorbing)[block]

    @property
    def can_finish(self) -> bool:
        return self.absorbing is not None and bool(self.absorbing.any())


@pytree
class InhomogeneousKernel(Kernel):
    """Steps by a table that has the matrices of successive times one above the other."""

    inner: MatrixKernel
    states: np.uint32  # their number
    length: np.int32  # the number of matrices
    last: np.int32  # the last time at which there is a state

    def start(self, keys: Keys) -> _Flagged:
        block = self.inner.start(keys)
        return block, jnp.zeros(block.shape, bool)

    def draw(self, keys: Keys) -> tuple[jax.Array, Keys]:
        return self.inner.draw(keys)

    def step(self, block: _Flagged, noise: tuple[jax.Array, Keys], t: jax.Array) -> _Flagged:
        states, overrun = block
        rows = states + (t % self.length).astype(jnp.uint32) * self.states
        return self.inner.step(rows, noise, t), overrun | (t >= self.last)

    def show(self, block: _Flagged) -> jax.Array:
        return self.inner.show(block[0])

    def take(self, states: jax.Array) -> _Flagged:
        # The flag follows from the time, so `unpack` need not keep it.
        return self.inner.take(states), jnp.zeros(states.shape, bool)

    def faulty(self, block: _Flagged) -> jax.Array:
        return block[1]

    def describe_fault(self, block: _Flagged, slot: int) -> str:
        return f"the chain has matrices for {self.length:,} steps only. Give it more, or repeat them with cyclic=True."


def step_from_key(table: Table, states: int, key: jax.Array, state: ArrayLike) -> jax.Array:
    """The state after `state`, or INVALID if that is none of the chain's `states`."""
    row, valid = _checked(state, states)
    high, low = jax.random.bits(key, (2, *row.shape), jnp.uint32)
    return jnp.where(valid, table.pick(row.astype(jnp.uint32), high, low).astype(jnp.int32), INVALID)


class Cumulative(NamedTuple):
    """Each row's distribution function, over its non-zero entries in state order."""

    starts: np.ndarray
    targets: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix) -> "Cumulative":
        matrix = as_sparse(matrix)
        lengths = np.diff(matrix.indptr)
        sums = np.empty(matrix.nnz)
        # Row by row, since one running sum over the whole matrix would lose small entries.
        for length in np.unique(lengths):
            index = matrix.indptr[:-1][lengths == length, None] + np.arange(length)
            sums[index] = matrix.data[index].cumsum(axis=1)
        return cls(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), sums)

    def invert(self, uniform: ArrayLike, state: ArrayLike) -> jax.Array:
        """The first state at which the row's sum exceeds `uniform`."""
        uniform = jnp.asarray(uniform, jnp.result_type(uniform, jnp.float32))
        row, valid = _checked(state, len(self.starts) - 1)
        # Rounded up, a sum compares with the uniform just as the exact one would.
        near = self.sums.astype(uniform.dtype)
        sums = jnp.asarray(np.where(near < self.sums, np.nextafter(near, 2, dtype=near.dtype), near))
        starts = jnp.asarray(self.starts)
        found = starts[row]
        last = starts[row + 1] - 1
        for bit in reversed(range(int(np.diff(self.starts).max() - 1).bit_length())):
            probe = jnp.minimum(found + (1 << bit), last)
            found = jnp.where(uniform >= sums[probe - 1], probe, found)
        return jnp.where(valid & (uniform >= 0) & (uniform <= 1), jnp.asarray(self.targets)[found], INVALID)


def _checked(state: ArrayLike, states: int) -> tuple[jax.Array, jax.Array]:
    """A row that is safe to look up, and whether `state` is one."""
    if isinstance(state, str) or not jnp.issubdtype(jnp.asarray(state).dtype, jnp.integer):
        raise TypeError(f"Inside a step, a finite chain's state is its position, chain.index(label), not {state!r}.")
    row = jnp.asarray(state).astype(jnp.int32)
    valid = (row >= 0) & (row < states)
    return jnp.where(valid, row, 0), valid
