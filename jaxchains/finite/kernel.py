"""A finite chain's step on the device: for whole blocks, and inside a user's own step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.finite.matrices import Matrix, as_sparse
from jaxchains.finite.sampling import AliasTable, Table

INVALID = -1


@pytree
class MatrixKernel(Kernel):
    moves: Table
    starts: AliasTable
    absorbing: Any

    def start(self, keys: Keys) -> jax.Array:
        def draw() -> jax.Array:
            return self.starts.pick(jnp.zeros_like(keys.low), keys.bits(0), keys.bits(1))

        return draw() if len(self.starts.targets) > 1 else jnp.full_like(keys.low, self.starts.targets[0])

    def draw(self, keys: Keys) -> tuple[jax.Array, Keys]:
        return keys.bits(0), keys

    def step(self, block: jax.Array, noise: tuple[jax.Array, Keys], t: jax.Array) -> jax.Array:
        high, keys = noise
        return self.moves.pick_for_block(block, high, lambda: keys.bits(1))

    def show(self, block: jax.Array) -> jax.Array:
        return block.astype(jnp.int32)

    def take(self, states: jax.Array) -> jax.Array:
        return states.astype(jnp.uint32)

    def finished(self, block: jax.Array) -> jax.Array:
        return self.absorbing[block]

    @property
    def can_finish(self) -> bool:
        return bool(self.absorbing.any())


@pytree
class InhomogeneousKernel(Kernel):
    """Steps by a table that has the matrices of successive times one above the other."""

    inner: MatrixKernel
    states: Any
    length: Any  # the number of matrices
    last: Any  # the last time at which there is a state

    def start(self, keys: Keys) -> tuple[jax.Array, jax.Array]:
        block = self.inner.start(keys)
        return block, jnp.zeros(block.shape, bool)

    def draw(self, keys: Keys) -> tuple[jax.Array, Keys]:
        return self.inner.draw(keys)

    def step(self, block: Any, noise: tuple[jax.Array, Keys], t: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = block[0] + (t % self.length).astype(jnp.uint32) * self.states
        return self.inner.step(rows, noise, t), block[1] | (t >= self.last)

    def show(self, block: Any) -> jax.Array:
        return self.inner.show(block[0])

    def take(self, states: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The flag follows from the time, so `unpack` need not keep it.
        return self.inner.take(states), jnp.zeros(states.shape, bool)

    def faulty(self, block: Any) -> jax.Array:
        return block[1]

    def describe_fault(self, block: Any, slot: int) -> str:
        return f"the chain has matrices for {self.length:,} steps only. Give it more, or repeat them with cyclic=True."


def step_from_key(table: Table, states: int, key: jax.Array, state: Any) -> jax.Array:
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
        lengths, sums = np.diff(matrix.indptr), np.empty(matrix.nnz)
        # Row by row, since one running sum over the whole matrix would lose small entries.
        for length in np.unique(lengths):
            index = matrix.indptr[:-1][lengths == length, None] + np.arange(length)
            sums[index] = matrix.data[index].cumsum(axis=1)
        return cls(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), sums)

    def invert(self, uniform: Any, state: Any) -> jax.Array:
        """The first state at which the row's sum exceeds `uniform`."""
        uniform = jnp.asarray(uniform, jnp.result_type(uniform, jnp.float32))
        row, valid = _checked(state, len(self.starts) - 1)
        # Rounded up, a sum compares with the uniform just as the exact one would.
        near = self.sums.astype(uniform.dtype)
        sums = jnp.asarray(np.where(near < self.sums, np.nextafter(near, 2, dtype=near.dtype), near))
        starts = jnp.asarray(self.starts)
        found, last = starts[row], starts[row + 1] - 1
        for bit in reversed(range(int(np.diff(self.starts).max() - 1).bit_length())):
            probe = jnp.minimum(found + (1 << bit), last)
            found = jnp.where(uniform >= sums[probe - 1], probe, found)
        return jnp.where(valid & (uniform >= 0) & (uniform <= 1), jnp.asarray(self.targets)[found], INVALID)


def _checked(state: Any, states: int) -> tuple[jax.Array, jax.Array]:
    """A row that is safe to look up, and whether `state` is one."""
    if isinstance(state, str) or not jnp.issubdtype(jnp.asarray(state).dtype, jnp.integer):
        raise TypeError(f"Inside a step, a finite chain's state is its position, chain.index(label), not {state!r}.")
    row = jnp.asarray(state).astype(jnp.int32)
    valid = (row >= 0) & (row < states)
    return jnp.where(valid, row, 0), valid
