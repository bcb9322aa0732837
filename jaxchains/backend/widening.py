"""Evaluating a 32-bit program in 64 bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxchains.backend.fingerprints import equations, inner_programs
from jaxchains.backend.interpreter import Interpreter, Packed, bind

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn

_WIDER = {
    "float16": "float64",
    "bfloat16": "float64",
    "float32": "float64",
    "complex64": "complex128",
    "int32": "int64",
}
_DTYPE_PARAMETERS = ("dtype", "new_dtype", "out_dtype", "preferred_element_type")
# Parts of the names of the primitives whose meaning depends on the width of their numbers.
_OF_FIXED_WIDTH = ("bit", "callback", "clz", "ffi", "nextafter", "pivots", "population_count", "random", "shift")
SCATTERS = {
    "scatter-add": lax.scatter_add,
    "scatter-sub": lax.scatter_sub,
    "scatter-mul": lax.scatter_mul,
    "scatter-min": lax.scatter_min,
    "scatter-max": lax.scatter_max,
}


def wider(dtype: DTypeLike) -> DTypeLike:
    return np.dtype(_WIDER[str(dtype)]) if str(dtype) in _WIDER else dtype


def converted(array: jax.Array, dtype: DTypeLike) -> jax.Array:
    """As `astype`, for keys and literals too."""
    return array if jax.typeof(array).dtype == dtype else lax.convert_element_type(array, dtype)


def scatter(equation: JaxprEqn, arrays: Sequence[jax.Array]) -> jax.Array:
    """One of the `SCATTERS`, for arrays of any dtype."""
    options = {name: equation.params[name] for name in ("indices_are_sorted", "unique_indices", "mode")}
    operand, indices, updates = arrays
    return SCATTERS[equation.primitive.name](operand, indices, updates, equation.params["dimension_numbers"], **options)


def changed_by_x64(jaxpr: Jaxpr) -> bool:
    """Whether a function that was traced with x64 on may mean something else than it does with x64 off."""
    for equation in equations(jaxpr):
        name = equation.primitive.name
        if "callback" in name:
            return True
        if name == "random_bits" and equation.params["bit_width"] == 64:
            return True
        if name == "bitcast_convert_type":
            before, after = (var.aval.dtype.itemsize for var in (equation.invars[0], equation.outvars[0]))
            if before == 8 and after < 8:
                return True
    return False


class Widener(Interpreter[jax.Array]):
    """Holds each float and each int32 in 64 bits. Draws are made as they were, and widened afterwards."""

    def constant(self, array: jax.Array) -> jax.Array:
        dtype = wider(jax.typeof(array).dtype)
        return converted(array, dtype) if isinstance(array, jax.Array) else np.asarray(array, dtype)  # type: ignore[return-value]

    def pack(self, value: jax.Array) -> Packed:
        return value, None

    def unpack(self, packed: Packed) -> jax.Array:
        return packed[0]

    def apply(self, equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array]:
        name, params = equation.primitive.name, equation.params
        if name in SCATTERS:
            return [scatter(equation, inputs)]
        if any(inner_programs(equation)) or any(part in name for part in _OF_FIXED_WIDTH):
            declared = [converted(array, var.aval.dtype) for array, var in zip(inputs, equation.invars, strict=True)]
            outputs = bind(equation, declared)
        else:
            dtypes = {key: wider(jnp.dtype(params[key])) for key in _DTYPE_PARAMETERS if params.get(key) is not None}
            outputs = bind(equation, inputs, **dtypes)
        return [self.constant(output) for output in outputs]
