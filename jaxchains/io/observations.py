"""An observed sequence of states."""

import operator
import re
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite.inputs import spelling
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.sequences import counts_of_pairs
from jaxchains.io import margins
from jaxchains.io.bulk import Use
from jaxchains.io.grid import Grid

_SUBJECT = re.compile(r"(.*[ ._])?(id|subject|patient|person|individual|customer|user|session|run|chain|ptnum)")
_TIME = re.compile(r"date|time|datetime|timestamp|year")
_ISO_DATE = re.compile(r"\d{4}-\d\d")
_DATED_ROWS = 12  # few, since dates are not read in bulk


def fits(grid: Grid) -> bool:
    """Whether the grid is one row or column, which cannot be a table."""
    return min(grid.shape) == 1 and max(grid.shape) > 3


def from_line(grid: Grid) -> tuple[Matrix, list[Any]]:
    """The transition counts and states of a grid's only row or column."""
    if grid.shape[0] == 1:
        grid = grid.transposed()
    if grid.is_fraction.any():
        raise ValueError("it is one row or column of fractions. If they are states, head them and pass column=.")
    first = grid.row(0)[0]
    if not grid[:1, :].is_number.any() and not grid[1:, :].is_spelled(first).any():
        checks.notify(f"Read as an observed sequence under the heading {first!r}. If that is a state, add a heading.")
        return _transitions(grid[1:, :])
    checks.notify("Read as an observed sequence with no heading. If it has one, pass column=.")
    return _transitions(grid)


def uses(top: Grid, column: str, by: str | None) -> np.ndarray:
    """Which columns `from_column` reads, given the first rows. All of them, if those lack its heading."""
    names = {spelling(name) for name in (column, by) if name is not None}
    found = np.vectorize(lambda cell: spelling(cell) in names or bool(_SUBJECT.fullmatch(spelling(cell))))(top.cells)
    wanted = found.any(axis=0)
    if top.is_blank[found.any(axis=1), -1].any():  # R gives the row numbers no heading, so the others stand to the left
        wanted |= np.append(True, wanted[:-1])
    return np.where(wanted | (spelling(column) not in map(spelling, top.cells[found])), Use.LABEL, Use.NONE)


def from_column(grid: Grid, column: str, by: str | None) -> tuple[Matrix, list[Any]]:
    """The transition counts and states under a heading, counted apart for each value in the column `by`."""
    header = margins.row_headed(grid[: margins.DEEPEST_HEADER, :], column) or 0
    grid = margins.aligned(grid[header:, :].without_blank_columns())
    headings = grid.row(0)
    rows = grid[1:, :]
    position = margins.position(headings, column)
    grid[:, 1:].require_known_columns()
    if rows.ragged:
        margins.refuse_overflow(margins.unheaded(headings, rows))
    if not rows.shape[0]:
        raise ValueError(f"it has nothing under the heading {column!r}.")
    if rows.only(position).is_spelled(headings[position]).any() and not grid[:1, :].only(position).is_number.any():
        checks.notify(f"The heading {column!r} recurs, and is taken as a state. If files were joined, remove it there.")
    _notice_reversal(headings, rows[:_DATED_ROWS, :])
    if by is not None:
        whose = rows.only(margins.position(headings, by))
        nobody = whose.is_blank & ~rows.only(position).is_missing
        if nobody.any():
            raise ValueError(f"line {rows.lines[nobody.argmax()]} has nothing under {by!r}. Write it on every row.")
        return _transitions(rows.only(position), whose.states()[0][:, 0])
    for other, heading in enumerate(headings):
        if other != position and _SUBJECT.fullmatch(spelling(heading)):
            subjects = len(rows.only(other).states()[1])
            if 1 < subjects < rows.shape[0]:
                raise ValueError(
                    f"it could be one sequence, or one for each of the {subjects:,} values of {heading!r}. "
                    f"Pass by={heading!r}, or remove that column."
                )
    return _transitions(rows.only(position))


def _notice_reversal(headings: list[str], top: Grid) -> None:
    for column, heading in enumerate(headings):
        if _TIME.fullmatch(spelling(heading)):
            cells = top.column(column)
            numbers = top.numbers[:, column].tolist()
            times: list[Any] = cells if all(map(_ISO_DATE.match, cells)) else numbers
            if times[0] > times[-1] and all(map(operator.ge, times, times[1:])):
                checks.notify(f"{heading!r} falls, but rows are taken in the file's order. Put the earliest first.")
            return


def _transitions(column: Grid, subjects: np.ndarray | None = None) -> tuple[Matrix, list[Any]]:
    """A missing value or a blank line is a gap in the record, across which nothing is counted."""
    known = ~column.is_missing[:, 0]
    if np.count_nonzero(known) < 2:
        raise ValueError("it holds no transition: one needs two states in a row.")
    codes, labels = (column if known.all() else column[known, :]).states()
    states = np.full(len(known), -1, np.int32)
    states[known] = codes[:, 0]
    if subjects is None:
        lines = column.lines
        joined = np.diff(column.lines) == 1
    else:
        order = np.argsort(subjects.astype(np.min_scalar_type(subjects.max())), kind="stable")  # narrow sorts faster
        states = states[order]
        lines = column.lines[order]
        joined = np.diff(subjects[order]) == 0
    paired = joined & (states[:-1] >= 0) & (states[1:] >= 0)
    if not paired.any():
        raise ValueError("it holds no transition: one needs two states in a row, with no blank line between.")
    lost = ~paired if subjects is None else joined & ~paired
    if lost.any():
        checks.notify(
            f"No transition is counted across blank or missing values, the first near line {lines[lost.argmax()]}."
        )
    sources, targets = states[:-1][paired], states[1:][paired]
    return counts_of_pairs(sources, targets, np.ones(len(sources)), len(labels)), labels
