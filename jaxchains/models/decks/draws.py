"""A step's random numbers, as tiles. The chains of a tile share out the bits of its keys, and none is used twice."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.hardware import stored
from jaxchains.engine.random import Keys
from jaxchains.models.decks.tiles import LANES, split_rows, tiled

_LIMB = 26  # bits, which leave room in a word to multiply by a size of up to 64


def _below(bits: jax.Array, size: int) -> jax.Array:
    """floor(bits x size / 2^32), without the 64-bit product, which would halve the vectors."""
    return ((bits >> 16) * size + ((bits & 0xFFFF) * size >> 16)) >> 16


def uniforms(keys: Keys, size: int, count: int) -> list[jax.Array]:
    """One or two numbers below `size` for each chain, each of shape (tiles, 1, 64)."""
    if size << _LIMB > 2**32:
        first, second = (_below(word, size) for word in keys.words(0))
        both = stored(first << 16 | second) if count == 2 else first << 16
        return [tiled(stored(half.astype(np.min_scalar_type(size)))) for half in (both >> 16, both & 0xFFFF)[:count]]
    # The first four digits in base `size` of a fraction of 52 bits. Each outcome has its chance to within 2^-52.
    some = keys.arranged(lambda word: word.reshape(-1, LANES)[:, : count * LANES // 4])
    high, low = (word >> (32 - _LIMB) for word in some.words(0))
    digits = jnp.uint32(0)
    for _ in range(4):
        low *= size
        high = high * size + (low >> _LIMB)
        digits = (digits << 8) | (high >> _LIMB)
        high &= 2**_LIMB - 1
        low &= 2**_LIMB - 1
    return split_rows(stored(lax.bitcast_convert_type(stored(digits), jnp.uint8).reshape(-1, count, LANES)))


def fair_bytes(keys: Keys, count: int) -> jax.Array:
    """Of shape (tiles, count, 64)."""
    hashes = -(-count // 8)
    # With a single vector on the last axis, the compiler hashes once for both words.
    shape = len(keys.low) // 16, hashes, 2, 16
    twice = keys.arranged(lambda word: jnp.broadcast_to(word.reshape(-1, 1, 1, 16), shape))
    sites, second = (lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (1, 2))
    words = stored(jnp.where(second == 0, *twice.words(sites))).reshape(-1, 2 * hashes, 1, LANES)
    shifts = jnp.arange(0, 32, 8, dtype=jnp.uint32)[:, None]
    return stored((words >> shifts).astype(jnp.uint8)).reshape(-1, 8 * hashes, LANES)[:, :count]
