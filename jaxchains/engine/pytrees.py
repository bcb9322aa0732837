"""Frozen dataclasses whose numbers are the inputs of a compiled program, so that new numbers need no compilation."""

from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

PyTree = Any  # arrays in any nest of containers that JAX knows
Array = jax.Array | np.ndarray  # NumPy's on the host, and JAX's inside a program
Scalar = Array | np.generic
Class = TypeVar("Class", bound=type)


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, and not one of its inputs."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
    return cls


@pytree
class PerChain:
    """Numbers of which each chain of a run has its own, on axis 0. It may stand anywhere in a kernel or a reducer.

    Inside a program it holds those of the block's chains.
    """

    values: PyTree

    def of(self, chains: Array) -> "PerChain":
        """Cut down to these chains. Padding gets the numbers of the last chain."""
        return PerChain(jax.tree.map(lambda leaf: leaf.take(chains, axis=0, mode="clip"), self.values))


def is_per_chain(node: object) -> bool:
    return isinstance(node, PerChain)


def for_chains(tree: PyTree, chains: Array) -> PyTree:
    """`tree`, with every `PerChain` in it cut down to these chains."""
    nodes, structure = jax.tree.flatten(tree, is_leaf=is_per_chain)
    if not any(map(is_per_chain, nodes)):
        return tree
    return jax.tree.unflatten(structure, [node.of(chains) if is_per_chain(node) else node for node in nodes])


def rows_of(tree: PyTree, rows: int | slice | np.ndarray) -> PyTree:
    """Part of axis 0 of every array, on the host."""
    return jax.tree.map(lambda array: np.asarray(array)[rows], tree)


def as_slice(increasing: np.ndarray) -> slice | np.ndarray:
    """A slice if these positions have no gap, since it is copied much faster."""
    first, last = int(increasing[0]), int(increasing[-1])
    return slice(first, last + 1) if last - first == len(increasing) - 1 else increasing


def concatenated(trees: list[PyTree] | tuple[PyTree, ...]) -> PyTree:
    """Like trees, joined along axis 0 of every array."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def shapes_of(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def size_in_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
