"""Checking, on the host, the states that a user gives a model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class StateSpace(NamedTuple):
    """Which arrays are states of a model."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    description: str  # completes "a state must be"
    contains: Callable[[np.ndarray], np.ndarray]  # of arrays of that shape on axis 0: whether each is a state

    def holds_all(self, states: np.ndarray) -> bool:
        """Whether everything on axis 0 is a state."""
        return states.shape[1:] == self.shape and bool(self.contains(states).all())

    def checked(self, states: ArrayLike) -> np.ndarray:
        """The states on axis 0, in the model's dtype."""
        states = np.asarray(states)
        if states.shape[1:] != self.shape:
            raise ValueError(
                f"The states must have the shape (chains, {', '.join(map(str, self.shape))}), not {states.shape}. "
                f"Each must be {self.description}."
            )
        valid = self.contains(states)
        if not valid.all():
            index = int(valid.argmin())
            shown = " ".join(np.array2string(states[index], threshold=24, separator=", ").split())
            raise ValueError(f"State {index:,} must be {self.description}, not {shown}.")
        return states.astype(self.dtype, copy=False)


def are_counts(values: np.ndarray) -> np.ndarray:
    """Which entries are whole numbers, not negative, that fit in int32."""
    if values.dtype.kind not in "iuf":
        return np.zeros(values.shape, bool)
    return (values >= 0) & (values < 2**31) & (values == np.floor(values))


def are_permutations(orders: np.ndarray) -> np.ndarray:
    """Which rows, of n entries each, hold each of 0..n-1 once."""
    return (np.sort(orders) == np.arange(orders.shape[-1])).all(axis=-1)
