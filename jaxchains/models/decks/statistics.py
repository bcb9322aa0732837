"""Statistics of a block of decks that began in order, each counted from 0."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.hardware import gather, stored
from jaxchains.models.decks.kernels import placed, places


def _out_of_order(decks: jax.Array) -> jax.Array:
    """For each card but the last, whether it lies below the next."""
    where = stored(placed(places(decks), decks))
    return where[:-1] > where[1:]


def rising_sequences(decks: jax.Array) -> jax.Array:
    """Their number, less one."""
    return _out_of_order(decks).sum(axis=0, dtype=decks.dtype)


def bottom_run(decks: jax.Array) -> jax.Array:
    """How many of the original bottom cards are still in order among themselves, less one."""
    first = jnp.where(_out_of_order(decks), places(decks)[1:], 0).max(axis=0, initial=0)
    return len(decks) - 1 - first


def fixed_points(decks: jax.Array) -> jax.Array:
    return (decks == places(decks)).sum(axis=0, dtype=decks.dtype)


def cycle_type(decks: jax.Array) -> jax.Array:
    """Its rank among the partitions of the deck's size. Those with more of the longest cycles come first."""
    size = len(decks)
    lengths = _cycle_lengths(decks)
    longest = places(decks)
    # The cards in cycles of at most each length decide how many partitions come before.
    covered = stored(sum(jnp.where(length <= longest, length, 0) for length in lengths))
    skipped = np.zeros((size, size + 1), np.int32)
    for part in range(1, size + 1):
        skipped[part - 1, part:] = partition_counts(size)[: size + 1 - part, part]
    cells = stored(covered.astype(jnp.int32) + (size + 1) * jnp.arange(size, dtype=jnp.int32)[:, None])
    return stored(gather(skipped.ravel(), cells)).sum(axis=0, dtype=jnp.int32)


def _cycle_lengths(decks: jax.Array) -> jax.Array:
    """Each cycle's length at its least card, and 0 elsewhere. Cards are cut out of their cycles, last first."""

    def cut_out(carry: tuple[jax.Array, jax.Array], card: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        following, weight = stored([gather(array, card.astype(jnp.int32)) for array in carry])
        before = carry[0] == card
        rest = jnp.where(before, following, carry[0]), jnp.where(before, carry[1] + weight, carry[1])
        return rest, jnp.where(following == card, weight, 0)

    return lax.scan(cut_out, (decks, jnp.ones_like(decks)), places(decks)[:, 0], reverse=True)[1]


@cache
def partition_counts(size: int) -> np.ndarray:
    """At [s, j], the number of partitions of s into parts of at most j."""
    counts = np.zeros((size + 1, size + 1), np.int64)
    counts[0] = 1
    for total in range(1, size + 1):
        for part in range(1, size + 1):
            counts[total, part] = counts[total, part - 1] + (counts[total - part, part] if part <= total else 0)
    return counts
