"""Where an equation on signed integers has not given the true result. Unsigned ones are meant to wrap round."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxchains.backend import stand_ins
from jaxchains.backend.faults import Fault
from jaxchains.backend.fingerprints import type_of
from jaxchains.backend.interpreter import bind
from jaxchains.backend.widening import scatter

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn, Literal, Var

_ARITHMETIC = {
    *("add", "sub", "mul", "square", "integer_pow", "shift_left", "dot_general", "convert_element_type"),
    *("reduce_sum", "reduce_prod", "cumsum", "cumprod", "scatter-add", "scatter-sub", "scatter-mul"),
}
# Their result is one of their operands' entries, or is no larger.
_NO_LARGER = {
    *("abs", "broadcast_in_dim", "clamp", "concatenate", "convert_element_type", "max", "min", "neg", "reduce_max"),
    *("reduce_min", "reshape", "rev", "select_n", "slice", "squeeze", "transpose"),
}
# An int64 is taken to be within this, so that adding a small number to it needs no check.
USUAL_LIMIT = 2**63 - 2**40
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
        return max(type_of(equation.outvars[0]).shape)
    if name in ("argmax", "argmin"):
        return type_of(equation.invars[0]).size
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
        return sizes[0] * type_of(equation.invars[0]).size
    return None


def faults_of(
    equation: JaxprEqn, operands: Sequence[jax.Array], result: jax.Array, limit: int | None
) -> Iterator[tuple[Fault, jax.Array]]:
    """Those that an equation may make in integers, each with the entries that have it. `limit` is its `size_limit`."""
    name = equation.primitive.name
    if name == "convert_element_type" and _truncates(equation):
        yield Fault.NOT_A_NUMBER, jnp.isnan(operands[0])
        yield Fault.TOO_LARGE, _too_large(operands[0], result.dtype)
    elif name == "div" and _is_signed(equation.outvars[0]) and not size_of_literal(operands[1]):
        yield Fault.NOT_A_NUMBER, jnp.equal(operands[1], 0)
    elif _may_wrap(equation, limit):
        yield Fault.WRAPPED, _wrapped(equation, operands, result)


@contextmanager
def in_powers() -> Iterator[None]:
    """While the calling thread traces, a huge integer power overflows. JAX would read only six bits of its exponent."""
    from jax._src.numpy import ufuncs

    power = stand_ins.private(ufuncs, "_pow_int_int")

    def overflowing(base: jax.Array, exponent: jax.Array) -> object:
        if jnp.issubdtype(jax.typeof(exponent).dtype, jnp.signedinteger):
            exponent = jnp.where(jnp.abs(base) > 1, jnp.minimum(exponent, 63), exponent)
        return power(base, exponent)

    with stand_ins.standing_in(ufuncs, {"_pow_int_int": overflowing}):
        yield


def within_dtype(limit: int | None, array: jax.Array) -> int | None:
    return limit if limit is not None and limit <= jnp.iinfo(array.dtype).max else None


def _may_wrap(equation: JaxprEqn, limit: int | None) -> bool:
    name, output = equation.primitive.name, equation.outvars[0]
    if name not in _ARITHMETIC or not (_is_signed(output) and _is_signed(equation.invars[0])):
        return False
    if name.startswith("scatter") and type_of(output).size > _MOST_SCATTERED:
        return False
    return limit is None or limit > jnp.iinfo(type_of(output).dtype).max


def _wrapped(equation: JaxprEqn, operands: Sequence[jax.Array], result: jax.Array) -> jax.Array:
    """Which entries of the result are not the true ones."""
    name = equation.primitive.name
    if name == "convert_element_type":
        return result.astype(type_of(equation.invars[0]).dtype) != operands[0]
    if name == "shift_left":
        return lax.shift_right_arithmetic(result, operands[1]) != operands[0]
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


def _truncates(equation: JaxprEqn) -> bool:
    """Whether a conversion makes integers of floats."""
    before, after = type_of(equation.invars[0]).dtype, type_of(equation.outvars[0]).dtype
    return jnp.issubdtype(before, jnp.floating) and jnp.issubdtype(after, jnp.integer)


def _too_large(floats: jax.Array, dtype: DTypeLike) -> jax.Array:
    limits = jnp.iinfo(dtype)
    floats = jnp.asarray(floats, jnp.promote_types(jax.typeof(floats).dtype, jnp.float32))
    return (floats >= float(limits.max + 1)) | (jnp.ceil(floats) < float(limits.min))


def _is_signed(var: Var | Literal) -> bool:
    return jnp.issubdtype(type_of(var).dtype, jnp.signedinteger)


def _largest(var: Var | Literal) -> int:
    dtype = type_of(var).dtype
    if dtype == np.bool_:
        return 1
    return min(USUAL_LIMIT, jnp.iinfo(dtype).max) if jnp.issubdtype(dtype, jnp.integer) else 2**64
