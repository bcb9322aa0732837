"""What every chain on named states shares."""

from collections.abc import Hashable

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.labels import Labels, listing
from jaxchains.ensemble.model import Prepared
from jaxchains.finite import inputs
from jaxchains.finite.inputs import ByState, States


class NamedStates:
    _labels: Labels

    @property
    def labels(self) -> list[Hashable]:
        """The states' names, in the order of the matrix."""
        return self._labels.names

    def __len__(self) -> int:
        return self._labels.count

    def index(self, label: Hashable) -> int:
        """The position of a state, which is how JAX code refers to it."""
        return self._labels.position(label)

    def label_at(self, position: int) -> object:
        return self.labels[position]

    def check_states(self, states: ArrayLike) -> np.ndarray:
        """The positions of states that are given by label, or as the `final` of a run."""
        return self._labels.positions_of_starts(states)

    def law_at_start(self, start: Hashable, start_law: ByState | None) -> np.ndarray:
        """The probabilities that either a label or a law stands for."""
        if (start is None) == (start_law is None):
            raise TypeError(f"Give either start=, one of {listing(self.labels)}, or start_law=, their probabilities.")
        if start_law is not None:
            return inputs.law(start_law, self._labels, "start_law")
        law = np.zeros(len(self))
        law[self._labels.position(start, "start")] = 1
        return law

    def _prepared(self, kernel: Kernel, start: Hashable, law: np.ndarray, params: PyTree) -> Prepared:
        record = law if start is None else self.labels[self.index(start)]
        return Prepared(kernel, jax.ShapeDtypeStruct((), np.int32), record, params, self._labels)

    def mask(self, states: States, what: str) -> np.ndarray:
        """Of one label or of several; or a boolean mask, which as a Series is matched by label."""
        return self._labels.mask(states, what)
