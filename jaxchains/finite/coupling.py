"""Couplings of two laws, and Dobrushin's coefficient, the worst of them over pairs of rows."""

import numpy as np

from jaxchains.finite.evolution import MOST_FOR_WORST_START, REMEDY
from jaxchains.finite.matrices import Matrix, as_dense, plus_diagonal


def maximal(first: np.ndarray, second: np.ndarray) -> Matrix:
    """A sparse joint law with these margins, whose mass off the diagonal is their distance."""
    shared = np.minimum(first, second)
    return plus_diagonal(north_west_corner(first - shared, second - shared), shared)


def north_west_corner(rows: np.ndarray, columns: np.ndarray) -> Matrix:
    """The sparse table with these margins that is filled greedily from its first cell."""
    from scipy.sparse import csr_array

    row_ends, column_ends = rows.cumsum(), columns.cumsum()
    total = min(row_ends[-1], column_ends[-1])
    cuts = np.unique(np.concatenate([[0], row_ends, column_ends]).clip(max=total))
    cells = row_ends.searchsorted(cuts[1:]), column_ends.searchsorted(cuts[1:])
    return csr_array((np.diff(cuts), cells), shape=(len(rows), len(columns)))


def dobrushin(matrix: Matrix) -> float:
    """The greatest total-variation distance between two rows."""
    from scipy.spatial.distance import pdist

    states = matrix.shape[0]
    if states > 100:
        fewest_moves = (matrix > 0).sum(axis=1).argmin()
        narrowest = as_dense(matrix[[fewest_moves]])[0]
        if not (matrix @ (narrowest > 0)).all():  # some row has nothing in common with that one
            return 1.0
    if states > MOST_FOR_WORST_START:
        raise ValueError(
            f"All pairs of rows are compared for up to {MOST_FOR_WORST_START:,} states, not {states:,}. {REMEDY}"
        )
    return min(1.0, float(pdist(as_dense(matrix), "cityblock").max(initial=0)) / 2)
