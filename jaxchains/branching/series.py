"""Power series cut to a fixed length. Coefficients are never negative, so even tiny ones are accurate.

A high power would magnify the rounding in a first coefficient near 1, so that one is also given by its log.
"""

import math

import numpy as np


def monomial(degree: int, length: int) -> np.ndarray:
    return (np.arange(length) == degree).astype(float)


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As long as `first`."""
    full = np.convolve(first, second[: max(1, len(np.trim_zeros(second, "b")))])[: len(first)]
    # Arithmetic on numbers near underflow is many times slower.
    return np.where(full < 1e-300, 0, full)


def power(series: np.ndarray, exponent: int, log_first: float) -> np.ndarray:
    result = monomial(0, len(series))
    for later in reversed(range(exponent.bit_length())):
        result = product(result, result)
        if exponent >> later & 1:
            result = product(series, result)
        result[0] = math.exp((exponent >> later) * log_first)
    return result


def composed(degrees: np.ndarray, weights: np.ndarray, inner: np.ndarray, log_first: float) -> np.ndarray:
    """The sum of weight x inner^degree, in about 2 sqrt(terms) products (Paterson and Stockmeyer, 1973)."""
    stride = math.isqrt(len(degrees)) + 1
    powers = [monomial(0, len(inner))]
    for _ in range(stride):
        powers.append(product(inner, powers[-1]))
    giant, babies = powers[-1], np.array(powers[:-1])
    groups, starts = np.unique(degrees // stride, return_index=True)
    parts = zip(np.diff(groups, prepend=0), np.split(degrees, starts[1:]), np.split(weights, starts[1:]), strict=True)
    result = np.zeros(len(inner))
    for gap, own, weight in reversed(list(parts)):
        factor = giant if gap == 1 else power(giant, int(gap), stride * log_first)
        result = product(result + weight @ babies[own % stride], factor)
    return result
