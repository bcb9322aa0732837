"""Integers have no NaN, so each value of a user's function is given a fault code that travels as a NaN would.

A fault counts only if it reaches the result: one that `jnp.where` leaves out is dropped.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend import draws, overflow, threefry
from jaxchains.backend.hardware import stored
from jaxchains.backend.interpreter import Interpreter, Packed, bind

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_ELEMENTWISE = {
    *_COMPARISONS,
    *("abs", "add", "and", "ceil", "clamp", "convert_element_type", "div", "exp", "floor", "integer_pow", "log", "max"),
    *("min", "mul", "neg", "not", "or", "pow", "rem", "round", "sign", "sqrt", "square", "sub", "xor"),
}
# They only move the entries of their first operand.
_MOVES = {"broadcast_in_dim", "copy", "dynamic_slice", "reshape", "rev", "slice", "squeeze", "transpose"}
_FEW = 16  # a function writes few entries of an array if it is one in so many


class Fault(enum.IntEnum):
    """Of two faults in one value, the later one here is reported."""

    NONE = 0
    TOO_LARGE = 1
    WRAPPED = 2
    NOT_A_NUMBER = 3
    UNDEFINED_DRAW = 4

    def describe(self, function: str) -> str:
        return _DESCRIPTIONS[self].format(function)


_DESCRIPTIONS = {
    Fault.TOO_LARGE: (
        "{} made an integer of a number that is too large for its dtype. Hold counts as Python integers or int64, "
        "which reach 9.2e18, and larger ones as floats."
    ),
    Fault.WRAPPED: (
        "an integer overflowed in {}. Hold counts as Python integers or int64, which reach 9.2e18, and larger ones as "
        "floats. For arithmetic that is meant to wrap round, use an unsigned dtype."
    ),
    Fault.NOT_A_NUMBER: (
        "{} made an integer of a NaN. Look for 0/0, or the log or root of a negative number, and guard it with "
        "jnp.where."
    ),
    Fault.UNDEFINED_DRAW: (
        "{} made a draw with a parameter that is NaN or out of range, such as a negative rate. Check params, look for "
        "0/0, and guard it with jnp.where."
    ),
}


class _Write(NamedTuple):
    indices: jax.Array
    shape: tuple[int, ...]  # of the updates
    numbers: lax.ScatterDimensionNumbers


@dataclass(frozen=True)
class Checked:
    """An array, and what is known about it."""

    array: jax.Array
    fault: jax.Array | None = None  # one code for each entry, or one for all
    size_limit: int | None = None  # for an integer: no entry is larger in size
    fixed: bool = False  # whether it depends on neither the state nor the key
    law: str | None = None  # if it is a draw as it came
    writes: tuple[_Write, ...] | None = None  # if it is an input, but for these


class Checker(Interpreter[Checked]):
    """It also puts the written-out Threefry rounds in the place of JAX's."""

    def __init__(self) -> None:
        self.can_fail = False

    def constant(self, array: jax.Array) -> Checked:
        return Checked(array, size_limit=overflow.size_of_literal(array), fixed=True)

    def pack(self, value: Checked) -> Packed:
        return value.array, np.uint8(0) if value.fault is None else value.fault.max(initial=0)  # type: ignore[return-value]

    def unpack(self, packed: Packed) -> Checked:
        array, fault = packed
        return Checked(array, jnp.max(fault, initial=0))  # type: ignore[arg-type]

    def chosen(self, value: Checked, choice: Packed) -> Checked:
        return replace(value, fault=_worst([value.fault, choice[1]]))

    def call(self, equation: JaxprEqn, inputs: list[Checked]) -> list[Checked]:
        outputs = super().call(equation, inputs)
        if equation.params.get("name") != "searchsorted":
            return outputs
        # This is how `jax.random.choice` uses its probabilities.
        lost = self._fault(Fault.UNDEFINED_DRAW, jnp.isnan(inputs[1].array).any())
        return [replace(output, fault=_worst([output.fault, lost])) for output in outputs]

    def apply(self, equation: JaxprEqn, inputs: list[Checked]) -> list[Checked]:
        name = equation.primitive.name
        arrays = [value.array for value in inputs]
        if name in ("argmax", "argmin"):
            arrays = stored(arrays)  # a search is not vectorised, nor is what gets fused into it
        outputs = threefry.written_out(equation, arrays) or bind(equation, arrays)
        fixed = all(value.fixed for value in inputs)
        if len(outputs) != 1:
            return [Checked(output, _overall(inputs), fixed=fixed) for output in outputs]

        [output] = outputs
        size_limit = overflow.size_limit(equation, [value.size_limit for value in inputs])
        faults = [_inherited(equation, inputs, output), *self._new_faults(equation, inputs, output, size_limit)]
        law = inputs[0].law if name in _MOVES else draws.routine_of(equation)
        writes = None
        if name.startswith("scatter") and inputs[0].writes is not None:
            writes = (*inputs[0].writes, _Write(arrays[1], np.shape(arrays[2]), equation.params["dimension_numbers"]))
        return [Checked(output, _worst(faults), overflow.within_dtype(size_limit, output), fixed, law, writes)]

    def _new_faults(
        self, equation: JaxprEqn, inputs: list[Checked], output: jax.Array, size_limit: int | None
    ) -> Iterable[jax.Array]:
        name = equation.primitive.name
        arrays = [value.array for value in inputs]
        if draws.routine_of(equation) == draws.UNDEFINED:
            yield self._fault(Fault.UNDEFINED_DRAW, arrays[0])
        elif name == "convert_element_type" and overflow.truncates(equation):
            yield self._fault(Fault.NOT_A_NUMBER, jnp.isnan(arrays[0]))
            yield self._fault(Fault.TOO_LARGE, overflow.too_large(arrays[0], output.dtype))
        elif overflow.may_wrap(equation, size_limit):
            yield self._fault(Fault.WRAPPED, overflow.wrapped(equation, arrays, output))
        elif len(inputs) == 2:
            for draw, parameter in (inputs, inputs[::-1]):
                # A NaN that came of the state may be compared on purpose, to refuse a proposal.
                bernoulli = name in _COMPARISONS and draw.law == "uniform" and parameter.fixed
                categorical = name == "add" and draw.law == "gumbel"
                if (bernoulli or categorical) and _may_be_nan(parameter.array):
                    yield self._fault(Fault.UNDEFINED_DRAW, jnp.broadcast_to(jnp.isnan(parameter.array), output.shape))

    def _fault(self, fault: Fault, where: jax.Array) -> jax.Array:
        self.can_fail = True
        return jnp.where(where, np.uint8(fault), np.uint8(0))

    def verdict(self, outputs: list[Checked]) -> jax.Array | None:
        """The one code for all of a function's outputs, or None if it cannot fail."""
        return _overall(outputs) if self.can_fail else None


