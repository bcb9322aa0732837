"""Checks of the tables and laws that users give."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains.checks import notify
from jaxchains.ensemble.labels import Labels, listing
from jaxchains.finite import totals
from jaxchains.finite.matrices import Matrix, as_sparse, entries, is_sparse, plus_diagonal, row_sums

if TYPE_CHECKING:
    import pandas as pd

Table = Any  # an array, a nested list, a SciPy sparse matrix or a DataFrame
ByState = ArrayLike | Mapping[Hashable, float]  # a number for each state: in their order, or by label
States = Hashable | Iterable[Hashable]  # one label, several, or a boolean mask

# Wide enough for float32, and for probabilities typed to six places.
TOLERANCE = 1e-5
BY_POSITION = "The columns are not named as the rows are, and are taken to be in the same order."


def weights(table: Table, labels: Labels | Iterable[Hashable] | None) -> tuple[Matrix, Labels]:
    """A private copy of a square table of finite, non-negative numbers, and its labels."""
    if hasattr(table, "columns") and hasattr(table, "index"):
        table, own = from_frame(_without_margins(table))
        labels = own if labels is None else labels
    if hasattr(table, "dtype") and np.iscomplexobj(table):
        raise TypeError("The matrix must hold real numbers, not complex ones.")
    if is_sparse(table):
        matrix = copy(as_sparse(table))  # SciPy's own copy checks it all again, which small chains would feel
        matrix.data = matrix.data.astype(float)
        matrix.indices = matrix.indices.copy()
        matrix.indptr = matrix.indptr.copy()
        matrix.sum_duplicates()
        if not matrix.data.all():
            matrix.eliminate_zeros()
    else:
        matrix = _dense(table)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(
            f"The matrix must be square, with a row and a column for each state; its shape is {matrix.shape}."
        )
    names = labels if isinstance(labels, Labels) else Labels(labels, matrix.shape[0])
    values = entries(matrix)
    if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
        first = int((~np.isfinite(values) | (values < 0)).argmax())
        if is_sparse(matrix):
            row = int(np.searchsorted(matrix.indptr, first, "right")) - 1
            column = matrix.indices[first]
        else:
            row, column = divmod(first, names.count)
        raise ValueError(
            f"In row {names.names[row]!r}, column {names.names[column]!r} is {values[first]}. "
            "Entries must be finite and not negative."
        )
    return matrix, names


def check_rows(matrix: Matrix, labels: Labels, tolerance: float, remedy: str) -> np.ndarray:
    """The rows' sums, unless one is further than `tolerance` from 1."""
    sums = row_sums(matrix)
    wrong = abs(sums - 1) > tolerance
    if wrong.any():
        row = int(wrong.argmax())
        if (abs(matrix.sum(axis=0) - 1) <= tolerance).all():
            remedy = "The columns sum to 1, so the matrix looks transposed: rows are the states moved from."
        raise ValueError(f"In the matrix, row {labels.names[row]!r} sums to {sums[row]:.10g}, not 1. {remedy}")
    return sums


def with_absorbing(counts: Matrix, labels: Labels, absorbing: States) -> Matrix:
    """`counts` with a self-loop for each state declared absorbing. Every other state must have been left."""
    sums = row_sums(counts)
    empty = sums == 0
    if absorbing is None and not empty.any():
        return counts
    if absorbing is None or isinstance(absorbing, bool | np.bool_):
        declared = empty & bool(absorbing)
    else:
        declared = labels.mask(absorbing, "absorbing")
    leaving = declared & (sums > counts.diagonal())
    if leaving.any():
        raise ValueError(f"{labels.names[leaving.argmax()]!r} is declared absorbing, but its row has moves out of it.")
    stuck = [labels.names[row] for row in np.flatnonzero(empty & ~declared)]
    if stuck:
        raise ValueError(
            f"No move out of {listing(stuck)} is recorded. If the chain stays there, say so with "
            f"absorbing={stuck if len(stuck) <= 3 else True}."
        )
    return plus_diagonal(counts, empty) if empty.any() else counts


