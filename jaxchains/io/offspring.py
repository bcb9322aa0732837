"""The reader `read_offspring`."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.branching.process import Branching
from jaxchains.ensemble.labels import listing
from jaxchains.finite.inputs import spelling
from jaxchains.io import cells, margins
from jaxchains.io.bulk import Use
from jaxchains.io.grid import Grid
from jaxchains.io.text import read_text, reading

# A missing or inexact count, which must not pass for a heading.
_SPOILT = re.compile(r'"?(#[a-z/0]+[!?]|#?n/?a|nan|null|none|unknown|[-.?]|[<>~]?=?\d\S*)"?', re.IGNORECASE)
_SUMMARY = re.compile(r"\W*(grand )?(totals?|sum|mean|average)\b", re.IGNORECASE)


def read_offspring(
    path: checks.FilePath, *, column: str | None = None, weights: str | None = None, founders: int = 1
) -> Branching:
    """Read observed numbers of children, one for each parent, from a row or a column of UTF-8 text.

    Fractions are read as the probabilities of 0, 1, 2, ... children instead.

    Args:
        path: The file, gzipped or not.
        column: The heading of the counts, if several columns hold numbers.
        weights: In a frequency table, the heading of the column that says how many parents had each count.
        founders: As for `Branching`.
    """
    path = Path(path)
    founders = checks.whole("founders", founders, 1, 2**63)
    with reading(path):
        headings, body = _split(read_text(path), column, weights)
        if body.shape[0] == 1 and column is None and not any(headings[1:]):
            return _process(body[:, ~body.is_blank[0]], None, founders)
        if body.ragged:
            margins.refuse_overflow(margins.unheaded(headings, body))
        tallied = None if weights is None else margins.position(headings, weights)
        tallies = None if tallied is None else _whole(body.only(tallied))
        position = _only_numbers(headings, body, tallied) if column is None else margins.position(headings, column)
        return _process(body.only(position), tallies, founders)


def _split(text: str, column: str | None, weights: str | None) -> tuple[list[str], Grid]:
    """The headings, blank if there are none, and the rows of data under them."""
    grid = margins.without_titles(cells.parse(text, column, partial(_uses, headings=[column, weights])), column)
    numeric = grid.is_number
    worded = grid.is_text
    figures: Any = numeric.any(axis=1)
    if not figures.any():
        raise ValueError("it holds no numbers.")
    # Titles and headings have words where the last row of numbers has none.
    last = len(figures) - 1 - figures[::-1].argmax()
    figures[figures.argmax()] = False
    plain = ~worded[last] & (numeric[last] | ~(worded & figures[:, None]).any(axis=0))
    first = int(last > 0 and grid.row(0) == ["", "0"])  # as pandas heads a column that has no name
    while first < last and worded[first, plain].any():
        if any(map(_SPOILT.fullmatch, grid[[first], :].cells[0, plain & worded[first]])):
            break
        first += 1
    if _SUMMARY.match(" ".join(grid.row(-1))):
        raise ValueError(f"line {grid.lines[-1]} sums up the others, and is no parent's count. Remove it.")
    _check_lines(text, grid.lines[first:])
    if grid.shape[1] > 1:
        cells.notice_commented_rows(text)
    if first > 1 and worded[first - 2 : first].sum(axis=1).min() > 1 and not grid.spaced:
        _doubt_heading(grid.lines[first - 1], " ".join(grid.row(first - 1)))
    if not first:
        return [""] * grid.shape[1], grid
    grid = margins.aligned(grid[first - 1 :, :])
    return grid.row(0), grid[1:, :]


def _uses(top: Grid, headings: list[str | None]) -> np.ndarray:
    named = np.isin(np.vectorize(spelling)(top.cells), [spelling(name) for name in headings if name])
    wanted = (top.is_number | named).any(axis=0)
    return np.where(wanted | ~wanted.any(), Use.NUMBER, Use.NONE)


def _check_lines(text: str, used: np.ndarray) -> None:
    """A spoilt count can look like a title, a comment or a gap. None passes unseen."""
    unused = np.ones(used[-1], bool)
    unused[used - 1] = False
    numbers = (np.flatnonzero(unused) + 1).tolist()
    lines = text.split("\n", max(numbers, default=0))
    skipped = {number: lines[number - 1].strip() for number in numbers}
    for number, line in skipped.items():
        if _SPOILT.fullmatch(line):
            raise ValueError(f"line {number} has {line!r} where a number, 0 or more, belongs.")
    if re.match(r'[^#%]*\w \d+"?([,;\t]|$)', skipped.get(used[0] - 1, "")):
        _doubt_heading(used[0] - 1, skipped[used[0] - 1])
    blank = [number for number, line in skipped.items() if line in ("", '""') and number >= used[0] - 1 and number > 1]
    if blank:
        checks.notify(f"Blank lines are skipped ({listing(blank)}). Write 0 for a parent with no children.")


def _doubt_heading(number: int, line: str) -> None:
    checks.notify(f"Line {number}, {line!r}, is taken for a heading and not for a count.")


def _only_numbers(headings: list[str], body: Grid, tallied: int | None) -> int:
    numeric = [column for column in np.flatnonzero(body.is_number.any(axis=0)).tolist() if column != tallied]
    if numeric[:1] == [0] and any(headings) and not headings[0]:
        del numeric[0]  # R and pandas write row numbers under no heading
    if len(numeric) != 1:
        found = listing([headings[column] for column in numeric])
        raise ValueError(
            f"{len(numeric)} of its columns hold numbers, under the headings {found}. "
            "Name the one with the counts with column=, and in a frequency table the other as the weights."
        )
    return numeric[0]


def _process(counts: Grid, tallies: np.ndarray | None, founders: int) -> Branching:
    if tallies is None and counts.is_fraction.any() and (values := counts.values().ravel()).max() < 1:
        return Branching(values, founders)
    values, seen = np.unique(_whole(counts), return_counts=True) if tallies is None else (_whole(counts), tallies)
    return Branching.from_observations(values, founders, weights=seen)


def _whole(grid: Grid) -> np.ndarray:
    values = grid.values()
    wrong = grid.is_fraction
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"line {grid.lines[row]} has {grid.row(row)[column]!r} where a whole number belongs.")
    return values.ravel()
