"""Long text through the parser of pandas, in pieces that are read at once and make no Python object for a cell."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from jaxchains.backend import hardware
from jaxchains.engine import workers
from jaxchains.io.grid import Block, Grid
from jaxchains.io.notation import EXACT_INTEGERS
from jaxchains.io.text import end_of_line

Value = TypeVar("Value")

UNREAD = "\x1a"  # ASCII's substitute, for any filled cell of a column that has no use
_PIECE = 2**22  # characters
_PER_COLUMN = 2**15  # characters
_LONGEST_CELL = 256  # bytes
_WIDE = 100  # columns for each one of text


class Use(IntEnum):
    """What a reader wants of a column."""

    NONE = 0  # only which cells are blank
    NUMBER = 1
    LABEL = 2  # the spelling too, since 007 is not 7


def is_long(text: str) -> bool:
    """Whether pandas would save time, its import included."""
    return len(text) > (2**15 if "pandas" in sys.modules else 2**21)


def in_pieces(read: Callable[[str], Value], text: str, start: int, stop: int, width: int = 1) -> list[Value]:
    """`read` of some whole lines at a time. Each column has a cost for each piece, so a wide table has fewer."""
    cores = hardware.cores()
    count = max(1, min(cores, (stop - start) // _PIECE), (stop - start) // max(_PIECE, _PER_COLUMN * width))
    cuts = {start, stop, *(end_of_line(text, start + (stop - start) * cut // count) for cut in range(1, count))}
    pieces = [slice(*pair) for pair in pairwise(sorted(cuts))]
    return list(workers.in_order(lambda piece: read(text[piece]), pieces, cores))


def figures(text: str) -> np.ndarray:
    """A table of numbers between spaces. Anything else is a `ValueError`."""
    if not text or text.isspace():
        return np.zeros((0, 1))
    if not is_long(text):
        return np.loadtxt(io.StringIO(text), ndmin=2, comments=None)

    def read(piece: str) -> list[np.ndarray]:
        return [] if piece.isspace() else [_frame(piece.encode(), " ", dtype=float, na_filter=False).to_numpy()]

    return np.concatenate([table for tables in in_pieces(read, text, 0, len(text)) for table in tables])


@dataclass(frozen=True)
class Layout:
    """What the columns of a long table hold, as its first rows show."""

    separator: str
    decimal: str
    uses: np.ndarray
    plain: np.ndarray  # whether a column seems to hold only numbers and blanks
    size: int  # bytes that hold any other cell

    @classmethod
    def of(cls, top: Grid, uses: np.ndarray) -> "Layout":
        """By the later half of the first rows, which are past any header."""
        rest = top[top.shape[0] // 2 :, :]
        separator = top.separator
        shown = "".join(rest.cells[np.isfinite(rest.numbers)])
        usual, other = ",." if separator == ";" else ".,"
        decimal = other if other in shown and other != separator else usual
        plain = (uses != Use.NONE) & ~rest.is_text.any(axis=0)
        for column in np.flatnonzero(uses == Use.LABEL).tolist():  # or each piece would have to be read twice
            plain[column] &= "".join(rest.column(column)).replace("-", "").isdigit()
        longest = max((len(cell.encode()) for cell in rest.cells[:, ~plain & (uses != Use.NONE)].flat), default=0)
        return cls(separator, decimal, uses, plain, min(8 + longest // 4 * 8, _LONGEST_CELL))

    def read(self, piece: str) -> Block | None:
        """Some more rows, or None if pandas cannot be trusted with them."""
        # A row of zeros goes first, since pandas would take a first row that is too long to have an index.
        data = f"{self.separator.join('0' * len(self.uses))}\n{piece}".encode()
        plain = self.plain
        labels = self.uses == Use.LABEL
        if (plain & labels).any() and _has_padding(data, self.separator):
            plain = plain & ~labels
        for size in (self.size, min(4 * self.size, _LONGEST_CELL)):
            with suppress(ValueError):
                frame = self._frame(data, plain, size)
                # The type that pandas finds shows whether a label was written as an integer, which 1e1 is not.
                kinds = np.array([dtype.kind for dtype in frame.dtypes])
                odd = plain & (kinds != "i") & ((kinds != "f") | labels)
                for column in np.flatnonzero(plain & labels & ~odd):
                    odd[column] = not frame[column].between(1 - EXACT_INTEGERS, EXACT_INTEGERS - 1).all()
                if not odd.any():
                    return self._block(frame, plain, size)
                plain = plain & ~odd
        return None

    def _frame(self, data: bytes, plain: np.ndarray, size: int) -> Any:
        types = {column: f"S{size if self.uses[column] else 1}" for column in np.flatnonzero(~plain).tolist()}
        # Types cost pandas a Series for every column of the table, and converters an object for each of their cells.
        wide = len(plain) > _WIDE * len(types)
        options = {"converters": dict.fromkeys(types, str.encode)} if wide else {"dtype": types}
        blanks = {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False, "skipinitialspace": True}
        return _frame(data, self.separator, decimal=self.decimal, **options, **blanks)

    def _block(self, frame: Any, plain: np.ndarray, size: int) -> Block:
        others = np.flatnonzero(~plain).tolist()
        cells = np.empty((len(others), len(frame) - 1), f"S{size}")
        for row, column in zip(cells, others, strict=True):
            written = frame[column].to_numpy()[1:]
            row[:] = written if self.uses[column] else np.where(written == b"", b"", UNREAD.encode())
        numbers = frame.drop(columns=others).to_numpy(float)[1:]
        codes, texts = _distinct(cells.ravel())
        return Block(plain, numbers, codes.reshape(cells.shape).T, texts)


def _frame(data: bytes, separator: str, **options: Any) -> Any:
    import pandas as pd

    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"  # or digits after the 17th place are lost
    separator = r"\s+" if separator == " " else separator
    return pd.read_csv(io.BytesIO(data), sep=separator, header=None, low_memory=False, **options)


def _has_padding(data: bytes, separator: str) -> bool:
    """Whether some cell begins as 007, +7 and -07 do."""
    codes = np.frombuffer(data, np.uint8)
    before = codes[:-2]
    first = codes[1:-1]
    second = codes[2:]
    starts = (before <= ord('"')) | (before == ord(separator))
    padded = ((first == ord("0")) | (first == ord("+"))) & (second - np.uint8(ord("0")) < 10)
    if b"-" in data:
        padded |= (first == ord("-")) & (second == ord("0"))
    return bool((starts & padded).any())


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's position among the distinct ones, and those. They are compared eight bytes at a time."""
    import pandas as pd

    if cells.view(np.uint8)[cells.itemsize - 1 :: cells.itemsize].any():
        raise ValueError("A cell may have been cut short.")
    first, *others = cells.view(np.uint64).reshape(-1, cells.itemsize // 8).T
    codes, seen = pd.factorize(first)
    for words in filter(np.any, others):
        further, kinds = pd.factorize(words)
        codes, seen = pd.factorize(codes * len(kinds) + further)
    examples = np.empty(len(seen), np.intp)
    examples[codes] = np.arange(len(codes))
    return codes, [cell.decode() for cell in cells[examples].tolist()]
