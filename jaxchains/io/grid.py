"""A table of cells, whatever kind of file it came from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from jaxchains.io.notation import EXACT_INTEGERS, GROUPED, as_labels, as_numbers, as_texts

MOST_CELLS = 10**9
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_MISSING = ("?", "NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "null", *SPREADSHEET_ERRORS)
_DASHES = ("-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")

# Every grid's texts begin with these, so that a code alone tells what kind of cell it is.
_COMMON = (None, "", *_DASHES, *_MISSING)
_UNWRITTEN = 0
_BLANK = 1
_FIRST_WORD = 2 + len(_DASHES)


class Block(NamedTuple):
    """Some rows as they were split: `numbers` for the `plain` columns, and positions in `texts` for the others."""

    plain: np.ndarray
    numbers: np.ndarray  # NaN where blank
    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of_rows(cls, rows: Sequence[list[str]], width: int) -> "Block":
        """From rows of text, which are cut or filled up to `width`."""
        require_size(len(rows), width)
        seen: dict[str, int] = defaultdict(count().__next__)
        cells = chain.from_iterable(row if len(row) == width else (row + [""] * width)[:width] for row in rows)
        codes = np.fromiter(map(seen.__getitem__, cells), np.int32).reshape(len(rows), width)
        return cls(np.zeros(width, bool), np.zeros((len(rows), 0)), codes, list(seen))


@dataclass(frozen=True)
class Grid:
    """The rows that hold anything. Blank cells are empty strings."""

    texts: np.ndarray  # distinct str objects, after a None for the numbers whose spelling was not kept
    codes: np.ndarray  # each cell's position in `texts`
    numbers: np.ndarray  # NaN where a cell is not a number, and infinite where it could be either of two
    lines: np.ndarray  # each row's line in the file
    separator: str = ","
    ragged: bool = False  # whether its lines differed in their numbers of cells, as a spreadsheet's never do

    @classmethod
    def of(cls, blocks: Sequence[Block], separator: str = ",") -> "Grid":
        """The blocks one under another. Each distinct text is read once."""
        seen: dict[Any, int] = defaultdict(count(len(_COMMON)).__next__, zip(_COMMON, count()))
        cleaned = (map(str.strip, map(partial(normalize, "NFC"), block.texts)) for block in blocks)
        places = [np.fromiter(map(seen.__getitem__, texts), np.int32) for texts in cleaned]
        texts = np.fromiter(seen, object)
        values = np.append(np.nan, as_numbers(texts[1:], "." if separator == ";" else ","))
        ends = np.cumsum([len(block.codes) for block in blocks])
        shape = len(blocks[0].plain), ends[-1]
        codes = np.zeros(shape, np.int32)  # both by column
        numbers = np.empty(shape)
        for block, place, end in zip(blocks, places, ends, strict=True):
            rows = slice(end - len(block.codes), end)
            numbers[block.plain, rows] = block.numbers.T
            blank = np.isnan(block.numbers.T)
            if blank.any():
                codes[block.plain, rows] = blank * _BLANK
            codes[~block.plain, rows] = place.take(block.codes.T)
            numbers[~block.plain, rows] = values[place].take(block.codes.T)
        return cls(texts, codes.T, numbers.T, np.arange(1, ends[-1] + 1, dtype=np.int32), separator)

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Grid":
        """From an array of floats, in which NaN is a missing value."""
        codes = np.isnan(numbers) * np.int8(_COMMON.index("NaN"))
        return cls(np.array(_COMMON, object), codes, numbers, np.arange(1, len(numbers) + 1))

    def __getitem__(self, index: tuple[Any, Any]) -> "Grid":
        return Grid(
            self.texts, self.codes[index], self.numbers[index], self.lines[index[0]], self.separator, self.ragged
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @property
    def spaced(self) -> bool:
        """Whether it was split at spaces, which cannot show where a blank cell is."""
        return self.separator == " "

    @cached_property
    def cells(self) -> np.ndarray:
        """Every cell as text."""
        cells = self.texts[self.codes]
        unwritten = self.codes == _UNWRITTEN
        cells[unwritten] = as_texts(self.numbers[unwritten])
        return cells

    def only(self, column: int) -> "Grid":
        """One column, not copied."""
        return self[:, column : column + 1]

    def row(self, index: int) -> list[str]:
        return self[[index], :].cells[0].tolist()

    def column(self, index: int) -> list[str]:
        return self[:, [index]].cells[:, 0].tolist()

    def is_spelled(self, text: str) -> np.ndarray:
        """Which cells are this text, which is no plain number."""
        return self.codes == next(iter(np.flatnonzero(self.texts == text)), -1)

    @property
    def is_blank(self) -> np.ndarray:
        return self.codes == _BLANK

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @property
    def is_text(self) -> np.ndarray:
        return np.isnan(self.numbers) & ~self.is_blank

    @property
    def is_dash(self) -> np.ndarray:
        return (self.codes > _BLANK) & (self.codes < _FIRST_WORD)

    @property
    def is_word(self) -> np.ndarray:
        """Text that cannot stand for zero."""
        return np.isnan(self.numbers) & (self.codes >= _FIRST_WORD)

    @property
    def is_missing(self) -> np.ndarray:
        """Blank, or a word such as NA."""
        return self.is_blank | ((self.codes >= _FIRST_WORD) & (self.codes < len(_COMMON)))

    @property
    def is_fraction(self) -> np.ndarray:
        return self.numbers > np.floor(self.numbers)

    def values(self, blank: float = np.nan, dash: float = np.nan) -> np.ndarray:
        """The numbers, if every cell is one that is finite and not negative."""
        values = self.numbers.copy()
        values[self.is_blank] = blank
        values[self.is_dash] = dash
        if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
            self.refuse_thousands()
            row, column = np.argwhere(~np.isfinite(values) | (values < 0))[0]
            cell = self.row(row)[column]
            raise ValueError(f"line {self.lines[row]} has {cell!r} where a number, 0 or more, belongs.")
        return values

    def refuse_thousands(self, whole: bool = False) -> None:
        """Refuse a number such as 1,200, unless another has shown its mark to be decimal.

        Where the numbers should be `whole`, either mark is in doubt between tabs or semicolons.
        """
        doubtful = np.isinf(self.numbers)
        if whole and self.separator in "\t;":
            written = np.flatnonzero(np.bincount(self.codes.ravel("K"))[len(_COMMON) :]) + len(_COMMON)
            marked = [code for code in written.tolist() if {*self.texts[code]} & {*".,"}]
            if marked and all(map(GROUPED.fullmatch, self.texts[marked])):
                doubtful = np.isin(self.codes, marked)
        if doubtful.any():
            row, column = np.argwhere(doubtful)[0]
            cell = self.row(row)[column]
            if GROUPED.fullmatch(cell):
                raise ValueError(
                    f"line {self.lines[row]} has {cell!r}, whose mark could be for decimals or thousands. "
                    "Save it without thousands marks."
                )

    def states(self) -> tuple[np.ndarray, list[Any]]:
        """Each cell's position among the distinct cells, and those as sorted labels."""
        if self.codes[self.shape[0] // 2, 0] == _UNWRITTEN and (integers := self._integers()) is not None:
            codes, distinct = _ranks(integers)
            return codes, distinct.tolist()
        texts = self.texts
        codes = self.codes
        unwritten = codes == _UNWRITTEN
        if unwritten.any():
            numbers, extra = np.unique(self.numbers[unwritten], return_inverse=True)
            texts = np.concatenate([texts, as_texts(numbers)])
            codes = codes.astype(np.int32)
            codes[unwritten] = len(self.texts) + extra
        codes, used = _ranks(codes)
        names = as_labels(texts[used].tolist())
        labels = sorted(set(names))  # 1 and 1.0 are one state
        places = dict(zip(labels, count()))
        return np.fromiter(map(places.__getitem__, names), np.int32).take(codes.T).T, labels

    def _integers(self) -> np.ndarray | None:
        """The cells, if all are written as integers that a float holds."""
        low, high = self.numbers.min(), self.numbers.max()
        if not -EXACT_INTEGERS < low <= high < EXACT_INTEGERS:
            return None
        integers = self.numbers.astype(np.int32 if max(-low, high) < 2**31 else np.int64)
        written = as_labels(self.texts[np.unique(self.codes.T[self.codes.T != _UNWRITTEN])])
        return integers if all(isinstance(name, int) for name in written) and (integers == self.numbers).all() else None

    def require_known_columns(self) -> None:
        """Refuse short rows among cells that only spaces separate."""
        if self.spaced and (short := self.is_blank.any(axis=1)).any():
            raise ValueError(
                f"line {self.lines[short.argmax()]} has fewer cells than another, and spaces do not show which are "
                "missing. Write every cell and quote labels of several words, or separate the cells with commas."
            )

    def without_blank_rows(self) -> "Grid":
        filled: Any = ~self.is_blank.all(axis=1)
        if not filled.any():
            raise ValueError("it holds no data.")
        first = filled.argmax()
        end = len(filled) - filled[::-1].argmax()
        return self[slice(first, end) if filled[first:end].all() else filled, :]

    def without_blank_columns(self) -> "Grid":
        if not self[:100, :].is_blank.all(axis=0).any():
            return self
        return self[:, ~self.is_blank.all(axis=0)]

    def transposed(self) -> "Grid":
        return Grid(self.texts, self.codes.T, self.numbers.T, np.arange(self.shape[1]))

    def with_corner(self) -> "Grid":
        """With the first row moved one cell to the right, since R writes no heading above the labels."""
        codes = self.codes.copy("K")
        numbers = self.numbers.copy("K")
        codes[0] = np.roll(codes[0], 1)
        numbers[0] = np.roll(numbers[0], 1)
        return replace(self, codes=codes, numbers=numbers)


def require_size(rows: int, columns: int) -> None:
    """Refuse a table that is too large, before its memory is set aside."""
    if rows * columns > MOST_CELLS:
        raise ValueError(f"it spans {rows:,} rows of up to {columns:,} cells, and the limit is {MOST_CELLS:,} cells.")


def _ranks(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each one's position among the distinct integers, and those in order."""
    low, high = int(integers.min()), int(integers.max())
    if high - low > 4 * integers.size + 2**16:
        import pandas as pd

        codes, distinct = pd.factorize(integers.T.ravel(), sort=True)
        return codes.reshape(integers.T.shape).T, distinct
    offsets = integers - low if low else integers
    seen = np.zeros(high - low + 1, bool)
    seen[offsets.ravel("K")] = True
    return offsets if seen.all() else (seen.cumsum(dtype=np.int32) - 1).take(offsets.T).T, np.flatnonzero(seen) + low
