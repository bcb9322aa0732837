"""Statistics of tiles of decks that began in order, each counted from 0."""

import jax
import jax.numpy as jnp

from jaxchains.models.decks.tiles import inverse, over_rows, places


def _count(decks: jax.Array, which: jax.Array) -> jax.Array:
    return over_rows(jnp.add, which.astype(decks.dtype)).ravel()


def rising_sequences(decks: jax.Array) -> jax.Array:
    """Their number, less one."""
    where = inverse(decks)
    return _count(decks, where[:, :-1] > where[:, 1:])


def bottom_run(where: jax.Array) -> jax.Array:
    """From each card's place: how many of the original bottom cards are still in order, less one."""
    first = over_rows(jnp.maximum, jnp.where(where[:, :-1] > where[:, 1:], places(where)[1:], 0))
    return where.shape[1] - 1 - first.ravel()


def fixed_points(decks: jax.Array) -> jax.Array:
    return _count(decks, decks == places(decks))
