"""The moves of the shuffles, on tiles that hold the cards from the top."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import stored
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.decks import draws
from jaxchains.models.decks.tiles import (
    BANK,
    LANES,
    gathered,
    inverse,
    merged,
    places,
    running,
    scattered,
    tiled,
    untiled,
)
from jaxchains.models.symmetric import WalkKernel


@pytree
class DeckKernel(WalkKernel):
    """A block has the shape (tiles, rows, 64)."""

    lanes = LANES
    least_block = 256
    chain_axis = 0

    @property
    def rows(self) -> int:
        """Of a tile. Those beyond the deck hold further cards, which stay in their places."""
        return self.size

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.rows)

    @property
    def footprint(self) -> int:
        return self.rows * self.dtype.itemsize

    def start(self, keys: Keys) -> jax.Array:
        return self._tiles_of(self.first_states(keys))

    def take(self, states: jax.Array) -> jax.Array:
        return self._tiles_of(states.T)

    def _tiles_of(self, cards: jax.Array) -> jax.Array:
        """From the shape (size, chains)."""
        decks = tiled(cards.astype(self.dtype))
        decks = jnp.pad(decks, ((0, 0), (0, self.rows - self.size), (0, 0)))
        return jnp.where(places(decks) < self.size, decks, places(decks))

    def show(self, block: jax.Array) -> jax.Array:
        return untiled(block[:, : self.size]).astype(jnp.int32)


@pytree
class TopToRandomKernel(DeckKernel):
    """Its tiles hold each card's place instead, which a step can change without moving any row."""

    def start(self, keys: Keys) -> jax.Array:
        decks = super().start(keys)
        distinct = decks if callable(self.origin) else decks[:1]
        return jnp.broadcast_to(scattered(distinct, distinct, places(decks)), decks.shape)

    def draw(self, keys: Keys) -> jax.Array:
        """The top card's new place."""
        return draws.uniforms(keys, self.size, 1)[0]

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        # The top card's place wraps round to the largest number.
        return jnp.where(block <= noise, jnp.minimum(block - 1, noise), block)

    def show(self, block: jax.Array) -> jax.Array:
        return super().show(inverse(block))

    def take(self, states: jax.Array) -> jax.Array:
        return inverse(super().take(states))


@pytree
class TranspositionKernel(DeckKernel):
    def draw(self, keys: Keys) -> list[jax.Array]:
        """Two cards. To choose them by name is the same as to choose them by place."""
        return draws.uniforms(keys, self.size, 2)

    def step(self, block: jax.Array, noise: list[jax.Array], t: jax.Array) -> jax.Array:
        if self.dtype != np.uint8:  # then four look-ups cost less than a pass over the names
            both = jnp.concatenate(noise, axis=1)
            return scattered(block, both, gathered(block, both)[:, ::-1])
        first, second = noise
        traded = block ^ (first ^ second)
        return jnp.where(jnp.minimum(block, traded) == jnp.minimum(first, second), traded, block)


@pytree
class RiffleKernel(DeckKernel):
    @property
    def rows(self) -> int:
        return self.size + -self.size % BANK

    def draw(self, keys: Keys) -> jax.Array:
        """A fair bit for each place, 8 to a byte: whether its card comes from the lower packet."""
        beyond = np.packbits(np.arange(self.rows) >= self.size, bitorder="little")
        return stored(draws.fair_bytes(keys, len(beyond)) | beyond[:, None])

    def step(self, block: jax.Array, noise: jax.Array, t: jax.Array) -> jax.Array:
        deal = Deal.of(noise, self.dtype)
        upper, lower = stored((BANK * places(deal.earlier) - deal.earlier, deal.cut + deal.earlier))
        within = jnp.arange(BANK, dtype=self.dtype)[:, None]
        sources = jnp.where(deal.lower, lower[:, :, None] + deal.dealt, upper[:, :, None] + within - deal.dealt)
        return merged(block, [upper, lower], deal.lower, sources)


class Deal(NamedTuple):
    """A riffle's bits, counted in groups of 8 places."""

    cut: jax.Array  # (tiles, 1, 64): cards in the upper packet
    earlier: jax.Array  # (tiles, groups, 64): cards of the lower packet in the groups above
    lower: jax.Array  # (tiles, groups, 8, 64): whether a place's card is of the lower packet
    dealt: jax.Array  # likewise: such cards above it in its group

    @classmethod
    def of(cls, noise: jax.Array, dtype: np.dtype) -> "Deal":
        counts = stored(lax.population_count(noise).astype(dtype))
        so_far = running(jnp.add, counts)
        own = noise[:, :, None]
        bit = (1 << np.arange(BANK, dtype=np.uint8))[:, None]
        dealt = lax.population_count(own & (bit - 1)).astype(dtype)
        return cls(
            cut=BANK * noise.shape[1] - so_far[:, -1:], earlier=so_far - counts, lower=(own & bit) != 0, dealt=dealt
        )
