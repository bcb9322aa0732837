"""The exact answers about one transition matrix."""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.finite import convergence, coupling, evolution, hitting, inputs, matrices, stationary, structure
from jaxchains.finite.inputs import ByState, States
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.recurrence import Recurrence
from jaxchains.finite.spectrum import Spectrum
from jaxchains.finite.states import NamedStates


class Theory(NamedStates):
    """What a `FiniteChain` can say about its matrix, without running it or making another chain."""

    _matrix: Matrix

    @property
    def matrix(self) -> Matrix:
        """The float64 matrix: a read-only array, or a copy of the sparse one."""
        return self._matrix.copy() if matrices.is_sparse(self._matrix) else self._matrix

    # Structure. Classes are lists of labels, in the order of their first states.

    @property
    def graph(self) -> Matrix:
        """The transition graph, as a sparse boolean adjacency matrix."""
        return self.recurrence.graph.astype(bool)

    @property
    def communicating_classes(self) -> list[list[Hashable]]:
        """The sets of states that can all reach each other."""
        return self.recurrence.named(np.ones_like(self.recurrence.closed))

    @property
    def recurrent_classes(self) -> list[list[Hashable]]:
        """The communicating classes that cannot be left."""
        return self.recurrence.named(self.recurrence.closed)

    @property
    def transient_classes(self) -> list[list[Hashable]]:
        """The communicating classes that can be left."""
        return self.recurrence.named(~self.recurrence.closed)

    @property
    def absorbing_states(self) -> list[Hashable]:
        """The labels of the states that cannot be left."""
        return [self.labels[state] for state in np.flatnonzero(self._absorbing)]

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return len(self.recurrence.closed) == 1

    @property
    def period(self) -> int:
        """The period of the recurrent class, if there is only one."""
        return self.recurrence.period(self.recurrence.only_class())

    @property
    def periods(self) -> np.ndarray:
        """One for each recurrent class."""
        return self.recurrence.periods.copy()

    @property
    def cyclic_classes(self) -> list[list[Hashable]]:
        """The `period` parts of the one recurrent class, in the order in which the chain visits them."""
        return self.recurrence.cyclic_classes(self.recurrence.only_class())

    @property
    def is_aperiodic(self) -> bool:
        """Whether every recurrent class has period 1."""
        return bool((self.recurrence.periods == 1).all())

    @property
    def is_ergodic(self) -> bool:
        """Whether it is irreducible and aperiodic."""
        return self.is_irreducible and self.is_aperiodic

    # Laws

    @property
    def stationary(self) -> np.ndarray:
        """The stationary law, if there is only one."""
        return self.recurrence.law(self.recurrence.only_class())

    @property
    def stationary_laws(self) -> Matrix:
        """One row for each recurrent class, sparse if the matrix is. Every stationary law mixes them."""
        return self.recurrence.laws()

    def distribution(self, t: int, start: Hashable = None, *, start_law: ByState | None = None) -> np.ndarray:
        """The exact law after t steps."""
        law = self.law_at_start(start, start_law)
        t = checks.whole("t", t)
        evolution.require_affordable(evolution.cost_of_laws_at(self._matrix, np.array([t])), f"The law at step {t:,}")
        return next(evolution.laws_at(self._matrix, law, [t]))

    def limit(self, start: Hashable = None, *, start_law: ByState | None = None) -> np.ndarray:
        """The limit of the law. Where a period keeps it going round, the limit of its mean over time."""
        law = self.law_at_start(start, start_law)
        period = self.recurrence.periods[self.recurrence.reached(law)].max()
        if period > 1:
            checks.notify(f"The chain reaches a class of period {period:,}, so this is the law's mean over time.")
        return convergence.limit(self._matrix, self.recurrence, law)

    def distances(
        self,
        steps: int | None = None,
        start: Hashable = None,
        *,
        start_law: ByState | None = None,
        times: ArrayLike | None = None,
    ) -> np.ndarray:
        """The total variation from the `limit` at steps 0..steps, or at the sorted `times`. By default, the worst."""
        _, chosen = checks.observation_times(steps, times)
        return convergence.distances(self._matrix, self.recurrence, self._law_if_given(start, start_law), chosen)

    def mixing_time(self, eps: float = 0.25, start: Hashable = None, *, start_law: ByState | None = None) -> float:
        """The first step at which `distances` is `eps` or less. If there is none: inf, and a notice that says why."""
        found = convergence.mixing(self._matrix, self.recurrence, self._law_if_given(start, start_law), eps)
        if found.obstacle:
            checks.notify(found.obstacle)
        return found.time

    def worst_start(self, eps: float = 0.25) -> Hashable:
        """The label of the state that is the last to come within `eps` of stationarity."""
        return self.labels[convergence.mixing(self._matrix, self.recurrence, None, eps).start]

    def maximal_coupling(self, first: ByState, second: ByState) -> Matrix:
        """A joint law of (X, Y) with these two laws as margins, for which P(X != Y) is their distance."""
        laws = inputs.law(first, self._labels, "first"), inputs.law(second, self._labels, "second")
        return matrices.like(self._matrix, coupling.maximal(*laws))

    @property
    def dobrushin(self) -> float:
        """The ergodic coefficient: the greatest distance between two rows."""
        return coupling.dobrushin(self._matrix)

    # Hitting. Answers are by start, and a chain that starts in a set has hit it at time 0.

    def hitting_probabilities(self, targets: States, avoiding: States = ()) -> np.ndarray:
        """Of ever reaching `targets`, a label or several, without first reaching `avoiding`."""
        goal = self.mask(targets, "targets")
        avoided = self.mask(avoiding, "avoiding")
        both = goal & avoided
        if both.any():
            raise ValueError(f"{self.labels[both.argmax()]!r} is both a target and to be avoided.")
        return hitting.probabilities(self._matrix, goal, avoided)

    def mean_hitting_times(self, targets: States) -> np.ndarray:
        """Steps to reach `targets`; inf where they may never be reached."""
        return hitting.mean_times(self._matrix, self.mask(targets, "targets"))

    @property
    def absorption_probabilities(self) -> np.ndarray:
        """Of ending in each recurrent class, with shape (states, classes)."""
        return hitting.absorption(self._matrix, self.recurrence)

    @property
    def mean_absorption_times(self) -> np.ndarray:
        """Steps to reach a recurrent class."""
        return hitting.mean_times(self._matrix, self.recurrence.recurrent)

    @property
    def mean_return_times(self) -> np.ndarray:
        """Steps to come back to the start: 1 over its stationary mass, and inf if it is transient."""
        law = self.recurrence.masses()
        rough = stationary.unbalanced(self._matrix, law) & (law > stationary.NEAR_UNDERFLOW)
        if rough.any():
            checks.notify(
                f"{rough.sum():,} states, such as {self.labels[rough.argmax()]!r}, are too rare for their return times "
                "to be known: those may be far off. As a dense matrix the chain would be solved exactly."
            )
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / law

    # Reversibility

    @property
    def is_reversible(self) -> bool:
        """Whether pi(x) P(x, y) = pi(y) P(y, x), to 9 digits, for a law pi that is positive at every state."""
        return self.recurrence.is_reversible

    @property
    def flows(self) -> Matrix:
        """The ergodic flows pi(x) P(x, y)."""
        return matrices.scaled_rows(self._matrix, self.stationary)

    # The spectrum

    @property
    def spectral_gap(self) -> float:
        """1 less the second largest eigenvalue, or real part of one."""
        return self._spectrum.gap

    @property
    def absolute_spectral_gap(self) -> float:
        """1 less the second largest modulus of an eigenvalue."""
        return self._spectrum.absolute_gap

    @property
    def relaxation_time(self) -> float:
        """1 over the absolute spectral gap."""
        gap = self.absolute_spectral_gap
        return 1 / gap if gap else math.inf

    def mixing_bounds(self, eps: float = 0.25) -> tuple[float, float]:
        """Lower and upper bounds on `mixing_time(eps)`, from the spectrum."""
        return self._spectrum.mixing_bounds(checks.fraction("eps", eps))

    def _law_if_given(self, start: Hashable, start_law: ByState | None) -> np.ndarray | None:
        return None if start is None and start_law is None else self.law_at_start(start, start_law)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(self.recurrence)

    @cached_property
    def recurrence(self) -> Recurrence:
        """The classes and their laws by position, for the verbs and builders."""
        return Recurrence(self._matrix, self._labels)

    @cached_property
    def _absorbing(self) -> np.ndarray:
        return structure.absorbing(self._matrix)
