"""The reader `read_problem`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains.checks import FilePath
from jaxchains.io import bulk, coordinates, tsplib
from jaxchains.io.text import NUMBER, faulty_line, filled_lines, format_suffix, read_text, reading, without_comments
from jaxchains.models.images.posterior import NoisyImage
from jaxchains.models.spins.ising import Ising
from jaxchains.models.tours.tour import Tour

KINDS = ("maxcut", "qubo", "sparse", "tsplib", "points")
MOST_VARIABLES = 10**7
_ENDS = r"\d+[ \t,]+\d+"
_COMMENT = re.compile(r"c(?![a-z])|[#%]", re.IGNORECASE)


def read_problem(path: FilePath, *, kind: str | None = None) -> Ising | Tour:
    """Read a Max-Cut, QUBO or travelling salesman instance from UTF-8 text, gzipped or not, or a noisy PNG image.

    Args:
        path: The file.
        kind: `"maxcut"` for a line `n m` and then m edges `i j weight`, numbered from 1; `"sparse"` for
            Biq Mac's QUBO in that layout; `"qubo"` for qbsolv's format; `"tsplib"`; `"points"` for a table of
            coordinates. By default the contents and the last suffix decide, and anything else is Max-Cut.
    """
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    path = Path(path)
    if path.suffix.lower() == ".png":
        return NoisyImage.from_png(path)
    with reading(path):
        text = read_text(path)
        suffix = format_suffix(path)
        if kind == "tsplib" or (kind is None and tsplib.recognises(text)):
            return tsplib.problem(text)
        body = without_comments(text, "cC#%", _COMMENT.match)
        like_points = kind is None and not _begins_with_counts(body)
        if kind == "points" or (like_points and (suffix in (".csv", ".tsv", ".tsp") or coordinates.recognises(text))):
            return coordinates.problem(text)
        return _spins(body, kind, suffix)


def _begins_with_counts(text: str) -> bool:
    """Whether the first line gives the numbers of nodes and of the entries that follow."""
    counts = re.match(r"\s*\d+[ \t,]+(\d+)[ \t,]*\n\s*(\d+[ \t,]+\d+[ \t,]+\S)?", text)
    return bool(counts and (counts[2] or int(counts[1]) + 1 == len(re.findall(r"\S.*", text))))


def _spins(text: str, kind: str | None, suffix: str) -> Ising:
    header = re.search(r"\S.*", text)
    if header is None:
        raise ValueError("it holds no data.")
    line = text.count("\n", 0, header.start()) + 1
    words = header[0].lower().replace(",", " ").split()
    body = "\n" * (line - 1) + text[header.end() :]
    if kind == "qubo" or (kind is None and words[0] == "p"):
        if len(words) != 6 or words[:2] != ["p", "qubo"] or not "".join(words[3:]).isdigit():
            raise ValueError(f"line {line} must be `p qubo 0 variables diagonals couplers`, not {header[0]!r}.")
        return Ising.from_qubo(_entries(body, int(words[3]), int(words[4]) + int(words[5]), first=0).tocsr())
    if len(words) != 2 or not "".join(words).isdigit():
        raise ValueError(
            f"line {line} must give the numbers of nodes and of entries, not {header[0]!r}. "
            'For coordinates, pass kind="points".'
        )
    matrix = _entries(body, int(words[0]), int(words[1]), first=1)
    return _from_triples(matrix, kind or ("sparse" if suffix == ".sparse" else None))


def _from_triples(matrix: Any, kind: str | None) -> Ising:
    from scipy.sparse import diags_array

    triangular = (matrix.row <= matrix.col).all()
    matrix = matrix.tocsr()
    labels = range(1, matrix.shape[0] + 1)
    diagonal = matrix.diagonal()
    if kind is None and diagonal.any():
        raise ValueError(
            f'node {np.flatnonzero(diagonal)[0] + 1} has an entry with itself. Pass kind="sparse" if this is a QUBO, '
            'or kind="maxcut" to ignore such loops.'
        )
    if triangular and kind != "sparse":
        return Ising.from_maxcut(matrix, labels=labels)
    # A pair that is listed equally both ways is one pair.
    listed_twice = abs(matrix - matrix.T).max() == 0
    symmetric = matrix if listed_twice else matrix + matrix.T - diags_array(diagonal)
    return (Ising.from_qubo if kind == "sparse" else Ising.from_maxcut)(symmetric, labels=labels)


def _entries(body: str, variables: int, count: int, first: int) -> Any:
    """The sparse matrix of the lines `i j value`."""
    from scipy.sparse import coo_array

    if not 1 <= variables <= MOST_VARIABLES:
        raise ValueError(f"it declares {variables:,} variables, and the limit is 1 to {MOST_VARIABLES:,}.")
    try:
        table = bulk.figures((re.sub(r"#.*", "", body) if "#" in body else body).replace(",", " "))
    except ValueError:
        entry = _ENDS if re.match(rf"\s*{_ENDS}[ \t]*\n", body) else rf"{_ENDS}[ \t,]+{NUMBER}"
        raise _not_an_entry(faulty_line(body, entry), variables, first) from None
    if table.shape[1] == 2 or not len(table):
        table = np.column_stack([table, np.ones((len(table), 3 - table.shape[1]))])
    ends = table[:, :2] - first
    wrong = ((ends < 0) | (ends >= variables) | (ends > np.floor(ends))).any(axis=1) | ~np.isfinite(table).all(axis=1)
    if wrong.any() or table.shape[1] != 3:
        raise _not_an_entry(filled_lines(body)[wrong.argmax()], variables, first)
    if len(table) != count:
        raise ValueError(f"it declares {count:,} entries and has {len(table):,}. It may have been cut short.")
    return coo_array((table[:, 2], tuple(ends.astype(np.int64).T)), shape=(variables, variables))


def _not_an_entry(numbered: tuple[int, str], variables: int, first: int) -> ValueError:
    number, line = numbered
    last = variables - 1 + first
    return ValueError(f"line {number} is {line!r}, not `i j value` with i and j from {first} to {last}.")
