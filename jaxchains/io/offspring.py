"""The reader `read_offspring`."""

import re
from os import PathLike
from pathlib import Path

import numpy as np

from jaxchains import checks
from jaxchains.branching.process import Branching
from jaxchains.ensemble.labels import listing
from jaxchains.io import cells

# A missing or inexact count, which must not pass for a heading.
_SPOILT = re.compile(r'"?(#[a-z/0]+[!?]|#?n/?a|nan|null|none|unknown|[-.?]|[<>~]?=?\d\S*)"?', re.IGNORECASE)
_ROW_NUMBERS = "(row)"


def read_offspring(
    path: str | PathLike[str], *, column: str | None = None, weights: str | None = None, founders: int = 1
) -> Branching:
    """Read observed numbers of children, one for each parent, from a row or a column of UTF-8 text.

    Fractions are read as the probabilities of 0, 1, 2, ... children instead.

    Args:
        path: The file, gzipped or not.
        column: The heading of the counts, if several columns hold numbers.
        weights: In a frequency table, the heading of the column that says how many parents had each count.
        founders: As for `Branching`.
    """
    path, founders = Path(path), checks.whole("founders", founders, 1, 2**63)
    try:
        headings, body = _split(cells.read_text(path), column)
        if body.shape[0] == 1 and column is None and np.count_nonzero(headings != "") <= 1:
            return _process(body[:, body.cells[0] != ""], None, founders)
        tallies = None if weights is None else _whole(body[:, [_position(headings, weights)]])
        position = _only_numbers(headings, body, weights) if column is None else _position(headings, column)
        return _process(body[:, [position]], tallies, founders)
    except ValueError as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None


def _split(text: str, column: str | None) -> tuple[np.ndarray, cells.Grid]:
    """The headings, blank if there are none, and the rows of data under them."""
    # R and pandas write row numbers under no heading.
    grid = cells.parse(re.sub(r'\A(?:""(?=[,;\t])|(?=,0?\n|,\D))', _ROW_NUMBERS, text), column)
    numeric, worded = ~np.isnan(grid.numbers), grid.is_text
    if not numeric.any():
        raise ValueError("it holds no numbers.")
    # Titles and headings have words where the last row of numbers has none.
    last = np.flatnonzero(numeric.any(axis=1))[-1]
    plain = ~worded[last] & (numeric[last] | ~worded[numeric.any(axis=1)][1:].any(axis=0))
    first = 0
    while first < last and (grid.cells[first, 0] == _ROW_NUMBERS or worded[first, plain].any()):
        if any(map(_SPOILT.fullmatch, grid.cells[first, plain & worded[first]])):
            break
        first += 1
    _check_lines(text, grid.lines[first:])
    return grid.cells[first - 1] if first else np.full(grid.shape[1], "", object), grid[first:, :]


def _check_lines(text: str, used: np.ndarray) -> None:
    """A spoilt count can look like a title, a comment or a gap, and a total like a count. Neither passes unseen."""
    lines = text.split("\n")
    skipped = {number: lines[number - 1].strip() for number in np.setdiff1d(np.arange(1, used[-1]), used).tolist()}
    for number, line in skipped.items():
        if _SPOILT.fullmatch(line):
            raise ValueError(f"line {number} has {line!r} where a number, 0 or more, belongs.")
    if re.match(r'[^#%]*\w \d+"?([,;\t]|$)', skipped.get(used[0] - 1, "")):
        checks.notify(f"Line {used[0] - 1}, {skipped[used[0] - 1]!r}, is taken for a heading and not for a count.")
    if re.match(r"\W*(grand )?(totals?|sum|mean|average)\b", lines[used[-1] - 1], re.IGNORECASE):
        raise ValueError(f"line {used[-1]} sums up the others, and is no parent's count. Remove it.")
    blank = [number for number, line in skipped.items() if line in ("", '""') and number >= used[0] - 1 and number > 1]
    if blank:
        checks.notify(f"Blank lines are skipped ({listing(blank)}). Write 0 for a parent with no children.")


def _position(headings: np.ndarray, name: str) -> int:
    if np.count_nonzero(headings == name) != 1:
        raise ValueError(f"it needs one column headed {name!r}, and its headings are {listing(list(headings))}.")
    return int((headings == name).argmax())


def _only_numbers(headings: np.ndarray, body: cells.Grid, weights: str | None) -> int:
    numeric = ~np.isnan(body.numbers).all(axis=0) & (headings != weights) & (headings != _ROW_NUMBERS)
    if numeric.sum() != 1:
        raise ValueError(
            f"{numeric.sum()} of its columns hold numbers, under the headings {listing(list(headings[numeric]))}. "
            "Name the one with the counts with column=, and in a frequency table the other as the weights."
        )
    return int(numeric.argmax())


def _process(counts: cells.Grid, tallies: np.ndarray | None, founders: int) -> Branching:
    values = counts.values().ravel()
    if tallies is None and (values % 1).any() and values.max() < 1:
        return Branching(values, founders)
    return Branching.from_observations(_whole(counts), founders, weights=tallies)


def _whole(grid: cells.Grid) -> np.ndarray:
    if (wrong := grid.values() % 1 != 0).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"line {grid.lines[row]} has {grid.cells[row, column]!r} where a whole number belongs.")
    return grid.values().ravel()
