"""Products with the fundamental matrix N = (I - Q)^-1 of some states that the chain is sure to leave.

N[i, j] is the mean number of visits to j from i. Hitting times, absorption and stationary laws all follow from it.
"""

from collections.abc import Callable

import numpy as np

from jaxchains.finite import elimination, structure
from jaxchains.finite.matrices import Matrix, as_dense, is_sparse, mass_into, off_diagonal, scaled_rows
from jaxchains.finite.solvers import Factorised, Fundamental, Iterated, Solution

MOST_DENSE = 3000  # states for which a sparse matrix may be made dense
_MOST_BREADTH = 3000  # of a graph that is factorised as a last resort
FEW = 400  # states that are quicker to solve as a dense matrix than to thin
_WORTH_THINNING = 0.05  # of the states


def solve(matrix: Matrix, inside: np.ndarray, ask: Callable[[Fundamental], Solution]) -> Solution:
    """What `ask` finds from the fundamental matrix of the states in the mask `inside`."""
    moves = structure.restricted(matrix, np.flatnonzero(inside))
    leaks = mass_into(matrix, ~inside)[inside]
    if is_sparse(moves):  # dense elimination ignores the diagonal
        moves = off_diagonal(moves)
    durations = np.ones(len(leaks))
    with np.errstate(all="ignore"):
        # On a wide graph with few paths and leaves, thinning takes longer than the iterations that it saves.
        is_large = is_sparse(moves) and len(leaks) > MOST_DENSE
        is_tangled = is_large and (_fills(moves) <= 4).mean() < _WORTH_THINNING and structure.looks_wide(moves)
        if is_tangled:
            solution = ask(Iterated(moves, leaks, durations))
            if solution.is_sound:
                return solution
        return ask(_fundamental(moves, leaks, durations))


def _fundamental(moves: Matrix, leaks: np.ndarray, durations: np.ndarray) -> Fundamental:
    """`durations` are the steps that a visit to each state stands for."""
    if is_sparse(moves) and len(leaks) > FEW:
        exits = moves.sum(axis=1) + leaks
        thin = _thin_states(moves, exits)
        if thin.mean() > _WORTH_THINNING:
            return _Thinned(moves, leaks, durations, exits, thin)
        if len(leaks) > MOST_DENSE:
            solver = Factorised if structure.is_flat(moves) else _IteratedOrFactorised
            return solver(moves, leaks, durations)
    return _Dense(elimination.factorise(as_dense(moves), leaks), durations)


class _Dense(Fundamental):
    """Exact to rounding, unless the chain stays so long that what underflows would count."""

    def __init__(self, factors: np.ndarray, durations: np.ndarray) -> None:
        self._factors = factors
        self._error = 0 if elimination.longest_stay(factors, durations) < elimination.LONGEST else np.inf

    def totals(self, rewards: np.ndarray) -> Solution:
        return Solution(self._solve(rewards, transposed=True), self._error)

    def visits(self, law: np.ndarray) -> Solution:
        return Solution(self._solve(law, transposed=False), self._error)

    def _solve(self, load: np.ndarray, transposed: bool) -> np.ndarray:
        from scipy.linalg import lu_solve

        no_swaps = np.arange(len(load), dtype=np.int32)
        return lu_solve((self._factors, no_swaps), load, int(transposed), check_finite=False)


def _fills(moves: Matrix) -> np.ndarray:
    """The shortcuts that would replace each state: its ways in times its ways out."""
    return np.diff(moves.indptr) * np.bincount(moves.indices, minlength=moves.shape[0])


def _thin_states(moves: Matrix, exits: np.ndarray) -> np.ndarray:
    """States that have few neighbours, and none among each other."""
    sources, targets = structure.sources_of(moves), moves.indices
    fill = _fills(moves)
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
        gone = np.flatnonzero(thin)
        kept = np.flatnonzero(~thin)
        self._gone = gone
        self._kept = kept
        self._exits = exits[gone]
        others = moves[kept]
        self._into = others[:, gone]
        self._out = scaled_rows(moves[gone][:, kept], 1 / self._exits)
        both = np.column_stack([leaks, durations])
        shortcuts = off_diagonal(others[:, kept] + self._into @ self._out)
        self._rest = _fundamental(shortcuts, *self._folded(both).T) if len(kept) else None

    def _folded(self, rewards: np.ndarray) -> np.ndarray:
        return rewards[self._kept] + self._into @ (rewards[self._gone] / self._exits[:, None])

    def totals(self, rewards: np.ndarray) -> Solution:
        values = np.empty(rewards.shape)
        error = 0.0
        if self._rest:
            values[self._kept], error = self._rest.totals(self._folded(rewards))
        values[self._gone] = rewards[self._gone] / self._exits[:, None] + self._out @ values[self._kept]
        return Solution(values, error)

    def visits(self, law: np.ndarray) -> Solution:
        values = np.empty(law.shape)
        error = 0.0
        if self._rest:
            values[self._kept], error = self._rest.visits(law[self._kept] + law[self._gone] @ self._out)
        values[self._gone] = (law[self._gone] + values[self._kept] @ self._into) / self._exits
        return Solution(values, error)


class _IteratedOrFactorised(Fundamental):
    """Factorises only if iterating fails, and the graph is narrow enough."""

    def __init__(self, moves: Matrix, leaks: np.ndarray, durations: np.ndarray) -> None:
        self._parts = moves, leaks, durations

    def totals(self, rewards: np.ndarray) -> Solution:
        return self._first_sound(lambda solver: solver.totals(rewards))

    def visits(self, law: np.ndarray) -> Solution:
        return self._first_sound(lambda solver: solver.visits(law))

    def _first_sound(self, ask: Callable[[Fundamental], Solution]) -> Solution:
        solution = ask(Iterated(*self._parts))
        if solution.is_sound or structure.breadth(self._parts[0]) > _MOST_BREADTH:
            return solution
        return ask(Factorised(*self._parts))
