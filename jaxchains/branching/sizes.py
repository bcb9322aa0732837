"""The kernel that `simulate` runs, whose state is a generation's size."""

import jax
import jax.numpy as jnp

from jaxchains.branching.breeder import Breeder, describe_size
from jaxchains.branching.sums import LARGEST
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import Array, pytree
from jaxchains.engine.random import Keys


@pytree
class SizeKernel(Kernel):
    breeder: Breeder
    founders: Array

    @property
    def footprint(self) -> int:
        return 8

    def start(self, keys: Keys) -> jax.Array:
        return jnp.full(keys.low.shape, self.founders)

    def step(self, block: jax.Array, noise: Keys, t: jax.Array) -> jax.Array:
        return self.breeder.picked(0).children(block, t, noise.bits(0), noise)

    def finished(self, block: jax.Array) -> jax.Array:
        return block == 0

    @property
    def can_finish(self) -> bool:
        return True

    def faulty(self, block: jax.Array) -> jax.Array:
        return block > LARGEST

    def describe_fault(self, block: jax.Array, slot: int) -> str:
        return describe_size(int(block[slot]))
