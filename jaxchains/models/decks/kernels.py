"""The moves of the shuffles, on tiles that hold the cards from the top."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.decks.tiles import LANES, inverse, placed, places, rows_of, taken, tiled
from jaxchains.models.symmetric import WalkKernel


def _below(bits: jax.Array, size: int) -> jax.Array:
    """floor(bits x size / 2^32), without the 64-bit product, which would halve the vectors."""
    return ((bits >> 16) * size + ((bits & 0xFFFF) * size >> 16)) >> 16


@pytree
class DeckKernel(WalkKernel):
    lanes = LANES
    least_block = 256
    chain_axis = 0

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.size)

    @property
    def footprint(self) -> int:
        return self.size * self.dtype.itemsize

    def start(self, keys: Keys) -> jax.Array:
        return tiled(self.first_states(keys).astype(self.dtype))

    def show(self, block: jax.Array) -> jax.Array:
        return block.swapaxes(1, 2).reshape(-1, self.size).astype(jnp.int32)


@pytree
class TopToRandomKernel(DeckKernel):
    """Its tiles hold each card's place instead, which a step can change without moving any row."""

    def start(self, keys: Keys) -> jax.Array:
        decks = super().start(keys)
        return jnp.broadcast_to(placed(places(decks), decks if callable(self.origin) else decks[:1]), decks.shape)

    def draw(self, keys: Keys) -> jax.Array:
        """The top card's new place."""
        return tiled(stored(_below(keys.bits(), self.size).astype(self.dtype)))

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        return jnp.where(block == 0, noise, block - (block <= noise))

    def show(self, block: jax.Array) -> jax.Array:
        return super().show(stored(inverse(block)))


@pytree
class TranspositionKernel(DeckKernel):
    def draw(self, keys: Keys) -> list[jax.Array]:
        """Two cards. To choose them by name is the same as to choose them by place, and needs no look-up."""
        first, second = (_below(word, self.size) for word in keys.words(0))
        both = stored(first << 16 | second)
        return [tiled(stored(card.astype(self.dtype))) for card in (both >> 16, both & 0xFFFF)]

    def step(self, block: jax.Array, noise: list[jax.Array], t: jax.Array) -> jax.Array:
        return jnp.where(block == noise[0], noise[1], jnp.where(block == noise[1], noise[0], block))


@pytree
class RiffleKernel(DeckKernel):
    def draw(self, keys: Keys) -> jax.Array:
        """A fair bit for each place, 32 to a word: whether its card comes from the lower packet."""
        count = -(-self.size // 32)
        used = np.array([2 ** min(32, self.size - 32 * word) - 1 for word in range(count)], np.uint32)
        return stored(tiled(keys.bits(jnp.arange(count)[:, None])) & used[:, None])

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        return taken(block, riffled(noise, block)[1])


def riffled(words: jax.Array, decks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each place, its bit, and the place that its card had before the riffle."""
    size, dtype = decks.shape[1], decks.dtype
    counts = lax.population_count(words).astype(dtype)
    ahead = stored(lax.associative_scan(jnp.add, counts, axis=1))
    cut, earlier = stored((size - rows_of(ahead)[-1], ahead - counts))
    word, shift = np.divmod(np.arange(size, dtype=np.uint32), np.uint32(32))
    own, dealt = (array.at[:, word].get(mode="promise_in_bounds") for array in (words, earlier))
    # Shifted so, a place's own bit is the highest, and those of the places above it follow.
    own <<= 31 - shift[:, None]
    lower, dealt = own >> 31 != 0, dealt + lax.population_count(own << 1).astype(dtype)
    return lower, stored(jnp.where(lower, cut + dealt, places(decks) - dealt))
