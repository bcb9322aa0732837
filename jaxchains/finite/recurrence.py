"""Where a chain ends up: its classes, with the law and period of each recurrent one."""

from collections.abc import Hashable
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from jaxchains.ensemble.labels import Labels, listing
from jaxchains.finite import elimination, matrices, stationary, structure
from jaxchains.finite.matrices import Matrix

Items = TypeVar("Items", np.ndarray, list[Hashable])

_BALANCED = 1e-13  # in log flow, for detailed balance to give the law
_REVERSIBLE = 1e-9  # and for a chain to be called reversible
_FEW = 100  # states that are quicker to eliminate than to test for balance


class Recurrence:
    """Recurrent classes are numbered from 0, in the order of their first states."""

    def __init__(self, matrix: Matrix, labels: Labels) -> None:
        self._matrix = matrix
        self.labels = labels
        self._solved: dict[int, np.ndarray] = {}
        if matrices.is_sparse(matrix) or not matrix.all():
            self.component, self.closed = structure.classes(self.graph)
        else:
            self.component = np.zeros(labels.count, np.int32)
            self.closed = np.ones(1, bool)
        self.recurrent = self.closed[self.component]
        # The recurrent states class by class, and where each class begins among them.
        self._members, self._starts = self._grouped(self.closed)
        self.count = len(self._starts) - 1

    @cached_property
    def graph(self) -> Matrix:
        return matrices.as_sparse(self._matrix)

    @cached_property
    def classes(self) -> list[np.ndarray]:
        return self._split(self._members, self._starts)

    @cached_property
    def number(self) -> np.ndarray:
        """Each state's recurrent class, or -1."""
        return np.where(self.recurrent, (np.cumsum(self.closed) - 1)[self.component], -1)

    def named(self, chosen: np.ndarray) -> list[list[Hashable]]:
        """The labels in each of the communicating classes that the mask `chosen` picks."""
        if len(chosen) == 1:
            return [list(self.labels.names)] if chosen[0] else []
        members, starts = self._grouped(chosen)
        return self._split(self._labels_at(members), starts)

    def reached(self, start_law: np.ndarray) -> np.ndarray:
        """The numbers of the classes in which the chain can end."""
        if self.count == 1:
            return np.zeros(1, int)
        return np.flatnonzero(structure.reachable(self.graph, np.flatnonzero(start_law))[self._roots])

    def only_class(self, start_law: np.ndarray | None = None) -> int:
        """The number of the one class there is, or of the one that can be reached from `start_law`."""
        numbers = np.arange(self.count) if start_law is None else self.reached(start_law)
        if len(numbers) > 1:
            members = listing(self._labels_at(self._roots[numbers]))
            subject = "The chain" if start_law is None else "The chain from this start"
            raise ValueError(
                f"{subject} can end in {len(numbers):,} recurrent "
                f"classes, those of the states {members}, so it has no single stationary law. stationary_laws has "
                "one for each class, and for tv_curve a start= inside a class picks that one."
            )
        return int(numbers[0])

    # Laws

    def law(self, number: int) -> np.ndarray:
        """The stationary law of one class, over all the states."""
        return self.mixture(np.arange(self.count) == number)

    def masses(self) -> np.ndarray:
        """Each state's stationary mass within its own class."""
        return self.mixture(np.ones(self.count))

    def mixture(self, weights: np.ndarray) -> np.ndarray:
        """The sum of the classes' stationary laws, each times its weight."""
        masses = np.ones(self.labels.count)
        sizes = self._starts[1:] - self._starts[:-1]
        unsolved = (weights > 0) & (sizes > 1)
        if self.labels.count > _FEW and matrices.is_sparse(self._matrix) and unsolved.any():
            balanced = unsolved & (self._imbalance <= _BALANCED)
            if balanced.any():
                masses = np.exp(self.log_masses)
                unsolved &= ~balanced
        for number in unsolved.nonzero()[0].tolist():
            if number not in self._solved:
                self._solved[number] = self._solve(number)
            masses[self._states(number)] = self._solved[number]
        masses[self._members] *= weights.repeat(sizes)
        return masses * self.recurrent

    def laws(self) -> Matrix:
        """A row for each class."""
        masses = self.masses()
        if not matrices.is_sparse(self._matrix):
            return masses * (self.number == np.arange(self.count)[:, None])
        parts = masses[self._members], self._members.copy(), self._starts.copy()
        return type(self._matrix)(parts, (self.count, len(masses)))

    def _solve(self, number: int) -> np.ndarray:
        states = self._states(number)
        own = structure.restricted(self._matrix, states)
        law = stationary.solve(own)
        # Mass could be lost beyond a barrier that underflows, but not in logarithms.
        if (law is None or law.min() < stationary.NEAR_UNDERFLOW) and self._imbalance[number] <= _BALANCED:
            return np.exp(self.log_masses[states])
        if law is None:
            logs = elimination.log_stationary(matrices.as_dense(own))
            return np.exp(logs - np.logaddexp.reduce(logs))
        return law

    # Detailed balance

    @property
    def is_reversible(self) -> bool:
        return bool(self.recurrent.all() and self._imbalance.max() <= _REVERSIBLE)

    @cached_property
    def log_masses(self) -> np.ndarray:
        """Of each state within its class, where that class is reversible."""
        logs = np.zeros(self.labels.count)
        sizes = np.diff(self._starts)
        grouped = self._balance[0][self._members]
        grouped -= np.repeat(np.maximum.reduceat(grouped, self._starts[:-1]), sizes)
        logs[self._members] = grouped - np.repeat(np.log(np.add.reduceat(np.exp(grouped), self._starts[:-1])), sizes)
        return logs

    @cached_property
    def _imbalance(self) -> np.ndarray:
        """Of each class: how far it is from detailed balance."""
        if len(self.closed) == 1 and structure.has_uneven_degrees(self.graph):
            return np.array([np.inf])
        return self._by_class(np.maximum, self._balance[1])

    @cached_property
    def _balance(self) -> tuple[np.ndarray, np.ndarray]:
        return stationary.from_detailed_balance(self.graph, self._forest)

    # Periods

    @cached_property
    def periods(self) -> np.ndarray:
        """Of each class: the gcd of the lengths of its cycles."""
        if self._by_class(np.maximum, self._matrix.diagonal()).all():
            return np.ones(self.count, np.int64)
        graph = self.graph
        depth = self._depths
        detours = np.repeat(depth + 1, np.diff(graph.indptr)) - depth[graph.indices]
        return abs(self._by_class(np.gcd, np.gcd.reduceat(detours, graph.indptr[:-1])))

    def period(self, number: int) -> int:
        return int(self.periods[number])

    def phases(self, number: int) -> np.ndarray:
        """The cyclic class of each of its states, from 0 to one less than the period."""
        states = self._states(number)
        period = self.period(number)
        return self._depths[states] % period if period > 1 else np.zeros(len(states), np.int64)

    def cyclic_classes(self, number: int) -> list[list[Hashable]]:
        phases = self.phases(number)
        members = self._states(number)[np.argsort(phases, kind="stable")]
        return self._split(self._labels_at(members), np.append(0, np.bincount(phases).cumsum()))

    @cached_property
    def _depths(self) -> np.ndarray:
        return structure.path_sums(self._forest, np.ones(self.labels.count, np.int64))

    @cached_property
    def _forest(self) -> np.ndarray:
        return structure.forest(self.graph, self._roots)

    # Groups of states

    @property
    def _roots(self) -> np.ndarray:
        return self._members[self._starts[:-1]]

    def _states(self, number: int) -> np.ndarray:
        return self._members[self._starts[number] : self._starts[number + 1]]

    def _by_class(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values[self._members], self._starts[:-1])

    def _grouped(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(chosen) == 1 and chosen[0]:
            return np.arange(self.labels.count), np.array([0, self.labels.count])
        members = np.flatnonzero(chosen[self.component])
        sizes = np.bincount(self.component)[chosen]
        return members[np.argsort(self.component[members], kind="stable")], np.append(0, sizes.cumsum())

    def _labels_at(self, states: np.ndarray) -> list[Hashable]:
        names = self.labels.names
        return [names[state] for state in states.tolist()]

    @staticmethod
    def _split(items: Items, starts: np.ndarray) -> list[Items]:
        return [items[begin:end] for begin, end in pairwise(starts.tolist())]
