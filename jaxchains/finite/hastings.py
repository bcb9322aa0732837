"""Metropolis-Hastings as matrices, in float64."""

from collections.abc import Iterator

import numpy as np

from jaxchains.finite import structure
from jaxchains.finite.matrices import Matrix, back_entries, plus_diagonal


def log_ratios(proposal: Matrix, log_weights: np.ndarray) -> np.ndarray:
    """log w(y) Q(y, x) - log w(x) Q(x, y) for each entry of a CSR proposal. Any move from weight 0 is taken."""
    here, there = log_weights[structure.sources_of(proposal)], log_weights[proposal.indices]
    with np.errstate(divide="ignore", invalid="ignore"):
        forth, back = np.log(proposal.data), np.log(back_entries(proposal))
        ratios = (there - here) + (back - forth)
        # A rejection that is only rounding would add a self-loop, and so hide a period.
        rounding = np.minimum(4 * np.finfo(float).eps * (1 + abs(here) + abs(forth)), 1e-12)
        return np.where((here == -np.inf) | (abs(ratios) <= rounding), 0, ratios)


def accepting(proposal: Matrix, ratios: np.ndarray, dense: bool) -> Iterator[Matrix]:
    """For each row of log `ratios`, the chain that takes each proposed move with chance min(1, ratio)."""
    ratios = np.minimum(ratios, 0)
    taken = proposal.data * np.exp(ratios)
    stays = np.add.reduceat(proposal.data * -np.expm1(ratios), proposal.indptr[:-1], axis=1)
    if dense:
        stack = np.zeros((len(ratios), *proposal.shape))
        states = np.arange(proposal.shape[0])
        stack[:, structure.sources_of(proposal), proposal.indices] = taken
        stack[:, states, states] += stays
        yield from stack
    else:
        for moves, stay in zip(taken, stays, strict=True):
            yield plus_diagonal(type(proposal)((moves, proposal.indices, proposal.indptr), proposal.shape), stay)
