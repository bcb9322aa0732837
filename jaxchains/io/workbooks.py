"""A sheet of an Excel workbook as a grid of cells."""

import warnings
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.io.grid import Block, Grid

SUFFIXES = (".xlsx", ".xlsm")
MOST_BYTES = 10**9


def read_sheet(path: Path, sheet: str | None = None) -> Grid:
    """The sheet named, or else the first that holds anything. Its lines are the sheet's row numbers."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(part.file_size for part in archive.infolist())) > MOST_BYTES:
                raise ValueError(f"it declares {size:,} bytes unpacked, and the limit is {MOST_BYTES:,}.")
        # openpyxl warns of every style and extension that it would not be able to save again.
        with warnings.catch_warnings(action="ignore"):
            rows, filled = _rows(path, sheet)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise ValueError(f"it is not a whole .xlsx workbook without a password ({error}).") from None
    if len(filled) > 1:
        checks.notify(f"Read the sheet {filled[0]!r}. For another ({listing(filled[1:])}), pass sheet=.")
    grid = Grid.of([Block.of_rows(list(rows.values()), max(map(len, rows.values())))])
    return replace(grid, lines=np.array(list(rows))).without_blank_rows()


def _rows(path: Path, sheet: str | None) -> tuple[dict[int, list[str]], list[str]]:
    """The chosen sheet's filled rows by number, and the names of the sheets that could have been chosen."""
    with _opened(path, results=False) as book:
        if sheet is not None and sheet not in book.sheetnames:
            raise ValueError(f"it has no sheet {sheet!r}. Its sheets are {listing(book.sheetnames)}.")
        offered = [page for page in book if page.title == sheet or (not sheet and page.sheet_state == "visible")]
        filled = [page.title for page in offered if any(cell is not None for row in page.values for cell in row)]
        if not filled:
            raise ValueError("it holds no data.")
        rows = list(book[filled[0]].values)
    if not all(_is_constant(cell) for row in rows for cell in row):
        with _opened(path, results=True) as book:
            rows = [tuple(map(_computed, *pair)) for pair in zip(book[filled[0]].rows, rows, strict=True)]
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    return {number: row for number, row in enumerate(texts, 1) if any(row)}, filled


def _opened(path: Path, results: bool) -> closing[Any]:
    """A workbook that shows either its formulas or their saved results."""
    from openpyxl import load_workbook

    book = load_workbook(path, read_only=True, data_only=results)
    for page in book:
        page.reset_dimensions()  # the extent that a sheet declares is often wrong
    return closing(book)


def _is_constant(cell: Any) -> bool:
    return not cell.startswith("=") if isinstance(cell, str) else cell is None or isinstance(cell, int | float)


def _computed(result: Any, formula: Any) -> Any:
    """A formula that was never computed stays as it is written, so that it cannot pass for a blank."""
    return formula if result.value is None and result.data_type == "n" else result.value
