"""A table of cells, whatever kind of file it came from."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

MOST_CELLS = 10**9
EXACT_INTEGERS = 2**53
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
MISSING = frozenset(["", "?", "NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "null", *SPREADSHEET_ERRORS])
_DASHES = ["-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"]
_RATIO = re.compile(r"(\d{1,15})/([1-9]\d{0,14})")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Grid:
    """The rows that hold anything. Blank cells are empty strings."""

    written: np.ndarray  # of str objects, with None for a number whose spelling was not kept
    numbers: np.ndarray  # NaN where a cell is not a number, and infinite where it could be either of two
    lines: np.ndarray  # each row's line in the file
    spaced: bool = False  # whether it was split at spaces, which cannot show where a blank cell is

    @classmethod
    def of_text(cls, cells: np.ndarray, separator: str = ",") -> "Grid":
        """From an array of str objects. Each distinct one is cleaned and read once."""
        import pandas as pd

        require_size(*cells.shape)
        codes, distinct = pd.factorize(cells.ravel())
        names = np.array([unicodedata.normalize("NFC", cell).strip() for cell in distinct], object)
        numbers = np.array([_number(cell) for cell in names], float)
        # This mark may be for thousands, unless some number shows it to be decimal.
        mark = "." if separator == ";" else ","
        marked = np.array([mark in cell for cell in names], bool) & np.isfinite(numbers)
        if all(map(_GROUPED.fullmatch, names[marked])):
            numbers[marked] = np.inf
        codes = codes.reshape(cells.shape)
        return cls(names[codes], numbers[codes], np.arange(1, len(cells) + 1), separator == " ")

    def __getitem__(self, index: tuple[Any, Any]) -> "Grid":
        part = Grid(self.written[index], self.numbers[index], self.lines[index[0]], self.spaced)
        if "is_blank" in vars(self):  # slow to find again in a long file
            vars(part)["is_blank"] = self.is_blank[index]
        return part

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @cached_property
    def cells(self) -> np.ndarray:
        """Every cell as text."""
        cells, unwritten = self.written.copy(), self.is_number
        unwritten[unwritten] = np.equal(self.written[unwritten], np.array(None))
        distinct, codes = np.unique(self.numbers[unwritten], return_inverse=True)
        cells[unwritten] = np.array([repr(number).removesuffix(".0") for number in distinct.tolist()], object)[codes]
        return cells

    def row(self, index: int) -> list[str]:
        return list(self[[index], :].cells[0])

    def column(self, index: int) -> list[str]:
        return list(self[:, [index]].cells[:, 0])

    @cached_property
    def is_blank(self) -> np.ndarray:
        blank = np.isnan(self.numbers)
        blank[blank] = self.written[blank] == ""
        return blank

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @property
    def is_text(self) -> np.ndarray:
        return np.isnan(self.numbers) & ~self.is_blank

    @property
    def is_dash(self) -> np.ndarray:
        dash = self.is_text
        dash[dash] = np.isin(self.written[dash], _DASHES)
        return dash

    @property
    def is_word(self) -> np.ndarray:
        """Text that cannot stand for zero."""
        return self.is_text & ~self.is_dash

    @property
    def is_fraction(self) -> np.ndarray:
        return self.numbers > np.floor(self.numbers)

    def values(self, blank: float = np.nan, dash: float = np.nan) -> np.ndarray:
        """The numbers, if every cell is one that is finite and not negative."""
        values = self.numbers.copy()
        values[self.is_blank], values[self.is_dash] = blank, dash
        if (wrong := ~np.isfinite(values) | (values < 0)).any():
            self.refuse_thousands()
            row, column = np.argwhere(wrong)[0]
            cell = self.row(row)[column]
            raise ValueError(f"line {self.lines[row]} has {cell!r} where a number, 0 or more, belongs.")
        return values

    def refuse_thousands(self) -> None:
        for row, column in np.argwhere(np.isinf(self.numbers))[:1]:
            if _GROUPED.fullmatch(cell := self.row(row)[column]):
                raise ValueError(
                    f"line {self.lines[row]} has {cell!r}, whose mark could be for decimals or thousands. "
                    "Save it without thousands marks."
                )

    def states(self) -> tuple[np.ndarray, list[Any]]:
        """Each cell's position among the distinct cells, and those as sorted labels."""
        import pandas as pd

        if self.written[-1, 0] is None and (self.numbers == np.floor(self.numbers)).all():
            codes, labels = pd.factorize(self.numbers.astype(np.int64).ravel(), sort=True)
        else:
            codes, seen = pd.factorize(self.cells.ravel())
            merged, labels = pd.factorize(pd.Series(as_labels(seen)), sort=True)  # 1 and 1.0 are one state
            codes = merged[codes]
        return codes.reshape(self.shape), labels.tolist()

    def require_known_columns(self) -> None:
        """Refuse short rows among cells that only spaces separate."""
        if self.spaced and (short := self.is_blank.any(axis=1)).any():
            raise ValueError(
                f"line {self.lines[short.argmax()]} has fewer cells than another, and spaces do not show which are "
                "missing. Write every cell and quote labels of several words, or separate the cells with commas."
            )

    def without_blank_rows(self) -> "Grid":
        if not (filled := ~self.is_blank.all(axis=1)).any():
            raise ValueError("it holds no data.")
        return self if filled.all() else self[filled, :]

    def without_blank_columns(self) -> "Grid":
        filled = ~self.is_blank.all(axis=0)
        return self if filled.all() else self[:, filled]

    def with_corner(self) -> "Grid":
        """With the first row moved one cell to the right, since R writes no heading above the labels."""
        written, numbers = self.written.copy(), self.numbers.copy()
        written[0], numbers[0] = np.roll(written[0], 1), np.roll(numbers[0], 1)
        return replace(self, written=written, numbers=numbers)


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise ValueError(f"it spans {rows:,} rows of up to {columns:,} cells, and the limit is {MOST_CELLS:,} cells.")


def as_labels(cells: Any) -> list[Any]:
    """Names from a file: integers if all are written as such, and otherwise text."""
    names = list(cells)
    # NumPy writes whole numbers as 1.000000000000000000e+00.
    whole = [_number(name) if "e+" in name else np.nan for name in names]
    plain = [
        str(int(number)) if abs(number) < EXACT_INTEGERS and number.is_integer() else name.removesuffix(".0")
        for name, number in zip(names, whole, strict=True)
    ]
    try:
        numbers = [int(name) for name in plain]
    except ValueError:
        return names
    return numbers if list(map(str, numbers)) == plain else names


def _number(cell: str) -> float:
    try:
        value = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        ratio = _RATIO.fullmatch(cell)
        return int(ratio[1]) / int(ratio[2]) if ratio and int(ratio[1]) <= int(ratio[2]) else np.nan
    return np.nan if "_" in cell else value / 100 if cell.endswith("%") else value
