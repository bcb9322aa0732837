"""A square table, with or without a header, a column of labels and totals."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxchains.finite import totals
from jaxchains.finite.inputs import BY_POSITION, column_order, spelling
from jaxchains.finite.totals import PERHAPS_TOTAL, adds_up, is_stochastic
from jaxchains.io import margins
from jaxchains.io.grid import Grid
from jaxchains.io.notation import as_labels

_LABEL_COLUMNS = 3
_DIRECTION = re.compile(r"^(from|to)[ _.:]+", re.IGNORECASE)


@dataclass
class Table:
    """Numbers, with the names of their rows and columns where the file has them."""

    values: np.ndarray
    down: list[str] | None
    across: list[str] | None
    lines: np.ndarray
    # Held back until it is settled that the file is a table.
    notices: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[Any] | None:
        names = self.down or self.across
        return None if names is None else as_labels(names)

    def keep(self, rows: Any, columns: Any) -> None:
        self.values = self.values[rows][:, columns]
        self.lines = self.lines[rows]
        self.down = self.down and list(np.array(self.down, object)[rows])
        self.across = self.across and list(np.array(self.across, object)[columns])


def square(grid: Grid) -> Table:
    """The table that a grid holds, with its columns in the order of its rows."""
    table = _split(_from_header(grid))
    _drop_totals(table)
    for kind, names in (("row", table.down), ("column", table.across)):
        if names and "" in names:
            where = f"line {table.lines[names.index('')]}" if kind == "row" else f"column {names.index('') + 1}"
            raise ValueError(f"{where} of the table has numbers and no name.")
    if not (table.down and table.across and _match_by_name(table, table.down, table.across)):
        _match_by_position(table)
    _drop_sample_sizes(table)
    _absorb_further_columns(table)
    return table


def names_its_states_twice(grid: Grid) -> bool:
    """Whether some header names states that a column of labels names too."""
    return _named_header(_with_corner(grid.without_blank_columns())) is not None


def _named_header(grid: Grid) -> int | None:
    """The row that shares most names with a column below and to the left of it, if it shares two."""
    top = grid[: grid.shape[1] + margins.DEEPEST_HEADER, :]
    labels = [list(map(spelling, top.column(column))) for column in range(min(_LABEL_COLUMNS, top.shape[1] - 1))]
    best = 1
    header = None
    worded = top[: min(margins.DEEPEST_HEADER, top.shape[0] - 1), 1:].is_text.any(axis=1)
    for row in sorted({0, *np.flatnonzero(worded).tolist()}):
        line = top[[row], :]
        for column, down in enumerate(labels):
            # Numbers are names only in the first row, beside a corner that is not one.
            numbered = row == 0 and not line.is_number[0, column] and _are_named_alike(grid[:, column:])
            names = line.cells[0, column + 1 :][(~line.is_blank if numbered else line.is_text)[0, column + 1 :]]
            shared = len(set(map(spelling, names)) & set(down[row + 1 :]))
            if shared > best:
                best = shared
                header = row
    return header


def _are_named_alike(grid: Grid) -> bool:
    """Whether the first row has all the names in the first column, be they numbers, and is no row of probabilities."""
    if grid.shape[0] > grid.shape[1] + 1:
        return False
    down = [name for name in grid.column(0)[1:] if not PERHAPS_TOTAL.match(name)]
    if len(down) < 2 or column_order(down, grid.row(0)[1:]) is None:
        return False
    return bool(grid.is_word.any()) or not is_stochastic(np.nan_to_num(grid.numbers))


def _from_header(grid: Grid) -> Grid:
    """From the header down, if there is one, with any labels first, and without blank columns, totals or remarks."""
    if _is_square_with_blank_columns(grid):
        return grid
    grid = _without_axis_names(grid.without_blank_columns())
    header = _named_header(grid)
    if header is None:
        top = grid[: margins.DEEPEST_HEADER, :]
        figures = (top.is_number | top.is_dash).any(axis=1)
        header = max(range(figures.argmax()), key=lambda row: (len(set(top.row(row)) - {""}), row), default=0)
    grid = _with_corner(grid[header:, :].without_blank_columns())
    last = grid[:, -1:]
    if grid.shape[1] > 1 and margins.TOTAL.fullmatch(last.row(0)[0]) and not margins.ends_in_state_named_total(grid):
        return grid[:, :-1]
    if grid.shape[1] > 2 and last.is_word[0, 0] and last.is_word[1:].any() and not last.is_number.any():
        # Words in the last column are remarks or the labels, if the rest then has the same names both ways.
        readings = grid[:, :-1], grid[:, np.roll(np.arange(grid.shape[1]), 1)]
        return next(filter(_are_named_alike, readings), grid)
    return grid


def _without_axis_names(grid: Grid) -> Grid:
    """Less the two lines that pandas writes round a pivot table's header: the names of its values and of its rows."""
    if min(grid.shape) < 3:
        return grid
    if grid.is_blank[0, 0] and grid.is_word[0, 1] and len(set(grid.row(0)[1:])) == 1:
        grid = grid[1:, :]
    over_numbered_rows = grid.is_word[:2, 0].all() and grid.is_number[2:-1, 0].all() and grid.is_number[0, 1]
    if over_numbered_rows and grid.is_blank[1, 1:].all():
        return grid[np.arange(grid.shape[0]) != 1, :]
    return grid


