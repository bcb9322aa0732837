"""A Markov chain given by its transition matrix."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxchains import checks
from jaxchains.engine.protocols import PyTree
from jaxchains.ensemble.labels import listing
from jaxchains.ensemble.model import Prepared
from jaxchains.finite import evolution, kernel, matrices, sampling, sequences
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.recurrence import Recurrence


class FiniteChain:
    """A chain on n states, with `P[i, j]` the probability of moving from i to j.

    Args:
        P: An array, nested list, SciPy sparse matrix or DataFrame. Rows within 1e-5 of summing to 1 are
            rescaled. A sparse matrix stays sparse.
        labels: A distinct name for each state; by default a DataFrame's own, or else 0..n-1.
    """

    def __init__(self, P: Any, labels: Iterable[Any] | None = None) -> None:
        matrix, self._labels = matrices.weights(P, labels)
        remedy = "For counts, weights or rounded figures, use FiniteChain.from_counts."
        matrices.check_rows(matrix, self._labels, matrices.TOLERANCE, remedy)
        self._matrix = matrices.normalised(matrix)
        if not matrices.is_sparse(matrix):
            matrix.flags.writeable = False

    @classmethod
    def from_counts(cls, counts: Any, labels: Iterable[Any] | None = None, *, absorbing: Any = None) -> "FiniteChain":
        """The chain whose rows are proportional to `counts`, which may be any non-negative weights.

        A state that was never left must be named in `absorbing`; `absorbing=True` names them all.
        """
        table, names = matrices.weights(counts, labels)
        return cls(matrices.normalised(matrices.with_absorbing(table, names, absorbing)), names.names)

    @classmethod
    def from_sequences(
        cls, observed: Any, labels: Iterable[Any] | None = None, *, absorbing: Any = None
    ) -> "FiniteChain":
        """The maximum-likelihood chain of one sequence of states, or of a list of them.

        None and NaN are gaps, across which nothing is counted. States are sorted, unless `labels` orders them.
        """
        return cls.from_counts(*sequences.transition_counts(observed, labels), absorbing=absorbing)

    @property
    def matrix(self) -> Matrix:
        """The float64 matrix: a read-only array, or a copy of the sparse one."""
        return self._matrix.copy() if matrices.is_sparse(self._matrix) else self._matrix

    @property
    def labels(self) -> list[Any]:
        return self._labels.names

    def __len__(self) -> int:
        return self._labels.count

    def __repr__(self) -> str:
        return f"FiniteChain({len(self):,} states)"

    def index(self, label: Any) -> int:
        """The position of a state, which is how JAX code refers to it."""
        return self._labels.position(label)

    # Exact theory

    @property
    def stationary(self) -> np.ndarray:
        """The stationary law, if there is only one."""
        return self.recurrence.law(self.recurrence.only_class())

    @property
    def stationary_laws(self) -> Matrix:
        """One row for each recurrent class, sparse if the matrix is. Every stationary law mixes them."""
        return self.recurrence.laws()

    @property
    def period(self) -> int:
        """The period of the recurrent class, if there is only one."""
        return self.recurrence.period(self.recurrence.only_class())

    def distribution(self, t: int, start: Any = None, *, start_law: Any = None) -> np.ndarray:
        """The exact law after t steps."""
        return next(evolution.laws_at(self._matrix, self.law_at_start(start, start_law), [checks.whole("t", t)]))

    def mixing_time(self, eps: float = 0.25) -> float:
        """The first t at which every start is within `eps` of stationarity; inf if that takes over 2^40."""
        return self._worst_start(eps)[1]

    def worst_start(self, eps: float = 0.25) -> Any:
        """The label of the state that is the last to come within `eps` of stationarity."""
        return self.labels[self._worst_start(eps)[0]]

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
        law = self.law_at_start(start, start_law)
        blocks = kernel.MatrixKernel(self._table, sampling.table_of_law(law), self._absorbing)
        record = self.labels[self.index(start)] if start_law is None else law
        return Prepared(blocks, jax.ShapeDtypeStruct((), np.int32), record, params, self._labels)

    def law_at_start(self, start: Any, start_law: Any) -> np.ndarray:
        if (start is None) == (start_law is None):
            raise TypeError(f"Give either start=, one of {listing(self.labels)}, or start_law=, their probabilities.")
        if start_law is not None:
            return matrices.law(start_law, self._labels, "start_law")
        law = np.zeros(len(self))
        law[self._labels.position(start, "start")] = 1
        return law

    def _worst_start(self, eps: float) -> tuple[int, float]:
        eps = checks.fraction("eps", eps)
        if len(self) > evolution.MOST_FOR_WORST_START:
            raise ValueError(
                f"The worst start is found exactly for up to {evolution.MOST_FOR_WORST_START:,} states, and this "
                f"chain has {len(self):,}. Choose a start, and pass it to tv_curve as start=."
            )
        return evolution.worst_start(self._matrix, self.stationary, eps)

    @cached_property
    def recurrence(self) -> Recurrence:
        return Recurrence(self._matrix, self._labels)

    @cached_property
    def _absorbing(self) -> np.ndarray:
        return (self._matrix.diagonal() > 0) & ((self._matrix > 0).sum(axis=1) == 1)

    @cached_property
    def _table(self) -> sampling.Table:
        return sampling.table_of(self._matrix)

    @cached_property
    def _cumulative(self) -> kernel.Cumulative:
        return kernel.Cumulative.of(self._matrix)
