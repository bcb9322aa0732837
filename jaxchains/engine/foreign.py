"""A user's own kernel, made safe to run.

Compiled programs are found by a kernel's class and shapes. That would keep the old value of a global that its
methods read, so it is traced on each call, and what that gives becomes part of its shape.
"""

from collections.abc import Callable, Hashable
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.fingerprints import equations, fingerprint, type_of
from jaxchains.backend.hardware import usual_rules
from jaxchains.backend.stand_ins import afresh
from jaxchains.engine import generators
from jaxchains.engine.kernel import Inner, Kernel, Wrapper
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree, pytree, shapes_of, static
from jaxchains.engine.random import Keys
from jaxchains.engine.tracing import functions_in

_WORDS = 8191  # in the block that is traced. No other size is likely to be a multiple of it


class Examined(NamedTuple):
    """What tracing a kernel shows."""

    fingerprint: Hashable
    state: tuple[jax.ShapeDtypeStruct, ...]  # the leaves of one chain's
    structure: jax.tree_util.PyTreeDef  # of a state
    chain_axis: int
    footprint: int
    finishes: bool


@pytree
class Foreign(Wrapper[Inner]):
    """Its methods are always traced afresh, and a NaN in its states is a fault."""

    examined: Examined = static()
    origin: Kernel | None = None  # shows the states to start in, in place of its own

    @classmethod
    def of(cls, kernel: Inner, known: dict[Hashable, Examined] | None = None) -> Self:
        """Kernels that are given the same dict, and differ only in their numbers, are traced once."""
        kernel = _with_arrays(kernel)
        known = {} if known is None else known
        leaves, structure = jax.tree.flatten(shapes_of(kernel))
        if (structure, *leaves) not in known:
            known[structure, *leaves] = examine(kernel, cls._also_traced)
        return cls(kernel, known[structure, *leaves])

    @staticmethod
    def _also_traced(kernel: PyTree, block: PyTree, noise: PyTree) -> PyTree:
        return None

    @property
    def state(self) -> PyTree:
        """The shapes and dtypes of one chain's."""
        return jax.tree.unflatten(self.examined.structure, self.examined.state)

    @property
    def chain_axis(self) -> int:
        return self.examined.chain_axis

    @property
    def footprint(self) -> int:
        return self.examined.footprint

    @property
    def can_finish(self) -> bool:
        return self.examined.finishes

    @afresh()
    def start(self, keys: Keys) -> PyTree:
        return self.take(self.origin.show(self.origin.start(keys))) if self.origin else self.inner.start(keys)

    @afresh()
    def take(self, states: PyTree) -> PyTree:
        return self.inner.take(jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), states, self.state))

    @afresh()
    def finished(self, block: PyTree) -> jax.Array | None:
        return self.inner.finished(block)

    @afresh()
    def faulty(self, block: PyTree) -> jax.Array | None:
        floats = [leaf for leaf in jax.tree.leaves(self._watched(block)) if jnp.issubdtype(leaf.dtype, jnp.inexact)]
        masks = [jnp.isnan(leaf).any(axis=range(1, leaf.ndim)) for leaf in floats]
        masks += jax.tree.leaves(self.inner.faulty(block))
        return reduce(jnp.logical_or, masks) if masks else None

    def describe_fault(self, block: PyTree, slot: int) -> str:
        own = self.inner.faulty(block)
        if own is not None and own[slot]:
            return self.inner.describe_fault(block, slot)
        name = type(self.inner).__name__
        return f"{name} made a NaN. Look for 0/0, inf - inf, or the log or root of a negative number."

    def _watched(self, block: PyTree) -> PyTree:
        """What must hold no NaN."""
        return self.inner.show(block)

    draw = afresh()(Wrapper.draw)
    step = afresh()(Wrapper.step)
    show = afresh()(Wrapper.show)
    unpack = afresh()(Wrapper.unpack)
    pack = afresh()(Wrapper.pack)
    agree = afresh()(Wrapper.agree)


def has_users_code(kernel: Kernel) -> bool:
    nodes = jax.tree.leaves(kernel, is_leaf=lambda node: isinstance(node, Foreign))
    return any(isinstance(node, Foreign) for node in nodes) or bool(functions_in(kernel))