def _is_square_with_blank_columns(grid: Grid) -> bool:
    """In a table with no header, a state that is never entered has a column with nothing in it."""
    rows, columns = grid.shape
    filled = ~grid.is_blank.all(axis=0)
    if grid.spaced or filled.all() or grid.is_word[:, 1:].any():
        return False
    labelled = grid.is_word[:, 0].any() or (rows > 2 and margins.is_numbering(grid.numbers[:, 0]))
    return bool(columns == rows + 1 and labelled) or (columns == rows and not grid.is_word.any())


def _with_corner(grid: Grid) -> Grid:
    """With a blank cell above the labels, where the header has none, as R writes it."""
    if grid.shape[0] != grid.shape[1] or grid.is_blank[0, 0] or not grid.is_blank[0, -1]:
        return grid
    shifted = grid.with_corner()
    return shifted if grid.is_word[0, 1:-1].any() or _are_named_alike(shifted) else grid


def _split(grid: Grid) -> Table:
    """Tell the header and the labels from the numbers."""
    while grid.shape[1] > 2 and _stands_before_labels(grid):
        grid = grid[:, 1:]
    if grid.shape[1] > 3 and grid[1:, 1:2].is_word.all() and column_order(grid.column(0)[1:], grid.row(0)[2:]):
        grid = grid[:, np.arange(grid.shape[1]) != 1]  # longer names beside the labels
    header, labelled = _layout(grid)
    across = grid.row(0)[labelled:] if header else None
    rows = _without_subtitles(grid[1:, :], across, labelled) if across else grid
    body = rows[:, int(labelled) :]
    body.require_known_columns()
    values = body.values(blank=0, dash=0)
    down = rows.column(0) if labelled else None
    if down and across and _runs_to_from(grid.row(0)[0], down, across, values):
        notice = "As its headings say, the columns are taken as the states moved from."
        return Table(values.T, across, down, grid.lines[:1].repeat(len(across)), [notice])
    return Table(values, down, across, body.lines)


def _runs_to_from(corner: str, down: list[str], across: list[str], values: np.ndarray) -> bool:
    """Whether the headings call the rows "to" and the columns "from", and the sums do not say otherwise."""
    sides = [{found[1].lower() for name in names if (found := _DIRECTION.match(name))} for names in (down, across)]
    said = sides == [{"to"}, {"from"}] or "".join(corner.lower().split()) == "to\\from"
    return said and (is_stochastic(values.T) or not is_stochastic(values))


def _stands_before_labels(grid: Grid) -> bool:
    """Whether the first column holds row numbers, a caption or codes, and the labels come after it."""
    first = grid[1:, :1]
    second = grid[1:, 1:2]
    numbered = bool(first.is_number.any()) and margins.is_rising(first.numbers[first.is_number])
    if not grid[:1, :2].is_number.any() and _are_named_alike(grid[:, 1:]):
        return numbered or not first.is_number.any()
    worded = bool(2 * second.is_word.sum() > (~second.is_blank).sum())
    return numbered and worded and not _are_named_alike(grid)


def _layout(grid: Grid) -> tuple[bool, bool]:
    """Whether there is a header, and whether there is a column of labels."""
    rows, columns = grid.shape
    if min(rows, columns) == 1:
        return False, False
    corner = grid[:1, :1]
    if not corner.is_number.any() and min(rows, columns) > 2 and _are_named_alike(grid):
        return True, True
    top = grid[:1, 1:]
    left = grid[1:, :1]
    header, labelled = (bool(line.is_word.any() and not line.is_fraction.any()) for line in (top, left))
    blank = bool(corner.is_blank.any())
    worded = bool(corner.is_word.any())
    if rows == columns and header != labelled and corner.is_number.any():
        return False, False  # the word is a slip among the numbers
    if header:
        return True, labelled or blank or (worded and columns >= rows > 2 and margins.is_rising(left.numbers[:, 0]))
    if labelled:
        return blank or (worded and rows >= columns > 2 and margins.is_rising(top.numbers[0])), True
    if worded and columns > 2 and column_order(grid.row(0)[1:], grid.column(0)[1:]) and not top.is_fraction.any():
        return True, True  # numbered states, of which some have a row and no column
    if rows == columns + 1:
        return (worded and not top.is_fraction.any()) or margins.is_rising(grid.numbers[0]), False
    if columns == rows + 1:
        return False, (worded and not left.is_fraction.any()) or margins.is_rising(grid.numbers[:, 0])
    return False, False


