"""The spectral gaps of a chain, and the bounds that they give on its mixing time.

Eigenvalues are those of I - P, whose diagonal is the sum of the moves out of each state, so that small gaps
keep their digits.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from jaxchains.finite import fundamental, solvers, stationary, structure
from jaxchains.finite.evolution import MOST_FOR_WORST_START, REMEDY
from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, back_entries, off_diagonal, plus_diagonal
from jaxchains.finite.recurrence import Recurrence

_FEW = 30  # states whose spectrum is quicker to find again than to test
_DENSE = 500  # states up to which Lanczos's method is not worth trying
_LANCZOS_WORK = 4 * 10**9  # entries read
_SLOW_MODES = 8
_RESOLVED = 1e-8  # below this, rounding takes half the digits of an eigenvalue
_SHIFT = 1e-13


class Spectrum:
    def __init__(self, recurrence: Recurrence) -> None:
        self._recurrence = recurrence
        self._graph = recurrence.graph
        self._states = self._graph.shape[0]

    @cached_property
    def gap(self) -> float:
        """1 less the second largest real part of an eigenvalue."""
        if self._states == 1:
            return 1.0
        if self._recurrence.count > 1:
            return 0.0
        return self._least(-1) if self._recurrence.is_reversible else self._least_of(np.real)

    @cached_property
    def absolute_gap(self) -> float:
        """1 less the second largest modulus."""
        if self._states == 1:
            return 1.0
        if self._recurrence.count > 1 or self._recurrence.periods[0] > 1:
            return 0.0
        if not self._recurrence.is_reversible:
            return self._least_of(lambda rates: (2 * rates.real - abs(rates) ** 2) / (1 + abs(1 - rates)))
        if 2 * self._graph.diagonal().min() >= self.gap:  # no eigenvalue is below 2 min P(x, x) - 1
            return min(1.0, self.gap)
        return min(1.0, self.gap, self._least(1))

    def mixing_bounds(self, eps: float) -> tuple[float, float]:
        """From l^t / 2 <= d(t) <= s^t / (2 sqrt(min pi)), with l the second modulus and s the second singular value."""
        recurrence = self._recurrence
        number = recurrence.only_class()
        # Other gaps are known to be right only to four digits.
        margin = 1e-6 if recurrence.is_reversible and self.absolute_gap > _RESOLVED else 1e-3
        lower = _steps(-math.log(2 * eps), self.absolute_gap, 1 - margin)
        if recurrence.is_reversible:
            log_least = recurrence.log_masses.min()
            gap = self.absolute_gap
        elif self.absolute_gap and recurrence.law(number).min() > 0:
            law = recurrence.law(number)
            similar = np.sqrt(law[:, None]) / np.sqrt(law) * as_dense(self._graph)
            second = np.linalg.svd(similar, compute_uv=False)[1]
            log_least = math.log(law.min())
            gap = max(1 - second - 1e-13, 0)
        else:
            return lower, math.inf
        upper = _steps(-math.log(2 * eps) - log_least / 2, gap, 1 + margin)
        return (lower, upper) if self._states > 1 else (0, 0)

    @cached_property
    def _generator(self) -> np.ndarray:
        """A dense matrix with the eigenvalues of I - P."""
        if self._states > MOST_FOR_WORST_START:
            raise ValueError(
                f"The spectrum of a chain that is not reversible is found for up to {MOST_FOR_WORST_START:,} states, "
                f"and this one has {self._states:,}. {REMEDY}"
            )
        component = self._recurrence.component
        moves = off_diagonal(as_dense(self._graph))
        exits = moves.sum(axis=1)
        # Neither moves between classes nor a drift within one change the spectrum, but both would blur it.
        moves *= component[:, None] == component
        graph = as_sparse(moves + np.eye(self._states))
        roots = np.unique(component, return_index=True)[1]
        imbalance = stationary.from_detailed_balance(graph, structure.forest(graph, roots))[1]
        balanced = ~np.isin(component, component[imbalance > 1e-12])
        return np.diag(exits) - np.where(balanced, np.sqrt(moves) * np.sqrt(moves.T), moves)

    @cached_property
    def _rates(self) -> np.ndarray:
        return _rates_of(self._generator)

    @cached_property
    def _nudged_rates(self) -> np.ndarray:
        """After a change as small as rounding."""
        generator = self._generator
        component = self._recurrence.component
        nudge = np.random.default_rng(0).normal(0, 1e-15, generator.shape) * (component[:, None] == component)
        return _rates_of(generator + nudge * generator.diagonal())

    def _least_of(self, gap_of: Callable[[np.ndarray], np.ndarray]) -> float:
        """For a chain that is not reversible, the least of a function of the rates, if rounding cannot have made it."""
        gaps = gap_of(self._rates)
        gap = float(gaps.min())
        is_firm = self._states > _FEW and 1e-15 * _condition(self._generator, self._rates[gaps.argmin()]) < 1e-9 * gap
        if not (is_firm or abs(gap - gap_of(self._nudged_rates).min()) < 1e-4 * gap):
            raise _unresolved()
        return gap

    def _least(self, sign: int) -> float:
        """For a reversible chain, the least eigenvalue of I + P, or the second least of I - P."""
        from scipy.sparse import csr_array

        graph = self._graph
        wanted = 1 if sign < 0 else 0  # the eigenvalue's place, from the least
        # sqrt(P(x, y) P(y, x)) is similar to P, and does not divide by masses, which might underflow.
        forth, back = np.sqrt(graph.data), np.sqrt(back_entries(graph))
        moves = off_diagonal(csr_array((forth * back, graph.indices, graph.indptr), graph.shape))
        diagonal = off_diagonal(graph).sum(axis=1) + (1 + sign) * graph.diagonal()
        scale = diagonal.max()
        form = plus_diagonal(sign * moves, diagonal) / scale
        null = np.exp(self._recurrence.log_masses / 2)[:, None][:, :wanted]
        values = _lowest(form, wanted + 1, null)[0]
        if values[wanted] > _RESOLVED:
            return float(scale * values[wanted])
        # The form is a sum of squares over the edges. Their singular values on the slow modes have twice the digits.
        values, modes = _lowest(form, min(_SLOW_MODES, self._states), null)
        squares = forth[:, None] * modes[structure.sources_of(graph)] + sign * back[:, None] * modes[graph.indices]
        least = np.linalg.svd(squares, compute_uv=False)[-1 - wanted] ** 2 / 2
        spill = 1e-30 / max(values[-1], 1e-15) if len(values) < self._states else 0
        if least < (1e4 * spill + 1e-24) * scale:
            raise _unresolved()
        return float(least)


def _rates_of(generator: np.ndarray) -> np.ndarray:
    """The eigenvalues but the one that is 0."""
    from scipy.linalg import eigvals

    rates = eigvals(generator, check_finite=False)
    return np.delete(rates, abs(rates).argmin())


def _condition(matrix: np.ndarray, value: complex) -> float:
    """How much further than the entries an eigenvalue may move: 1 over the cosine of its left and right vectors."""
    from scipy.linalg.lapack import zgetrf, zgetrs

    factors, swaps, _ = zgetrf(matrix - (value + _SHIFT) * np.eye(len(matrix), dtype=complex), overwrite_a=True)
    start = np.random.default_rng(0).normal(size=len(matrix))
    right, left = (zgetrs(factors, swaps, start, trans)[0] for trans in (0, 1))
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(left) * np.linalg.norm(right) / abs(left @ right))


def _lowest(form: Matrix, count: int, null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first eigenvalues and eigenvectors of a sparse symmetric matrix, whose spectrum is within [0, 2].

    `null` has a column for each eigenvalue that is known to be 0.
    """
    from scipy.linalg import eigh, eigh_tridiagonal
    from scipy.sparse.linalg import ArpackNoConvergence

    states = form.shape[0]
    if abs(structure.sources_of(form) - form.indices).max() <= 1:
        return eigh_tridiagonal(form.diagonal(), form.diagonal(1), select="i", select_range=(0, count - 1))
    if states > _DENSE:
        # Lanczos's method cannot be trusted to find each of several equal eigenvalues, unless on the inverse.
        invert = structure.is_flat(form)
        try:
            if invert or count < _SLOW_MODES:
                values, vectors = _by_lanczos(form, count - null.shape[1], null, invert)
                return np.append(np.zeros(null.shape[1]), values), np.hstack([null, vectors])
        except ArpackNoConvergence:
            pass
    if states > fundamental.MOST_DENSE:
        raise ValueError(
            f"The slowest modes of this chain of {states:,} states are too close to be told apart quickly. {REMEDY}"
        )
    return eigh(form.toarray(), subset_by_index=[0, count - 1])


