"""Users' descriptions of a quadratic problem, as a symmetric sparse matrix with the names of its variables."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains.finite.matrices import Matrix, as_sparse, is_sparse
from jaxchains.models import frames

if TYPE_CHECKING:
    import pandas as pd


def square(
    table: Any, name: str, labels: Iterable[Hashable] | None, also: Iterable[Hashable] = ()
) -> tuple[Matrix, list[Hashable] | None]:
    """A matrix, DataFrame, NetworkX graph or dict by pairs of names, with each entry as it was given; and the labels.

    `labels` that include the table's own names set their order. Any others replace them.
    """
    labels = None if labels is None else list(labels)
    listed = None
    if hasattr(table, "edges") and hasattr(table, "nodes"):
        also = [*table.nodes, *also]
        listed = list(table.edges(data="weight", default=1))
    elif isinstance(table, Mapping) and not is_sparse(table):
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in table):
            raise TypeError(f"The keys of {name} must be pairs of variables.")
        listed = [(*pair, value) for pair, value in table.items()]
    elif hasattr(table, "columns"):
        table, labels = _from_frame(table, name, labels)
    try:
        if listed is None:
            if np.iscomplexobj(table):
                raise TypeError("it is complex")
            matrix = as_sparse(table if is_sparse(table) else np.atleast_1d(np.asarray(table, float))).astype(float)
        else:
            matrix, labels = _from_list(listed, labels, also)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a matrix of real numbers, a dict by pairs, or a graph ({error}).") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} must be a square matrix; its shape is {matrix.shape}.")
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        at = int(np.isfinite(entries.data).argmin())
        raise ValueError(f"{name}[{entries.row[at]}, {entries.col[at]}] is {entries.data[at]}. It must be finite.")
    return matrix, labels


def _from_list(
    listed: list[tuple[Any, ...]], labels: list[Hashable] | None, also: Iterable[Hashable]
) -> tuple[Matrix, list[Hashable]]:
    """From entries that each hold two names and a number. The names in `also` need have no entry."""
    from scipy.sparse import csr_array

    names = in_order([*also, *(end for entry in listed for end in entry[:2])])
    if labels and set(labels) >= set(names):
        names = labels
    position = {label: index for index, label in enumerate(names)}
    ends = np.array([[position[first], position[second]] for first, second, _ in listed], int).reshape(-1, 2)
    values = np.array([value for _, _, value in listed], float)
    matrix = csr_array((values, tuple(ends.T)), shape=(len(names), len(names)))
    return matrix, names if labels is None else labels


def _from_frame(
    frame: "pd.DataFrame", name: str, labels: list[Hashable] | None
) -> tuple[np.ndarray, list[Hashable] | None]:
    values, names, given = frames.by_name(frame, name)
    if frames.is_one_sided(given):
        values = np.where(given, values, 0)
    elif np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        raise ValueError(f"{name}[{row}, {column}] is nan. If an empty cell means 0, give {name}.fillna(0).")
    if not labels:
        return values, names
    position = {label: index for index, label in enumerate(labels)}
    if values.shape != values.T.shape or len(set(names)) < len(names) or not position.keys() >= set(names):
        return values, labels
    places = [position[one] for one in names]
    ordered = np.zeros((len(labels), len(labels)))
    ordered[np.ix_(places, places)] = values
    return ordered, labels


def in_order(names: list[Any]) -> list[Any]:
    """Distinct names in an order that does not depend on how they were hashed."""
    distinct = list(dict.fromkeys(names))
    try:
        return sorted(distinct)
    except TypeError:
        return sorted(distinct, key=repr)


def off_diagonal(matrix: Matrix) -> Matrix:
    from scipy.sparse import diags_array

    diagonal = matrix.diagonal()
    return as_sparse(matrix - diags_array(diagonal)) if diagonal.any() else matrix


def each_pair_once(matrix: Matrix) -> Matrix:
    """The symmetric form of a matrix that gives each pair once, or equally both ways."""
    loops = np.flatnonzero(matrix.diagonal())
    if loops.size:
        raise ValueError(f"J[{loops[0]}, {loops[0]}] is not 0. Fields go in h, and a QUBO in Ising.from_qubo.")
    matrix.eliminate_zeros()
    back = as_sparse(matrix.T)
    if all(np.array_equal(getattr(matrix, part), getattr(back, part)) for part in ("indptr", "indices", "data")):
        return back
    total = matrix + back
    if total.nnz == 2 * matrix.nnz:
        return total
    # Rounding may make the two sides differ, but an entry on one side alone would be halved, however small it is.
    gap = abs(matrix - back)
    gap += 1e6 * gap * ((matrix != 0) != (back != 0))
    if gap.max() > 1e-6 * abs(matrix).max():
        row, column = np.unravel_index(gap.argmax(), gap.shape)
        raise ValueError(
            f"The matrix must be symmetric or give each pair once, but [{row}, {column}] is {matrix[row, column]:g} "
            f"and [{column}, {row}] is {matrix[column, row]:g}."
        )
    return total / 2


def torus(shape: tuple[int, ...], couplings: ArrayLike) -> Matrix:
    """Each site's bond to the next along each axis. `couplings` is one number, or has shape (axes, *shape)."""
    from scipy.sparse import csr_array

    sites = np.arange(np.prod(shape)).reshape(shape)
    if np.ndim(couplings) and np.shape(couplings) != (len(shape), *shape):
        raise ValueError(
            f"couplings must be one number or have the shape {(len(shape), *shape)}, not {np.shape(couplings)}."
        )
    values = np.broadcast_to(np.asarray(couplings, float), (len(shape), *shape)).ravel()
    following = np.concatenate([np.roll(sites, -1, axis).ravel() for axis in range(len(shape))])
    bonds = off_diagonal(csr_array((values, (np.tile(sites.ravel(), len(shape)), following)), shape=(sites.size,) * 2))
    return bonds + bonds.T
