"""Decks in tiles of shape (places, 64 chains), which stay in the cache. A block is a stack of tiles."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.hardware import gather, on_cpu, stored

LANES = 64
_MOST_SELECTED = 64  # cards, up to which selecting among whole rows beats a look-up for each chain


def tiled(rows: jax.Array) -> jax.Array:
    """(chains,) or (rows, chains) as (tiles, rows, 64)."""
    return rows.reshape(-1, rows.shape[-1] // LANES, LANES).swapaxes(0, 1)


def places(decks: jax.Array) -> jax.Array:
    return jnp.arange(decks.shape[1], dtype=decks.dtype)[:, None]


def rows_of(decks: jax.Array) -> list[jax.Array]:
    return jnp.split(decks, decks.shape[1], axis=1)


def _by_rows(decks: jax.Array) -> bool:
    return decks.shape[1] <= _MOST_SELECTED and on_cpu()


def _cells(decks: jax.Array, rows: jax.Array) -> jax.Array:
    tile, lane = (jax.lax.broadcasted_iota(jnp.uint32, rows.shape, axis) for axis in (0, 2))
    return stored((tile * decks.shape[1] + rows) * LANES + lane)


def taken(decks: jax.Array, sources: jax.Array) -> jax.Array:
    """In each chain, `decks[sources]`."""
    if not _by_rows(sources) or sources.shape != decks.shape:
        return gather(decks.ravel(), _cells(decks, sources))
    rows, bit = rows_of(decks), 1
    while len(rows) > 1:
        odd = (sources & bit) != 0
        rows = [jnp.where(odd, rows[k + 1], rows[k]) if k + 1 < len(rows) else rows[k] for k in range(0, len(rows), 2)]
        bit *= 2
    return rows[0]


def placed(values: jax.Array, targets: jax.Array) -> jax.Array:
    """In each chain, the array that has `values` at the distinct `targets`."""
    flat, cells = jnp.broadcast_to(values, targets.shape).ravel(), _cells(targets, targets).ravel()
    return flat.at[cells].set(flat, mode="promise_in_bounds", wrap_negative_indices=False).reshape(targets.shape)


def inverse(decks: jax.Array) -> jax.Array:
    """Each card's place from the cards in order, or the reverse."""
    if not _by_rows(decks):
        return placed(places(decks), decks)
    found = [jnp.where(row == places(decks), np.uint8(place), 0) for place, row in enumerate(rows_of(decks))]
    return sum(found[1:], found[0])
