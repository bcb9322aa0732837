"""Evaluating a user's function together with its faults."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxchains.backend import draws, faults, overflow, threefry
from jaxchains.backend.faults import Codes, Fault
from jaxchains.backend.hardware import stored
from jaxchains.backend.interpreter import Interpreter, Packed, bind
from jaxchains.backend.writes import Write

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

# What a draw becomes by an operation, on its way through `jax.random.categorical` or `jax.random.choice`.
_STAGES = {("gumbel", "add"): "scores", ("uniform", "sub"): "complement", ("complement", "mul"): "share of weights"}


@dataclass(frozen=True)
class Checked:
    """An array, and what is known about it."""

    array: jax.Array
    fault: Codes = None
    size_limit: int | None = None  # for an integer: no entry is larger in size
    fixed: bool = False  # whether it depends on neither the state nor the key
    draw: str | None = None  # the routine that made it, or its stage after that
    writes: tuple[Write, ...] | None = None  # if it is an input, but for these


class Checker(Interpreter[Checked]):
    """It also puts the written-out Threefry rounds in the place of JAX's."""

    def __init__(self) -> None:
        # Every value that has been through a loop has a code, so the outputs do not tell.
        self.can_fail = False

    def constant(self, array: jax.Array) -> Checked:
        return Checked(array, size_limit=overflow.size_of_literal(array), fixed=True)

    def pack(self, value: Checked) -> Packed:
        return value.array, faults.overall([value.fault, jnp.uint8(Fault.NONE)])

    def unpack(self, packed: Packed) -> Checked:
        array, fault = packed
        return Checked(array, faults.overall([fault]))

    def chosen(self, value: Checked, choice: Packed) -> Checked:
        return replace(value, fault=faults.worst([value.fault, choice[1]]))

    def select(self, mask: jax.Array, new: Checked, old: Checked) -> Checked:
        codes = [faults.for_each_entry(value.fault, mask) for value in (new, old)]
        return Checked(lax.select(mask, new.array, old.array), lax.select(mask, *codes))

    def call(self, equation: JaxprEqn, inputs: list[Checked]) -> list[Checked]:
        outputs = super().call(equation, inputs)
        if equation.params.get("name") != "searchsorted" or inputs[-1].draw != "share of weights":
            return outputs
        fault = self._fault(Fault.UNDEFINED_DRAW, ~(inputs[-1].array > 0))
        [output] = outputs
        fault = fault if fault.shape == output.array.shape else fault.max()
        return [replace(output, fault=faults.worst([output.fault, fault]))]

    def apply(self, equation: JaxprEqn, inputs: list[Checked]) -> list[Checked]:
        name = equation.primitive.name
        operands = [value.array for value in inputs]
        if name in ("argmax", "argmin"):
            operands = stored(operands)  # a search is not vectorised, nor is what gets fused into it
        outputs = threefry.written_out(equation, operands) or bind(equation, operands)
        inherited = faults.inherited(equation, operands, [value.fault for value in inputs], outputs)
        fixed = all(value.fixed for value in inputs)
        if len(outputs) != 1:
            return [Checked(output, fault, fixed=fixed) for output, fault in zip(outputs, inherited, strict=True)]

        [output] = outputs
        size_limit = overflow.size_limit(equation, [value.size_limit for value in inputs])
        found = [
            *overflow.faults_of(equation, operands, output, size_limit),
            *((Fault.UNDEFINED_DRAW, mask) for mask in _undefined(equation, inputs, operands)),
        ]
        fault = faults.worst(
            [*inherited, *(self._fault(kind, jnp.broadcast_to(mask, output.shape)) for kind, mask in found)]
        )
        size_limit = overflow.within_dtype(size_limit, output)
        return [Checked(output, fault, size_limit, fixed, _draw_in(equation, inputs), _writes_in(equation, inputs))]

    def _fault(self, fault: Fault, mask: jax.Array) -> jax.Array:
        self.can_fail = True
        return fault.where(mask)

    def verdict(self, outputs: list[Checked]) -> Codes:
        """The one code for all of a function's outputs."""
        return faults.overall(output.fault for output in outputs) if self.can_fail else None


def _undefined(equation: JaxprEqn, inputs: list[Checked], operands: list[jax.Array]) -> Iterator[jax.Array]:
    """Where an equation completes a draw that has no law."""
    name = equation.primitive.name
    if draws.routine_of(equation) == draws.UNDEFINED:
        yield operands[0]
    elif name == "random_gamma":
        yield ~jnp.greater_equal(operands[1], 0)
    elif name == "argmax" and inputs[0].draw == "scores":
        yield ~(operands[0].max(axis=equation.params["axes"]) > -jnp.inf)
    elif name in faults.COMPARISONS:
        for draw, chance in (inputs, inputs[::-1]):
            # A NaN that came of the state may be compared on purpose, to refuse a proposal.
            if draw.draw == "uniform" and chance.fixed and _may_be_nan(chance.array):
                yield jnp.isnan(chance.array)


def _may_be_nan(array: jax.Array) -> bool:
    return isinstance(array, jax.Array) or bool(np.isnan(array).any())


def _draw_in(equation: JaxprEqn, inputs: list[Checked]) -> str | None:
    name = equation.primitive.name
    if name in faults.MOVES:
        return inputs[0].draw
    for value in inputs:
        if value.draw and (value.draw, name) in _STAGES:
            return _STAGES[value.draw, name]
    return draws.routine_of(equation)


def _writes_in(equation: JaxprEqn, inputs: list[Checked]) -> tuple[Write, ...] | None:
    if not equation.primitive.name.startswith("scatter"):
        return None
    target, indices, updates = inputs
    if target.writes is None:
        return None
    return *target.writes, Write(indices.array, np.shape(updates.array), equation.params["dimension_numbers"])
