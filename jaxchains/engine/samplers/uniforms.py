"""Uniform numbers, from 64 random bits each."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxchains.backend import threefry
from jaxchains.backend.draws import routine, undefined
from jaxchains.backend.hardware import stored

Shape = tuple[int, ...]

_HALF = np.uint64(32)  # of the bits of a uint64
_ODD = np.uint32(0x9E3779B9)  # 2^32 over the golden ratio
_LOW_HALF = np.uint64(2**32 - 1)


def key_words(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    words = jax.random.key_data(key) if threefry.is_native(key) else jax.random.bits(key, (2,), jnp.uint32)
    return words[0], words[1]


def _words(key: jax.Array, shape: Shape) -> tuple[jax.Array, jax.Array]:
    return threefry.hashed(*key_words(key), threefry.counters(shape))


def _joined(high: jax.Array, low: jax.Array) -> jax.Array:
    return high.astype(jnp.uint64) << _HALF | low.astype(jnp.uint64)


@routine
def signed_uniform(key: jax.Array, *, shape: Shape) -> jax.Array:
    """A uniform u if it is below 1/2, and otherwise u - 1. So a float32 follows both tails down to 2^-56."""
    high, low = _words(key, shape)
    # Both parts have a sign, so that their sum cancels nothing and is rounded once.
    coarse = lax.bitcast_convert_type(high + 2**7, jnp.int32) >> 8
    fine = lax.bitcast_convert_type(high << 24 | low >> 8 | 1, jnp.int32)
    return stored(coarse.astype(jnp.float32) * 2**-24 + fine.astype(jnp.float32) * 2**-56)


def filled(draws: jax.Array, key: jax.Array) -> jax.Array:
    """Float32 draws, which are not 0, as float64s, spread evenly over all those that round to them.

    The further digits are a quick mix of the key and the draw, since the hash takes twice as long in 64-bit lanes.
    """
    first, second = key_words(key)
    place = first * _ODD + second + threefry.counters(draws.shape)
    mix = (place ^ lax.bitcast_convert_type(draws, jnp.uint32)) * _ODD
    digits = lax.bitcast_convert_type(mix, jnp.int32).astype(jnp.int64) >> 3
    bits = lax.bitcast_convert_type(draws.astype(jnp.float64), jnp.int64)
    return lax.bitcast_convert_type(bits + digits, jnp.float64)


@routine
def _uniform(key: jax.Array, *, shape: Shape, dtype: np.dtype) -> jax.Array:
    signed = signed_uniform(key, shape=shape)
    if dtype == np.float64:
        signed = filled(signed, key)
    below_one = 1 - float(jnp.finfo(dtype).epsneg)
    return jnp.minimum(jnp.where(signed < 0, 1 + signed, signed), below_one).astype(dtype)


def unit_uniform(key: jax.Array, shape: Shape) -> jax.Array:
    """Strictly between 0 and 1, as a float64."""
    return _uniform(key, shape=shape, dtype=np.dtype(np.float64))


def uniform(key: jax.Array, shape: Shape, dtype: np.dtype, low: ArrayLike, high: ArrayLike) -> jax.Array:
    unit = _uniform(key, shape=shape, dtype=dtype)
    if _known(low) == 0 and _known(high) == 1:
        return unit
    low = jnp.broadcast_to(jnp.asarray(low, dtype), shape)
    high = jnp.broadcast_to(jnp.asarray(high, dtype), shape)
    return jnp.maximum(low, low + unit * (high - low))


def bernoulli(key: jax.Array, shape: Shape, dtype: np.dtype, chance: ArrayLike) -> jax.Array:
    drawn = _is_below(signed_uniform(key, shape=shape), chance)
    return drawn | undefined(jnp.broadcast_to(jnp.isnan(chance), shape))


@routine
def _is_below(signed: jax.Array, chance: jax.Array) -> jax.Array:
    chance = jnp.asarray(chance, jnp.promote_types(chance.dtype, jnp.float32))
    return signed < jnp.where(signed < 0, (chance - 1).astype(jnp.float32), chance.astype(jnp.float32))


def randint(key: jax.Array, shape: Shape, dtype: np.dtype, low: ArrayLike, high: ArrayLike) -> jax.Array:
    ends = [_known(low), _known(high)]
    is_small = all(end is not None and abs(end) < 2**31 for end in ends) and dtype == np.int64
    low, high = _whole(low), _whole(high)
    # As an int32 it is known to be small, which spares a hash here and checks for overflow later.
    drawn_as = np.dtype(np.int32) if is_small else dtype
    fraction = [_bits(key, shape=shape)]
    if drawn_as.itemsize == 8:
        fraction.append(_bits(key, shape=(2, *shape))[1])
    return _between(low, high, *fraction, dtype=drawn_as).astype(dtype)


@routine
def _bits(key: jax.Array, *, shape: Shape) -> jax.Array:
    return stored(_joined(*_words(key, shape)))


@routine
def _between(
    low: jax.Array, high: jax.Array, fraction: jax.Array, finer: jax.Array | None = None, *, dtype: np.dtype
) -> jax.Array:
    """low + floor(u x (high - low)), where u has 32 or more binary digits beyond those of the span."""
    if finer is None:
        limits = jnp.iinfo(dtype)
        low = jnp.clip(low.astype(jnp.int64), limits.min, limits.max)
        span = (jnp.clip(high.astype(jnp.int64), low + 1, limits.max + 1) - low).astype(jnp.uint64)
        offset = (fraction >> _HALF) * span + ((fraction & _LOW_HALF) * span >> _HALF) >> _HALF
    else:
        low, high = low.astype(dtype), high.astype(dtype)
        span = jnp.where(high > low, high - low, 1).astype(jnp.uint64)
        remainder = fraction * span
        carry = remainder + _high_product(finer, span) < remainder
        offset = _high_product(fraction, span) + carry
    return stored((low + offset.astype(low.dtype)).astype(dtype))


def _high_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """The upper 64 bits of the product of two uint64s."""
    a_high, a_low = a >> _HALF, a & _LOW_HALF
    b_high, b_low = b >> _HALF, b & _LOW_HALF
    first = a_high * b_low + (a_low * b_low >> _HALF)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> _HALF) + (second >> _HALF)


def _whole(number: ArrayLike) -> ArrayLike:
    return number if jnp.issubdtype(jnp.result_type(number), jnp.integer) else jnp.asarray(number).astype(int)


def _known(number: ArrayLike) -> float | None:
    """Its value, if that is part of the program."""
    return number if isinstance(number, int | float | np.number) else None  # type: ignore[return-value]
