"""Many values of one structure, in any form that a user has them, as arrays with the values on axis 0."""

from collections.abc import Mapping
from contextlib import suppress

import jax
import numpy as np

from jaxchains.engine.pytrees import PyTree


def stacked(values: PyTree, like: PyTree = None) -> PyTree:
    """Of a list of values, a DataFrame or a pytree of arrays. They take the structure of `like` if they fit it."""
    if like is not None and not jax.tree_util.all_leaves([like]):
        values = by_column(values)
        if _is_listed(values):
            with suppress(_Misfit):
                return _joined([_fitted(value, like) for value in values])
        with suppress(_Misfit):
            return _fitted(values, like)
    if not _is_listed(values):
        return jax.tree.map(np.asarray, values, is_leaf=is_plain)
    return as_array(values) if is_plain(values) else _joined(values)


def is_frame(values: object) -> bool:
    return hasattr(values, "iloc") and hasattr(type(values), "columns")


def by_column(values: PyTree) -> PyTree:
    """A DataFrame as a dict, and anything else as it is."""
    return {name: column.to_numpy() for name, column in values.items()} if is_frame(values) else values


def matched_by_index(tree: PyTree) -> PyTree:
    """With every Series and DataFrame in the order of the first. Those in a list are values, and are left alone."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, list))
    indexes = [leaf.index for leaf in leaves if hasattr(leaf, "iloc")]

    def in_order(leaf: PyTree) -> PyTree:
        if not hasattr(leaf, "iloc") or leaf.index.equals(indexes[0]):
            return leaf
        if not (leaf.index.is_unique and indexes[0].is_unique and set(leaf.index) == set(indexes[0])):
            raise ValueError(
                "Values and weights from pandas are matched by index, and these indexes differ. "
                "To match them by position, give .to_numpy()."
            )
        return leaf.reindex(indexes[0])

    return jax.tree.unflatten(structure, map(in_order, leaves))


def is_plain(node: object) -> bool:
    """Whether it is a list of numbers or labels, or of such lists."""
    if not isinstance(node, list | range):
        return False
    return all(np.isscalar(item) or is_plain(item) for item in node)


def as_array(items: PyTree) -> np.ndarray:
    array = np.asarray(items)
    return np.array(items, object) if array.dtype.kind == "U" else array  # in which 1 stays a number beside "a"


class _Misfit(Exception):
    """A value has another structure than the one that was expected."""


def _is_listed(values: PyTree) -> bool:
    is_row = type(values) is tuple and not any(map(np.ndim, jax.tree.leaves(values)))
    return is_row or isinstance(values, list | range)


def _joined(values: PyTree) -> PyTree:
    try:
        return jax.tree.map(lambda *leaves: as_array(leaves), *values, is_leaf=is_plain)
    except ValueError as error:
        raise ValueError(f"The values of Each must all have the same structure and shapes: {error}") from None


def _fitted(value: PyTree, like: PyTree) -> PyTree:
    """As arrays in the containers of `like`. A dict by field name will do for any, as in a result that was loaded."""
    if jax.tree_util.all_leaves([like]):
        if not (is_plain(value) or jax.tree_util.all_leaves([value])):
            raise _Misfit
        return np.asarray(value)
    wanted, structure = _children(like)
    found = _children(value)[0] if type(value) is type(like) or isinstance(value, Mapping) else None
    if found is None or found.keys() != wanted.keys():
        raise _Misfit
    return jax.tree.unflatten(structure, [_fitted(found[name], child) for name, child in wanted.items()])


def _children(node: PyTree) -> tuple[dict[str, PyTree], jax.tree_util.PyTreeDef]:
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in children}, structure
