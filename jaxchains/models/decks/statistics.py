"""Statistics of tiles of decks that began in order, each counted from 0."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import gather, stored
from jaxchains.models.decks.tiles import inverse, places, rows_of

_CUT_AT_ONCE = 14  # cards, after which their rows are dropped


def _summed(decks: jax.Array, terms: jax.Array) -> jax.Array:
    return terms.sum(axis=1, dtype=decks.dtype).ravel()


def rising_sequences(decks: jax.Array) -> jax.Array:
    """Their number, less one."""
    where = stored(inverse(decks))
    return _summed(decks, where[:, :-1] > where[:, 1:])


def bottom_run(where: jax.Array) -> jax.Array:
    """From each card's place: how many of the original bottom cards are still in order, less one."""
    first = jnp.where(where[:, :-1] > where[:, 1:], places(where)[1:], 0).max(axis=1, initial=0)
    return where.shape[1] - 1 - first.ravel()


def fixed_points(decks: jax.Array) -> jax.Array:
    return _summed(decks, decks == places(decks))


def cycle_type(decks: jax.Array) -> jax.Array:
    """Its rank among the partitions of the deck's size. Those with more of the longest cycles come first."""
    size = decks.shape[1]
    # The cards in cycles shorter than each length decide how many partitions come before.
    covered: Any = sum(jnp.where(row <= places(decks), row, 0) for row in rows_of(stored(_cycle_lengths(decks))))
    skipped = np.zeros((size, size + 1), np.int32)
    for part in range(1, size + 1):
        skipped[part - 1, part:] = partition_counts(size)[: size + 1 - part, part]
    cells = stored(stored(covered) + (size + 1) * jnp.arange(size, dtype=jnp.int32)[:, None])
    counts = stored(gather(skipped.ravel(), cells))
    return _summed(counts, counts)


def _cycle_lengths(decks: jax.Array) -> jax.Array:
    """Each cycle's length at its least card, and 0 elsewhere. Cards are cut out of their cycles, last first."""

    def cut_out(links: jax.Array, card: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = stored(lax.dynamic_index_in_dim(links, card.astype(jnp.int32), 1, allow_negative_indices=False))
        joined = jnp.where(links & 255 == card, links + (own - card), links)
        return joined, jnp.where(own & 255 == card, own >> 8, 0)[:, 0].astype(decks.dtype)

    # A link is the next card that is left, and above it the number of steps to that card.
    links, lengths = decks.astype(jnp.uint16) + 256, []
    while links.shape[1]:
        first = max(0, links.shape[1] - _CUT_AT_ONCE)
        links, found = lax.scan(cut_out, links, places(links)[first:, 0], reverse=True)
        links = links[:, :first]
        lengths.append(found.swapaxes(0, 1))
    return jnp.concatenate(lengths, axis=1)


@cache
def partition_counts(size: int) -> np.ndarray:
    """At [s, j], the number of partitions of s into parts of at most j."""
    counts = np.zeros((size + 1, size + 1), np.int64)
    counts[0] = 1
    for total in range(1, size + 1):
        for part in range(1, size + 1):
            counts[total, part] = counts[total, part - 1] + (counts[total - part, part] if part <= total else 0)
    return counts
