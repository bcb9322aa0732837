"""Files that declare an array's shape: Matrix Market and NumPy's .npy."""

import io
import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from jaxchains.finite.matrices import Matrix
from jaxchains.io.grid import Block, Grid, require_size
from jaxchains.io.notation import EXACT_INTEGERS

MOST_STATES = 10**8
_MOST_UNMENTIONED = 10**6
_PLAIN = b"0123456789.eE+- \t\n"
_SECOND_LINE = re.compile(rb".*\s+(.*)")


def is_matrix_market(text: str) -> bool:
    """Whether it begins with that format's banner."""
    return text[:1000].lstrip().lower().startswith("%%matrixmarket")


def matrix_market(text: str) -> tuple[Matrix, bool, bool]:
    """The matrix, whether it is only a pattern, and whether it is declared symmetric."""
    from scipy.io import mminfo, mmread

    ending = "" if text.endswith("\n") else "\n"
    data = (text.lstrip() + ending).encode()
    rows, columns, stored, layout, field, symmetry = mminfo(io.BytesIO(data))
    # Checked before any memory is set aside for what the header declares.
    if max(rows, columns) > min(MOST_STATES, 2 * stored + _MOST_UNMENTIONED) or stored > 2 * len(data):
        raise ValueError(
            f"it declares {rows:,} x {columns:,} with {stored:,} entries, in {len(data):,} bytes. The limit is "
            f"{MOST_STATES:,} states, of which {_MOST_UNMENTIONED:,} may have no entry."
        )
    if field == "complex":
        raise ValueError("its entries are complex numbers.")
    # SciPy stops at a character that it does not expect: it takes 1,5 for 1, and so it does 1e5 among integers.
    start = len(re.findall(rb"\A(?:%.*\s*+)*+", data)[0])
    in_comments = len(data[:start].translate(None, _PLAIN))
    stray = data.translate(None, _PLAIN)[in_comments : in_comments + 1]
    if stray:
        line = data.count(b"\n", 0, data.find(stray, start)) + text.count("\n", 0, text.index("%")) + 1
        raise ValueError(f"line {line} holds something other than plain numbers, such as 0.25 or 1e-5.")
    if field == "integer" and any(data.find(sign, start) >= 0 for sign in b".eE"):
        data = re.sub(rb"(?i)integer", b"real", data, count=1)
    if layout == "array" and symmetry != "general":
        _check_triangle_length(data[start:], rows, symmetry)
    _check_entry_width(data, start, layout, field)
    matrix = mmread(io.BytesIO(data), spmatrix=False)
    if layout == "coordinate" and symmetry != "general":
        mirrored = matrix.nnz
        matrix = matrix.tocsr()
        if matrix.nnz < mirrored:  # some entries fell in one place
            _refuse_both_triangles(data, symmetry)
    return matrix, field == "pattern", symmetry != "general"


def _check_triangle_length(body: bytes, rows: int, symmetry: str) -> None:
    """SciPy fills a short triangle with zeros."""
    side = rows - 1 if symmetry == "skew-symmetric" else rows
    wanted = side * (side + 1) // 2
    written = np.frombuffer(body, np.uint8) > ord(" ")
    found = np.count_nonzero(written[:-1] > written[1:]) - 2  # after the two sizes
    if found != wanted:
        raise ValueError(f"it has {found:,} numbers, and a {symmetry} array lists one triangle, which has {wanted:,}.")


def _check_entry_width(data: bytes, start: int, layout: str, field: str) -> None:
    """SciPy passes over further columns, such as weights in a file that is declared a pattern."""
    indices = 2 if layout == "coordinate" else 0
    wanted = indices if field == "pattern" else indices + 1
    entry = _SECOND_LINE.match(data, start)
    if entry and len(entry[1].split()) > wanted:
        line = entry[1][:40].decode()
        raise ValueError(f"it is declared {layout} {field}, so a line has {wanted} number(s), not {line!r}.")


def _refuse_both_triangles(data: bytes, symmetry: str) -> None:
    """An entry stands for its mirror image too, so a pair that is listed both ways would count twice."""
    from scipy.io import mmread
    from scipy.sparse import tril, triu

    listed = mmread(io.BytesIO(re.sub(b"(?i)" + symmetry.encode(), b"general", data, count=1)), spmatrix=False) != 0
    rows, columns = tril(listed, -1).multiply(triu(listed, 1).T).nonzero()
    if len(rows):
        row, column = rows[0] + 1, columns[0] + 1
        raise ValueError(
            f"it is declared {symmetry} and lists both triangles, as in the entries {row} {column} and {column} {row}. "
            f"Keep one triangle, or change {symmetry} to general in its first line."
        )


def read_npy(path: Path) -> np.ndarray:
    """An array of one or two axes. It is mapped, so a header that declares more than there is costs nothing."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TokenError) as error:
        raise ValueError(f"it is not a .npy array of numbers or text, with as many as it declares ({error}).") from None
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufUS":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}, not a matrix, a list of edges or a sequence of states."
        )
    require_size(len(array), array.size // len(array))
    return np.asarray(array).reshape(len(array), -1)


def as_grid(array: np.ndarray) -> Grid:
    """The cells of an array of two axes. Integers that a float would round are kept as text."""
    if array.dtype.kind not in "US":
        numbers = array.astype(float, order="F")
        if not ((numbers >= EXACT_INTEGERS) | (numbers <= -EXACT_INTEGERS)).any():
            return Grid.of_numbers(numbers)
    return Grid.of([Block.of_rows(array.astype(str).tolist(), array.shape[1])]).without_blank_rows()
