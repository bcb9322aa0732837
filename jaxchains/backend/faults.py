"""Integers have no NaN, so each value of a user's function is given a fault code that travels as a NaN would.

A fault counts only if it reaches the result: one that `jnp.where` leaves out is dropped.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend.interpreter import bind

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

Codes = jax.Array | None  # a `Fault` for each entry of an array, or one for all; None where there can be none

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
# These move the entries of their first operand, and the next two join those of all their operands.
MOVES = {
    *("broadcast_in_dim", "copy", "dynamic_slice", "gather", "reshape", "rev"),
    *("slice", "split", "squeeze", "transpose", "unstack"),
}
_JOINS = {"concatenate", "stack"}
_CHOICES = {"min", "max", "clamp", "reduce_min", "reduce_max"}
_BITWISE = {"and", "or", "xor"}
_ELEMENTWISE = {
    *COMPARISONS,
    *_BITWISE,
    *("abs", "add", "ceil", "clamp", "convert_element_type", "div", "exp", "floor", "integer_pow", "log", "max"),
    *("min", "mul", "neg", "not", "pow", "rem", "round", "shift_left", "sign", "sqrt", "square", "sub"),
}


class Fault(enum.IntEnum):
    """Of two faults in one value, the later one here is reported."""

    NONE = 0
    TOO_LARGE = 1  # it has become the largest integer, which still compares as it should
    WRAPPED = 2
    NOT_A_NUMBER = 3
    UNDEFINED_DRAW = 4

    def where(self, mask: jax.Array) -> jax.Array:
        return jnp.where(mask, np.uint8(self), np.uint8(Fault.NONE))

    def describe(self, function: str) -> str:
        return _DESCRIPTIONS[self].format(function)


_FOR_COUNTS = "Hold counts as Python integers or int64, which reach 9.2e18, and larger ones as floats."
_DESCRIPTIONS = {
    Fault.TOO_LARGE: "{} made an integer of a number that is too large for its dtype. " + _FOR_COUNTS,
    Fault.WRAPPED: "an integer overflowed in {}. " + _FOR_COUNTS + " To wrap round on purpose, use an unsigned dtype.",
    Fault.NOT_A_NUMBER: (
        "{} made an integer of a NaN, or divided an integer by 0. Look for 0/0, or the log or root of a negative "
        "number, and guard it with jnp.where."
    ),
    Fault.UNDEFINED_DRAW: (
        "{} made a draw with a parameter that is NaN or out of range, such as a negative rate or weights that are all "
        "0. Check params, look for 0/0, and guard it with jnp.where."
    ),
}


def worst(faults: Iterable[Codes]) -> Codes:
    present = [fault for fault in faults if fault is not None]
    return reduce(jnp.maximum, present) if present else None


def overall(faults: Iterable[Codes]) -> Codes:
    """One code for all the entries of some arrays."""
    return worst(jnp.max(fault, initial=0) for fault in faults if fault is not None)


def for_each_entry(fault: Codes, array: jax.Array) -> jax.Array:
    return jnp.broadcast_to(np.uint8(Fault.NONE) if fault is None else fault, np.shape(array))


def inherited(
    equation: JaxprEqn, operands: Sequence[jax.Array], faults: Sequence[Codes], outputs: Sequence[jax.Array]
) -> list[Codes]:
    """The faults that an equation's outputs have from those of its operands."""
    name = equation.primitive.name
    if all(fault is None for fault in faults):
        return [None] * len(outputs)
    if name == "select_n":
        cases = [for_each_entry(fault, outputs[0]) for fault in faults[1:]]
        return [worst([faults[0], lax.select_n(operands[0], *cases)])]
    if name in _JOINS:
        return list(bind(equation, list(map(for_each_entry, faults, operands))))
    if name in MOVES:
        return _moved(equation, operands, faults, len(outputs))

    if name in ("mul", "and"):  # the other way to leave a value out
        first, second = (_is_sound_zero(*pair) for pair in zip(operands, faults, strict=True))
        faults = [_cleared(faults[0], second), _cleared(faults[1], first)]
    fault = worst(faults) if name in _ELEMENTWISE else overall(faults)
    assert fault is not None
    return [_as_it_matters(name, fault, output) for output in outputs]


def _moved(equation: JaxprEqn, operands: Sequence[jax.Array], faults: Sequence[Codes], outputs: int) -> list[Codes]:
    if faults[0] is None or not faults[0].ndim:
        return [overall(faults)] * outputs
    changes = {"fill_value": Fault.NONE.value} if equation.primitive.name == "gather" else {}
    of_indices = overall(faults[1:])
    return [worst([moved, of_indices]) for moved in bind(equation, [faults[0], *operands[1:]], **changes)]


def _as_it_matters(name: str, fault: jax.Array, output: jax.Array) -> jax.Array:
    """What is left of its operands' `fault` in an output."""
    too_large = fault == np.uint8(Fault.TOO_LARGE)
    is_integer = jnp.issubdtype(output.dtype, jnp.integer)
    if name in COMPARISONS or name in ("argmin", "argmax"):
        fault = jnp.where(too_large, np.uint8(Fault.NONE), fault)
    elif name in _CHOICES and is_integer:
        limits = jnp.iinfo(output.dtype)
        fault = jnp.where(too_large & (output != limits.max) & (output != limits.min), np.uint8(Fault.NONE), fault)
    elif name in _BITWISE and is_integer:  # a hash, which needs only the low bits
        fault = jnp.where(fault == np.uint8(Fault.WRAPPED), np.uint8(Fault.NONE), fault)
    elif name not in ("convert_element_type", "optimization_barrier"):
        fault = jnp.where(too_large, np.uint8(Fault.WRAPPED), fault)
    return for_each_entry(fault, output) if fault.ndim else fault


def _is_sound_zero(array: jax.Array, fault: Codes) -> jax.Array:
    return jnp.equal(array, 0) if fault is None else jnp.equal(array, 0) & (fault == 0)


def _cleared(fault: Codes, mask: jax.Array) -> Codes:
    return None if fault is None else jnp.where(mask, np.uint8(Fault.NONE), fault)