def _by_lanczos(form: Matrix, count: int, null: np.ndarray, invert: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those that are orthogonal to `null`, as the largest of the inverse or of 2 less the matrix."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    states = form.shape[0]
    factors = solvers.sparse_lu(plus_diagonal(form, np.full(states, _SHIFT))) if invert else None

    def projected(vector: np.ndarray) -> np.ndarray:
        return vector - np.einsum("ij,j", null, np.einsum("ij,i", null, vector))

    def apply(vector: np.ndarray) -> np.ndarray:
        if factors:
            return projected(factors.solve(projected(vector)))
        return projected(2 * vector - form @ vector)

    basis = 20 if factors else 40
    work = min(_LANCZOS_WORK, states**3 // 2)
    entries = factors.nnz if factors else form.nnz
    restarts = max(3, work // (basis * (entries + 10 * states)))
    start = projected(np.random.default_rng(0).normal(size=states))
    operator = LinearOperator(form.shape, apply, dtype=float)
    values, vectors = eigsh(operator, count, which="LA", v0=start, ncv=basis, maxiter=restarts, tol=1e-11)
    values = 1 / values - _SHIFT if factors else 2 - values
    return values[::-1], vectors[:, ::-1]


def _steps(log_factor: float, gap: float, margin: float) -> float:
    """The first t at which (1 - gap)^t has fallen by so much. `margin` covers the rounding in `gap`."""
    if log_factor <= 0:
        return 0
    if gap >= 1:
        return 1
    steps = margin * float(log_factor) / -math.log1p(-gap) if gap else math.inf
    return math.ceil(steps) if steps < 2**53 else steps


def _unresolved() -> ValueError:
    return ValueError("The spectral gap is above 0, but is lost in float64's rounding. mixing_time does not need it.")
