"""What the spin kernels share."""

from dataclasses import replace
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing.mover import Mover
from jaxchains.engine.pytrees import Array, pytree, static
from jaxchains.engine.random import Keys

RANDOM = 2


class SpinBlock(Protocol):
    """What the block of every spin kernel has."""

    @property
    def words(self) -> jax.Array: ...

    @property
    def energy(self) -> jax.Array: ...


@pytree
class SpinKernel(Mover):
    """Several chains to a word. Sites are renumbered, with some padding after them, and couplings are in `unit`s."""

    unit: Array
    number: Array  # each site's new number
    given: Array  # the start, by new number: 0 or 1, or RANDOM
    rough: bool = static()  # whether it only optimises, or samples exactly
    heat_bath: bool = static()  # or else Metropolis moves

    def starting_at(self, spins: np.ndarray) -> "SpinKernel":
        given = np.zeros_like(self.given)
        given[self.number] = spins > 0
        return replace(self, given=given)

    def draw(self, keys: Keys) -> Keys:
        return keys.every(self.lanes)

    def slope(self, beta: jax.Array) -> jax.Array:
        """The log ratio of a flip, for each unit of spin x field."""
        return jnp.maximum(-2 * self.unit * beta, -1e30).astype(jnp.float32)

    def differing(self, block: SpinBlock, other: SpinBlock, axis: int) -> jax.Array:
        """Words whose bits say which chains differ at some site. `axis` is that of the sites."""
        sites = jax.lax.slice_in_dim(block.words ^ other.words, 0, len(self.number), axis=axis)
        return jax.lax.reduce(sites, np.uint32(0), jax.lax.bitwise_or, [axis])

    def cost(self, block: SpinBlock) -> jax.Array:
        return block.energy.astype(self.unit.dtype) * self.unit
