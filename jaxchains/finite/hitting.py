"""Whether and when a chain first reaches a set of states. Sets are masks."""

from collections.abc import Callable

import numpy as np

from jaxchains import checks
from jaxchains.finite import fundamental, structure
from jaxchains.finite.matrices import Matrix, as_dense, mass_into
from jaxchains.finite.recurrence import Recurrence
from jaxchains.finite.solvers import ERROR_ALLOWED, Fundamental, Solution


def probabilities(matrix: Matrix, targets: np.ndarray, avoided: np.ndarray) -> np.ndarray:
    """From each state, of reaching `targets` before `avoided`."""
    hopeless, sure = _fates(matrix, targets, avoided)
    chances = sure.astype(float)
    undecided = ~hopeless & ~sure
    chances[undecided] = _totals(matrix, undecided, mass_into(matrix, sure)[undecided, None])[:, 0]
    return np.minimum(chances, 1)


def mean_times(matrix: Matrix, targets: np.ndarray) -> np.ndarray:
    """From each state; inf where `targets` may never be reached."""
    _, sure = _fates(matrix, targets, np.zeros_like(targets))
    times = np.where(sure, 0, np.inf)
    waiting = sure & ~targets
    times[waiting] = _totals(matrix, waiting, np.ones((waiting.sum(), 1)))[:, 0]
    return times


def absorption(matrix: Matrix, recurrence: Recurrence) -> np.ndarray:
    """Shape (states, recurrent classes): the probability of ending in each."""
    states = matrix.shape[0]
    transient = ~recurrence.recurrent
    if recurrence.count == 1:
        return np.ones((states, 1))
    checks.require_memory(
        32 * states * recurrence.count,
        f"Absorption from {states:,} states into {recurrence.count:,} classes",
        "Ask for limit(start), or for the hitting_probabilities of one class.",
    )
    ends = _membership(recurrence)
    chances = ends.toarray()
    chances[transient] = _totals(matrix, transient, as_dense(matrix[transient] @ ends))
    return np.minimum(chances, 1)


def endings(matrix: Matrix, recurrence: Recurrence, start_law: np.ndarray) -> np.ndarray:
    """The probability of ending in each recurrent class."""
    reached = recurrence.reached(start_law)
    if len(reached) == 1:
        return (np.arange(recurrence.count) == reached[0]).astype(float)
    passed = structure.reachable(recurrence.graph, np.flatnonzero(start_law)) & ~recurrence.recurrent
    visits = np.zeros(len(start_law))
    if passed.any():
        visits[passed] = _solved(matrix, passed, lambda solver: solver.visits(start_law[passed]))
    weights = (start_law + visits @ matrix) @ _membership(recurrence)
    return weights / weights.sum()


def _membership(recurrence: Recurrence) -> Matrix:
    from scipy.sparse import csr_array

    members = np.flatnonzero(recurrence.recurrent)
    shape = len(recurrence.recurrent), recurrence.count
    return csr_array((np.ones(len(members)), (members, recurrence.number[members])), shape)


def _fates(matrix: Matrix, targets: np.ndarray, avoided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states from which the probability is 0, and those from which it is 1. The graph alone settles both."""
    stopped = targets | avoided
    hopeless = ~structure.leading_to(matrix, targets, stopped)
    return hopeless, ~structure.leading_to(matrix, hopeless, stopped)


def _totals(matrix: Matrix, inside: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    return _solved(matrix, inside, lambda solver: solver.totals(rewards)) if inside.any() else rewards


def _solved(matrix: Matrix, inside: np.ndarray, ask: Callable[[Fundamental], Solution]) -> np.ndarray:
    solution = fundamental.solve(matrix, inside, ask)
    if not solution.is_sound:
        raise ValueError(
            f"The chain stays too long among {inside.sum():,} of its states for this to be found to "
            f"{ERROR_ALLOWED:g}. The limit is a mean of 1e300 steps, or of 1e8 or fewer in a large and "
            "well-connected sparse chain. To observe a given number of steps, use simulate with Hitting."
        )
    return solution.values
