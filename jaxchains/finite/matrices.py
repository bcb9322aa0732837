"""Arithmetic on float64 matrices that may be dense or CSR."""

import sys
from typing import Any

import numpy as np

Matrix = Any  # a NumPy array or a scipy.sparse.csr_array


def is_sparse(matrix: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(matrix)


def as_sparse(matrix: Matrix) -> Matrix:
    """As CSR, without a copy if it already is."""
    from scipy.sparse import csr_array

    if is_sparse(matrix):
        return matrix if isinstance(matrix, csr_array) else csr_array(matrix)
    # SciPy would go by way of coordinates, which takes several times as long.
    matrix = np.asarray(matrix)
    rows, columns = matrix.shape
    index_type = np.int32 if matrix.size < 2**31 else np.int64
    is_stored = matrix != 0
    starts = np.arange(rows + 1, dtype=index_type) * columns
    if is_stored.all():
        return csr_array((matrix.flatten(), np.tile(np.arange(columns, dtype=index_type), rows), starts), matrix.shape)
    stored = np.flatnonzero(is_stored)
    firsts = stored.searchsorted(starts).astype(index_type)
    targets = stored.astype(index_type) - starts[:-1].repeat(np.diff(firsts))
    return csr_array((matrix.ravel()[stored], targets, firsts), matrix.shape)


def as_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def entries(matrix: Matrix) -> np.ndarray:
    """The stored entries, as a flat view."""
    return matrix.data if is_sparse(matrix) else matrix.reshape(-1)


def row_sums(matrix: Matrix) -> np.ndarray:
    """As `sum(axis=1)`, without the overhead that SciPy has on small matrices."""
    if is_sparse(matrix) and (matrix.indptr[1:] > matrix.indptr[:-1]).all():
        return np.add.reduceat(matrix.data, matrix.indptr[:-1])
    return matrix.sum(axis=1)


def mass_into(matrix: Matrix, states: np.ndarray) -> np.ndarray:
    """Each row's sum over a mask. Not by NumPy's BLAS, whose threads would go on spinning against SciPy's."""
    return matrix @ states if is_sparse(matrix) else np.einsum("ij,j", matrix, states.astype(float))


def like(model: Matrix, matrix: Matrix) -> Matrix:
    """`matrix`, sparse if `model` is and otherwise dense."""
    return as_sparse(matrix) if is_sparse(model) else as_dense(matrix)


def scaled_rows(matrix: Matrix, factors: np.ndarray) -> Matrix:
    """A copy with each row times its factor. A sparse one stores no zeros."""
    if not is_sparse(matrix):
        return matrix * factors[:, None]
    scaled = as_sparse(matrix).copy()
    scaled.data *= np.repeat(factors, np.diff(scaled.indptr))
    scaled.eliminate_zeros()
    return scaled


def plus_diagonal(matrix: Matrix, diagonal: np.ndarray) -> Matrix:
    """A copy with `diagonal` added. A sparse one stores no zeros."""
    if not is_sparse(matrix):
        total = np.array(matrix, float, order="C")
        total.reshape(-1)[:: len(total) + 1] += diagonal
        return total
    from scipy.sparse import diags_array

    return as_sparse(matrix + diags_array(diagonal.astype(float)))


def off_diagonal(matrix: Matrix) -> Matrix:
    """A copy with 0 on the diagonal."""
    if not is_sparse(matrix):
        return plus_diagonal(matrix, -matrix.diagonal())
    moves = as_sparse(matrix).copy()
    moves.data[moves.indices == moves.tocoo(copy=False).row] = 0
    moves.eliminate_zeros()
    return moves


def back_entries(graph: Matrix) -> np.ndarray:
    """For each stored entry (i, j) of a CSR matrix, its entry (j, i)."""
    if graph.nnz == graph.shape[0] ** 2 and graph.has_sorted_indices:
        return graph.data.reshape(graph.shape).T.ravel()
    back = as_sparse(graph.T)
    if np.array_equal(back.indptr, graph.indptr) and np.array_equal(back.indices, graph.indices):
        return back.data
    return back[graph.tocoo(copy=False).coords]


def normalised(matrix: Matrix, sums: np.ndarray | None = None) -> Matrix:
    """Each row divided by its sum, in place. Rows that are right to rounding stay as they were given."""
    sums = row_sums(matrix) if sums is None else sums
    right = abs(sums - 1) < 1e-15
    if right.all():
        return matrix
    sums = np.where(right, 1, sums)
    if is_sparse(matrix):
        matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    else:
        matrix /= sums[:, None]
    return matrix


def definition_of(matrix: Matrix) -> tuple[np.ndarray, ...]:
    """As plain arrays, without the digits that another machine may round apart."""
    if not is_sparse(matrix):
        return (matrix.astype(np.float32),)
    listed = matrix.tocoo()
    return *np.array(listed.coords, np.int64), listed.data.astype(np.float32)
