"""The moves of the shuffles. A block has the shape (places, chains), and holds the cards from the top."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import gather, on_cpu, stored
from jaxchains.engine.protocols import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.symmetric import WalkKernel

_MOST_SELECTED = 64  # cards, up to which selecting among whole rows beats a look-up for each chain


def places(decks: jax.Array) -> jax.Array:
    return jnp.arange(len(decks), dtype=decks.dtype)[:, None]


def _cells(rows: jax.Array) -> jax.Array:
    chains = rows.shape[1]
    return stored(rows.astype(jnp.uint32) * chains + jnp.arange(chains, dtype=jnp.uint32))


def taken(decks: jax.Array, sources: jax.Array) -> jax.Array:
    """In each chain, `decks[sources]`."""
    if len(decks) > _MOST_SELECTED or not on_cpu():
        return gather(decks.ravel(), _cells(sources))
    rows, bit = [decks[place : place + 1] for place in range(len(decks))], 1
    while len(rows) > 1:
        odd = (sources & bit) != 0
        rows = [jnp.where(odd, rows[k + 1], rows[k]) if k + 1 < len(rows) else rows[k] for k in range(0, len(rows), 2)]
        bit *= 2
    return jnp.broadcast_to(rows[0], sources.shape)


def placed(values: jax.Array, targets: jax.Array) -> jax.Array:
    """In each chain, the array that has `values` at the distinct `targets`."""
    values = jnp.broadcast_to(values, targets.shape)
    if len(targets) <= _MOST_SELECTED and on_cpu() and values.dtype.itemsize == 1:
        rows = zip(values, targets, strict=True)
        return reduce(lambda found, row: jnp.where(row[1] == places(targets), row[0], found), rows, values)
    moved = (
        values.ravel().at[_cells(targets).ravel()].set(values.ravel(), mode="promise_in_bounds", unique_indices=True)
    )
    return moved.reshape(values.shape)


@pytree
class DeckKernel(WalkKernel):
    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.size)

    @property
    def footprint(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def least_block(self) -> int:
        return 256

    def start(self, keys: Keys) -> jax.Array:
        return self.first_states(keys).astype(self.dtype)

    def show(self, block: jax.Array) -> jax.Array:
        return block.T.astype(jnp.int32)


@pytree
class TopToRandomKernel(DeckKernel):
    def draw(self, keys: Keys) -> jax.Array:
        """The top card's new place."""
        return stored(lax.mulhi(keys.bits(), jnp.uint32(self.size)).astype(self.dtype))

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        risen = gather(block, np.minimum(np.arange(1, self.size + 1), self.size - 1))
        return jnp.where(places(block) < noise, risen, jnp.where(places(block) == noise, block[0], block))


@pytree
class TranspositionKernel(DeckKernel):
    def draw(self, keys: Keys) -> tuple[jax.Array, jax.Array]:
        """Two cards. To choose them by name is the same as to choose them by place, and needs no look-up."""
        first, second = (lax.mulhi(word, jnp.uint32(self.size)) for word in keys.words(0))
        both = stored(first << 16 | second)
        return stored(((both >> 16).astype(self.dtype), both.astype(jnp.uint16).astype(self.dtype)))

    def step(self, block: jax.Array, noise: tuple[jax.Array, jax.Array], t: jax.Array) -> jax.Array:
        return jnp.where(block == noise[0], noise[1], jnp.where(block == noise[1], noise[0], block))


@pytree
class RiffleKernel(DeckKernel):
    def draw(self, keys: Keys) -> jax.Array:
        """A fair bit for each place, 32 to a word: whether its card comes from the lower packet."""
        count = -(-self.size // 32)
        used = np.array([2 ** min(32, self.size - 32 * word) - 1 for word in range(count)], np.uint32)
        return stored(keys.bits(jnp.arange(count)[:, None]) & used[:, None])

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        return taken(block, riffled(noise, block)[1])


def riffled(words: jax.Array, decks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each place, its bit, and the place that its card had before the riffle."""
    size, dtype = len(decks), decks.dtype
    counts = lax.population_count(words).astype(dtype)
    ahead = stored(lax.associative_scan(jnp.add, counts))
    cut, earlier = stored((size - ahead[-1], ahead - counts))
    word, shift = np.divmod(np.arange(size, dtype=np.uint32), np.uint32(32))
    # Shifted so, a place's own bit is the highest, and those of the places above it follow.
    own = gather(words, word) << (31 - shift[:, None])
    lower = own >> 31 != 0
    dealt = gather(earlier, word) + lax.population_count(own << 1).astype(dtype)
    return lower, stored(jnp.where(lower, cut + dealt, places(decks) - dealt))
