"""A text file as a grid of cells, whatever separates them."""

import csv
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains.finite.matrices import spelling
from jaxchains.io.grid import EXACT_INTEGERS, SPREADSHEET_ERRORS, Grid, as_labels, require_size

__all__ = ["Grid", "as_labels", "parse", "read_text"]

_COMMENT = re.compile(r"^[ \t]*([#%](?![,;\t])[^,;\t\n]*).*", re.MULTILINE)
_QUOTED = re.compile(r'"[^"]*"')
_INTEGER = re.compile(r"|0|-?[1-9]\d*")
_DECIMAL = re.compile(r"[\d.eE+-]*")
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 2**20, 1000
_SAVE_AS = "Save it as CSV UTF-8: Excel's Unicode Text is UTF-16, and its plain CSV has a local encoding."


def read_text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text ({error}). {_SAVE_AS}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file ({error}).") from None
    if "\0" in text:
        raise ValueError(f"it is not UTF-8 text, as it holds a NUL byte. {_SAVE_AS}")
    return text


def parse(text: str, heading: str | None = None) -> Grid:
    """Split at tabs, semicolons, commas or spaces, and leave out comments, blank rows and titles.

    A line that is just `heading` stands above a single column, which is not split.
    """
    text = _without_comments(text[5:] if re.match(r"sep=.\n", text) else text)  # less a hint for Excel
    end = text.find("\n", _SAMPLE_CHARACTERS) + 1 or len(text)
    head = "\n".join(text[:end].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
    sample = [line for line in _QUOTED.sub("_", head).split("\n") if line.strip()]
    if not sample:
        raise ValueError("it holds no data.")
    separator = _separator(sample)
    if separator == "\t" and " " in text and not re.search(r"(?m)[^\s\d.eE+-]|(?:^|\t) *\t", text):
        separator = " "  # between plain numbers a space does as well, and some lists mix the two
    lone_cells = [spelling(line.strip().strip('"')) for line in head.split("\n", 20)[:20]]
    if single := heading is not None and separator == " " and spelling(heading) in lone_cells:
        separator = "\t"
    width = max(len(line.split(None if separator == " " else separator)) for line in sample)
    require_size(text.count("\n"), width)
    grid = _in_bulk(text, head, separator, width, heading is None) if end < len(text) else None
    grid = (grid or _as_text(text, separator, width)).without_blank_rows()
    if separator == ";":
        grid.refuse_thousands()
    return grid if single else without_titles(grid)


def without_titles(grid: Grid) -> Grid:
    """Less its first lines of one text cell, if lines of several follow."""
    top = grid[:_SAMPLE_LINES, :]
    titles = (top.is_text.sum(axis=1) == 1) & ~top.is_number.any(axis=1)
    return grid[titles.argmin() :, :] if grid.shape[1] > 1 and titles[0] else grid


def _without_comments(text: str) -> str:
    """Blank the lines that begin with # or %, unless that is a label which another line has in a later cell."""
    if (last := max(text.rfind("#"), text.rfind("%"))) < 0:
        return text
    end = text.find("\n", last) + 1 or len(text)
    labels = {cell.strip() for cell in re.findall(r"[,;\t] *([#%][^,;\t\n]+)", text[:end])}
    labels.update(SPREADSHEET_ERRORS)
    return _COMMENT.sub(lambda line: line[0] if line[1].strip() in labels else "", text[:end]) + text[end:]


def _separator(sample: list[str]) -> str:
    """The first of tab, semicolon and comma that most lines have, or most lines of figures. Otherwise a space."""
    # Tabs at the ends of a line mark blank cells, unless spaces do the separating.
    sample = [line.strip() if " " in line.strip() else line for line in sample]
    figures = [line for line in sample if re.search(r"\d[%\s,;]*$", line[-50:])]
    for lines in (sample, figures if len(figures) > 1 else []):
        for mark in "\t;,":
            if 2 * sum(mark in line for line in lines) > len(lines):
                return mark
    return " "


def _frame(text: str, separator: str, width: int, **options: Any) -> Any:
    import pandas as pd

    options |= {"header": None, "names": range(width), "skip_blank_lines": False, "skipinitialspace": True}
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"  # or digits after the 17th place are lost
    try:
        return pd.read_csv(io.BytesIO(text.encode()), sep=r"\s+" if separator == " " else separator, **options)
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"its rows do not form a table ({str(error).strip()}).") from None


def _as_text(text: str, separator: str, width: int) -> Grid:
    return Grid.of_text(_frame(text, separator, width, dtype=object, na_filter=False).to_numpy(), separator)


def _in_bulk(text: str, head: str, separator: str, width: int, weighted: bool) -> Grid | None:
    """A long file, whose columns of plain numbers are never made into text. None if they do not stay plain."""
    try:
        top = _as_text(head.rstrip(), separator, width)
        skipped = top.shape[0] // 2
        # The first two columns, or any in a sequence, may hold labels such as 007 or 1.10, whose spelling matters.
        patterns = [_DECIMAL if weighted and column > 1 else _INTEGER for column in range(width)]
        rest = top[skipped:, :]
        plain = np.array([all(map(one.fullmatch, cells)) for one, cells in zip(patterns, rest.written.T, strict=True)])
        plain &= rest.is_number.any(axis=0) & ~np.isinf(rest.numbers).any(axis=0)
        types = {column: float if plain[column] else object for column in range(width)}
        blanks = {column: [""] for column in np.flatnonzero(plain).tolist()}
        frame = _frame(text, separator, width, skiprows=skipped, dtype=types, keep_default_na=False, na_values=blanks)
    except ValueError:
        return None
    figures = frame.loc[:, plain].to_numpy(float)
    if (abs(figures) >= EXACT_INTEGERS).any():
        return None
    words = Grid.of_text(frame.loc[:, ~plain].to_numpy(object), separator)
    shape = (skipped + len(frame), width)
    written, numbers = np.empty(shape, object, order="F"), np.empty(shape, order="F")
    written[:skipped], numbers[:skipped] = top.written[:skipped], top.numbers[:skipped]
    numbers[skipped:, plain], numbers[skipped:, ~plain] = figures, words.numbers
    written[skipped:][np.isnan(numbers[skipped:]) & plain] = ""
    written[skipped:, ~plain] = words.written
    return Grid(written, numbers, np.arange(1, shape[0] + 1), top.spaced)
