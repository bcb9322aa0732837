"""The names of a finite chain's states."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np


class Positions(np.ndarray):
    """States by position, of a chain whose labels are other whole numbers, for which they could be mistaken."""

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from positions, such as `final + 1`, need not be positions."""
        return np.asarray(array)[()]


def marked(positions: np.ndarray, names: list[Any]) -> np.ndarray:
    """As `Positions`, where that is needed."""
    numbers = [(place, name) for place, name in enumerate(names) if isinstance(name, int | float)]
    return positions if all(place == name for place, name in numbers) else positions.view(Positions)


class Labels:
    """Distinct names for the states 0..n-1. With none given, a state's name is its number."""

    def __init__(self, names: Iterable[Any] | None, count: int) -> None:
        self.count = count
        self._positions: dict[Any, int] | None = None
        if names is None:
            return
        self.names = list(names)
        if any(issubclass(kind, np.generic) for kind in set(map(type, self.names))):
            self.names = [name.item() if isinstance(name, np.generic) else name for name in self.names]
        if len(self.names) != count:
            raise ValueError(f"There are {count:,} states but {len(self.names):,} labels.")
        self._positions = dict(zip(self.names, range(count), strict=True))
        if len(self._positions) != count:
            raise ValueError(f"The label {Counter(self.names).most_common(1)[0][0]!r} is given more than once.")

    @cached_property
    def names(self) -> list[Any]:
        return list(range(self.count))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The names as an array, if they are all numbers."""
        return np.arange(self.count) if self._positions is None else as_numbers(self.names)

    def __contains__(self, label: Any) -> bool:
        return self._find(label) is not None

    def position(self, label: Any, what: str = "label") -> int:
        position = self._find(label)
        if position is None:
            hint = " For a start that is random, pass start_law=." if what == "start" and np.ndim(label) else ""
            raise ValueError(f"{what} {label!r} is not a state. The states are {listing(self.names)}.{hint}")
        return position

    def positions_of_starts(self, states: Any) -> np.ndarray:
        """Of labels or of `Positions`. Other integers of NumPy or JAX are whichever of the two they can be."""
        if not _are_array_integers(states):
            labels = states.tolist() if hasattr(states, "tolist") else states
            return np.array([self.position(label, "The start") for label in labels], np.int32)
        numbers = np.asarray(states)
        if numbers.ndim != 1:
            raise ValueError(f"start must hold one state for each chain, not an array of shape {numbers.shape}.")
        distinct, which = np.unique(numbers, return_inverse=True)
        by_label = [self._find(number) for number in distinct]
        can_be_labels = None not in by_label and not isinstance(states, Positions)
        can_be_positions = distinct[0] >= 0 and distinct[-1] < self.count
        if can_be_labels and can_be_positions and by_label != distinct.tolist():
            raise ValueError(
                f"These starts could be labels, of {listing(self.names)}, or positions among them, as in a copy of "
                "`final`. For labels give Each(starts.tolist()), and for positions "
                "Each([chain.labels[i] for i in starts])."
            )
        if can_be_labels:
            return np.array(by_label, np.int32)[which]
        if not can_be_positions:
            raise ValueError(
                f"start must hold labels, of {listing(self.names)}, or positions from 0 to {self.count - 1:,}. "
                f"It holds {listing(distinct.tolist())}."
            )
        return numbers.astype(np.int32)

    def _positions_of(self, labels: Any, what: str) -> list[int]:
        """The positions of one label or of several."""
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
            labels = labels.tolist()
            if self._positions is None and min(labels, default=0) >= 0 and max(labels, default=0) < self.count:
                return labels
        several = labels not in self and np.iterable(labels) and not isinstance(labels, str)
        return [self.position(label, what) for label in (labels if several else [labels])]

    def mask(self, states: Any, what: str) -> np.ndarray:
        """Of one label or several; or of booleans, one for each state or by label, where any left out is False."""
        values = list(states.values()) if isinstance(states, dict) else states
        is_mask = _are_booleans(values) and states not in self
        # Where booleans are labels too, it takes a whole mask to be read as one.
        if is_mask and isinstance(self.names[0], bool) and values is states:
            is_mask = len(states) == self.count
        if is_mask:
            return self.vector(states, f"As a mask, {what}", missing=False).astype(bool)
        mask = np.zeros(self.count, bool)
        mask[self._positions_of(states, what)] = True
        return mask

    def vector(self, values: Any, what: str, missing: float | None = None) -> np.ndarray:
        """One number per state, from a sequence in state order or from a mapping by label."""
        if hasattr(values, "items"):
            given = {self.position(label, f"In {what},"): value for label, value in values.items()}
            if missing is None and len(given) < self.count:
                absent = next(position for position in range(self.count) if position not in given)
                raise ValueError(f"{what} has no value for the state {self.names[absent]!r}.")
            values = [given.get(position, missing) for position in range(self.count)]
        array = np.asarray(values)
        if array.shape != (self.count,) or array.dtype.kind not in "biuf":
            raise ValueError(
                f"{what} must hold one number for each of the {self.count:,} states; "
                f"it has shape {array.shape} and dtype {array.dtype}."
            )
        return array

    def _find(self, label: Any) -> int | None:
        if hasattr(label, "item") and np.ndim(label) == 0:
            label = label.item()
        if self._positions is None:
            return int(label) if isinstance(label, int | float) and 0 <= label < self.count and label % 1 == 0 else None
        try:
            return self._positions.get(label)
        except TypeError:  # not hashable
            return None


def _are_array_integers(values: Any) -> bool:
    """Whether they are an array of integers, or a list that was made of one."""
    if isinstance(values, list | tuple):
        return all(getattr(one, "ndim", None) == 0 and one.dtype.kind in "iu" for one in values)
    return hasattr(values, "dtype") and np.asarray(values).dtype.kind in "iu"


def _are_booleans(values: Any) -> bool:
    if hasattr(values, "dtype") and values.dtype.kind != "O":
        return values.dtype.kind == "b" and values.ndim > 0
    return isinstance(values, Collection) and len(values) > 0 and all(type(one) in (bool, np.bool_) for one in values)


def as_numbers(names: list[Any]) -> np.ndarray | None:
    """The labels as an array, if they are all numbers."""
    return np.array(names) if all(issubclass(kind, int | float) for kind in set(map(type, names))) else None


def as_array(names: list[Any]) -> np.ndarray:
    numbers = as_numbers(names)
    return np.fromiter(names, object, len(names)) if numbers is None else numbers


def listing(names: list[Any], most: int = 6) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown}, ... ({len(names):,} in all)"
