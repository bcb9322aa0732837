"""The stationary law of an irreducible chain, in float64."""

import numpy as np

from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, is_sparse

_MOST_DENSE = 3000  # states for which a sparse matrix may be made dense
_PANEL = 64
_ERROR_ALLOWED = 1e-7  # in total variation, for the solver that is not exact


def solve(matrix: Matrix) -> np.ndarray:
    states = matrix.shape[0]
    if states > _PANEL and (law := _from_detailed_balance(as_sparse(matrix))) is not None:
        return law
    if not is_sparse(matrix) or states <= _MOST_DENSE:
        return _by_elimination(as_dense(matrix))
    law, settled = _by_iteration(matrix)
    return law if settled else _by_factorisation(matrix, anchor=int(law.argmax()))


def _by_elimination(matrix: np.ndarray) -> np.ndarray:
    """Grassmann, Taksar and Heyman's elimination. It never subtracts, so tiny entries keep their digits."""
    table, states = matrix.copy(), len(matrix)
    exits = np.ones(states)
    for end in range(states, 0, -_PANEL):
        begin = max(end - _PANEL, 0)
        for k in range(end - 1, max(begin - 1, 0), -1):
            # Bring row and column k up to date with this panel; the rest waits for one matrix product.
            later = slice(k + 1, end)
            table[k, :k] += table[k, later] @ table[later, :k]
            table[:k, k] += table[:k, later] @ table[later, k]
            exits[k] = max(table[k, :k].sum(), np.finfo(float).tiny)
            table[k, :k] /= exits[k]
        table[:begin, :begin] += table[:begin, begin:end] @ table[begin:end, :begin]
    law = np.ones(states)
    for k in range(1, states):
        inflow = law[:k] @ table[:k, k]
        # The largest mass stays 1, so a law that spans more than the floats do cannot overflow.
        if inflow > exits[k]:
            law[:k] *= exits[k] / inflow
        else:
            law[k] = inflow / exits[k]
    return law / law.sum()


def _from_detailed_balance(matrix: Matrix) -> np.ndarray | None:
    """The law of a reversible chain, from ratios along a spanning tree; None if it is not reversible."""
    from scipy.sparse.csgraph import breadth_first_order

    back = as_sparse(matrix.T)
    if not (np.array_equal(back.indptr, matrix.indptr) and np.array_equal(back.indices, matrix.indices)):
        return None
    sources, targets = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices
    log_ratio = np.log(matrix.data) - np.log(back.data)
    parent = np.maximum(breadth_first_order(matrix, 0)[1], 0)
    in_tree = (parent[targets] == sources) & (targets != 0)
    log_law = np.zeros(matrix.shape[0])
    log_law[targets[in_tree]] = log_ratio[in_tree]
    while parent.any():  # each pass doubles the length of the paths summed
        log_law, parent = log_law + log_law[parent], parent[parent]
    imbalance = abs(log_law[sources] + log_ratio - log_law[targets])
    if (imbalance > 1e-13 * (1 + abs(log_law[sources]) + abs(log_law[targets]))).any():
        return None
    law = np.exp(log_law - log_law.max())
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


def _by_factorisation(matrix: Matrix, anchor: int) -> np.ndarray:
    """Solve for the visits to each state between two visits to `anchor`, and check the error."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    moves = matrix - diags_array(matrix.diagonal())
    generator = as_sparse(diags_array(moves.sum(axis=1)) - moves)
    error = np.inf
    # A rare anchor makes the system ill-conditioned, so move it to wherever the solution peaks.
    for _ in range(4):
        others = np.flatnonzero(np.arange(matrix.shape[0]) != anchor)
        try:
            factors = splu(generator[others][:, others].T.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
        except RuntimeError:  # singular in float64
            break
        law = np.insert(factors.solve(moves[[anchor]][:, others].toarray().ravel()), anchor, 1)
        law = np.nan_to_num(abs(law), posinf=1e300)
        law /= law.sum()
        # The error is at most the residual times the longest mean time to reach the anchor.
        longest = abs(factors.solve(np.ones(len(others)), trans="T")).max()
        error = (abs(law @ generator).sum() + np.finfo(float).eps * (law @ generator.diagonal())) * longest
        if error < _ERROR_ALLOWED:
            return law
        if anchor == (anchor := int(law.argmax())):
            break
    raise ValueError(
        f"The stationary law of this sparse chain of {matrix.shape[0]:,} states cannot be found to "
        f"{_ERROR_ALLOWED:g}: it is not reversible, and crosses between some of its parts too rarely. "
        "As a dense matrix it would be solved exactly."
    )
