"""Real draws. Most are worked out in float32, which is twice as fast, from a uniform that keeps both its tails."""

import math
from functools import cache
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxchains.backend import threefry
from jaxchains.backend.draws import routine
from jaxchains.backend.hardware import stored
from jaxchains.engine.samplers.uniforms import Shape, key_words, signed_uniform, unit_uniform

_DEGREE = 15  # of the polynomial for the normal quantile, which is then right to a float32's last digit or two
_SHIFT = 6.0
_DEEPEST = 38.0  # minus the log of the least tail probability
_FAR = 37.0  # standard deviations, beyond which a tail probability underflows


def normal(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _normal(key, shape=shape, dtype=dtype)


def exponential(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _exponential(key, shape=shape, dtype=dtype)


def gumbel(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _gumbel(key, shape=shape, dtype=dtype)


def truncated_normal(key: jax.Array, shape: Shape, dtype: np.dtype, low: ArrayLike, high: ArrayLike) -> jax.Array:
    return _truncated_quantile(unit_uniform(key, shape), low, high, dtype=dtype)


@routine
def _normal(key: jax.Array, *, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _in_dtype(normal_quantile(signed_uniform(key, shape=shape)), dtype, key)


@routine
def _exponential(key: jax.Array, *, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _in_dtype(_exponential_quantile(signed_uniform(key, shape=shape)), dtype, key)


@routine
def _gumbel(key: jax.Array, *, shape: Shape, dtype: np.dtype) -> jax.Array:
    return _in_dtype(-jnp.log(_exponential_quantile(-signed_uniform(key, shape=shape))), dtype, key)


def _in_dtype(draws: jax.Array, dtype: np.dtype, key: jax.Array) -> jax.Array:
    """A float64 has its further digits filled from the key, or two chains would draw the same number now and then."""
    draws = stored(draws)
    if dtype != np.float64:
        return draws.astype(dtype)
    first, second = key_words(key)
    digits = (first ^ second + threefry.counters(draws.shape)) * np.uint32(0x9E3779B9)
    return draws.astype(dtype) * (1 + lax.bitcast_convert_type(digits, jnp.int32).astype(dtype) * 2**-56)


def normal_quantile(signed: jax.Array) -> jax.Array:
    """Of a `signed_uniform`. With x = 2u - 1, it is x times a smooth function of the depth, -log(1 - x^2)."""
    tails = 2 * abs(signed)
    shifted_depth = _SHIFT - jnp.log(tails * (2 - tails))
    variable = lax.rsqrt(shifted_depth)
    offset, scale, coefficients = _fitted_polynomial()
    within_one = offset + scale * variable
    # The even and the odd powers are summed side by side, which halves the wait for each product.
    square = within_one * within_one
    polynomial = _horner(coefficients[::2], square) + within_one * _horner(coefficients[1::2], square)
    return jnp.where(signed < 0, 1 - tails, tails - 1) * shifted_depth * variable * polynomial


@cache
def _fitted_polynomial() -> tuple[float, float, list[float]]:
    """How its variable is brought within [-1, 1], and its coefficients, from the constant up."""

    def exact(variable: float) -> float:
        depth = variable**-2 - _SHIFT
        x = math.sqrt(-math.expm1(-depth))
        tail = math.exp(-depth) / (1 + x) / 2
        return -NormalDist().inv_cdf(tail) / x * variable

    domain = [(_SHIFT + _DEEPEST) ** -0.5, _SHIFT**-0.5]
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), _DEGREE, domain)
    offset, scale = series.mapparms()
    return float(offset), float(scale), np.polynomial.chebyshev.cheb2poly(series.coef).tolist()


def _horner(coefficients: list[float], x: jax.Array) -> jax.Array:
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _exponential_quantile(signed: jax.Array) -> jax.Array:
    """-log(1 - u), with what rounding took from 1 - u put back."""
    above = stored(jnp.where(signed < 0, -signed, 1 - signed))  # stored, or XLA would cancel it below
    return jnp.where(signed < 0, 0, signed - (1 - above)) - jnp.log(above)


@routine
def _truncated_quantile(u: jax.Array, low: jax.Array, high: jax.Array, *, dtype: np.dtype) -> jax.Array:
    from jax.scipy.special import ndtr, ndtri

    low, high = low.astype(jnp.float64), high.astype(jnp.float64)
    # Probabilities keep their digits in the lower tail, so an interval in the upper one is mirrored.
    mirrored = low > -high
    far, near = jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)
    u = jnp.where(mirrored, 1 - u, u)
    usual = ndtri(ndtr(far) + u * (ndtr(near) - ndtr(far)))
    # Further out, the tail beyond z falls as exp(-z^2 / 2) / z.
    edge = jnp.minimum(near, -_FAR)
    slope = (1 + 2 / edge**2) / 2
    beyond = jnp.exp(slope * (edge**2 - jnp.minimum(far, edge) ** 2))
    distant = -jnp.sqrt(edge**2 - jnp.log(beyond + u * (1 - beyond)) / slope)
    z = jnp.where(near < -_FAR, distant, usual)

    ends = lax.stop_gradient([low.astype(dtype), high.astype(dtype)])
    inside = jnp.nextafter(ends[0], ends[1]), jnp.nextafter(ends[1], ends[0])
    z = jnp.clip(jnp.where(mirrored, -z, z).astype(dtype), *inside)
    return stored(jnp.where(low <= high, z, jnp.nan))
