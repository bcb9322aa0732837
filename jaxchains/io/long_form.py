"""The header of a table in long form, and which of its columns are from, to and weight."""

import re
from itertools import product

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.io import margins
from jaxchains.io.bulk import UNREAD, Use
from jaxchains.io.grid import Grid
from jaxchains.io.margins import TOP

_SOURCES = {"from", "source", "src", "origin", "current", "previous", "node1", "fromnodeid"}
_TARGETS = {"to", "target", "dst", "dest", "destination", "next", "node2", "tonodeid"}
_ROW_NAMES = {"", "id", "index", "rownames", "row", "unnamed"}
_TIMES = {"time", "timestamp", "date"}
_BOOKKEEPING = _ROW_NAMES | _TIMES
PROBABILITIES = {"probability", "prob", "p"}
TALLIES = {"count", "counts", "n"}
COUNTS = {"freq", "frequency", *TALLIES}
WEIGHTS = {"weight", "w", "value", *COUNTS, *PROBABILITIES}
_STACKED = (["", "", "0"], ["level_0", "level_1", "0"])  # the header of a DataFrame's stack()


def uses(top: Grid) -> np.ndarray:
    """What is wanted of each column of a table or a list, given its first rows."""
    wanted = np.full(top.shape[1], Use.NUMBER)
    filled = np.flatnonzero(~top.is_blank.all(axis=0))
    first = top.only(filled[0])
    # Row numbers stand before three more columns, or under a heading.
    numbered = margins.is_rising(first.numbers[len(first.lines) // 2 :, 0])
    has_row_numbers = numbered and (len(filled) > 3 or not first.is_number.all())
    wanted[filled[: 3 if has_row_numbers else 2]] = Use.LABEL
    header = _usual_header(top)
    if header is not None:
        headings = top.row(header)
        if headings[filled[-1]]:  # or they may not stand above their own columns
            wanted[[column for column in _headed(headings, _TIMES) if top.only(column).is_word[-1, 0]]] = Use.NONE
        wanted[_headed(headings, _SOURCES | _TARGETS | TALLIES)] = Use.LABEL
    return wanted


def is_headed(grid: Grid) -> bool:
    """Whether some header has the usual words for the two ends of an edge."""
    return _usual_header(grid) is not None or grid.row(0) in _STACKED


def fits(grid: Grid) -> bool:
    """Whether the grid has the shape of an edge list."""
    rows = grid[1:TOP, :].without_blank_columns()
    rows = rows[:, 1:] if rows.shape[1] == 4 and margins.is_rising(rows.numbers[:, 0]) else rows
    ends = rows[:, :2]
    if is_headed(grid) or (rows.shape[0] > rows.shape[1] > 1 and ends.is_word.all()):
        return True
    return rows.shape[1] in (2, 3) and not ends.is_fraction.any() and ends.is_blank.mean() < 0.2


def split(grid: Grid) -> tuple[list[str], Grid]:
    """The headings, blank if there are none, and the rows under them."""
    header = _usual_header(grid)
    if header:
        checks.notify(f"Skipped what stands above the header on line {grid.lines[header]}.")
    grid = margins.aligned(grid[header or 0 :, :].without_blank_columns())
    if header is None and not _has_header(grid[:TOP, :]):
        return [""] * grid.shape[1], grid
    rows = _under_header(grid)
    if not rows.shape[0]:
        raise ValueError("it holds no edge.")
    return grid.row(0), rows


def columns(headings: list[str], rows: Grid) -> tuple[list[str], Grid]:
    """From, to and any weight: by their headings if they have the usual ones, and otherwise as they come."""
    used = list(range(len(headings)))
    top = rows[:TOP, :]
    ends = _ends(headings)
    if ends:
        others = [column for column in used if column not in ends and top.is_number[:, column].any()]
        named = [column for column in _headed(headings, WEIGHTS) if column not in ends]
        if len(named) > 1:
            checks.notify(f"The weights are {headings[named[0]]!r}. To use {headings[named[1]]!r}, put it first.")
        row_names = [0] if margins.is_numbering(rows.numbers[:, 0]) else []
        bookkeeping = [column for column in _headed(headings, _BOOKKEEPING) if headings[column] or column < max(ends)]
        used = ends + (named[:1] or [column for column in others if column not in bookkeeping + row_names])
        if rows.ragged and headings[used[-1]]:
            margins.refuse_overflow(margins.unheaded(headings, rows))
    elif len(used) == 3 and rows[:, 2:].is_spelled("{}").all():
        used = used[:2]  # NetworkX writes each edge's attributes, even if it has none
    elif len(used) > 2 and margins.is_rising(rows.numbers[:, 0]):
        headed = any(headings) and words(headings[0]) & _ROW_NAMES
        used = used[1:] if headed or len(used) == 4 or top.is_word[:, 2].all() else used
    if len(used) not in (2, 3):
        found = f" ({listing([headings[column] for column in used])})" if any(headings) else ""
        raise ValueError(f"an edge list has 2 or 3 columns (from, to, weight), not {len(used)}{found}.")
    return [headings[column] for column in used], rows[:, slice(len(used)) if used == list(range(len(used))) else used]


def _under_header(grid: Grid) -> Grid:
    """Less the first row, and its repeats where files were joined."""
    repeats = ((grid.codes == grid.codes[0]) | grid.is_spelled(UNREAD)).all(axis=1) & grid[:1, :].is_text.any()
    return grid[~repeats, :] if repeats[1:].any() else grid[1:, :]


def _usual_header(grid: Grid) -> int | None:
    for row in range(min(margins.DEEPEST_HEADER, grid.shape[0]) if grid.shape[1] < 100 else 0):
        headings = grid.row(row)
        ends = _ends(headings)
        if ends:
            below = _under_header(grid[row : row + TOP, :])
            # A title may have both words too, and pandas heads a last column that has no name 0.
            named = len(headings) - 1 if headings[-1] == "0" else len(headings)
            figures = grid[[row], :named].is_number.any()
            if not (figures or np.isin(grid.codes[row, ends], below.codes).any()):
                return row
    return None


def _ends(headings: list[str]) -> list[int]:
    """The columns of from and to, or none. Headings that match, as from_id and to_id do, go before a data_source."""
    sources, targets = _headed(headings, _SOURCES), _headed(headings, _TARGETS)
    for source, target in product(sources, targets):
        if source != target and words(headings[source]) - _SOURCES == words(headings[target]) - _TARGETS:
            return [source, target]
    # "From, To A, To B" heads a square table.
    return [sources[0], targets[0]] if 0 < len(targets) <= len(sources) and sources[0] != targets[0] else []


def _has_header(top: Grid) -> bool:
    """Text above a column of numbers is a header, whatever it says. So are the headings that pandas makes up."""
    if top.shape[0] == 1:
        return False
    first = top[:1, :]
    rest = top[1:, :]
    if top.row(0) in _STACKED or (first.is_blank[0, 0] and margins.is_rising(rest.numbers[:, 0])):
        return True
    if margins.is_numbering(first.numbers[0]) and _has_integers(first) and not _has_integers(rest[:100, :2]):
        return True
    numeric = np.append(rest.is_number[:, :2].all(axis=0), rest.is_number[:, 2:].any(axis=0))
    return bool(first.is_text[0, :2].all() and (first.is_word[0] & numeric).any())


def _has_integers(grid: Grid) -> bool:
    """Whether some cell is a number that is written without a point."""
    return any("." not in cell for cell in grid.cells[grid.is_number])


def _headed(headings: list[str], usual: set[str]) -> list[int]:
    return [column for column, heading in enumerate(headings) if words(heading) & usual]


def words(heading: str) -> set[str]:
    """The words of a heading such as from_state or FromState."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return set(re.findall(r"[^\W_]+", parted.lower())) or {""}
