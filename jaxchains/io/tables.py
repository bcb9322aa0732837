"""A square table, with or without a header and a column of labels."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite.matrices import column_order
from jaxchains.io.cells import Grid, as_labels


def square(grid: Grid) -> tuple[np.ndarray, list[Any] | None] | None:
    """The numbers and labels, or None if the grid has not the shape of such a table."""
    grid = _without_margins(grid)
    rows, columns = grid.shape
    if min(rows, columns) == 1 and grid.is_text.any():
        return None
    text, blank = grid.is_text, grid.cells == ""
    if rows == columns + 1:
        header, labelled = True, False
    elif columns == rows + 1:
        header, labelled = False, True
    elif rows == columns:
        # Numeric names on both sides are known by being the same, in a table that is no chain without them.
        same = rows > 2 and (grid.cells[0, 1:] == grid.cells[1:, 0]).all() and len(set(grid.cells[0, 1:])) == rows - 1
        header = labelled = bool(text[0].any() and text[:, 0].any()) or (
            same and blank[0, 0] and not _sums_to_one(grid)
        )
        header = labelled = header or bool(text[0, 1:].all() and rows > 1) or bool(text[1:, 0].all() and rows > 1)
    else:
        return None

    body = grid[int(header) :, int(labelled) :]
    if body.is_text.all(axis=0).any() and len(body.lines) > 1:
        return None
    across, down = list(grid.cells[0, int(labelled) :]), list(grid.cells[int(header) :, 0])
    if header and labelled and across[-1] == "" and not blank[0, 0]:
        across = list(grid.cells[0, :-1])  # a header with no cell above the labels, as R writes it
    if not (header or labelled):
        return body.values(blank=0), None
    names = down if labelled else across
    if header != labelled and not _are_names(names, grid.numbers[0] if header else grid.numbers[:, 0]):
        return None
    if "" in names:
        raise ValueError(f"{'row' if labelled else 'column'} {names.index('') + 1} of the table has no name.")
    values = body.values(blank=0)
    if header and labelled:
        if (order := column_order(down, across)) is not None:
            values = values[:, order]
        elif all(name.isdigit() for name in down) and "" not in across:
            names = across  # the rows are merely numbered
        elif set(down) & set(across) != set(down):
            checks.notify("The columns are not named as the rows are, and are taken to be in the same order.")
    return values, as_labels(names)


def _without_margins(grid: Grid) -> Grid:
    """Less its blank outer columns. One that makes the table square holds zeros, and stays."""
    filled = np.flatnonzero((grid.cells != "").any(axis=0))
    if grid.shape[0] == grid.shape[1] and not grid.is_text.any():
        return grid
    return grid[:, filled[0] : filled[-1] + 1]


def _sums_to_one(grid: Grid) -> bool:
    return bool((abs(np.nansum(grid.numbers, axis=1) - 1) < 0.02).all())


def _are_names(cells: list[str], numbers: np.ndarray) -> bool:
    """Whether a first row or column names the states: it has text, or whole numbers in rising order."""
    return bool(np.isnan(numbers).any() and any(cells)) or bool(
        (numbers % 1 == 0).all() and (np.diff(numbers) > 0).all()
    )
