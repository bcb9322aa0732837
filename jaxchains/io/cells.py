"""A text file as a grid of cells, whatever separates them."""

import csv
import gzip
import io
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_COMMENT = re.compile(r"^[ \t]*([#%](?![,;\t])[^,;\t\n]*).*", re.MULTILINE)
_QUOTED = re.compile(r'"[^"\n]*"')
MOST_CELLS = 10**9


@dataclass(frozen=True)
class Grid:
    """The rows and columns that hold anything. Blank cells are empty strings."""

    cells: np.ndarray  # of str objects
    numbers: np.ndarray  # NaN where a cell is not a number
    lines: np.ndarray  # each row's line in the file

    def __getitem__(self, index: tuple[Any, Any]) -> "Grid":
        return Grid(self.cells[index], self.numbers[index], self.lines[index[0]])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def is_text(self) -> np.ndarray:
        text = np.isnan(self.numbers)
        text[text] = self.cells[text] != ""
        return text

    def values(self, blank: float = np.nan) -> np.ndarray:
        """The numbers, if every cell is one that is finite and not negative."""
        values = self.numbers.copy()
        gaps = np.isnan(values)
        values[gaps] = np.where(self.cells[gaps] == "", blank, np.nan)
        if (wrong := ~np.isfinite(values) | (values < 0)).any():
            row, column = np.argwhere(wrong)[0]
            raise ValueError(
                f"line {self.lines[row]} has {self.cells[row, column]!r} where a number, 0 or more, belongs."
            )
        return values


def read_text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not UTF-8 text ({error}). Save it as CSV UTF-8.") from None
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Save it as CSV UTF-8.")
    return text


def parse(text: str, heading: str | None = None) -> Grid:
    """Split at tabs, semicolons, commas or spaces: the first of these that most lines have.

    A line that is just `heading` stands above a single column, which is not split.
    """
    import pandas as pd

    text = _without_comments(text)
    text = re.sub(r"\Asep=.\n", "\n", text)  # a hint that Excel writes
    sample = [line for line in _QUOTED.sub("_", text[: 2**20]).split("\n")[:1000] if line.strip()]
    if not sample:
        raise ValueError("it holds no data.")
    marks = [mark for mark in "\t;," if 2 * sum(mark in line.strip() for line in sample) > len(sample)]
    if marks == ["\t"] and not re.search(r"[^\s\d.eE+-]|(?:^|\t) *\t", text, re.MULTILINE):
        marks = []  # between plain numbers a space does as well, and some lists mix the two
    single = (
        heading is not None
        and not marks
        and any(line.strip().strip('"') == heading for line in text.split("\n", 20)[:20])
    )
    marks = ["\t"] if single else marks
    separator = marks[0] if marks else r"\s+"
    width = max(len(re.split(separator, line if marks else line.strip())) for line in sample)
    if width * text.count("\n") > MOST_CELLS:
        raise ValueError(f"its rows are up to {width:,} cells wide, and a table has at most {MOST_CELLS:,} cells.")
    try:
        options = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        frame = pd.read_csv(io.StringIO(text), sep=separator, header=None, names=range(width), **options)
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"its rows do not form a table ({str(error).strip()}).") from None

    # Each distinct cell is cleaned and read once.
    codes, distinct = pd.factorize(frame.to_numpy().ravel())
    names = np.array([cell.strip() for cell in distinct], object)
    numbers = np.array([_number(cell, decimal_comma=separator == ";") for cell in names])
    codes = codes.reshape(frame.shape)
    if separator == ";":
        _refuse_thousands(names[np.isfinite(numbers)])
    filled = (names != "")[codes]
    rows = np.flatnonzero(filled.any(axis=1))
    if not len(rows):
        raise ValueError("it holds no data.")
    # Titles: lines of one text cell, above lines of several.
    titles = (filled[rows].sum(axis=1) == 1) & np.isnan(numbers[codes[rows]]).all(axis=1)
    rows = rows if single or titles.all() else rows[titles.argmin() :]
    codes = codes[rows]
    return Grid(names[codes], numbers[codes], rows + 1)


def _without_comments(text: str) -> str:
    """Blank the lines that begin with # or %, unless that is a label which another line has in a later cell."""
    if "#" not in text and "%" not in text:
        return text
    labels = {cell.strip() for cell in re.findall(r"[,;\t] *([#%][^,;\t\n]+)", text)}
    return _COMMENT.sub(lambda line: line[0] if line[1].strip() in labels else "", text)


def _refuse_thousands(cells: np.ndarray) -> None:
    """Where semicolons separate, a point may mark thousands. It does not if some number shows it to be decimal."""
    pointed = [cell for cell in cells if "." in cell]
    if pointed and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell) for cell in pointed):
        raise ValueError(
            f"the point in {pointed[0]} could mark decimals or thousands. Save it without thousands marks."
        )


def _number(cell: str, decimal_comma: bool) -> float:
    try:
        digits = cell.removesuffix("%")
        value = float(digits.replace(",", ".") if decimal_comma else digits)
    except ValueError:
        return np.nan
    return np.nan if "_" in cell else value / 100 if cell.endswith("%") else value


def as_labels(cells: Any) -> list[Any]:
    """Names from a file: integers if all are written as such, and otherwise text."""
    names = list(cells)
    plain = [name.removesuffix(".0") for name in names]
    try:
        numbers = [int(name) for name in plain]
    except ValueError:
        return names
    return numbers if list(map(str, numbers)) == plain else names
