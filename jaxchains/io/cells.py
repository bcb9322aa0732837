"""Text as a grid of cells, whatever separates them."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from jaxchains import checks
from jaxchains.finite.inputs import spelling
from jaxchains.io import bulk
from jaxchains.io.grid import SPREADSHEET_ERRORS, Block, Grid, require_size
from jaxchains.io.text import NUMBER, end_of_line, up_to_last, without_comments

Uses = Callable[[Grid], np.ndarray]  # the `bulk.Use` of each column, given the first rows

_QUOTED = re.compile(r'"[^"]*"')
_NOT_PLAIN = r"[^\s\d.eE+-]", r"[\n\t] *\t"  # a word, and a blank cell
_COMMENTED_ROW = re.compile(r"^[ \t]*[#%].*[,;\t] *-?\d[\d.]*([,;\t].*| *)$", re.MULTILINE)
_DECIMAL = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+|%)?")
_R_ROW = '\n"1" '  # R numbers the rows even of a single column
_SAMPLE_CHARACTERS = 2**19
_SAMPLE_LINES = 1000
_MARGIN = 2**12  # characters at each end of a long file, where its headings and notes are


def parse(text: str, heading: str | None = None, uses: Uses | None = None) -> Grid:
    """Split at tabs, semicolons, commas or spaces, and leave out comments and blank rows.

    A line that is just `heading` stands above a single column, which is not split. `uses` saves time in a long file.
    """
    text = _uncommented(text[5:] if re.match(r"sep=.\n", text) else text)  # less a hint for Excel
    head = "\n".join(text[: end_of_line(text, _SAMPLE_CHARACTERS)].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
    sample = [line for line in _QUOTED.sub("_", head).split("\n") if line.strip()]
    if not sample:
        raise ValueError("it holds no data.")
    separator = _separator(sample)
    if separator == "\t" and " " in text and not any(re.search(one, "\n" + text) for one in _NOT_PLAIN):
        separator = " "  # between plain numbers a space does as well, and some lists mix the two
    lone_cells = (spelling(line.strip().strip('"')) for line in head.split("\n", 20)[:20])
    if heading is not None and separator == " " and spelling(heading) in lone_cells and _R_ROW not in head:
        separator = "\t"
    widths = {len(line.split()) if separator == " " else line.count(separator) + 1 for line in sample}
    require_size(text.count("\n"), max(widths))
    grid = Grid.of(_blocks(text, separator, max(widths), uses), separator)
    return replace(grid, ragged=len(widths) > 1).without_blank_rows()


def notice_commented_rows(text: str) -> None:
    """Where a line is a city or a parent, a name that begins with # or % would lose it."""
    row = _COMMENTED_ROW.search(up_to_last(text, "#%"))
    if row:
        checks.notify(f"Lines such as {row[0]!r} are comments. If # or % begins a name, put the name in quotes.")


def _uncommented(text: str) -> str:
    """Blank the lines that begin with # or %, unless that is a label which another line has in a later cell."""

    @cache
    def labels() -> set[str]:
        return {*map(str.strip, re.findall(r"[,;\t] *([#%][^,;\t\n]+)", up_to_last(text, "#%"))), *SPREADSHEET_ERRORS}

    def is_comment(line: str) -> bool:
        first, *others = re.split(r"[,;\t]", line, maxsplit=1)
        return not (len(first) == 1 and others) and first.strip() not in labels()

    return without_comments(text, "#%", is_comment)


def _separator(sample: list[str]) -> str:
    """The first of tab, semicolon and comma that most lines have, or most lines of figures. Otherwise a space."""
    # Tabs at the ends of a line mark blank cells, unless spaces do the separating.
    sample = [line.strip() if " " in line.strip() else line for line in sample]
    figures = [line for line in sample if re.search(r"\d[%\s,;]*$", line[-50:])]
    mark = _commonest(sample) or (len(figures) > 1 and _commonest(figures)) or " "
    return " " if mark == "," and _commas_are_decimal(sample) else mark


def _commas_are_decimal(sample: list[str]) -> bool:
    """Whether all stand within numbers between spaces, and on lines that they would not split into two names."""
    lines = [line.split() for line in sample if "," in line]
    return (
        all(_DECIMAL.fullmatch(cell) for cells in lines for cell in cells if "," in cell)
        and all(len(cells) > 2 or (len(cells) == 2 and re.match(NUMBER, cells[0])) for cells in lines)
        and any("," in cells[-1] for cells in lines)
    )


def _commonest(lines: list[str]) -> str | None:
    return next((mark for mark in "\t;," if 2 * sum(mark in line for line in lines) > len(lines)), None)


def _blocks(text: str, separator: str, width: int, uses: Uses | None) -> list[Block]:
    """A long file's middle is read in bulk, by the example of its first rows."""
    start = end_of_line(text, _MARGIN + 64 * width)
    stop = end_of_line(text, max(len(text) - _MARGIN, 0))
    if bulk.is_long(text) and start < stop:
        # If a cut falls within quotes, or a line is at fault and must be named, the whole is read again.
        with suppress(ValueError):
            first = _split(text[:start], separator, width)
            top = Grid.of([first], separator).without_blank_rows()
            layout = bulk.Layout.of(top, uses(top) if uses else np.full(width, bulk.Use.LABEL))
            middle = bulk.in_pieces(
                lambda piece: layout.read(piece) or _split(piece, separator, width), text, start, stop, width
            )
            return [first, *middle, _split(text[stop:], separator, width)]
    return [_split(text, separator, width)]


def _split(text: str, separator: str, width: int) -> Block:
    text = text.replace("\t", " ") if separator == " " else text
    ending = "\n" if text[-1:] in ("", "\n") else "\n\n"  # a blank line, which only an open quote swallows
    try:
        *rows, last = csv.reader(io.StringIO(text + ending), delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(f"its rows do not form a table ({error}). A quote may have been left open.") from None
    if last:
        raise ValueError(f"its rows do not form a table: a quote on line {len(rows) + 1} is never closed.")
    for line, row in enumerate(rows, 1):
        if len(row) > width and any(row[width:]):
            raise ValueError(f"its rows do not form a table: line {line} has {len(row)} cells, and others {width}.")
    return Block.of_rows(rows, width)
