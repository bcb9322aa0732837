"""Poisson and binomial draws: by adding up probabilities where they are few, and by the normal expansion elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxchains.backend.draws import routine, undefined
from jaxchains.backend.hardware import stored
from jaxchains.engine.samplers.continuous import normal_quantile
from jaxchains.engine.samplers.expansion import Cumulants
from jaxchains.engine.samplers.uniforms import Shape, unit_uniform

# From this variance on, the expansion is within 1e-7 of the distribution function, and within 1% of a tail of 1e-12.
_WIDE = 100.0
_SLACK = 5e-7  # by which float32 may round a chance to outside [0, 1]
ROUTINES = {"poisson_quantile", "binomial_quantile"}
_TERMS = 8  # added in each turn of the loop
_ROUNDING = 2.0**-50  # of their sum


def poisson(key: jax.Array, shape: Shape, dtype: np.dtype, rate: ArrayLike) -> jax.Array:
    counts, invalid = _poisson_quantile(unit_uniform(key, shape), _as_float64(rate))
    return _in_dtype(counts, invalid, dtype)


def binomial(key: jax.Array, shape: Shape, dtype: np.dtype, trials: ArrayLike, chance: ArrayLike) -> jax.Array:
    counts, invalid = _binomial_quantile(unit_uniform(key, shape), _as_float64(trials), _as_float64(chance))
    return _in_dtype(counts, invalid, dtype)


def _as_float64(number: ArrayLike) -> jax.Array:
    """Outside the routine, so that a function which is widened later hands over all its digits."""
    with jax.enable_x64(True):
        return jnp.asarray(number, jnp.float64)


def _in_dtype(counts: jax.Array, invalid: jax.Array, dtype: np.dtype) -> jax.Array:
    return lax.select(undefined(invalid), jnp.zeros(counts.shape, dtype), counts.astype(dtype))


@routine
def _poisson_quantile(u: jax.Array, rate: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The counts, and which of them have no law."""
    valid = rate >= 0
    rate = jnp.where(valid, rate, 0)
    counts = _quantile(u, rate, Cumulants(1, 1, 1, 1, 1, 1), jnp.exp(-rate), rate, 0)
    return counts, jnp.broadcast_to(~valid, u.shape)


@routine
def _binomial_quantile(u: jax.Array, trials: jax.Array, chance: jax.Array) -> tuple[jax.Array, jax.Array]:
    trials = jnp.floor(trials)
    valid = (trials > 0) & (chance >= -_SLACK) & (chance <= 1 + _SLACK)
    certain = trials == 0
    trials, chance = jnp.where(valid, trials, 0), jnp.where(valid, jnp.clip(chance, 0, 1), 0)

    # The rarer outcome is the one that is counted.
    flipped = chance > 0.5
    p = jnp.where(flipped, 1 - chance, chance)
    v = p * (1 - p)
    third = v * (1 - 2 * p)
    one_trial = Cumulants(p, v, third, v * (1 - 6 * v), third * (1 - 12 * v), v * (1 - 30 * v + 120 * v**2))
    odds = p / (1 - p)
    none = jnp.exp(trials * jnp.log1p(-p))
    rarer = jnp.minimum(_quantile(jnp.where(flipped, 1 - u, u), trials, one_trial, none, trials * odds, odds), trials)
    return stored(jnp.where(flipped, trials - rarer, rarer)), jnp.broadcast_to(~(valid | certain), u.shape)


def _quantile(u: jax.Array, size: jax.Array, each: Cumulants, none: jax.Array, a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Of a sum of `size` terms with the cumulants `each`. P(0) = none, and P(k + 1) = P(k) (a - bk) / (k + 1)."""
    wide = size * each.variance >= _WIDE
    signed = jnp.where(u < 0.5, u, u - 1)
    rough = stored(normal_quantile(stored(signed.astype(jnp.float32))))
    # The last digits of u spread z over the gaps between float32s, which very large counts would show.
    z = rough.astype(jnp.float64) * (1 + (u * 2**32 - jnp.floor(u * 2**32) - 0.5) * 2**-19)
    expanded = jnp.maximum(jnp.floor(each.quantile(size, z) + 0.5), 0)
    summed = _summed(jnp.where(wide, 0, u), none, a, b)
    return stored(jnp.where(size == jnp.inf, size, jnp.where(wide, expanded, summed)))


def _summed(u: jax.Array, none: jax.Array, a: ArrayLike, b: ArrayLike) -> jax.Array:
    """The least k with P(0) + ... + P(k) >= u."""
    Search = tuple[jax.Array, jax.Array, jax.Array]  # k, P(k), and u less the sum up to k

    def is_open(search: Search) -> jax.Array:
        count, term, left = search
        # Rounding may leave a little of u that no term will ever cover.
        return (left > 0) & ((term > _ROUNDING * left) | (a - b * count > count + 1))

    def add_terms(search: Search) -> Search:
        count, term, left = search
        going = is_open(search)
        for k in [count + step for step in range(_TERMS)]:
            count += going & (left > 0)
            term = term * (a - b * k) / (k + 1)
            left = left - jnp.maximum(term, 0)
        return count, term, jnp.where(going, left, 0)

    first = jnp.zeros_like(u), jnp.broadcast_to(none, u.shape), u - none
    return lax.while_loop(lambda search: is_open(search).any(), add_terms, first)[0]
