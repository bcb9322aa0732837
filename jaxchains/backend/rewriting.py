"""Rewritings of a traced step that lower its cost, and never change its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxchains.backend.draws import routine_of
from jaxchains.backend.fingerprints import equations, type_of
from jaxchains.backend.interpreter import bind

if TYPE_CHECKING:
    from jax.core import ShapedArray
    from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
    from jax.tree_util import PyTreeDef

PyTree = Any
Step = Callable[[jax.Array, PyTree], PyTree]

_DRAWING = {
    *("threefry", "random_wrap", "random_unwrap", "random_split", "random_fold_in", "random_bits", "routine"),
    *(
        "broadcast_in_dim",
        "concatenate",
        "reshape",
        "slice",
        "split",
        "squeeze",
        "stack",
        "unstack",
        "optimization_barrier",
    ),
    *("add", "sub", "mul", "max", "or", "xor", "shift_right_logical", "convert_element_type", "bitcast_convert_type"),
}
_MOST_NUMBERS = 256  # in an array that may be made for many steps at once


def can_batch(function: Callable[..., PyTree], *arguments: PyTree) -> bool:
    """Whether it is cheap and harmless to evaluate for many times at once, some of which are then thrown away."""

    def is_plain(aval: ShapedArray) -> bool:
        # Under vmap, only Threefry gives each key the bits that it would have alone.
        other_key = jnp.issubdtype(aval.dtype, jax.dtypes.prng_key) and "fry" not in str(aval.dtype)
        return aval.size <= _MOST_NUMBERS and not other_key

    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return not jaxpr.effects and all(
        "callback" not in equation.primitive.name and all(is_plain(type_of(var)) for var in equation.outvars)
        for equation in equations(jaxpr)
    )


def drawing_ahead(step: Step, state: PyTree, first: jax.Array, steps: int) -> Step:
    """`step(t, state)` for so many steps from `first`, with their random numbers drawn at once.

    A few chains leave the vectors empty, but a run of times fills them. The step must pass `can_batch`.
    """
    jaxpr, constants, tree = _flat(step, first, state)
    timed = {jaxpr.invars[0]}  # what depends on the time, and can be made ahead
    late = set(jaxpr.invars[1:])  # what must wait for its step
    early = []
    for equation in jaxpr.eqns:
        inputs = _variables(equation.invars)
        if inputs & late or (inputs & timed and _name(equation) not in _DRAWING):
            late.update(equation.outvars)
        else:
            early.append(equation)
            if inputs & timed:
                timed.update(equation.outvars)

    needed = _variables(jaxpr.outvars)
    drawn = []
    rest = []
    for equation in reversed(jaxpr.eqns):
        # Other floats stay in the step, since a product that is split from its sum is rounded differently.
        whole = not any(jnp.issubdtype(type_of(var).dtype, jnp.inexact) for var in equation.outvars)
        if timed.intersection(equation.outvars) and (whole or _name(equation) == "routine"):
            drawn += [var for var in equation.outvars if var in needed]
        elif needed.intersection(equation.outvars):
            rest.append(equation)
            needed |= _variables(equation.invars)

    def draw(t: jax.Array) -> list[jax.Array]:
        values = _evaluated(early, {**constants, jaxpr.invars[0]: t})
        return [values[var] for var in drawn]

    # Flat, since a loop is vectorised along its last axis.
    ahead = [one.ravel() for one in jax.vmap(draw)(first + jnp.arange(steps, dtype=first.dtype))]

    def part(flat: jax.Array, index: jax.Array, var: Var) -> jax.Array:
        size = type_of(var).size
        return lax.dynamic_slice(flat, [index * size], [size], allow_negative_indices=False).reshape(type_of(var).shape)

    def quick_step(t: jax.Array, state: PyTree) -> PyTree:
        own = [part(flat, t - first, var) for flat, var in zip(ahead, drawn, strict=True)]
        given = zip([*jaxpr.invars, *drawn], [t, *jax.tree.leaves(state), *own], strict=True)
        values = _evaluated(rest[::-1], {**constants, **dict(given)})
        return jax.tree.unflatten(tree, _read(values, jaxpr.outvars))

    return quick_step


def _flat(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[Jaxpr, dict[Var, jax.Array], PyTreeDef]:
    """Its program with the jitted calls opened, that program's constants, and the structure of its output."""
    nested, output = jax.make_jaxpr(function, return_shape=True)(*arguments)
    closed = jax.make_jaxpr(partial(_opened, nested))(*jax.tree.leaves(arguments))
    return closed.jaxpr, dict(zip(closed.jaxpr.constvars, closed.consts, strict=True)), jax.tree.structure(output)


def _opened(closed: ClosedJaxpr, *arguments: jax.Array) -> list[jax.Array]:
    given = zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *arguments], strict=True)
    return _read(_evaluated(closed.jaxpr.eqns, dict(given)), closed.jaxpr.outvars)


def _evaluated(program: Sequence[JaxprEqn], values: dict[Var, jax.Array]) -> dict[Var, jax.Array]:
    """`values` with the outputs of these equations. Jitted calls are opened."""
    for equation in program:
        inputs = _read(values, equation.invars)
        outputs = _opened(equation.params["jaxpr"], *inputs) if _name(equation) == "jit" else bind(equation, inputs)
        values.update(zip(equation.outvars, outputs, strict=True))
    return values


def _name(equation: JaxprEqn) -> str:
    """Threefry's rounds count as one operation, and so does a sampler's routine."""
    name = equation.primitive.name
    if routine_of(equation):
        return "routine"
    return "threefry" if name == "jit" and equation.params["name"] == "threefry" else name


def _read(values: dict[Var, jax.Array], atoms: Sequence[Var | Literal]) -> list[jax.Array]:
    return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]


def _variables(atoms: Sequence[Var | Literal]) -> set[Var]:
    return {atom for atom in atoms if not hasattr(atom, "val")}
