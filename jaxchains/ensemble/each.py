"""A start, or parameters, for each chain."""

import zlib
from typing import Protocol, runtime_checkable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains.engine.pytrees import PyTree, rows_of


class Each:
    """One value for each chain, as `start=` or `params=`. The number of chains then defaults to their number.

    Args:
        values: A list with one value for each chain, or a pytree of arrays with the chains on axis 0, such as the
            `final` of an earlier run. So a state that is itself a list must come as a tuple or a dict.
        weights: One for each chain, such as importance weights. `Moments` then gives weighted averages.
    """

    def __init__(self, values: PyTree, weights: ArrayLike | None = None) -> None:
        self.given = values  # in which a finite chain looks for labels
        self.values = _stacked(values)
        lengths = sorted({len(leaf) if leaf.ndim else 0 for leaf in jax.tree.leaves(self.values)})
        if len(lengths) != 1 or not lengths[0]:
            shapes = jax.tree.map(np.shape, self.values)
            raise ValueError(
                f"Each takes one value for each chain, along axis 0 of every array, not the shapes {shapes}."
            )
        self._length = lengths[0]
        self.weights = None if weights is None else _checked_weights(np.asarray(weights), len(self))

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"Each({len(self):,} values)"

    @property
    def definition(self) -> PyTree:
        return jax.tree.map(
            lambda leaf: leaf.astype(str) if leaf.dtype == object else leaf, (self.values, self.weights)
        )

    @property
    def first(self) -> PyTree:
        return rows_of(self.values, 0)

    @property
    def stream(self) -> int:
        """Starts that differ pick the random numbers. Else a run continued with its own seed would repeat them."""
        leaves = jax.tree.leaves(self.definition[0])
        if all((leaf == leaf[0]).all() for leaf in leaves):
            return 0
        return 2**30 + zlib.crc32(b"".join(leaf.tobytes() for leaf in leaves)) // 4


@runtime_checkable
class ChecksStates(Protocol):
    """A model with states of a fixed kind."""

    def check_states(self, states: PyTree) -> np.ndarray:
        """The states on axis 0 as its kernel takes them, or a ValueError that names the first bad one."""


def count_of(chains: int | None, *arguments: object) -> int | None:
    """The number of chains, which must be that of any `Each` among the arguments."""
    for each in arguments:
        if not isinstance(each, Each):
            continue
        if chains is not None and chains != len(each):
            raise ValueError(f"Each has {len(each):,} values, and there must be one for each of the {chains} chains.")
        chains = len(each)
    return chains


def _stacked(values: PyTree) -> PyTree:
    is_row = isinstance(values, tuple) and not any(map(np.ndim, jax.tree.leaves(values)))
    if not (isinstance(values, list | range) or is_row):
        return jax.tree.map(np.asarray, values, is_leaf=lambda node: isinstance(node, list) and _is_plain(node))
    if _is_plain(values):
        return _array_of(values)
    try:
        return jax.tree.map(lambda *leaves: _array_of(leaves), *values, is_leaf=lambda node: _is_plain(node))
    except ValueError as error:
        raise ValueError(f"The values of Each must all have the same structure and shapes: {error}") from None


def _is_plain(node: object) -> bool:
    """Whether it is a list of numbers or labels, or of such lists."""
    if not isinstance(node, list | range):
        return False
    return all(np.isscalar(item) or _is_plain(item) for item in node)


def _array_of(items: PyTree) -> np.ndarray:
    array = np.asarray(items)
    return np.array(items, object) if array.dtype.kind == "U" else array  # in which 1 stays a number beside "a"


def _checked_weights(weights: np.ndarray, chains: int) -> np.ndarray:
    if weights.shape != (chains,) or weights.dtype.kind not in "biuf":
        raise ValueError(f"weights must be one number for each of the {chains:,} chains, not of shape {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("weights must be finite and not negative, and not all 0.")
    return weights / float(weights.max())