def law(values: ByState, labels: Labels, what: str) -> np.ndarray:
    """Checked probabilities, given in state order or by label."""
    vector = labels.vector(values, what, missing=0.0).astype(float)
    wrong = ~(vector >= 0)
    if wrong.any():
        raise ValueError(f"{what} gives {labels.names[wrong.argmax()]!r} the probability {vector[wrong][0]}.")
    if not abs(vector.sum() - 1) <= TOLERANCE:
        raise ValueError(f"{what} must sum to 1, and sums to {vector.sum():.10g}.")
    return vector / vector.sum()


def _dense(table: Table) -> np.ndarray:
    try:
        return np.array(table, float, order="C")
    except (TypeError, ValueError) as error:
        rows = table if isinstance(table, list | tuple) else []
        for index, row in enumerate(rows):
            if np.size(row) != len(rows):
                raise ValueError(
                    f"The matrix must be square: it has {len(rows)} rows, and row {index} has length {np.size(row)}."
                ) from None
        hint = " Read a file with read_chain." if isinstance(table, str) or hasattr(table, "__fspath__") else ""
        raise TypeError(f"The matrix must hold only numbers ({error}).{hint}") from None


def _without_margins(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame less what a cross-tabulation or a pivot table puts round its cells."""
    while frame.columns.nlevels > frame.index.nlevels and len(frame.columns.unique(0)) == 1:
        frame = frame.droplevel(0, axis=1)  # the name of the values, above all the columns
    values = frame.to_numpy()
    try:
        if values.dtype.kind == "O":
            values = frame.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        return frame  # `weights` says what is wrong
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return frame
    found = totals.margins(values, frame.index, frame.columns)
    if found.notice:
        notify(found.notice)
    return frame.iloc[found.others(values.shape)] if found.any() else frame


def from_frame(frame: pd.DataFrame) -> tuple[np.ndarray, list[Hashable]]:
    """A DataFrame's values, with rows and columns matched by name wherever they share any."""
    rows = list(frame.index)
    columns = list(frame.columns)
    values = frame.to_numpy()
    both_named = _has_names(frame.index) and _has_names(frame.columns)
    row_keys = list(map(spelling, rows))
    column_keys = list(map(spelling, columns))
    order = column_order(rows, columns) if len(rows) == len(columns) else None
    if order is not None:
        values = values[:, order]
    elif both_named and set(row_keys) & set(column_keys):
        # As from a cross-tabulation, in which some state was only entered, or only left.
        rows += [name for name, key in zip(columns, column_keys, strict=True) if key not in row_keys]
        position = {spelling(name): index for index, name in enumerate(rows)}
        if len(position) != len(rows) or len(set(column_keys)) != len(columns):
            raise ValueError(f"The table names a state twice: its columns are {listing(columns)}.")
        values = np.zeros((len(rows),) * 2, values.dtype)
        values[: len(frame), [position[key] for key in column_keys]] = frame.to_numpy()
    elif both_named:
        notify(BY_POSITION)
    elif _has_names(frame.columns):
        rows = columns
    return values, rows


def _has_names(axis: pd.Index) -> bool:
    return type(axis).__name__ != "RangeIndex" or axis.name is not None


def column_order(rows: Sequence[Hashable], columns: Sequence[Hashable]) -> list[int] | None:
    """For each row the column of the same name, or None if some row has none."""
    for key in (str, spelling):
        position = {key(name): index for index, name in enumerate(columns)}
        wanted = set(map(key, rows))
        if len(position) == len(columns) and len(wanted) == len(rows) and wanted <= set(position):
            return [position[key(name)] for name in rows]
    return None


def spelling(name: Hashable) -> str:
    """A name without the differences that people overlook."""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name).strip().casefold()
