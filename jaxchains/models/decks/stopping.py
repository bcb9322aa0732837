"""Strong stationary times: given when one comes, the deck is exactly uniform."""

import jax
import jax.numpy as jnp

from jaxchains.engine.protocols import pytree, static
from jaxchains.mixing.waits import Rule
from jaxchains.models.decks.kernels import placed, places, riffled


@pytree
class BottomCardInserted(Rule):
    """Counts the cards under the one that began at the bottom, and then that card itself (Aldous and Diaconis)."""

    size: int = static()

    def begin(self, block: jax.Array) -> jax.Array:
        return jnp.zeros(block.shape[1], jnp.int32)

    def follow(self, memory: jax.Array, block: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.minimum(memory + (noise >= self.size - 1 - memory), self.size)

    def done(self, memory: jax.Array) -> jax.Array:
        return memory == self.size


@pytree
class AllMarked(Rule):
    """Broder's rule: the second card of a transposition is marked if the first is marked, or is the same card."""

    def begin(self, block: jax.Array) -> jax.Array:
        return jnp.zeros(block.shape, bool)

    def follow(self, memory: jax.Array, block: jax.Array, noise: tuple[jax.Array, jax.Array]) -> jax.Array:
        first, second = noise
        marking = jnp.take_along_axis(memory, first[None], 0, mode="promise_in_bounds") | (first == second)
        return memory | ((places(block) == second) & marking)

    def done(self, memory: jax.Array) -> jax.Array:
        return memory.all(axis=0)


@pytree
class AllToldApart(Rule):
    """For the inverse riffle, which is exactly as far from uniform as the riffle.

    It gives each card a bit and brings the zeros to the top, so cards with the same bits so far are
    neighbours. The memory holds the last 32 bits of the card in each place.
    """

    def begin(self, block: jax.Array) -> jax.Array:
        return jnp.zeros(block.shape, jnp.uint32)

    def follow(self, memory: jax.Array, block: jax.Array, noise: jax.Array) -> jax.Array:
        bits, targets = riffled(noise, block)
        return placed(memory << 1 | bits, targets)

    def done(self, memory: jax.Array) -> jax.Array:
        return (memory[1:] != memory[:-1]).all(axis=0)
