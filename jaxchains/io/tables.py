"""A square table, with or without a header and a column of labels."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite.matrices import BY_POSITION, column_order
from jaxchains.io.cells import Grid, as_labels


def square(grid: Grid) -> tuple[np.ndarray, list[Any] | None] | None:
    """The numbers and labels, or None if the grid has not the shape of such a table."""
    grid = _with_corner(_without_margins(grid))
    if (layout := _layout(grid)) is None:
        return None
    header, labelled = layout
    body = grid[int(header) :, int(labelled) :]
    if len(body.lines) > 1 and body.is_text.all(axis=0).any():
        return None
    values = body.values(blank=0)
    if not (header or labelled):
        return values, None
    across, down = list(grid.cells[0, int(labelled) :]), list(grid.cells[int(header) :, 0])
    names = down if labelled else across
    if "" in names:
        raise ValueError(f"{'row' if labelled else 'column'} {names.index('') + 1} of the table has no name.")
    if header and labelled:
        if (order := column_order(down, across)) is not None:
            values = values[:, order]
        elif all(name.isdigit() for name in down) and "" not in across:
            names = across  # the rows are merely numbered
        else:
            if moved := [name for name, above in zip(down, across, strict=True) if name != above and name in across]:
                raise ValueError(
                    f"{moved[0]!r} has different places among the rows and the columns, whose names differ."
                )
            checks.notify(BY_POSITION)
    return values, as_labels(names)


def names_its_states_twice(grid: Grid) -> bool:
    """Whether the first row and the first column list the same distinct names."""
    across, down = list(grid.cells[0, 1:]), list(grid.cells[1:, 0])
    return 1 < len(across) == len(down) == len(set(down)) and set(across) == set(down)


def _layout(grid: Grid) -> tuple[bool, bool] | None:
    """Whether there is a header, and whether there is a column of labels."""
    (rows, columns), text = grid.shape, grid.is_text
    if min(rows, columns) == 1 and text.any():
        return None
    if rows == columns + 1:
        return (True, False) if _are_names(grid[:1, :]) else None
    if columns == rows + 1:
        return (False, True) if _are_names(grid[:, :1]) else None
    if rows != columns:
        return None
    numbered = names_its_states_twice(grid) and np.isnan(grid.numbers[0, 0]) and not _sums_to_one(grid)
    named = rows > 1 and bool(numbered or text[0, 1:].all() or text[1:, 0].all())
    return named, named


def _with_corner(grid: Grid) -> Grid:
    """With a blank cell above the labels, where the header has none, as R writes it."""
    if grid.shape[0] != grid.shape[1] or grid.cells[0, -1] or not grid.cells[0, 0]:
        return grid
    shifted = Grid(grid.cells.copy(), grid.numbers.copy(), grid.lines)
    shifted.cells[0], shifted.numbers[0] = np.roll(grid.cells[0], 1), np.roll(grid.numbers[0], 1)
    is_header = grid.is_text[0, :-1].all() or (names_its_states_twice(shifted) and not _sums_to_one(grid))
    return shifted if is_header else grid


def _without_margins(grid: Grid) -> Grid:
    """Less its blank columns. One that makes the table square holds zeros, and stays."""
    filled = np.flatnonzero((grid.cells != "").any(axis=0))
    if grid.shape[0] == grid.shape[1] and not grid.is_text.any():
        return grid
    return grid[:, filled]


def _sums_to_one(grid: Grid) -> bool:
    return bool((abs(np.nansum(grid.numbers, axis=1) - 1) < 0.02).all())


def _are_names(line: Grid) -> bool:
    """Whether a first row or column names the states: it has text, or whole numbers in rising order."""
    numbers = line.numbers.ravel()
    return bool(line.is_text.any() or ((numbers % 1 == 0).all() and (np.diff(numbers) > 0).all()))