def examine(kernel: Kernel, also: Callable[..., PyTree] = lambda kernel, block, noise: None) -> Examined:
    """Trace its methods and `also`, and raise a TypeError if their shapes do not fit together."""
    name = type(kernel).__name__
    chains = _WORDS * kernel.lanes
    if type(kernel).show is not Kernel.show and type(kernel).take is Kernel.take:
        raise TypeError(f"{name} overrides show, so it needs take(self, states) too, which makes the block again.")

    def methods(kernel: Kernel, keys: Keys, t: jax.Array) -> PyTree:
        block = _typed(kernel.start(keys))
        noise = kernel.draw(keys)
        states = kernel.show(block)
        unpacked = kernel.unpack(block)
        require_chains_first(states, chains, f"{name}.show", "Keep them there in the block, or override show and take.")
        require_chains_first(unpacked, chains, f"{name}.unpack")
        masks = kernel.finished(block), kernel.faulty(block)
        for mask, method in zip(masks, ("finished", "faulty"), strict=True):
            if mask is not None and (mask.shape, mask.dtype) != ((chains,), bool):
                raise TypeError(f"{name}.{method} must return one boolean for each chain, not {_form(mask)}.")
        blocks = {"step": kernel.step(block, noise, t), "take": kernel.take(states), "pack": kernel.pack(unpacked)}
        for method, returned in blocks.items():
            require_like(block, returned, f"{name}.{method}")
        rest = noise, unpacked, masks, blocks, kernel.agree(block, block), also(kernel, block, noise)
        return block, states, masks[0], rest

    keys = Keys(np.uint32(0), jax.ShapeDtypeStruct((chains,), np.uint32))
    with usual_rules(), afresh(), generators.watching() as watch:
        try:
            traced, (block, states, finished, _) = jax.make_jaxpr(methods, return_shape=True)(kernel, keys, np.int32(0))
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                f"{name} must be written in JAX: use jax.numpy for NumPy and math, jnp.where for `if`, and static() "
                f"for a field that sets a shape. JAX reports: {error}"
            ) from error
        except TypeError as error:
            if "PRNG key" in str(error) or "Keys" in str(error):
                error.add_note("jax.random takes one key at a time: use jax.vmap(jax.random.uniform)(jax_keys(keys)).")
            raise
    if watch.saw_a_draw:
        raise TypeError(
            f"{name} draws from NumPy's or Python's generator. That would run once, and give the same numbers at every "
            "step. Draw from its keys, as with uniform(keys), or draw a fixed array beforehand."
        )
    leaves, structure = jax.tree.flatten(states)
    arrays = [type_of(var) for equation in equations(traced.jaxpr) for var in equation.outvars]
    sizes = [one.size * one.dtype.itemsize for one in arrays if getattr(one, "size", 1) % _WORDS == 0]
    return Examined(
        fingerprint=fingerprint(traced),
        state=tuple(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in leaves),
        structure=structure,
        chain_axis=_chain_axis(kernel, block),
        footprint=max(4, max(sizes, default=0) // chains),
        finishes=finished is not None,
    )


def require_like(block: PyTree, returned: PyTree, method: str) -> None:
    if _form(returned) != _form(block) or jax.tree.map(np.shape, returned) != jax.tree.map(np.shape, block):
        raise TypeError(
            f"{method} must return a block like that of start, {_form(block)}, and returned {_form(returned)}. "
            "Keep the structure and the shapes, and set the dtypes with .astype."
        )


def require_chains_first(tree: PyTree, chains: int, method: str, remedy: str = "") -> None:
    if {np.shape(leaf)[:1] for leaf in jax.tree.leaves(tree)} != {(chains,)}:
        raise TypeError(f"{method} must give arrays with the chains on axis 0, not {_form(tree)}. {remedy}".strip())


def _with_arrays(kernel: Inner) -> Inner:
    name = type(kernel).__name__
    if any(leaf is kernel for leaf in jax.tree.leaves(kernel)):
        raise TypeError(f"{name} needs the decorator @pytree, of jaxchains.extend, with its fields as in a dataclass.")
    kernel = as_arrays(kernel, f"Apart from its fields that are `= static()`, {name}")
    # A table must be JAX's outside a compiled program too, or a traced index could not look into it.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if leaf.ndim else leaf, kernel)


def _typed(block: PyTree) -> PyTree:
    """As a later step finds it, with no weak types."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), block)


def _form(tree: PyTree) -> PyTree:
    def of_array(leaf: jax.Array) -> str:
        sizes = ("chains" if size and size % _WORDS == 0 else str(size) for size in np.shape(leaf))
        return f"{jnp.result_type(leaf)}[{', '.join(sizes)}]"

    return jax.tree.map(of_array, tree)


def _chain_axis(kernel: Kernel, block: PyTree) -> int:
    for axis in (kernel.chain_axis, 0, -1):
        if all(leaf.ndim and leaf.shape[axis] % _WORDS == 0 for leaf in jax.tree.leaves(block)):
            return axis
    raise TypeError(
        f"The arrays of a block of {type(kernel).__name__} must all have the chains on their first axis, or all on "
        f"their last, and are {_form(block)}."
    )
