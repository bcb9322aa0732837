"""The cycle type of a deck. In a tile, row j holds the number of cards that are in cycles of length j or less."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.kernel import Wrapper
from jaxchains.engine.pytrees import pytree
from jaxchains.engine.random import Keys
from jaxchains.models.decks.kernels import DeckKernel
from jaxchains.models.decks.tiles import over_rows, places, split_rows, tiled, untiled


@pytree
class CycleTypes(Wrapper[DeckKernel]):
    """Random transpositions of a deck that began in order, of which only the cycle type is kept."""

    def start(self, keys: Keys) -> jax.Array:
        blank = jnp.zeros_like(self.inner.start(keys))
        return jnp.where(places(blank) > 0, self.inner.size, blank)

    def step(self, block: jax.Array, noise: list[jax.Array], t: jax.Array) -> jax.Array:
        def cycle(length: jax.Array) -> jax.Array:
            return jnp.where(places(block) >= length, length, 0)

        def length_at(covered: jax.Array, card: jax.Array) -> jax.Array:
            """Of the cycle that holds this card, if the cards are numbered from the shortest cycle to the longest."""
            return over_rows(jnp.add, (covered <= card).astype(block.dtype))

        # The second card is numbered from the first one's cycle, and splits that or joins it to its own.
        first, second = noise
        own = length_at(block, first)
        rest = stored(block - cycle(own))
        splits = second < own
        other = length_at(rest, second - own)
        one, two = stored((jnp.where(splits, second, own + other), jnp.where(splits, own - second, other)))
        return rest + cycle(one) + jnp.where(splits, cycle(two), -cycle(two))

    def show(self, block: jax.Array) -> jax.Array:
        return _rank(block)

    def unpack(self, block: jax.Array) -> jax.Array:
        return untiled(block)

    def pack(self, chains: jax.Array) -> jax.Array:
        return tiled(chains.T.astype(self.inner.dtype))


def cycle_type(decks: jax.Array) -> jax.Array:
    """Its rank among the partitions of the deck's size. Those with more of the longest cycles come first."""
    lengths = split_rows(stored(_cycle_lengths(decks)))
    return _rank(stored(sum((jnp.where(row <= places(decks), row, 0) for row in lengths), jnp.zeros_like(decks))))


def _rank(covered: jax.Array) -> jax.Array:
    size = covered.shape[1]
    cells = stored(covered + (size + 1) * jnp.arange(size, dtype=jnp.uint32)[:, None])
    return over_rows(jnp.add, stored(gather(_skipped(size).ravel(), cells))).ravel()


def _cycle_lengths(decks: jax.Array) -> jax.Array:
    """Each cycle's length at its least card, and 0 elsewhere. Cards are cut out of their cycles, last first."""

    def cut_out(links: jax.Array, card: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = stored(lax.dynamic_index_in_dim(links, card.astype(jnp.int32), 1, allow_negative_indices=False))
        joined = jnp.where((links & 255) == card, links + (own - card), links)
        return joined, jnp.where((own & 255) == card, own >> 8, 0)[:, 0].astype(decks.dtype)

    # A link is the next card that is left, and above it the number of steps to that card.
    links = decks.astype(jnp.uint16) + 256
    return lax.scan(cut_out, links, places(links)[:, 0], reverse=True)[1].swapaxes(0, 1)


@cache
def _skipped(size: int) -> np.ndarray:
    """At [j, c], the partitions that come earlier for having more parts of j + 1, where shorter ones cover c."""
    skipped = np.zeros((size, size + 1), np.int32)
    ways = np.eye(1, size + 1, dtype=np.int32)[0]
    for part in range(1, size + 1):
        for total in range(part, size + 1):
            skipped[part - 1, total] = ways[total - part]
            ways[total] += ways[total - part]
    return skipped
