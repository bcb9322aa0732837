"""Strong stationary times: given when one comes, the deck is exactly uniform. Only the time is needed, and no deck."""

import jax
import jax.numpy as jnp

from jaxchains.backend.hardware import stored
from jaxchains.engine.kernel import Wrapper
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.mixing.kernels import Waiting
from jaxchains.models.decks.kernels import Deal, DeckKernel
from jaxchains.models.decks.tiles import LANES, over_rows, places, running, tiled, untiled
from jaxchains.models.symmetric import Collector


@pytree
class BottomCardInserted(Collector):
    """Counts the cards under the one that began at the bottom, and then that card itself (Aldous and Diaconis)."""

    def gains(self, count: jax.Array, noise: jax.Array) -> jax.Array:
        return noise.ravel() >= self.inner.size - 1 - count


@pytree
class AllMarked(Collector):
    """Broder's rule: the second card of a transposition is marked if the first is marked, or is the same card."""

    def gains(self, count: jax.Array, noise: list[jax.Array]) -> jax.Array:
        first, second = (card.ravel() for card in noise)
        return (second >= count) & ((first < count) | (first == second))


@pytree
class AllToldApart(Wrapper[DeckKernel]):
    """For the inverse riffle, which is exactly as far from uniform as the riffle.

    It gives each card a bit. Cards with the same bits so far form a group, which the next bits split: its zeros
    first, and then its ones. A block says at which places a group begins.
    """

    def start(self, keys: Keys) -> jax.Array:
        blank = jnp.zeros((len(keys.low) // LANES, self.inner.rows, LANES), self.inner.dtype)
        return jnp.where((places(blank) == 0) | (places(blank) >= self.inner.size), 1, blank)

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        deal = Deal.of(noise, block.dtype)
        begins = block != 0
        ones = stored(stored(deal.earlier)[:, :, None] + deal.dealt).reshape(block.shape)  # above each place
        zeros = stored(deal.cut - (places(block) - ones))  # at it and below
        # A group splits at the place that has as many of its ones above as it has zeros still to come.
        ones -= running(jnp.maximum, jnp.where(begins, ones, 0))
        zeros -= running(jnp.maximum, jnp.where(begins, zeros, 0), reverse=True)
        return block | (ones == zeros)

    def show(self, block: jax.Array) -> Waiting:
        return Waiting(over_rows(jnp.add, block).ravel() == self.inner.rows)

    def unpack(self, block: jax.Array) -> jax.Array:
        return untiled(block[:, : self.inner.size])

    def pack(self, chains: jax.Array) -> jax.Array:
        # Each place beyond the deck is a group of its own.
        begins = jnp.pad(chains, ((0, 0), (0, self.inner.rows - self.inner.size)), constant_values=1)
        return tiled(begins.T.astype(self.inner.dtype))
