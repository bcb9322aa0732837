"""The stationary law of an irreducible chain, in float64."""

from collections.abc import Iterator
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from jaxchains.finite import elimination, fundamental, solvers, structure, threads
from jaxchains.finite.matrices import Matrix, as_dense, back_entries, is_sparse, off_diagonal

NEAR_UNDERFLOW = 1e-250
_ROUNDING = 1e-13  # of a log mass, relative to its size
_ROUND = 10  # steps between two looks at an iteration
_QUICK, _PATIENT = 0.5, 0.97  # the factors by which a round must shrink the distance
_MOST_POLISH = 30  # further rounds, for the digits of the small masses


class _Round(NamedTuple):
    """One of two laws that run side by side, and how far apart they are."""

    law: np.ndarray
    distance: float  # in sum
    is_exact: bool  # whether every mass agrees, to 12 digits

    @property
    def has_settled(self) -> bool:
        return self.distance < 1e-13


def solve(matrix: Matrix) -> np.ndarray | None:
    """By the quickest method that can vouch for its answer. Up to 3,000 states, every mass keeps its digits.

    None if only logarithms can weigh its wells against each other.
    """
    states = matrix.shape[0]
    if not is_sparse(matrix) or states <= fundamental.FEW:
        return _by_elimination(as_dense(matrix))
    rounds = _iterate(matrix)
    small = states <= fundamental.MOST_DENSE
    last = _while_shrinking(rounds, _QUICK)
    if last.is_exact or (last.has_settled and not small):
        return last.law
    law = _by_excursions(matrix, anchor=int(last.law.argmax()))
    if small and (law is None or law.min() < NEAR_UNDERFLOW):
        return _by_elimination(as_dense(matrix))
    if law is not None:
        return law
    last = _while_shrinking(rounds, _PATIENT)
    if last.has_settled:
        return last.law
    raise ValueError(
        f"The stationary law of this sparse chain of {states:,} states cannot be found to "
        f"{solvers.ERROR_ALLOWED:g}: it is not reversible, and either crosses between some of its parts too "
        "rarely, or mixes slowly and is too well connected to factorise. As a dense matrix it would be solved exactly."
    )


def unbalanced(matrix: Matrix, law: np.ndarray) -> np.ndarray:
    """The states whose flows in and out differ by their eighth digit, so that their masses must be wrong."""
    moves = off_diagonal(matrix)
    masses = law * elimination.LONGEST  # or flows would underflow
    out = masses * moves.sum(axis=1)
    return abs(masses @ moves - out) > 1e-8 * out


def from_detailed_balance(graph: Matrix, parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log masses from the ratios along a forest, and how far each state's moves are from balancing them."""
    sources, targets = structure.sources_of(graph), graph.indices
    with np.errstate(divide="ignore"):
        log_ratio = np.log(graph.data) - np.log(back_entries(graph))
    in_forest = (parent[targets] == sources) & np.isfinite(log_ratio)
    steps = np.zeros(len(parent))
    steps[targets[in_forest]] = log_ratio[in_forest]
    # The leading digits add up exactly, so that a path over a great hill gathers no rounding.
    coarse = np.round(steps * 2.0**16) / 2.0**16
    log_masses = structure.path_sums(parent, coarse) + structure.path_sums(parent, steps - coarse)
    here, there = log_masses[sources], log_masses[targets]
    imbalance = abs(here + log_ratio - there) - _ROUNDING * (abs(here) + abs(there))
    return log_masses, np.maximum.reduceat(imbalance, graph.indptr[:-1])


def _by_elimination(matrix: np.ndarray) -> np.ndarray | None:
    law, is_sound = _around_last(matrix)
    if not is_sound:
        shift = len(law) - 1 - int(law.argmax())
        law, is_sound = _around_last(np.roll(matrix, shift, (0, 1)))
        law = np.roll(law, -shift)
    return law if is_sound else None


def _around_last(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """From the visits to each state between two to the last; and whether those are too soon for underflow to count."""
    from scipy.linalg.blas import dtrsv

    factors = elimination.factorise(matrix[:-1, :-1], matrix[:-1, -1])
    arrivals = dtrsv(factors, matrix[-1, :-1], lower=True, diag=True)
    law = np.append(dtrsv(factors, arrivals), 1)
    if not (law.min() > 1e-290 and law.max() < 1e300):
        # The law spans more than the floats do, so go state by state in logarithms.
        with np.errstate(divide="ignore"):
            flows = np.log(abs(np.column_stack([factors, arrivals])))
            logs = np.zeros(len(law))
        for k in reversed(range(len(factors))):
            logs[k] = np.logaddexp.reduce(flows[k, k + 1 :] + logs[k + 1 :]) - flows[k, k]
        law = np.exp(logs - logs.max())
    longest = elimination.longest_stay(factors, np.ones(len(factors)))
    return law / law.sum(), longest * NEAR_UNDERFLOW < 1


def _iterate(matrix: Matrix) -> Iterator[_Round]:
    """Run the chain from two unrelated laws.

    A small residual alone would prove nothing: a chain with two wells that it seldom leaves has many.
    """
    forward = matrix.T
    laws = list(np.random.default_rng(0).random((2, matrix.shape[0])))

    def advanced(law: np.ndarray) -> np.ndarray:
        for step in range(_ROUND):
            law = forward @ law if step % 4 else forward @ law + law  # a few lazy steps break any period
        return law / law.sum()

    while True:
        laws = threads.each(advanced, laws, _ROUND * matrix.nnz)
        first, second = laws
        gaps = abs(first - second)
        is_exact = (gaps < 1e-12 * first).all() and first.min() > NEAR_UNDERFLOW
        yield _Round(first, gaps.sum(), bool(is_exact))


def _while_shrinking(rounds: Iterator[_Round], factor: float) -> _Round:
    """The round at which the laws agree, or have stopped coming closer by `factor`."""
    previous = np.inf
    last = next(rounds)
    while not last.has_settled and last.distance <= factor * previous:
        previous = last.distance
        last = next(rounds)
    for _ in range(_MOST_POLISH):
        if last.is_exact or not last.has_settled:
            break
        last = next(rounds)
    return last


def _by_excursions(matrix: Matrix, anchor: int) -> np.ndarray | None:
    """From the visits to each state between two visits to `anchor`; None if they cannot be trusted."""
    # A rare anchor makes the system ill-conditioned, so move it to wherever the solution peaks.
    for _ in range(4):
        others = np.arange(matrix.shape[0]) != anchor
        first_step = matrix[[anchor]].toarray()[0, others]
        visits = fundamental.solve(matrix, others, methodcaller("visits", first_step))
        law = np.insert(np.nan_to_num(visits.values), anchor, 1)
        if visits.is_sound:
            law /= law.max()
            return law / law.sum()
        peak = int(law.argmax())
        if peak == anchor:
            break
        anchor = peak
    return None
