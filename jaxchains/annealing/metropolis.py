"""The acceptance rule, for every kind of move and for swaps between rungs."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.engine.pytrees import Array

Rises = TypeVar("Rises", jax.Array, np.ndarray)


def accepts(
    log_ratio: jax.Array, bits: jax.Array, *, heat_bath: bool = False, rough: bool = False, hesitant: bool = False
) -> jax.Array:
    """Whether a move whose target ratio is exp(log_ratio) is taken, given 32 random bits.

    The chance is min(1, ratio), to within 2^-32. With `heat_bath` it is ratio / (1 + ratio), which is never
    certain and so keeps a sweep in fixed order ergodic. `rough` allows an error of 6%, and reads 16 bits:
    enough to optimise, but not to sample. A NaN is refused.

    A rough rule that is `hesitant` refuses one in 32 of the moves that cost nothing. Sweeps in a fixed order need
    that: if all were taken, the walls between domains would march in step and never meet.
    """
    if rough:
        # Read as an integer, a float's bits are close to a linear function of its logarithm.
        uniform = lax.bitcast_convert_type(
            (bits & np.uint32(0xFFFF)).astype(jnp.int32).astype(jnp.float32) + 0.5, jnp.int32
        )
        exponent = 143 - 1 / 16 if hesitant else 143  # that of 2^16, which is above every uniform
        return uniform.astype(jnp.float32) < log_ratio * np.float32(2**23 / np.log(2)) + np.float32(exponent * 2**23)
    # Small uniforms keep all their digits as floats, so under a heat bath the rarer outcome is the one tested.
    uniform = (bits.astype(jnp.float32) + 0.5) * np.float32(2**-32)
    if heat_bath:
        return (uniform < chance(-abs(log_ratio), heat_bath)) ^ (log_ratio > 0)
    return (log_ratio >= 0) | (uniform < chance(log_ratio, heat_bath))


def chance(log_ratio: jax.Array, heat_bath: bool = False) -> jax.Array:
    """Of accepting a move whose log ratio is not positive."""
    ratio = jnp.exp(log_ratio)
    return ratio / (1 + ratio) if heat_bath else ratio


def log_ratio(beta: Array | float, rise: Rises) -> Rises:
    """-beta x rise, where an infinite rise keeps its sign at beta 0, and no rise is free at any beta.

    A NumPy `rise` stays on the host, in float64.
    """
    library = np if isinstance(rise, np.ndarray) else jnp
    with np.errstate(invalid="ignore", over="ignore"):
        return library.where(library.isinf(rise) | (rise == 0), -rise, -beta * rise)
