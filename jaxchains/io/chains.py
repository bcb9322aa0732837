"""The reader `read_chain`."""

import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxchains import checks
from jaxchains.finite import inputs, matrices, totals
from jaxchains.finite.chain import FiniteChain
from jaxchains.finite.matrices import Matrix
from jaxchains.io import arrays, cells, edges, long_form, margins, observations, rounding, tables, workbooks
from jaxchains.io.grid import Grid
from jaxchains.io.text import read_text, reading

KINDS = ("matrix", "counts", "edges")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".npz", ".mat", ".rds", ".rda", ".parquet", ".zip")

Weights = tuple[Matrix, list[Any] | None]  # in proportion to the probabilities, with the states' labels


class _Options(NamedTuple):
    kind: str | None
    column: str | None
    by: str | None
    directed: bool | None
    absorbing: Any


def read_chain(
    path: checks.FilePath,
    *,
    kind: str | None = None,
    column: str | None = None,
    by: str | None = None,
    directed: bool | None = None,
    absorbing: Any = None,
    sheet: str | None = None,
) -> FiniteChain:
    """Read a chain from a square table, a list of edges or an observed sequence.

    Args:
        path: UTF-8 text (gzipped or not, and perhaps Matrix Market), an `.xlsx` workbook or a `.npy` array.
        kind: `"matrix"` of probabilities, `"counts"` for a table of any weights, or `"edges"`. By default
            the file's shape and numbers decide, and a file that could be either is refused.
        column: The heading of a column that holds an observed sequence of states.
        by: The heading of a column that says whose sequence each row belongs to.
        directed: Whether edges go one way. By default a weighted list is directed; an unweighted one is
            undirected if it has from < to throughout, or every edge both ways.
        absorbing: The states that have no move out and so stay put, or True for all such.
        sheet: The name of a workbook's sheet; by default the first that holds anything.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    if by is not None and column is None:
        raise ValueError("by= needs column=, the heading of the states.")
    if sheet is not None and suffix not in workbooks.SUFFIXES:
        raise ValueError(f"sheet= is for an .xlsx workbook, not for {path.name}.")
    options = _Options(kind, column, by, directed, absorbing)
    with reading(path):
        if suffix in _OTHER_FORMATS:
            raise ValueError(f"{suffix} files are not read. Save it as CSV UTF-8, .xlsx, .npy or Matrix Market.")
        if suffix == ".npy":
            weights = _from_array(arrays.read_npy(path), options)
        elif suffix in workbooks.SUFFIXES:
            weights = _from_grid(workbooks.read_sheet(path, sheet), options)
        elif arrays.is_matrix_market(text := read_text(path)):
            weights = _from_matrix_market(text, kind, directed)
        else:
            uses = long_form.uses if column is None else partial(observations.uses, column=column, by=by)
            weights = _from_grid(cells.parse(text, column, uses), options)
        return _chain(*weights, absorbing)


def _from_grid(grid: Grid, options: _Options) -> Weights:
    grid = margins.without_titles(grid, options.column)
    if options.column is not None:
        return observations.from_column(margins.without_notes(grid), options.column, options.by)
    if options.kind is None and observations.fits(line := grid.without_blank_columns()):
        return observations.from_line(line)
    grid = margins.without_notes(grid)
    if (table := _table_unless_edges(grid, options.kind)) is None:
        graph, labels = edges.weights(grid, options.kind, options.directed)
        if options.absorbing is None and options.directed is None and not matrices.row_sums(graph).all():
            raise ValueError(edges.dead_end(graph, labels))
        return graph, labels
    for notice in table.notices:
        checks.notify(notice)
    return _from_table(table.values, table.labels, options.kind)


def _table_unless_edges(grid: Grid, kind: str | None) -> tables.Table | None:
    """The square table that a grid holds, or None if it is a list of edges."""
    if kind == "edges":
        return None
    long = grid.shape[0] > grid.shape[1] + 2 * margins.DEEPEST_HEADER
    if not long_form.fits(grid) or (not long and tables.names_its_states_twice(grid)):
        return tables.square(grid)
    if long or long_form.is_headed(grid):
        return None
    try:
        table = tables.square(grid)
    except ValueError:
        if kind is not None and grid.shape[0] == grid.shape[1] and not grid.is_word[:, :2].all():
            raise
        return None
    cornered = grid.is_blank[0, 0] and grid.is_word[1:, 0].all() and grid.is_word[0, 1:].all()
    if kind is not None or cornered:
        return table
    if totals.is_stochastic(table.values):
        if edges.form_a_chain(grid):
            raise ValueError(
                'it could be a table of probabilities or a list of edges. Pass kind="matrix" or kind="edges".'
            )
        return table
    either = f"it could be a {len(table.values)} x {len(table.values)} table of counts or a list of edges"
    if table.labels is None or grid.is_text.any():
        raise ValueError(f'{either}. Pass kind="counts" or kind="edges".')
    checks.notify(f'Read as edges, though {either}. For a table with numbered states, pass kind="counts".')
    return None


def _from_table(table: Matrix, labels: list[Any] | None, kind: str | None) -> Weights:
    weights = inputs.weights(table, labels)[0]
    if kind == "matrix" or (kind is None and not rounding.are_counts(weights)):
        rounding.check_probabilities(weights, labels)
    return weights, labels


def _from_array(array: np.ndarray, options: _Options) -> Weights:
    if array.shape[0] == array.shape[1] and array.dtype.kind in "biuf" and options.kind != "edges":
        return _from_table(array, None, options.kind)
    return _from_grid(arrays.as_grid(array), options)


def _from_matrix_market(text: str, kind: str | None, directed: bool | None) -> Weights:
    table, pattern, symmetric = arrays.matrix_market(text)
    if not pattern and kind != "edges" and directed is None:
        return _from_table(table, None, kind)
    listed = matrices.as_sparse(inputs.weights(table, None)[0]).tocoo()
    values = None if pattern else listed.data
    return edges.oriented(listed.row, listed.col, values, listed.shape[0], False if symmetric else directed), None


def _chain(weights: Matrix, labels: list[Any] | None, absorbing: Any) -> FiniteChain:
    _notice_twins(labels or [])
    # In a file a label is text, so absorbing states are matched by how they are written.
    if absorbing is not None and not isinstance(absorbing, bool):
        written = {str(label): label for label in labels or range(weights.shape[0])}
        several = np.iterable(absorbing) and not isinstance(absorbing, str)
        absorbing = [written.get(str(name), name) for name in (absorbing if several else [absorbing])]
    if labels and labels[0] == 0 and labels[-1] == len(labels) - 1 and labels == list(range(len(labels))):
        labels = None  # as they are by default, with no table of them to build
    return FiniteChain.from_counts(weights, labels, absorbing=absorbing)


def _notice_twins(labels: list[Any]) -> None:
    if not (labels and isinstance(labels[0], str)):
        return
    # All at once, since they may be millions.
    joined = "\0".join([*labels, ""])
    plain = unicodedata.normalize("NFKC", joined).casefold()
    plain = " ".join(re.sub(r"\.\.*\0", "\0", plain).split()).replace(" \0", "\0")
    first: dict[str, str] = {}
    for label, spelling in zip(labels, plain.split("\0"), strict=False) if plain != joined else ():
        if (twin := first.setdefault(spelling, label)) != label:
            checks.notify(f"{twin!r} and {label!r} are spelled almost alike, and are taken as two states.")
            return
