"""Solutions of (I - Q) x = b that carry a bound on their error, and the sparse solvers that give them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxchains.finite.elimination import TINY
from jaxchains.finite.matrices import Matrix, as_sparse, scaled_rows

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

ERROR_ALLOWED = 1e-7
_KRYLOV_WORK = 10**9  # entries read in one solve
_ENOUGH = 1e-12  # of a residual, relative to the load
_EPS = float(np.finfo(float).eps)


class Solution(NamedTuple):
    values: np.ndarray
    error: float  # a bound, relative to the largest of `totals` or to the sum of `visits`

    @property
    def is_sound(self) -> bool:
        return self.error < ERROR_ALLOWED and bool(np.isfinite(self.values).all())


class Fundamental(ABC):
    """N = (I - Q)^-1, where Q is the moves among some states."""

    @abstractmethod
    def totals(self, rewards: np.ndarray) -> Solution:
        """N @ rewards, with a column for each kind of reward: what is collected from each start before leaving."""

    @abstractmethod
    def visits(self, law: np.ndarray) -> Solution:
        """law @ N."""


class _Checked(Fundamental):
    """N is not negative, so a residual times the mean times to leave bounds the error."""

    def __init__(self, moves: Matrix, leaks: np.ndarray, durations: np.ndarray) -> None:
        from scipy.sparse import eye_array

        # As the chain of jumps, whose visits last longer.
        self._exits = np.maximum(moves.sum(axis=1) + leaks, TINY)
        self._durations = durations / self._exits
        self._system = as_sparse(eye_array(len(leaks), format="csr") - scaled_rows(moves, 1 / self._exits))

    @abstractmethod
    def _estimate(self, load: np.ndarray, transposed: bool, wanted: float) -> np.ndarray:
        """A solution whose residual need be no shorter than `wanted`."""

    def totals(self, rewards: np.ndarray) -> Solution:
        loads = rewards.T / self._exits
        columns = [self._refined(load, transposed=False) for load in loads]
        values = np.column_stack([values for values, _ in columns])
        slack = max((residual / self._durations).max() for _, residual in columns)
        are_times = np.allclose(loads[0], self._durations, atol=0)
        longest = self._longest(columns[0][0] if are_times else None)
        return Solution(values, slack * longest.max() / max(values.max(), TINY))

    def visits(self, law: np.ndarray) -> Solution:
        jumps, residual = self._refined(law, transposed=True)
        return Solution(jumps / self._exits, residual @ self._longest() / max(jumps @ self._durations, TINY))

    def _longest(self, times: np.ndarray | None = None) -> np.ndarray:
        """Upper bounds on the mean times to leave, for which a rough estimate will do."""
        if times is None:
            wanted = max(0.1 * self._durations.min(), _ENOUGH * _length(self._durations))
            times = abs(self._estimate(self._durations, False, wanted))
        slack = (_residual(self._system, times, self._durations) / self._durations).max()
        return times / (1 - slack) if slack < 1 else np.full(len(times), np.inf)

    def _refined(self, load: np.ndarray, transposed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The solution, corrected once if that can help, and the size of its residual."""
        system = self._system.T if transposed else self._system
        wanted = _ENOUGH * _length(load)
        values = self._estimate(load, transposed, wanted / 2)
        rest = load - system @ values
        if _length(rest) > wanted:
            values += self._estimate(rest, transposed, min(_EPS * _length(values), _length(rest)) / 2)
        return abs(values), _residual(system, abs(values), load)


class Iterated(_Checked):
    """By BiCGSTAB."""

    def _estimate(self, load: np.ndarray, transposed: bool, wanted: float) -> np.ndarray:
        from scipy.sparse.linalg import bicgstab

        scale = abs(load).max()
        if not 0 < scale < np.inf or not wanted >= 0:
            return load * 0
        system = self._system.T if transposed else self._system
        # From zero, a load on few states can break the method down at its second step.
        guess = np.random.default_rng(0).random(len(load)) / len(load)
        steps = int(np.clip(_KRYLOV_WORK // system.nnz, 100, 3000))
        return scale * bicgstab(system, load / scale, guess, rtol=0, atol=wanted / scale, maxiter=steps)[0]


class Factorised(_Checked):
    """By sparse LU."""

    def _estimate(self, load: np.ndarray, transposed: bool, wanted: float) -> np.ndarray:
        if self._factors is None:
            return np.full(len(load), np.nan)
        return self._factors.solve(load, "N" if transposed else "T")

    @cached_property
    def _factors(self) -> SuperLU | None:
        return sparse_lu(self._system.T)


def sparse_lu(matrix: Matrix) -> SuperLU | None:
    """SuperLU's factors of a matrix that needs no pivoting; None if it is singular in float64."""
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None


def _residual(system: Matrix, values: np.ndarray, load: np.ndarray) -> np.ndarray:
    """Its size in each row, with what rounding could hide."""
    return abs(load - system @ values) + 2 * _EPS * values


def _length(vector: np.ndarray) -> float:
    from scipy.linalg import norm

    return norm(vector, check_finite=False)  # which, unlike NumPy's, does not underflow
