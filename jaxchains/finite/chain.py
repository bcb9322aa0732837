"""A Markov chain given by its transition matrix."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.labels import Labels
from jaxchains.ensemble.model import Prepared
from jaxchains.finite import (
    analysis,
    convergence,
    coupling,
    evolution,
    graphs,
    hitting,
    inputs,
    kernel,
    matrices,
    reversal,
    sampling,
    sequences,
    stationary,
    structure,
)
from jaxchains.finite.analysis import Analysis
from jaxchains.finite.inhomogeneous import ChangingMatrices
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.recurrence import Recurrence
from jaxchains.finite.spectrum import Spectrum
from jaxchains.finite.states import NamedStates
from jaxchains.plots import diagram

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class FiniteChain(NamedStates):
    """A chain on n states, with `P[i, j]` the probability of moving from i to j.

    Args:
        P: An array, nested list, SciPy sparse matrix or DataFrame. Rows within 1e-5 of summing to 1 are
            rescaled. A sparse matrix stays sparse.
        labels: A distinct name for each state; by default a DataFrame's own, or else 0..n-1.
    """

    def __init__(self, P: Any, labels: Labels | Iterable[Any] | None = None) -> None:
        matrix, self._labels = inputs.weights(P, labels)
        remedy = "For counts, weights or rounded figures, use FiniteChain.from_counts."
        sums = inputs.check_rows(matrix, self._labels, inputs.TOLERANCE, remedy)
        self._matrix = matrices.normalised(matrix, sums)
        if not matrices.is_sparse(matrix):
            matrix.flags.writeable = False

    @classmethod
    def from_counts(
        cls, counts: Any, labels: Labels | Iterable[Any] | None = None, *, absorbing: Any = None
    ) -> FiniteChain:
        """The chain whose rows are proportional to `counts`, which may be any non-negative weights.

        A state that was never left must be named in `absorbing`; `absorbing=True` names them all.
        """
        table, names = inputs.weights(counts, labels)
        return cls(matrices.normalised(inputs.with_absorbing(table, names, absorbing)), names)

    @classmethod
    def from_sequences(
        cls, observed: Any, labels: Iterable[Any] | None = None, *, absorbing: Any = None
    ) -> FiniteChain:
        """The maximum-likelihood chain of one sequence of states, or of a list of them.

        None and NaN are gaps, across which nothing is counted. States are sorted, unless `labels` orders them.
        """
        return cls.from_counts(*sequences.transition_counts(observed, labels), absorbing=absorbing)

    @classmethod
    def from_flows(cls, flows: Any, labels: Iterable[Any] | None = None) -> FiniteChain:
        """The chain with these ergodic flows, at any scale: P(x, y) = Q(x, y) / sum over z of Q(x, z).

        As much must flow into each state as out of it, and that is its stationary mass. Symmetric flows give a
        reversible chain.
        """
        table, names = inputs.weights(flows, labels)
        out, into = table.sum(axis=1), table.sum(axis=0)
        if (wrong := ~(abs(out - into) < inputs.TOLERANCE * out)).any():
            state = wrong.argmax()
            raise ValueError(
                f"The flows into and out of a state must be equal and above 0, but for {names.names[state]!r} they are "
                f"{into[state]:.10g} and {out[state]:.10g}. For any weights, use FiniteChain.from_counts."
            )
        return cls(matrices.normalised(table), names)

    @property
    def matrix(self) -> Matrix:
        """The float64 matrix: a read-only array, or a copy of the sparse one."""
        return self._matrix.copy() if matrices.is_sparse(self._matrix) else self._matrix

    def __repr__(self) -> str:
        return f"FiniteChain({len(self):,} states)"

    # Structure. Classes are lists of labels, in the order of their first states.

    @property
    def graph(self) -> Matrix:
        """The transition graph, as a sparse boolean adjacency matrix."""
        return self.recurrence.graph.astype(bool)

    def to_networkx(self) -> Any:
        """The transition graph as a `DiGraph` on the labels, with each probability as a `weight`."""
        return graphs.to_networkx(self.recurrence.graph, self.labels)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the transition diagram, of up to 20 states."""
        return diagram.transitions(ax, self._matrix, list(map(str, self.labels)), self.recurrence.number)

    @property
    def communicating_classes(self) -> list[list[Any]]:
        """The sets of states that can all reach each other."""
        return self.recurrence.named(np.ones_like(self.recurrence.closed))

    @property
    def recurrent_classes(self) -> list[list[Any]]:
        """The communicating classes that cannot be left."""
        return self.recurrence.named(self.recurrence.closed)

    @property
    def transient_classes(self) -> list[list[Any]]:
        """The communicating classes that can be left."""
        return self.recurrence.named(~self.recurrence.closed)

    @property
    def absorbing_states(self) -> list[Any]:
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
    def cyclic_classes(self) -> list[list[Any]]:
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

    def distribution(self, t: int, start: Any = None, *, start_law: Any = None) -> np.ndarray:
        """The exact law after t steps."""
        law, t = self.law_at_start(start, start_law), checks.whole("t", t)
        evolution.require_affordable(evolution.cost_of_laws_at(self._matrix, np.array([t])), f"The law at step {t:,}")
        return next(evolution.laws_at(self._matrix, law, [t]))

    def limit(self, start: Any = None, *, start_law: Any = None) -> np.ndarray:
        """The limit of the law. Where a period keeps it going round, the limit of its mean over time."""
        law = self.law_at_start(start, start_law)
        if (period := self.recurrence.periods[self.recurrence.reached(law)].max()) > 1:
            checks.notify(f"The chain reaches a class of period {period:,}, so this is the law's mean over time.")
        return convergence.limit(self._matrix, self.recurrence, law)

    def distances(
        self, steps: int | None = None, start: Any = None, *, start_law: Any = None, times: Any = None
    ) -> Any:
        """The total variation from the `limit` at steps 0..steps, or at the sorted `times`. By default, the worst."""
        chosen = checks.observation_times(steps, times)[1]
        return convergence.distances(self._matrix, self.recurrence, self._law_if_given(start, start_law), chosen)

    def mixing_time(self, eps: float = 0.25, start: Any = None, *, start_law: Any = None) -> float:
        """The first step at which `distances` is `eps` or less. If there is none: inf, and a notice that says why."""
        found = convergence.mixing(self._matrix, self.recurrence, self._law_if_given(start, start_law), eps)
        if found.obstacle:
            checks.notify(found.obstacle)
        return found.time

    def worst_start(self, eps: float = 0.25) -> Any:
        """The label of the state that is the last to come within `eps` of stationarity."""
        return self.labels[convergence.mixing(self._matrix, self.recurrence, None, eps).start]

    def maximal_coupling(self, first: Any, second: Any) -> Matrix:
        """A joint law of (X, Y) with these two laws as margins, for which P(X != Y) is their distance."""
        laws = inputs.law(first, self._labels, "first"), inputs.law(second, self._labels, "second")
        return matrices.like(self._matrix, coupling.maximal(*laws))

    @property
    def dobrushin(self) -> float:
        """The ergodic coefficient: the greatest distance between two rows."""
        return coupling.dobrushin(self._matrix)

    # Hitting. Answers are by start, and a chain that starts in a set has hit it at time 0.

    def hitting_probabilities(self, targets: Any, avoiding: Any = ()) -> np.ndarray:
        """Of ever reaching `targets`, a label or several, without first reaching `avoiding`."""
        goal, avoided = self.mask(targets, "targets"), self.mask(avoiding, "avoiding")
        if (both := goal & avoided).any():
            raise ValueError(f"{self.labels[both.argmax()]!r} is both a target and to be avoided.")
        return hitting.probabilities(self._matrix, goal, avoided)

    def mean_hitting_times(self, targets: Any) -> np.ndarray:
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
        if (rough := stationary.unbalanced(self._matrix, law) & (law > stationary.NEAR_UNDERFLOW)).any():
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

    def reversed(self) -> FiniteChain:
        """The stationary chain backwards in time: pi(y) P(y, x) / pi(x)."""
        if self.is_reversible:
            return self
        law = self.recurrence.masses()
        if (lost := stationary.unbalanced(self._matrix, law) | (law == 0)).any():
            raise ValueError(
                f"The state {self.labels[lost.argmax()]!r} is transient, or too rare for its stationary mass to be "
                "known, so it has no past to reverse. reversed_run reverses a run from a given start."
            )
        return self._with(reversal.backwards(self._matrix, law))

    def reversed_run(self, steps: int, start: Any = None, *, start_law: Any = None) -> InhomogeneousChain:
        """The chain X_steps, ..., X_1, X_0, which starts from the law of X_steps and changes with time."""
        return InhomogeneousChain([self], cyclic=True).reversed_run(steps, start, start_law=start_law)

    def lazy(self, stay: float = 0.5) -> FiniteChain:
        """The chain that stays put with probability `stay`, and otherwise moves as this one."""
        stay = checks.fraction("stay", stay)
        return self._with(matrices.plus_diagonal((1 - stay) * self._matrix, np.full(len(self), stay)))

    def slowed(self, states: Any, factor: float) -> FiniteChain:
        """The chain whose moves out of the set `states` are `factor` times as likely, and which stays put instead.

        If this chain is reversible so is that one, with the stationary masses in the set divided by `factor`.
        """
        inside, factor = self.mask(states, "states"), checks.fraction("factor", factor)
        exits = matrices.like(self._matrix, matrices.scaled_rows(self._matrix, inside) * ~inside)
        moves = (self._matrix - exits) + factor * exits
        return self._with(matrices.plus_diagonal(moves, (1 - factor) * exits.sum(axis=1)))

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
        return 1 / gap if (gap := self.absolute_spectral_gap) else math.inf

    def mixing_bounds(self, eps: float = 0.25) -> tuple[float, float]:
        """Lower and upper bounds on `mixing_time(eps)`, from the spectrum."""
        return self._spectrum.mixing_bounds(checks.fraction("eps", eps))

    def analyze(self, start: Any = None, *, targets: Any = None, eps: float = 0.25) -> Analysis:
        """The main exact answers together. One that is too large to find is None, and a note says why."""
        return analysis.analyze(self, start, targets, eps)

    # Inside a user's step

    def step(self, key: jax.Array, state: Any) -> jax.Array:
        """The next position, for a position or an array of them that move independently.

        A position out of range gives -1, which stays -1 and is an error in a histogram.
        """
        return kernel.step_from_key(self._table, len(self), key, state)

    def step_from_uniform(self, uniform: Any, state: Any) -> jax.Array:
        """The next position by inversion: a larger `uniform` in [0, 1] never gives an earlier state.

        So correlated uniforms give correlated moves. Arrays broadcast, and invalid input gives -1.
        """
        return self._cumulative.invert(uniform, state)

    # For the verbs

    def prepare(self, start: Any = None, start_law: Any = None, params: PyTree = None) -> Prepared:
        """The kernel that runs this chain from that start."""
        law = self.law_at_start(start, start_law)
        blocks = kernel.MatrixKernel(self._table, sampling.table_of_law(law), self._absorbing)
        return self._prepared(blocks, start, law, params)

    def _law_if_given(self, start: Any, start_law: Any) -> np.ndarray | None:
        return None if start is None and start_law is None else self.law_at_start(start, start_law)

    def _with(self, matrix: Matrix) -> FiniteChain:
        return FiniteChain(matrix, self._labels)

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

    @cached_property
    def _table(self) -> sampling.Table:
        return sampling.table_of(self._matrix)

    @cached_property
    def _cumulative(self) -> kernel.Cumulative:
        return kernel.Cumulative.of(self._matrix)


class InhomogeneousChain(ChangingMatrices):
    """A chain that moves from time t to t + 1 by the matrix P_t, for t = 0, 1, ...

    Args:
        P: A sequence of matrices, or a Python function from t to one. Each is what `FiniteChain` takes, or one.
        labels: A name for each state; by default those of the first matrix.
        steps: How many matrices there are. A function needs it to be simulated.
        cyclic: Start again after the last matrix, as with seasons.
        start_law: The start, where no other is given.
    """

    def at(self, t: int) -> FiniteChain:
        """The chain with the matrix P_t."""
        t = checks.whole("t", t)
        return FiniteChain(next(self._matrices(self._span(t, t + 1, 0))), self._labels)

    def _chain_at(self, t: int, given: Any) -> FiniteChain:
        try:
            return given if isinstance(given, FiniteChain) else FiniteChain(given)
        except (ValueError, TypeError) as error:
            raise type(error)(f"At time {t:,}: {error}") from None
