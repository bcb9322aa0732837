"""What people put round their data: titles, notes, totals and row numbers."""

import re

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.finite.inputs import spelling
from jaxchains.finite.totals import cannot_be_totals
from jaxchains.io.grid import Grid

DEEPEST_HEADER = 30
TOP = 1000  # rows that show what a long file is like
TOTAL = re.compile(r"((grand|row|col|column)[ ._]?)?totals?( \(.*\))?:?", re.IGNORECASE)
_KEYED = re.compile(r"[*†]|[^\W\d][\w ]*:(\s|$)")  # as in "Source: the census"


def without_titles(grid: Grid, heading: str | None = None) -> Grid:
    """Less its first lines of one text cell, if lines of several follow. The only heading is no title."""
    top = grid[:TOP, :]
    titles = (top.is_text.sum(axis=1) == 1) & ~top.is_number.any(axis=1)
    first = int(titles.argmin())
    if not first:
        return grid
    if heading is not None and (row := row_headed(grid[: first + 1, :], heading, last=True)) is not None:
        first = row
    elif grid.shape[1] == 2 and top.is_blank[first - 1, 0] and top.is_number[first:, 0].all():
        first -= 1  # pandas and R give the row numbers no heading
    return grid[first:, :]


def row_headed(grid: Grid, heading: str, last: bool = False) -> int | None:
    """The first or last row that has this cell."""
    rows = [row for row, cells in enumerate(grid.cells) if spelling(heading) in map(spelling, cells)]
    return rows[-last] if rows else None


def without_notes(grid: Grid) -> Grid:
    """Less the lines of prose above and below the data, and a last row headed Total."""
    if (~grid[:TOP, :].is_blank).sum(axis=1).max() == 1:
        return grid
    first = 0
    last = grid.shape[0] - 1
    notes = []
    while last > max(1, grid.shape[0] - 2 * DEEPEST_HEADER):
        if not _is_total(grid, last):
            if not _is_footnote(grid, last):
                break
            notes.append(last)
        last -= 1
    while first < min(last - 1, 2 * DEEPEST_HEADER) and _is_preamble(grid, first, last):
        notes.append(first)
        first += 1
    if len(notes) > DEEPEST_HEADER or _is_keyed(grid, last):
        return grid  # the labels themselves look like notes
    if notes:
        texts = {grid.lines[row]: " ".join(filter(None, grid.row(row))) for row in sorted(notes)}
        shown = "; ".join(f"line {line}, {text[:40]!r}" for line, text in texts.items())
        checks.notify(f"Skipped as notes: {shown}.")
    return grid[first : last + 1, :]


def ends_in_state_named_total(grid: Grid) -> bool:
    """Whether a square table's last row and column are headed Total, and hold numbers that are no totals."""
    if grid.shape[0] > grid.shape[1] + 2 * DEEPEST_HEADER:
        return False
    grid = grid.without_blank_columns()
    name = _first(grid, -1)
    headers = _rows_with(grid[:-1, -1:], name)
    if not (TOTAL.fullmatch(name) and len(headers)):
        return False
    below = grid[headers[-1] + 1 :, :]
    numbers = below.numbers[below.is_number.any(axis=1)]
    states = len(numbers)
    return 1 < states < grid.shape[1] and cannot_be_totals(np.nan_to_num(numbers[:, -states:]))


def is_rising(numbers: np.ndarray) -> bool:
    """Whether these are integers, each above the last."""
    return bool((np.diff(numbers) > 0).all() and np.isfinite(numbers).all() and (numbers == np.floor(numbers)).all())


def is_numbering(numbers: np.ndarray) -> bool:
    """Whether these count up from 0 or 1."""
    return len(numbers) > 0 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def aligned(grid: Grid) -> Grid:
    """With each heading above its own column, where R has left out the one above the row numbers."""
    top = grid[:TOP, :]
    short = top.is_text[0, :-1].all() and top.is_blank[0, -1] and not top.is_blank[1:, -1].any()
    if not (short and grid.shape[0] > 1 and grid.shape[1] > 1 and is_rising(grid.numbers[1:, 0])):
        return grid
    checks.notify("The header is one cell short, so the first column is taken as row numbers.")
    return grid.with_corner()


def position(headings: list[str], name: str) -> int:
    """The column with this heading, in any case unless that leaves a choice."""
    for key in (str, spelling):
        found = [index for index, heading in enumerate(headings) if key(heading) == key(name)]
        if len(found) == 1:
            return found[0]
    if found:
        raise ValueError(f"it has {len(found)} columns headed {name!r}.")
    raise ValueError(f"it has no column {name!r}. Its first row is {listing(headings, 12)}.")


def unheaded(headings: list[str], rows: Grid) -> Grid:
    """The columns after the last heading."""
    return rows[:, max((end for end, heading in enumerate(headings, 1) if heading), default=len(headings)) :]


def refuse_overflow(beyond: Grid) -> None:
    """Refuse a row that reaches these columns, as it does if a separator within a cell has moved the others."""
    wrong = ~beyond.is_blank.all(axis=1)
    if wrong.any():
        raise ValueError(
            f"line {beyond.lines[wrong.argmax()]} has more cells than there are headings. Head every column, quote a "
            "cell that holds the separator, and with decimal commas separate by semicolons."
        )


def _count(grid: Grid, row: int) -> int:
    return int(np.count_nonzero(~grid[[row], :].is_blank))


def _first(grid: Grid, row: int) -> str:
    """The first cell that is not blank."""
    line = grid[[row], :]
    return line.column(int(line.is_blank.argmin()))[0]


def _rows_with(grid: Grid, text: str) -> np.ndarray:
    return np.flatnonzero(grid.is_spelled(text).any(axis=1))


def _is_total(grid: Grid, row: int) -> bool:
    """A state may be called Total, but then it is in some other row too, the header apart."""
    name = _first(grid, row)
    if not TOTAL.fullmatch(name) or ends_in_state_named_total(grid[: row + 1, :]):
        return False
    return not grid[_rows_with(grid[:row, :3], name), :].is_number.any()


def _is_footnote(grid: Grid, row: int) -> bool:
    line = grid[[row], :]
    # A row of a log may differ from the last by a remark, but its state has been seen in that column.
    seen = not grid.spaced and ((grid.codes[max(row - TOP, 1) : row] == line.codes) & line.is_word).any()
    like_data = seen or line.is_number.any() or line.is_dash.any() or _count(grid, row) == _count(grid, row - 1) > 1
    prose = _is_keyed(grid, row) or not like_data
    return prose and not grid[:row, :].is_spelled(_first(grid, row)).any()


def _is_preamble(grid: Grid, row: int, last: int) -> bool:
    # Spaces split a title into words, which are seldom as many as the columns or a header without a corner.
    cells = _count(grid, row)
    words = grid[[row], :].is_word.sum()
    title = grid.spaced and _count(grid, last) - cells not in (0, 1) and 2 * words > cells
    return (title or _is_keyed(grid, row)) and not grid[row + 1 : row + TOP, :].is_spelled(_first(grid, row)).any()


def _is_keyed(grid: Grid, row: int) -> bool:
    keyed = _KEYED.match(_first(grid, row)) is not None
    return keyed and (grid.spaced or grid[[row], :].is_number.sum() <= 1)
