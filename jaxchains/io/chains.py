"""The reader `read_chain`."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite import matrices
from jaxchains.finite.chain import FiniteChain
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.sequences import transition_counts
from jaxchains.io import cells, edges, tables

KINDS = ("matrix", "counts", "edges")
MOST_STATES = 10**8
_ROUNDING = 0.02 + 1e-12


def read_chain(
    path: str | PathLike[str],
    *,
    kind: str | None = None,
    column: str | None = None,
    directed: bool | None = None,
    absorbing: Any = None,
) -> FiniteChain:
    """Read a chain from a CSV table, a Matrix Market file or an edge list, gzipped or not.

    Args:
        path: The file, as UTF-8 text.
        kind: `"matrix"` of probabilities, `"counts"` for a table of any weights, or `"edges"`. By default
            the file's shape and numbers decide, and a file that could be either is refused.
        column: The heading of a column that holds an observed sequence of states.
        directed: Whether edges go one way. By default a weighted list is directed; an unweighted one is
            undirected if it has from < to throughout, or every edge both ways.
        absorbing: The states that have no move out and so stay put, or True for all such.
    """
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    path = Path(path)
    try:
        text = cells.read_text(path)
        if text.lstrip()[:14].lower() == "%%matrixmarket":
            return _from_matrix_market(text, kind, directed, absorbing)
        grid = cells.parse(text, column)
        if column is not None:
            return _from_column(grid, column, absorbing)
        return _from_grid(grid, kind, directed, absorbing)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None


def _from_grid(grid: cells.Grid, kind: str | None, directed: bool | None, absorbing: Any) -> FiniteChain:
    listable = kind in (None, "edges") and edges.fits(grid)
    try:
        table = None if kind == "edges" or (listable and edges.is_headed(grid)) else tables.square(grid)
    except ValueError:
        if not listable:
            raise
        table = None
    if table is not None:
        values, labels = table
        if not listable or tables.names_its_states_twice(grid) or _is_stochastic(values):
            return _from_table(values, labels, kind, absorbing)
        either = f"it could be a {len(values)} x {len(values)} table of counts or a list of edges"
        if labels is None or grid.is_text.any():
            raise ValueError(f'{either}. Pass kind="counts" or kind="edges".')
        checks.notify(f'Read as edges, though {either}. For a table with numbered states, pass kind="counts".')
    if not (listable or kind == "edges"):
        raise ValueError(
            f"its {grid.shape[0]:,} rows of {grid.shape[1]:,} cells, from line {grid.lines[0]}, are neither a square "
            "table (with at most a header and a column of labels) nor a list of edges (from, to, weight). Remove "
            "titles and totals, or pass column= for an observed sequence."
        )
    return _from_weights(*edges.weights(grid, directed), absorbing)


def _is_stochastic(values: np.ndarray) -> bool:
    sums = values.sum(axis=1)
    return bool((abs(sums - 1) <= _ROUNDING).all() or (abs(sums / 100 - 1) <= _ROUNDING).all())


def _from_table(table: Matrix, labels: list[Any] | None, kind: str | None, absorbing: Any) -> FiniteChain:
    """Probabilities as published, with rounding and perhaps in per cent, or else counts."""
    weights, names = matrices.weights(table, labels)
    whole = not (matrices.entries(weights) % 1).any()
    sums = weights.sum(axis=1)
    # Whole numbers are counts, unless most rows or all columns add up to 100.
    per_cent = np.mean(abs(sums[sums > 0] - 100) <= 2) > 0.5 if sums.any() else False
    per_cent |= len(sums) > 1 and (abs(weights.sum(axis=0) - 100) <= 2).all()
    if kind != "counts" and not (whole and kind is None and not per_cent):
        scale = 100 if per_cent or abs(np.median(sums[sums > 0] if sums.any() else 0) / 100 - 1) < 0.5 else 1
        filled = matrices.with_absorbing(weights / scale, names, True)
        matrices.check_rows(filled, names, _ROUNDING, 'If these are counts or weights, pass kind="counts".')
        if (gap := abs(filled.sum(axis=1) - 1).max()) > 1e-9:
            checks.notify(f"Rows were rescaled to sum to 1. The furthest was off by {gap:.2g}.")
    return _from_weights(weights, labels, absorbing)


def _from_matrix_market(text: str, kind: str | None, directed: bool | None, absorbing: Any) -> FiniteChain:
    from scipy.io import mminfo, mmread

    data = text.lstrip().encode()
    rows, columns, stored, _, field, symmetry = mminfo(io.BytesIO(data))
    # Checked before any memory is set aside for what the header declares.
    if max(rows, columns) > MOST_STATES or stored > 2 * len(data):
        raise ValueError(
            f"it declares {rows:,} x {columns:,} with {stored:,} entries. The limit is {MOST_STATES:,} states, "
            f"and the file has {len(data):,} bytes."
        )
    if field == "complex":
        raise ValueError("its entries are complex numbers.")
    table = mmread(io.BytesIO(data), spmatrix=False)
    if field != "pattern" and kind != "edges" and directed is None:
        return _from_table(table, None, kind, absorbing)
    listed = matrices.weights(table, None)[0]
    listed = matrices.as_sparse(listed).tocoo()
    values = None if field == "pattern" else listed.data
    graph = edges.oriented(listed.row, listed.col, values, rows, False if symmetry == "symmetric" else directed)
    return _from_weights(graph, None, absorbing)


def _from_column(grid: cells.Grid, column: str, absorbing: Any) -> FiniteChain:
    headings = list(grid.cells[0])
    if column not in headings:
        raise ValueError(f"it has no column {column!r}. Its first row is {', '.join(map(repr, headings[:12]))}.")
    # A blank cell or line is a gap in the record.
    observed = np.full(grid.lines[-1] + 1, None, object)
    seen = grid.cells[1:, headings.index(column)]
    known = ~np.isin(seen, ["", "NA", "NaN", "nan", "N/A", "#N/A"])
    observed[grid.lines[1:][known]] = cells.as_labels(seen[known])
    return _from_weights(*transition_counts(observed, None), absorbing)


def _from_weights(weights: Matrix, labels: list[Any] | None, absorbing: Any) -> FiniteChain:
    """In a file a label is text, so absorbing states are matched by how they are written."""
    if absorbing is not None and not isinstance(absorbing, bool):
        written = {str(label): label for label in labels or range(weights.shape[0])}
        several = np.iterable(absorbing) and not isinstance(absorbing, str)
        absorbing = [written.get(str(name), name) for name in (absorbing if several else [absorbing])]
    return FiniteChain.from_counts(weights, labels, absorbing=absorbing)
