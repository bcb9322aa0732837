"""Proposals that change a few entries of a large state, made in place and only where they are accepted.

Choosing between a proposed state and the old one would pass over all of both. So the writes that a proposal makes with
`.at[...]` are held back, and those of refused moves are sent out of bounds, where JAX drops them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxchains.backend.code import Outputs
from jaxchains.backend.fingerprints import type_of
from jaxchains.backend.hardware import stored
from jaxchains.backend.rewriting import writes_behind
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.random import Keys
from jaxchains.engine.tracing import Traced

_LARGE = 256  # numbers in an array, up to which a pass over it costs little beside the rest of a move

Writes = dict[int, list[Any]]  # by a leaf's position in the state, the equations that write to it, in order


def writes_of(propose: Traced, leaves: int) -> Writes:
    """For the large arrays of the state, if `propose` does nothing to any of them but write to entries."""
    jaxpr, found = propose.code.jaxpr, Writes()
    pairs = zip(jaxpr.invars[-leaves:], writes_behind(jaxpr, _can_be_dropped), strict=False)
    for position, (old, (source, writes)) in enumerate(pairs):
        if type_of(old).size > _LARGE:
            if source is not old:
                return {}
            found[position] = writes
    return found if any(found.values()) else {}


def _can_be_dropped(equation: Any) -> bool:
    if not equation.primitive.name.startswith("scatter"):
        return False
    indices = equation.invars[1].aval
    return equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP and indices.size and indices.dtype.kind == "i"


def held_back(
    propose: Traced, writes: Writes, keys: Keys, state: PyTree
) -> tuple[Outputs, Callable[[jax.Array, PyTree], PyTree]]:
    """What `propose` returns, and `commit(taken, chosen)`, which remakes the large arrays of `chosen` in place."""
    code = propose.code
    operands = {position: [equation.invars[1:] for equation in listed] for position, listed in writes.items()}
    usual = code.output_tree.unflatten(code.jaxpr.outvars)
    outputs, tree = jax.tree.flatten(Outputs((usual.value, operands), usual.fault, {}))
    fuller = replace(code, jaxpr=code.jaxpr.replace(outvars=outputs), output_tree=tree)
    (output, values), fault, _ = replace(propose, code=fuller).checked(keys, state)

    def commit(taken: jax.Array, chosen: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(chosen)
        for position, listed in writes.items():
            leaves[position] = jax.tree.leaves(state)[position]
            for equation, (indices, updates) in zip(listed, values[position], strict=True):
                # All reading comes before the first write, or XLA would copy the array.
                indices = jax.vmap(jnp.where, (0, 0, None))(taken, indices, -1)
                leaves[position] = _write(equation, leaves[position], *stored((indices, updates)))
        return jax.tree.unflatten(structure, leaves)

    return Outputs(output, fault, {}), commit


def _write(equation: Any, *operands: jax.Array) -> jax.Array:
    params = equation.params | {"unique_indices": False, "indices_are_sorted": False}
    return jax.vmap(lambda *operands: equation.primitive.bind(*operands, **params))(*operands)