def _without_subtitles(rows: Grid, across: list[str], labelled: bool) -> Grid:
    """Less the rows with no figures, such as units. One with only a label may be a state that was never left."""
    keep = rows.is_number.any(axis=1)
    if keep.all() and keep.size:
        return rows
    keep |= rows.is_dash.any(axis=1) & ~rows.is_word[:, int(labelled) :].any(axis=1)
    if labelled:
        down = rows.column(0)
        known = set(map(spelling, across))
        named = np.array([spelling(name) in known for name in down])
        keep |= named if named[keep].all() or len(down) > len(across) else ~rows.is_blank[:, 0]
    # Words further down, or among the last figures, are a fault to report.
    keep |= np.logical_or.accumulate(keep) & rows.is_word[:, int(labelled) :].any(axis=1)
    if not keep.any():
        raise ValueError("it has a header and no numbers under it.")
    return rows if keep.all() else rows[keep, :]


def _drop_totals(table: Table) -> None:
    """Drop a last row or column that sums up the others, unless it could be a state."""
    values = table.values
    rows, columns = table.values.shape
    # Where only one side has names, they serve for both.
    names = table.down or table.across or []
    down = table.down or (names if len(names) == rows else range(rows))
    across = table.across or (names if len(names) == columns else range(columns))
    found = totals.margins(values, down, across)
    if found.notice:
        table.notices.append(found.notice)
    if found.any():
        table.keep(*found.others(values.shape))
    elif found.notice or min(rows, columns) < 2 or (columns >= rows and is_stochastic(values)):
        return
    elif rows != columns and adds_up(values.T if rows > columns else values):
        last = "row" if rows > columns else "column"
        table.notices.append(f"The last {last} adds up the others, and is left out as totals.")
        table.keep(slice(rows - (rows > columns)), slice(columns - (columns > rows)))


def _match_by_name(table: Table, down: list[str], across: list[str]) -> bool:
    bare = ([_DIRECTION.sub("", name) for name in names] for names in (down, across))
    order = column_order(down, across) or column_order(*bare)
    if order is None:
        return False
    if order != list(range(len(across))):
        table.keep(slice(None), order + sorted(set(range(len(across))) - set(order)))
    return True


def _match_by_position(table: Table) -> None:
    rows, columns = table.values.shape
    down = table.down
    across = table.across
    if rows != columns and not (across and 1 < rows == columns - 1 and is_stochastic(table.values)):
        raise ValueError(_why_not_square(table))
    if not (down and across):
        return
    if all(name.isdigit() for name in down) and margins.is_numbering(np.array(down, float)):
        table.down = None  # the rows are merely numbered
        return
    known = set(map(spelling, across))
    differing = [(name, above) for name, above in zip(down, across, strict=False) if spelling(name) != spelling(above)]
    moved = [name for name, _ in differing if spelling(name) in known]
    if moved:
        raise ValueError(f"{moved[0]!r} has different places among the rows and the columns, whose names differ.")
    if differing:
        table.notices.append(f"{BY_POSITION} So the column {differing[0][1]!r} is the state {differing[0][0]!r}.")


def _why_not_square(table: Table) -> str:
    rows, columns = table.values.shape
    known = set(map(spelling, table.across or []))
    names = list(map(spelling, table.down or []))
    if table.down and rows > columns and known <= set(names):
        row = next((row for row, name in enumerate(names) if name not in known or name in names[:row]), None)
        if known and row is not None:
            return f"line {table.lines[row]}, {table.down[row]!r}, is a row with no column of its own."
    return (
        f"its {rows:,} rows of {columns:,} numbers, from line {table.lines[0]}, are neither a square table nor a list "
        "of edges (from, to, weight). For an observed sequence, pass column=."
    )


def _drop_sample_sizes(table: Table) -> None:
    """Drop a column with no row if it adds up the others, or if they are probabilities without it."""
    rows, columns = table.values.shape
    if not table.across or rows == columns or is_stochastic(table.values):
        return
    for column in range(rows, columns):
        others = [other for other in range(columns) if other != column]
        if is_stochastic(table.values[:, others]) or adds_up(table.values[:, [*others, column]]):
            table.notices.append(f"The column {table.across[column]!r} is left out as the rows' totals or sizes.")
            table.keep(slice(None), others)
            return


def _absorb_further_columns(table: Table) -> None:
    rows, columns = table.values.shape
    if table.across and columns > rows:
        further = table.across[rows:]
        # Each stays put with a whole row's weight, whether that is 1 or 100.
        table.values = np.vstack([table.values, np.eye(columns)[rows:] * table.values.sum(axis=1).max()])
        table.down = table.down and table.down + further
        table.notices.append(f"Taken as absorbing, having a column and no row: {', '.join(map(repr, further))}.")
