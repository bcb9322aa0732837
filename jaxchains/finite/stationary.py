"""The stationary law of an irreducible chain, in float64."""

import numpy as np

from jaxchains.finite import elimination, fundamental, structure
from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, back_entries, is_sparse


def solve(matrix: Matrix) -> np.ndarray:
    if not is_sparse(matrix) or matrix.shape[0] <= fundamental.MOST_DENSE:
        return _by_elimination(as_dense(matrix))
    law, settled = _by_iteration(matrix)
    return law if settled else _by_excursions(matrix, anchor=int(law.argmax()))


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
    imbalance = abs(here + log_ratio - there) / (1 + abs(here) + abs(there))
    return log_masses, np.maximum.reduceat(imbalance, graph.indptr[:-1])


def _by_elimination(matrix: np.ndarray) -> np.ndarray:
    """From the visits to each state between two visits to the last."""
    from scipy.linalg.blas import dtrsv

    factors = elimination.factorise(matrix[:-1, :-1], matrix[:-1, -1])
    arrivals = dtrsv(factors, matrix[-1, :-1], lower=True, diag=True)
    law = np.append(dtrsv(factors, arrivals), 1)
    if not (law.min() > 1e-290 and law.max() < 1e300):
        # The law spans more than the floats do, so go state by state in logarithms.
        with np.errstate(divide="ignore"):
            flows, logs = np.log(abs(np.column_stack([factors, arrivals]))), np.zeros(len(law))
        for k in reversed(range(len(factors))):
            logs[k] = np.logaddexp.reduce(flows[k, k + 1 :] + logs[k + 1 :]) - flows[k, k]
        law = np.exp(logs - logs.max())
    return law / law.sum()


def _by_iteration(matrix: Matrix) -> tuple[np.ndarray, bool]:
    """Run the lazy chain from two unrelated laws, for as long as they approach each other quickly.

    A small residual alone would not do: a chain with two wells that it seldom leaves has many.
    """
    forward = as_sparse(matrix.T)
    laws = np.random.default_rng(0).dirichlet(np.ones(matrix.shape[0]), 2).T.copy()
    gap = np.inf
    while True:
        for _ in range(50):
            laws = 0.75 * (forward @ laws) + 0.25 * laws
        laws /= laws.sum(axis=0)
        previous, gap = gap, abs(laws[:, 0] - laws[:, 1]).sum()
        if gap < 1e-14 or gap > 0.8 * previous:
            return laws[:, 0].copy(), bool(gap < 1e-13)


def _by_excursions(matrix: Matrix, anchor: int) -> np.ndarray:
    """From the visits to each state between two visits to `anchor`."""
    # A rare anchor makes the system ill-conditioned, so move it to wherever the solution peaks.
    for _ in range(4):
        others = np.arange(matrix.shape[0]) != anchor
        with np.errstate(all="ignore"):
            visits = fundamental.within(matrix, others).visits(matrix[[anchor]].toarray()[0, others])
        law = np.insert(np.nan_to_num(visits.values), anchor, 1)
        if visits.is_sound:
            law /= law.max()
            return law / law.sum()
        if anchor == (anchor := int(law.argmax())):
            break
    raise ValueError(
        f"The stationary law of this sparse chain of {matrix.shape[0]:,} states cannot be found to "
        f"{fundamental.ERROR_ALLOWED:g}: it is not reversible, and either crosses between some of its parts too "
        "rarely, or mixes slowly and is too well connected to factorise. As a dense matrix it would be solved exactly."
    )
