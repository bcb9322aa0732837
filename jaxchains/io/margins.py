"""What people put round their data: notes, totals and row numbers."""

import re

import numpy as np

from jaxchains import checks
from jaxchains.io.grid import Grid

DEEPEST_HEADER = 30
TOTAL = re.compile(r"((grand|row|col|column)[ ._]?)?totals?( \(.*\))?:?", re.IGNORECASE)
_KEYED = re.compile(r"[*†]|[^\W\d][\w ]*:(\s|$)")  # as in "Source: the census"


def without_notes(grid: Grid) -> Grid:
    """Less the lines of prose above and below the data, and a last row headed Total."""
    if (~grid[:1000, :].is_blank).sum(axis=1).max() == 1:
        return grid
    first, last, notes = 0, grid.shape[0] - 1, []
    while last > max(1, grid.shape[0] - 2 * DEEPEST_HEADER) and (
        (total := _is_total(grid, last)) or _is_footnote(grid, last)
    ):
        notes += [] if total else [last]
        last -= 1
    while first < min(last - 1, 2 * DEEPEST_HEADER) and _is_preamble(grid, first, last):
        notes.append(first)
        first += 1
    if len(notes) > DEEPEST_HEADER or _is_keyed(grid, last):
        return grid  # the labels themselves look like notes
    if notes:
        shown = "; ".join(f"line {grid.lines[row]}, {' '.join(_filled(grid, row))[:40]!r}" for row in sorted(notes))
        checks.notify(f"Skipped as notes: {shown}.")
    return grid[first : last + 1, :]


def is_rising(numbers: np.ndarray) -> bool:
    return bool((numbers == np.floor(numbers)).all() and np.isfinite(numbers).all() and (np.diff(numbers) > 0).all())


def is_numbering(numbers: np.ndarray) -> bool:
    """Whether these count up from 0 or 1."""
    return len(numbers) > 0 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def aligned(grid: Grid) -> Grid:
    """With each heading above its own column, where R has left out the one above the row numbers."""
    top = grid[:1000, :]
    short = top.is_text[0, :-1].all() and top.is_blank[0, -1] and not top.is_blank[1:, -1].any()
    if not (short and grid.shape[0] > 1 and grid.shape[1] > 1 and is_rising(grid.numbers[1:, 0])):
        return grid
    checks.notify("The header is one cell short, so the first column is taken as row numbers.")
    return grid.with_corner()


def _filled(grid: Grid, row: int) -> list[str]:
    return [cell for cell in grid.row(row) if cell]


def _is_total(grid: Grid, row: int) -> bool:
    """A state may be called Total, but then it is in some other row too, the header apart."""
    name = _filled(grid, row)[0]
    return bool(TOTAL.fullmatch(name)) and not (grid.written[:row, :3][grid.is_number[:row].any(axis=1)] == name).any()


def _is_footnote(grid: Grid, row: int) -> bool:
    line, cells = grid[[row], :], _filled(grid, row)
    shaped_like_data = len(cells) == len(_filled(grid, row - 1)) > 1
    prose = _is_keyed(grid, row) or not (line.is_number.any() or line.is_dash.any() or shaped_like_data)
    return prose and not (grid.written[:row] == cells[0]).any()


def _is_preamble(grid: Grid, row: int, last: int) -> bool:
    # Spaces split a title into words, which are seldom as many as the columns or a header without a corner.
    spare = len(_filled(grid, last)) - len(cells := _filled(grid, row))
    words = grid[[row], :].is_word.sum()
    title = grid.spaced and spare not in (0, 1) and 2 * words > len(cells)
    return (title or _is_keyed(grid, row)) and not (grid.written[row + 1 : row + 1000] == cells[0]).any()


def _is_keyed(grid: Grid, row: int) -> bool:
    keyed = _KEYED.match(_filled(grid, row)[0]) is not None
    return keyed and (grid.spaced or grid[[row], :].is_number.sum() <= 1)
