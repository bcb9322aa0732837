"""Where a chain ends up: its recurrent classes, with the law and period of each."""

import numpy as np

from jaxchains.ensemble.labels import Labels, listing
from jaxchains.finite import matrices, stationary, structure
from jaxchains.finite.matrices import Matrix


class Recurrence:
    def __init__(self, matrix: Matrix, labels: Labels) -> None:
        self._matrix, self._labels = matrix, labels
        self.classes = structure.recurrent_classes(matrix)
        self._solved: dict[int, np.ndarray] = {}

    def only_class(self, start_law: np.ndarray | None = None) -> int:
        """The number of the one class there is, or of the one that can be reached from `start_law`."""
        numbers = list(range(len(self.classes)))
        if start_law is not None and len(numbers) > 1:
            reached = structure.reachable(self._matrix, np.flatnonzero(start_law))
            numbers = [number for number in numbers if reached[self.classes[number][0]]]
        if len(numbers) > 1:
            members = listing([self._labels.names[self.classes[number][0]] for number in numbers])
            raise ValueError(
                f"The chain{' from this start' * (start_law is not None)} can end in {len(numbers):,} recurrent "
                f"classes, those of the states {members}, so it has no single stationary law. stationary_laws has "
                "one for each class, and for tv_curve a start= inside a class picks that one."
            )
        return numbers[0]

    def law(self, number: int) -> np.ndarray:
        law = np.zeros(self._labels.count)
        law[self.classes[number]] = self._masses(number)
        return law

    def laws(self) -> Matrix:
        from scipy.sparse import csr_array

        masses = np.concatenate([self._masses(number) for number in range(len(self.classes))])
        starts = np.cumsum([0, *map(len, self.classes)])
        laws = csr_array((masses, np.concatenate(self.classes), starts), shape=(len(self.classes), self._labels.count))
        return laws if matrices.is_sparse(self._matrix) else laws.toarray()

    def period(self, number: int) -> int:
        return int(self.phases(number).max()) + 1

    def phases(self, number: int) -> np.ndarray:
        return structure.phases(structure.restricted(self._matrix, self.classes[number]))

    def _masses(self, number: int) -> np.ndarray:
        states = self.classes[number]
        if len(states) > 1 and number not in self._solved:
            self._solved[number] = stationary.solve(structure.restricted(self._matrix, states))
        return self._solved.get(number, np.ones(1))