def nan_written(value: Checked) -> jax.Array | None:
    """For a large input that was changed in few places: whether one of those holds a NaN."""
    if value.writes is None or not jnp.issubdtype(value.array.dtype, jnp.inexact):
        return None
    if value.array.size < _FEW * max(1, sum(np.prod(write.shape) for write in value.writes)):
        return None
    found = [jnp.isnan(_read_back(value.array, write)).any() for write in value.writes]
    return reduce(jnp.logical_or, found, jnp.bool_(False))


def _read_back(array: jax.Array, write: _Write) -> jax.Array:
    numbers = write.numbers
    single = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    window = (write.shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in single else next(window) for axis in range(array.ndim)]
    reading = lax.GatherDimensionNumbers(
        offset_dims=tuple(numbers.update_window_dims),
        collapsed_slice_dims=tuple(numbers.inserted_window_dims),
        start_index_map=tuple(numbers.scatter_dims_to_operand_dims),
        operand_batching_dims=tuple(numbers.operand_batching_dims),
        start_indices_batching_dims=tuple(numbers.scatter_indices_batching_dims),
    )
    return lax.gather(array, write.indices, reading, sizes, mode="clip")


def _inherited(equation: JaxprEqn, inputs: list[Checked], output: jax.Array) -> jax.Array | None:
    """The faults that the output has from the inputs."""
    name = equation.primitive.name
    if all(value.fault is None for value in inputs):
        return None
    if name == "select_n":
        which, *cases = inputs
        codes = [jnp.broadcast_to(np.uint8(0) if case.fault is None else case.fault, output.shape) for case in cases]
        return _worst([which.fault, lax.select_n(which.array, *codes)])
    if name in _MOVES and inputs[0].fault is not None and inputs[0].fault.ndim:
        [moved] = bind(equation, [inputs[0].fault, *(value.array for value in inputs[1:])])
        return _worst([moved, _overall(inputs[1:])])
    if name not in _ELEMENTWISE:
        return _overall(inputs)

    fault = _worst(_still_felt(name, value, output) for value in inputs)
    assert fault is not None
    if name in ("mul", "and"):  # the other way to leave a value out
        for factor in (value.array for value in inputs if value.fault is None):
            fault = jnp.where(factor == 0, np.uint8(0), fault)
    return jnp.broadcast_to(fault, output.shape) if fault.ndim else fault


def _still_felt(name: str, value: Checked, output: jax.Array) -> jax.Array | None:
    """A number that was too large has become the largest integer, which compares as it should."""
    if value.fault is None:
        return None
    if name in _COMPARISONS:
        return jnp.where(value.fault == np.uint8(Fault.TOO_LARGE), np.uint8(0), value.fault)
    if name in ("min", "max", "clamp"):
        return jnp.where((value.fault == np.uint8(Fault.TOO_LARGE)) & (output != value.array), np.uint8(0), value.fault)
    return value.fault


def _may_be_nan(array: jax.Array) -> bool:
    return isinstance(array, jax.Array) or bool(np.isnan(array).any())


def _worst(faults: Iterable[jax.Array | None]) -> jax.Array | None:
    present = [fault for fault in faults if fault is not None]
    return reduce(jnp.maximum, present) if present else None


def _overall(values: list[Checked]) -> jax.Array | None:
    return _worst(jnp.max(value.fault, initial=0) for value in values if value.fault is not None)
