"""Whether an equation on signed integers has wrapped round. Unsigned ones are meant to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxchains.backend.interpreter import bind
from jaxchains.backend.widening import scatter

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn, Literal, Var

_ARITHMETIC = {
    *("add", "sub", "mul", "square", "integer_pow", "dot_general", "convert_element_type"),
    *("reduce_sum", "reduce_prod", "cumsum", "cumprod", "scatter-add", "scatter-sub", "scatter-mul"),
}
# Their result is one of their operands' entries, or is no larger.
_NO_LARGER = {
    *("abs", "broadcast_in_dim", "clamp", "concatenate", "convert_element_type", "max", "min", "neg", "reduce_max"),
    *("reduce_min", "reshape", "rev", "select_n", "slice", "squeeze", "transpose"),
}
# An int64 is taken to be below this, so that adding a small number to it needs no check.
_USUAL = 2**62
_MOST_SCATTERED = 256  # entries of an array that is written in place, since the check passes over all of them


def size_of_literal(array: jax.Array) -> int | None:
    if isinstance(array, jax.Array) or np.asarray(array).dtype.kind != "i":
        return None
    return max((abs(int(number)) for number in np.ravel(array)), default=0)


def size_limit(equation: JaxprEqn, limits: Sequence[int | None]) -> int | None:
    """A bound on the size of the true result, from those on the operands. None if none is known."""
    name = equation.primitive.name
    if not _is_signed(equation.outvars[0]):
        return None
    if name == "iota":
        return max(equation.outvars[0].aval.shape)
    if name in ("argmax", "argmin"):
        return equation.invars[0].aval.size
    sizes = [_largest(var) if limit is None else limit for var, limit in zip(equation.invars, limits, strict=True)]
    if name in _NO_LARGER:
        return max(sizes)
    if name in ("add", "sub"):
        return sum(sizes)
    if name == "mul":
        return math.prod(sizes)
    if name == "rem":
        return min(sizes)
    if name in ("dynamic_slice", "gather"):
        return sizes[0]
    if name in ("reduce_sum", "cumsum"):
        return sizes[0] * equation.invars[0].aval.size
    return None


def within_dtype(limit: int | None, array: jax.Array) -> int | None:
    return limit if limit is not None and limit <= jnp.iinfo(array.dtype).max else None


def may_wrap(equation: JaxprEqn, limit: int | None) -> bool:
    name, output = equation.primitive.name, equation.outvars[0]
    if name not in _ARITHMETIC or not (_is_signed(output) and _is_signed(equation.invars[0])):
        return False
    if name.startswith("scatter") and output.aval.size > _MOST_SCATTERED:
        return False
    return limit is None or limit > jnp.iinfo(output.aval.dtype).max


def wrapped(equation: JaxprEqn, operands: Sequence[jax.Array], result: jax.Array) -> jax.Array:
    """Which entries of the result are not the true ones."""
    name = equation.primitive.name
    if name == "convert_element_type":
        return result.astype(equation.invars[0].aval.dtype) != operands[0]
    if name == "add":  # the sum has a sign that neither term has
        return (result ^ operands[0]) & (result ^ operands[1]) < 0
    if name == "sub":
        return (operands[0] ^ result) & (operands[0] ^ jnp.asarray(operands[1])) < 0

    # Floats are close to the true result, from which a wrapped one is 2^bits away.
    floats = [jnp.asarray(operand, jnp.float64) for operand in operands]
    if name.startswith("scatter"):
        estimate = scatter(equation, [floats[0], operands[1], floats[2]])
    else:
        dtypes = {key: None for key in ("out_dtype", "preferred_element_type") if key in equation.params}
        [estimate] = bind(equation, floats, **dtypes)
    return abs(estimate - result.astype(jnp.float64)) > float(jnp.iinfo(result.dtype).max)


def truncates(equation: JaxprEqn) -> bool:
    """Whether a conversion makes integers of floats."""
    before, after = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    return jnp.issubdtype(before, jnp.floating) and jnp.issubdtype(after, jnp.integer)


def too_large(floats: jax.Array, dtype: DTypeLike) -> jax.Array:
    limits = jnp.iinfo(dtype)
    floats = jnp.asarray(floats, jnp.promote_types(jax.typeof(floats).dtype, jnp.float32))
    return (floats >= float(limits.max + 1)) | (jnp.ceil(floats) < float(limits.min))


def _is_signed(var: Var | Literal) -> bool:
    return jnp.issubdtype(var.aval.dtype, jnp.signedinteger)


def _largest(var: Var | Literal) -> int:
    dtype = var.aval.dtype
    if dtype == np.bool_:
        return 1
    return min(_USUAL, jnp.iinfo(dtype).max) if jnp.issubdtype(dtype, jnp.integer) else 2**64
