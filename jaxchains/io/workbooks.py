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
from jaxchains.io.cells import without_titles
from jaxchains.io.grid import Grid, require_size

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
    require_size(len(rows), width := max(map(len, rows.values())))
    cells = np.array([row + [""] * (width - len(row)) for row in rows.values()], object)
    return without_titles(replace(Grid.of_text(cells), lines=np.array(list(rows))).without_blank_rows())


def _rows(path: Path, sheet: str | None) -> tuple[dict[int, list[str]], list[str]]:
    """The chosen sheet's filled rows by number, and the names of the sheets that could have been chosen."""
    from openpyxl import load_workbook

    with (
        closing(load_workbook(path, read_only=True, data_only=True)) as results,
        closing(load_workbook(path, read_only=True)) as formulas,
    ):
        for page in results.worksheets + formulas.worksheets:
            page.reset_dimensions()  # the extent that a sheet declares is often wrong
        if sheet is not None and sheet not in results.sheetnames:
            raise ValueError(f"it has no sheet {sheet!r}. Its sheets are {listing(results.sheetnames)}.")
        offered = [page for page in formulas.worksheets if page.title == sheet or (not sheet and _is_shown(page))]
        filled = [page.title for page in offered if any(cell is not None for row in page.values for cell in row)]
        if not filled:
            raise ValueError("it holds no data.")
        pairs = zip(results[filled[0]].rows, formulas[filled[0]].values, strict=True)
        rows = {number: list(map(_text, *pair)) for number, pair in enumerate(pairs, 1)}
    return {number: row for number, row in rows.items() if any(row)}, filled


def _is_shown(page: Any) -> bool:
    return page.sheet_state == "visible"


def _text(result: Any, formula: Any) -> str:
    """A formula that was never computed stays as it is written, so that it cannot pass for a blank."""
    value = formula if result.value is None and result.data_type == "n" else result.value
    return "" if value is None else str(value)
