"""The spectral gaps of a chain, and the bounds that they give on its mixing time.

Eigenvalues are those of I - P, whose diagonal is the sum of the moves out of each state, so that small gaps
keep their digits.
"""

import math
from functools import cached_property

import numpy as np

from jaxchains.finite import fundamental, structure
from jaxchains.finite.evolution import MOST_FOR_WORST_START, REMEDY
from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, back_entries, off_diagonal, plus_diagonal
from jaxchains.finite.recurrence import Recurrence

_DENSE = 500  # states up to which Lanczos's method is not worth trying
_LANCZOS_WORK = 4 * 10**9  # entries read
_SLOW_MODES = 8
_RESOLVED = 1e-8  # times the largest eigenvalue: below this, rounding takes half the digits


class Spectrum:
    def __init__(self, recurrence: Recurrence) -> None:
        self._recurrence, self._graph = recurrence, recurrence.graph
        self._states = self._graph.shape[0]

    @cached_property
    def gap(self) -> float:
        """1 less the second largest real part of an eigenvalue."""
        if self._recurrence.count > 1 or self._states == 1:
            return float(self._states == 1)
        return self._least(-1) if self._recurrence.is_reversible else self._resolved(self._rates.real.min())

    @cached_property
    def absolute_gap(self) -> float:
        """1 less the second largest modulus."""
        if self._recurrence.count > 1 or self._recurrence.periods[0] > 1 or self._states == 1:
            return float(self._states == 1)
        if not self._recurrence.is_reversible:
            rates = self._rates
            return self._resolved(((2 * rates.real - abs(rates) ** 2) / (1 + abs(1 - rates))).min())
        # No eigenvalue is below 2 min P(x, x) - 1.
        return min(1.0, self.gap, self.gap if 2 * self._graph.diagonal().min() >= self.gap else self._least(1))

    def mixing_bounds(self, eps: float) -> tuple[float, float]:
        """From l^t / 2 <= d(t) <= s^t / (2 sqrt(min pi)), with l the second modulus and s the second singular value."""
        recurrence = self._recurrence
        number = recurrence.only_class()
        lower = _steps(-math.log(2 * eps), self.absolute_gap, 1 - 1e-6)
        if recurrence.is_reversible:
            log_least, gap = recurrence.log_masses.min(), self.absolute_gap
        elif self.absolute_gap and (law := recurrence.law(number)).min() > 0:
            second = np.linalg.svd(np.sqrt(law[:, None] / law) * as_dense(self._graph), compute_uv=False)[1]
            log_least, gap = math.log(law.min()), max(1 - second - 1e-13, 0)
        else:
            return lower, math.inf
        upper = _steps(-math.log(2 * eps) - log_least / 2, gap, 1 + 1e-6)
        return (lower, upper) if self._states > 1 else (0, 0)

    @cached_property
    def _rates(self) -> np.ndarray:
        """1 less each eigenvalue, but for the one that is 1."""
        if self._states > MOST_FOR_WORST_START:
            raise ValueError(
                f"The spectrum of a chain that is not reversible is found for up to {MOST_FOR_WORST_START:,} states, "
                f"and this one has {self._states:,}. {REMEDY}"
            )
        moves = off_diagonal(as_dense(self._graph))
        rates = np.linalg.eigvals(plus_diagonal(-moves, moves.sum(axis=1)))
        return np.delete(rates, abs(rates).argmin())

    def _resolved(self, gap: float) -> float:
        if gap < 1e-12 * abs(self._rates).max():
            raise _too_small()
        return float(gap)

    def _least(self, sign: int) -> float:
        """For a reversible chain, the least eigenvalue of I + P, or the second least of I - P."""
        from scipy.sparse import csr_array

        graph, wanted = self._graph, int(sign < 0)
        # sqrt(P(x, y) P(y, x)) is similar to P, and needs no stationary law, which might underflow.
        roots = np.sqrt(graph.data), np.sqrt(back_entries(graph))
        moves = off_diagonal(csr_array((roots[0] * roots[1], graph.indices, graph.indptr), graph.shape))
        diagonal = off_diagonal(graph).sum(axis=1) + (1 + sign) * graph.diagonal()
        form, scale = plus_diagonal(sign * moves, diagonal), diagonal.max()
        values = _lowest(form, wanted + 1, scale)[0]
        if values[wanted] > _RESOLVED * scale:
            return float(values[wanted])
        # The form is a sum of squares over the edges. Their singular values on the slow modes have twice the digits.
        values, modes = _lowest(form, min(_SLOW_MODES, self._states), scale)
        squares = (
            roots[0][:, None] * modes[structure.sources_of(graph)] + sign * roots[1][:, None] * modes[graph.indices]
        )
        least = np.linalg.svd(squares, compute_uv=False)[-1 - wanted] ** 2 / 2
        spill = (1e-15 * scale) ** 2 / max(values[-1], 1e-15 * scale) if len(values) < self._states else 0
        if least < 1e4 * spill + 1e-24 * scale:
            raise _too_small()
        return float(least)


def _lowest(form: Matrix, count: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The first eigenvalues and eigenvectors of a sparse, positive semi-definite matrix."""
    from scipy.linalg import eigh
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    states = form.shape[0]
    if states <= _DENSE or (states <= MOST_FOR_WORST_START and form.nnz > 20 * states):
        return eigh(form.toarray(), subset_by_index=[0, count - 1])
    options = {"v0": np.random.default_rng(0).random(states), "tol": 1e-10}
    breadth = structure.breadth(form)
    try:
        if breadth**2 <= min(max(50 * states, MOST_FOR_WORST_START**2), fundamental.MOST_BREADTH**2):
            shift = 1e-13 * scale
            factors = fundamental.sparse_lu(plus_diagonal(form, np.full(states, shift)))
            inverse = LinearOperator(form.shape, factors.solve, dtype=float)
            restarts = max(3, _LANCZOS_WORK // (40 * (factors.nnz + 40 * states)))
            values, vectors = eigsh(form, count, sigma=-shift, OPinv=inverse, maxiter=restarts, **options)
        else:
            restarts = max(3, _LANCZOS_WORK // (40 * (form.nnz + 10 * states)))
            flipped = as_sparse(plus_diagonal(-form, np.full(states, 2 * scale)))
            values, vectors = eigsh(flipped, count, which="LA", ncv=40, maxiter=restarts, **options)
            values = 2 * scale - values
    except ArpackNoConvergence:
        if states <= fundamental.MOST_DENSE:
            return eigh(form.toarray(), subset_by_index=[0, count - 1])
        raise ValueError(
            f"The slowest modes of this chain of {states:,} states are too close to be told apart quickly. {REMEDY}"
        ) from None
    order = np.argsort(values)
    return values[order], vectors[:, order]


def _steps(log_factor: float, gap: float, margin: float) -> float:
    """The first t at which (1 - gap)^t has fallen by so much. `margin` covers the rounding in `gap`."""
    if log_factor <= 0 or gap >= 1:
        return int(log_factor > 0)
    return math.ceil(margin * log_factor / -math.log1p(-gap)) if gap else math.inf


def _too_small() -> ValueError:
    return ValueError(
        "The spectral gap is above 0, but too small to be found in float64. mixing_time does not need it."
    )
