"""Grassmann, Taksar and Heyman's elimination of states, on dense matrices.

A pivot is the sum of the ways out of a state, and never 1 less the chance of staying. So nothing cancels, and
tiny probabilities keep their digits.
"""

from functools import cache

import numpy as np

TINY = 1e-300  # the least pivot; a state whose exits underflow has this one
LONGEST = 1e300  # of a mean time. A flow that underflows is lost, with all the time for which it would have stayed
_PANEL = 128
_ROUNDING = 5e-14


def factorise(moves: np.ndarray, leaks: np.ndarray) -> np.ndarray:
    """The LU factors of (I - Q)', packed as by LAPACK. Q is `moves`, and `leaks` is what its rows lack of 1."""
    table = np.empty((len(leaks) + 1, len(leaks)), order="F")
    np.negative(moves.T, out=table[:-1])
    table[-1] = -leaks
    return np.asfortranarray(_eliminated(table)[:-1])


def longest_stay(factors: np.ndarray, durations: np.ndarray) -> float:
    """The greatest mean time to leave, if a visit to each state takes so many steps; inf or NaN past the floats."""
    from scipy.linalg.blas import dtrsv

    times = dtrsv(factors, dtrsv(factors, durations, trans=True), lower=True, diag=True, trans=True)
    return times.max() if factors.diagonal().min() > TINY else np.inf


def log_stationary(matrix: np.ndarray) -> np.ndarray:
    """Log masses, up to a constant. Nothing underflows in logarithms, but they are slow."""
    with np.errstate(divide="ignore"):
        table = np.log(matrix)
        logs = np.zeros(len(matrix))
    for k in range(len(table) - 1, 0, -1):
        table[:k, k] -= np.logaddexp.reduce(table[k, :k])
        into, out = np.ix_(table[:k, k] > -np.inf, table[k, :k] > -np.inf)
        table[into, out] = np.logaddexp(table[into, out], table[into, k] + table[k, out])
    for k in range(1, len(table)):
        logs[k] = np.logaddexp.reduce(logs[:k] + table[:k, k])
    return logs


def stationary_laws(stack: np.ndarray) -> np.ndarray:
    """Of many small matrices at once. One that is not irreducible gets a mass of 0 or NaN somewhere."""
    table = np.moveaxis(stack, 0, -1).copy()
    laws = np.ones(table.shape[1:])
    with np.errstate(all="ignore"):
        for k in range(len(table) - 1, 0, -1):
            table[:k, k] /= table[k, :k].sum(axis=0)
            table[:k, :k] += table[:k, k, None] * table[k, :k]
        for k in range(1, len(table)):
            laws[k] = (laws[:k] * table[:k, k]).sum(axis=0)
        return (laws / laws.sum(axis=0)).T


def _eliminated(table: np.ndarray) -> np.ndarray:
    """Column j holds minus the chances of going from j to each state, and last of leaking. The diagonal is ignored."""
    from scipy.linalg.blas import dgemm, dtrsm

    states = table.shape[1]
    if states <= _PANEL:
        factors, k = _by_lapack(table)
        if k == states:
            return factors
    else:
        factors = np.empty_like(table, order="F")
        k = states // 2
        first = np.empty((k + 1, k), order="F")
        first[:k] = table[:k, :k]
        first[k] = table[k:, :k].sum(axis=0)
        factors[:k, :k] = _eliminated(first)[:k]
    # LAPACK's own rows below k will not do: at a subnormal pivot, OpenBLAS reports a swap that it has not made.
    factors[:k, k:] = dtrsm(1.0, factors[:k, :k], table[:k, k:], lower=True, diag=True)
    factors[k:, :k] = dtrsm(1.0, factors[:k, :k], table[k:, :k], side=1)
    factors[k:, k:] = _eliminated(dgemm(-1.0, factors[k:, :k], factors[:k, k:], 1.0, table[k:, k:]))
    return factors


def _by_lapack(table: np.ndarray) -> tuple[np.ndarray, int]:
    """Factors whose pivots come from subtraction, and how many of the first equal their sums, to rounding."""
    from scipy.linalg.lapack import dgetrf, dlaswp

    states = table.shape[1]
    tilt, untilt, below = _constants(states)
    np.fill_diagonal(table, 0)
    np.fill_diagonal(table, np.maximum(-table.sum(axis=0), TINY))
    factors, swaps, _ = dgetrf(table * tilt, overwrite_a=True)
    swapped = swaps != np.arange(states)
    if swapped.any():  # at a pivot that was lost to rounding
        factors = dlaswp(factors, swaps, inc=-1, overwrite_a=True)
    factors *= untilt
    sound = (abs(np.einsum("ij,ij->j", factors, below) + 1) < _ROUNDING) & ~swapped
    return factors, states if sound.all() else max(1, int(sound.argmin()))


@cache
def _constants(states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A similarity that lets the diagonal win ties, so that no rows are swapped; its inverse; the entries below it."""
    depth = np.asfortranarray(np.subtract.outer(np.arange(states + 1), np.arange(states)))
    return 0.999**depth, 0.999**-depth, (depth > 0).astype(float)
