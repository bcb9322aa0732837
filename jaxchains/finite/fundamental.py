"""Products with the fundamental matrix N = (I - Q)^-1 of some states that the chain is sure to leave.

N[i, j] is the mean number of visits to j from i. Hitting times, absorption and stationary laws all follow from it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxchains.finite import elimination, structure
from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, is_sparse, off_diagonal, scaled_rows

MOST_DENSE = 3000  # states for which a sparse matrix may be made dense
ERROR_ALLOWED = 1e-7
_MOST_BREADTH = 3000  # of a graph that is factorised as a last resort
_FEW = 400  # states that are quicker to solve as a dense matrix than to thin
_KRYLOV_WORK = 10**9  # entries read in one solve


class Solution(NamedTuple):
    values: np.ndarray
    error: float  # a bound, relative to the largest of `totals` or to the sum of `visits`

    @property
    def is_sound(self) -> bool:
        return self.error < ERROR_ALLOWED and bool(np.isfinite(self.values).all())


class Fundamental(ABC):
    @abstractmethod
    def totals(self, rewards: np.ndarray) -> Solution:
        """N @ rewards, with a column for each kind of reward: what is collected from each start before leaving."""

    @abstractmethod
    def visits(self, law: np.ndarray) -> Solution:
        """law @ N."""


def within(matrix: Matrix, inside: np.ndarray) -> Fundamental:
    """For the states of the mask `inside`."""
    moves = off_diagonal(structure.restricted(matrix, np.flatnonzero(inside)))
    return _fundamental(moves, (matrix @ ~inside)[inside], np.ones(moves.shape[0]))


def _fundamental(moves: Matrix, leaks: np.ndarray, durations: np.ndarray) -> Fundamental:
    """`durations` are the steps that a visit to each state stands for."""
    if is_sparse(moves) and len(leaks) > _FEW:
        exits = moves.sum(axis=1) + leaks
        if (thin := _thin_states(moves, exits)).mean() > 0.05:
            return _Thinned(moves, leaks, durations, exits, thin)
        if len(leaks) > MOST_DENSE:
            return _Checked(moves, exits, durations)
    return _Dense(elimination.factorise(as_dense(moves), leaks), durations)


class _Dense(Fundamental):
    """Exact to rounding, unless something underflows."""

    def __init__(self, factors: np.ndarray, durations: np.ndarray) -> None:
        self._factors, self._durations = factors, durations

    def totals(self, rewards: np.ndarray) -> Solution:
        return Solution(self._solve(rewards, 1), 0 if self._factors.diagonal().min() > elimination.TINY else np.inf)

    def visits(self, law: np.ndarray) -> Solution:
        # A flow that underflows is lost, with all the time for which it would have stayed.
        return Solution(self._solve(law, 0), elimination.TINY * self._solve(self._durations, 1).max())

    def _solve(self, load: np.ndarray, transposed: int) -> np.ndarray:
        from scipy.linalg import lu_solve

        return lu_solve((self._factors, np.arange(len(load), dtype=np.int32)), load, transposed, check_finite=False)


def _thin_states(moves: Matrix, exits: np.ndarray) -> np.ndarray:
    """States that have few neighbours, and none among each other."""
    sources, targets = structure.sources_of(moves), moves.indices
    fill = np.diff(moves.indptr) * np.bincount(targets, minlength=len(exits))
    thin = (fill <= 36) & (exits > elimination.TINY)
    # Ties are broken at random, since in state order only one end of a path would win.
    rank = np.where(thin, fill + np.random.default_rng(0).random(len(exits)), np.inf)
    thin[np.where(rank[sources] > rank[targets], sources, targets)] = False
    return thin


class _Thinned(Fundamental):
    """Eliminates many states at once, without subtraction. Paths, rings and trees vanish in this way."""

    def __init__(
        self, moves: Matrix, leaks: np.ndarray, durations: np.ndarray, exits: np.ndarray, thin: np.ndarray
    ) -> None:
        self._gone, self._kept = gone, kept = np.flatnonzero(thin), np.flatnonzero(~thin)
        self._exits, others = exits[gone], moves[kept]
        self._into, self._out = others[:, gone], scaled_rows(moves[gone][:, kept], 1 / self._exits)
        both = np.column_stack([leaks, durations])
        shortcuts = off_diagonal(others[:, kept] + self._into @ self._out)
        self._rest = _fundamental(shortcuts, *self._folded(both).T) if len(kept) else None

    def _folded(self, rewards: np.ndarray) -> np.ndarray:
        return rewards[self._kept] + self._into @ (rewards[self._gone] / self._exits[:, None])

    def totals(self, rewards: np.ndarray) -> Solution:
        values, error = np.empty(rewards.shape), 0.0
        if self._rest:
            values[self._kept], error = self._rest.totals(self._folded(rewards))
        values[self._gone] = rewards[self._gone] / self._exits[:, None] + self._out @ values[self._kept]
        return Solution(values, error)

    def visits(self, law: np.ndarray) -> Solution:
        values, error = np.empty(law.shape), 0.0
        if self._rest:
            values[self._kept], error = self._rest.visits(law[self._kept] + law[self._gone] @ self._out)
        values[self._gone] = (law[self._gone] + values[self._kept] @ self._into) / self._exits
        return Solution(values, error)


class _Checked(Fundamental):
    """Sparse LU or BiCGSTAB. N is not negative, so a residual times the mean times to leave bounds the error."""

    def __init__(self, moves: Matrix, exits: np.ndarray, durations: np.ndarray) -> None:
        from scipy.sparse import eye_array

        # As the chain of jumps, whose visits last longer.
        self._exits = np.maximum(exits, elimination.TINY)
        self._durations = durations / self._exits
        self._system = as_sparse(eye_array(len(exits)) - scaled_rows(moves, 1 / self._exits))
        breadth = structure.breadth(moves)
        methods: list[Callable[..., np.ndarray]] = [self._by_factors]
        if not is_flat(breadth, len(exits)):
            methods = [self._by_krylov, self._by_factors] if breadth <= _MOST_BREADTH else [self._by_krylov]
        for method in methods:
            self._method = method
            times, residual = self._solve(self._durations, transposed=False)
            slack = float((residual / self._durations).max())
            self._longest = times / (1 - slack) if slack < 1 else np.full(len(times), np.inf)
            if slack < ERROR_ALLOWED:
                break

    def totals(self, rewards: np.ndarray) -> Solution:
        columns = [self._solve(column / self._exits, transposed=False) for column in rewards.T]
        values = np.column_stack([values for values, _ in columns])
        slack = max((residual / self._durations).max() for _, residual in columns)
        return Solution(values, slack * self._longest.max() / max(values.max(), elimination.TINY))

    def visits(self, law: np.ndarray) -> Solution:
        jumps, residual = self._solve(law, transposed=True)
        error = residual @ self._longest / max(jumps @ self._durations, elimination.TINY)
        return Solution(jumps / self._exits, error)

    def _solve(self, load: np.ndarray, transposed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The solution, refined once, and the size of its residual with what rounding could hide."""
        system = self._system.T if transposed else self._system
        values = self._method(load, transposed)
        values = abs(values + self._method(load - system @ values, transposed))
        return values, abs(load - system @ values) + 2 * np.finfo(float).eps * values

    def _by_krylov(self, load: np.ndarray, transposed: bool) -> np.ndarray:
        from scipy.sparse.linalg import bicgstab

        system, scale = self._system.T if transposed else self._system, abs(load).max() or 1.0
        # From zero, a load on few states can break the method down at its second step.
        guess = np.random.default_rng(0).random(len(load)) / len(load)
        steps = int(np.clip(_KRYLOV_WORK // system.nnz, 100, 3000))
        return scale * bicgstab(system, load / scale, guess, rtol=1e-9, maxiter=steps)[0]

    def _by_factors(self, load: np.ndarray, transposed: bool) -> np.ndarray:
        return self._factors.solve(load, "N" if transposed else "T") if self._factors else np.full(len(load), np.nan)

    @cached_property
    def _factors(self) -> Any:
        return sparse_lu(self._system.T)


def is_flat(breadth: int, states: int) -> bool:
    """Flat graphs are quick to factorise and slow to iterate on, and well-connected ones are the reverse."""
    return breadth**2 <= 50 * states


def sparse_lu(matrix: Matrix) -> Any:
    """SuperLU's factors of a matrix that needs no pivoting; None if it is singular in float64."""
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
