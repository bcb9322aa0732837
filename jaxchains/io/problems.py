"""The reader `read_problem`."""

import io
import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains.io import cells, coordinates, tsplib
from jaxchains.models.images.posterior import NoisyImage
from jaxchains.models.spins.ising import Ising
from jaxchains.models.tours.tour import Tour

KINDS = ("maxcut", "qubo", "sparse", "tsplib", "points")
MOST_VARIABLES = 10**7
_COMMENT = re.compile(r"(?im)^[ \t]*(?:c(?![a-z])|[#%]).*")


def read_problem(path: str | PathLike[str], *, kind: str | None = None) -> Ising | Tour:
    """Read a Max-Cut, QUBO or travelling salesman instance from UTF-8 text, gzipped or not, or a noisy PNG image.

    Args:
        path: The file.
        kind: `"maxcut"` for a line `n m` and then m edges `i j weight`, numbered from 1; `"sparse"` for
            Biq Mac's QUBO in that layout; `"qubo"` for qbsolv's format; `"tsplib"`; `"points"` for a table of
            coordinates. By default the contents and the suffix decide, and anything else is Max-Cut.
    """
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    path = Path(path)
    if path.suffix.lower() == ".png":
        return NoisyImage.from_png(path)
    try:
        text, suffixes = cells.read_text(path), {suffix.lower() for suffix in path.suffixes}
        kind = kind or _kind_of(text, suffixes)
        if kind == "tsplib":
            return tsplib.problem(text)
        return coordinates.problem(text) if kind == "points" else _spins(text, kind, suffixes)
    except ValueError as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None


def _kind_of(text: str, suffixes: set[str]) -> str | None:
    """None leaves it to the reader of spins."""
    if tsplib.recognises(text):
        return "tsplib"
    counts = re.match(r"\s*\d+[ \t,]+(\d+)[ \t,]*\n\s*(\d+[ \t,]+\d+[ \t,]+\S)?", body := _COMMENT.sub("", text))
    if counts and (counts[2] or int(counts[1]) + 1 == len(re.findall(r"\S.*", body))):
        return None
    return "points" if suffixes & {".csv", ".tsv", ".tsp"} or coordinates.recognises(text) else None


def _spins(text: str, kind: str | None, suffixes: set[str]) -> Ising:
    text = _COMMENT.sub("", text)
    header = re.search(r"\S.*", text)
    if header is None:
        raise ValueError("it holds no data.")
    line, words = text.count("\n", 0, header.start()) + 1, header[0].lower().replace(",", " ").split()
    body = "\n" * (line - 1) + text[header.end() :]
    if kind == "qubo" or (kind is None and words[0] == "p"):
        if len(words) != 6 or words[:2] != ["p", "qubo"] or not "".join(words[3:]).isdigit():
            raise ValueError(f"line {line} must be `p qubo 0 variables diagonals couplers`, not {header[0]!r}.")
        return Ising.from_qubo(_entries(body, int(words[3]), int(words[4]) + int(words[5]), first=0))
    if len(words) != 2 or not "".join(words).isdigit():
        raise ValueError(
            f"line {line} must give the numbers of nodes and of entries, not {header[0]!r}. "
            'For coordinates, pass kind="points".'
        )
    matrix = _entries(body, int(words[0]), int(words[1]), first=1)
    return _from_triples(matrix, kind or ("sparse" if ".sparse" in suffixes else None))


def _from_triples(matrix: Any, kind: str | None) -> Ising:
    from scipy.sparse import diags_array

    labels, diagonal = range(1, matrix.shape[0] + 1), matrix.diagonal()
    if kind is None and diagonal.any():
        raise ValueError(
            f'node {np.flatnonzero(diagonal)[0] + 1} has an entry with itself. Pass kind="sparse" if this is a QUBO, '
            'or kind="maxcut" to ignore such loops.'
        )
    # A pair that is listed equally both ways is one pair.
    listed_twice = abs(matrix - matrix.T).max() == 0
    symmetric = matrix if listed_twice else matrix + matrix.T - diags_array(diagonal)
    return (
        Ising.from_qubo(symmetric, labels=labels) if kind == "sparse" else Ising.from_maxcut(symmetric, labels=labels)
    )


def _entries(body: str, variables: int, count: int, first: int) -> Any:
    """The sparse matrix of the lines `i j value`."""
    from scipy.sparse import csr_array

    if not 1 <= variables <= MOST_VARIABLES:
        raise ValueError(f"it declares {variables:,} variables, and the limit is 1 to {MOST_VARIABLES:,}.")
    try:
        table = np.loadtxt(io.StringIO(body.replace(",", " ")), ndmin=2) if body.strip() else np.zeros((0, 3))
        if table.shape[1] == 2:
            table = np.column_stack([table, np.ones(len(table))])
        ends = table[:, :2] - first
        wrong = ((ends < 0) | (ends >= variables) | (ends % 1 != 0)).any(axis=1) | ~np.isfinite(table).all(axis=1)
        fault = int(wrong.argmax()) if wrong.any() else 0 if table.shape[1] != 3 else None
    except ValueError:
        fault = -1
    if fault is not None:
        raise ValueError(
            f"{_faulty_line(body, fault)}, not `i j value` with i and j from {first} to {variables - 1 + first}."
        )
    if len(table) != count:
        raise ValueError(f"it declares {count:,} entries and has {len(table):,}. It may have been cut short.")
    return csr_array((table[:, 2], tuple(ends.astype(np.int64).T)), shape=(variables, variables))


def _faulty_line(body: str, entry: int) -> str:
    """Names the line of an entry, or with -1 the first that is not three numbers."""
    lines = [(number, line.strip()) for number, line in enumerate(body.split("\n"), 1) if line.strip()]
    triple = re.compile(r"\d+[\s,]+\d+[\s,]+[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
    number, line = (
        lines[entry] if entry >= 0 else next((one for one in lines if not triple.fullmatch(one[1])), lines[0])
    )
    return f"line {number} is {line!r}"
