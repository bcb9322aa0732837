"""TSPLIB's files (Reinelt, 1991): problems and tours."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxchains.checks import FilePath
from jaxchains.io import bulk
from jaxchains.io.text import NUMBER, faulty_line, read_text, reading, write_text
from jaxchains.models.tours.distances import METRICS
from jaxchains.models.tours.tour import MOST_CITIES, MOST_IN_A_MATRIX, Tour

_KEYWORD = re.compile(r"\n[ \t]*+(?:([A-Z_]+_SECTION|EOF)\b[ \t]*:?|([A-Z_]+)[ \t]*:(.*))", re.IGNORECASE)
_SIGN = re.compile(r"^[ \t]*(?:DIMENSION[ \t]*:|(?:NODE_COORD|EDGE_WEIGHT|TOUR)_SECTION)", re.MULTILINE | re.IGNORECASE)
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION")
_WEIGHT_TYPES = (*filter(str.isupper, METRICS), "EXPLICIT")

# Which cells of the matrix are listed, row by row. A triangle by columns is the other triangle by rows.
_FORMATS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "FULL_MATRIX": np.asarray,
    **dict.fromkeys(("UPPER_ROW", "LOWER_COL"), partial(np.triu, k=1)),
    **dict.fromkeys(("LOWER_ROW", "UPPER_COL"), partial(np.tril, k=-1)),
    **dict.fromkeys(("UPPER_DIAG_ROW", "LOWER_DIAG_COL"), np.triu),
    **dict.fromkeys(("LOWER_DIAG_ROW", "UPPER_DIAG_COL"), np.tril),
}


def recognises(text: str) -> bool:
    """Whether it has one of the format's main keywords near its top."""
    return bool(_SIGN.search(text, 0, 2**14))


class _Document:
    """The values of a file's keywords, and the text of its sections."""

    def __init__(self, text: str) -> None:
        self._values: dict[str, str] = {}
        self.sections: dict[str, tuple[int, str]] = {}  # each with the number of its first line
        text = "\n" + text
        marks = list(_KEYWORD.finditer(text))
        for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(text)], strict=False):
            name = (mark[1] or mark[2]).upper()
            if name == "EOF":
                break
            if name != "COMMENT" and (name in self._values or name in self.sections):
                raise ValueError(f"it has {name} twice.")
            if mark[1]:
                self.sections[name] = text.count("\n", 0, mark.end()), text[mark.end() : end]
            else:
                self._values[name] = "".join(mark[3].upper().split()[:1])

    def __contains__(self, keyword: str) -> bool:
        return keyword in self._values

    def choice(self, keyword: str, supported: Any, default: str | None = None) -> str:
        value = self._values.get(keyword, default)
        if value not in supported:
            fault = f"it has no {keyword}" if value is None else f"{keyword} {value} is not supported"
            raise ValueError(f"{fault}. Give one of {', '.join(supported)}.")
        return str(value)

    def dimension(self, most: int) -> int:
        value = self._values.get("DIMENSION", "missing")
        if not (value.isdecimal() and 1 <= int(value) <= most):
            raise ValueError(f"its DIMENSION is {value}, and must be from 1 to {most:,} cities.")
        return int(value)

    def numbers(self, section: str, count: int | None = None) -> np.ndarray:
        if section not in self.sections:
            raise ValueError(f"it has no {section}.")
        first, body = self.sections[section]
        try:
            values = bulk.figures(body.replace(" ", "\n").replace("\t", "\n")).ravel()  # lines may break anywhere
        except ValueError:
            number, line = faulty_line(body, rf"({NUMBER}(\s+|$))*+", first)
            raise ValueError(f"line {number} is {line[:60]!r}, where {section} needs numbers.") from None
        if count is not None and len(values) != count:
            raise ValueError(f"its {section} has {len(values):,} numbers, and its DIMENSION calls for {count:,}.")
        return values

    def points(self, section: str, cities: int) -> np.ndarray:
        table = self.numbers(section, 3 * cities).reshape(cities, 3)
        return table[np.argsort(_from_zero(table[:, 0], section)), 1:]


def _from_zero(nodes: np.ndarray, section: str) -> np.ndarray:
    """Node numbers as positions. They count from 1, or in some published files from 0."""
    first = int(0 not in nodes)
    absent = np.setdiff1d(np.arange(len(nodes)) + first, nodes)
    if len(absent):
        raise ValueError(f"its {section} lacks node {absent[0]}.")
    return nodes.astype(np.int32) - first


def problem(text: str) -> Tour:
    """The cities are labelled from 1."""
    document = _Document(text)
    if "TOUR_SECTION" in document.sections:
        raise ValueError("it holds a tour and not a problem. read_tour reads it.")
    document.choice("TYPE", ("TSP", "ATSP"), default="TSP")
    metric = document.choice("EDGE_WEIGHT_TYPE", _WEIGHT_TYPES)
    unsupported = [section for section in document.sections if section not in _SECTIONS]
    if unsupported:
        raise ValueError(f"{unsupported[0]} is not supported.")
    n = document.dimension(MOST_IN_A_MATRIX if metric == "EXPLICIT" else MOST_CITIES)
    labels = range(1, n + 1)
    if metric != "EXPLICIT":
        document.choice("NODE_COORD_TYPE", ("TWOD_COORDS",), default="TWOD_COORDS")
        return Tour.from_points(document.points("NODE_COORD_SECTION", n), metric=metric, labels=labels)
    listed = _FORMATS[document.choice("EDGE_WEIGHT_FORMAT", _FORMATS)](np.ones((n, n), bool))
    matrix = np.zeros((n, n))
    matrix[listed] = document.numbers("EDGE_WEIGHT_SECTION", int(listed.sum()))
    drawn = [section for section in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if section in document.sections]
    points = document.points(drawn[0], n) if drawn else None
    return Tour(np.where(listed, matrix, matrix.T), labels=labels, points=points)


def read_tour(path: FilePath) -> np.ndarray:
    """The tour in a TSPLIB `.tour` file, gzipped or not, with the cities numbered from 0 and city 0 first."""
    with reading(Path(path)):
        document = _Document(read_text(Path(path)))
        listed = document.numbers("TOUR_SECTION")
        nodes, *others = np.split(listed, np.flatnonzero(listed == -1)[:1])
        if others and (others[0] != -1).any():
            raise ValueError("several tours in one file are not supported.")
        if not len(nodes) or ("DIMENSION" in document and len(nodes) != document.dimension(MOST_CITIES)):
            raise ValueError(f"its TOUR_SECTION has {len(nodes):,} cities, which is not its DIMENSION.")
        order = _from_zero(nodes, "TOUR_SECTION")
    return np.roll(order, -order.argmin())


def write_tour(path: FilePath, order: Any) -> None:
    """Write cities that are numbered from 0, such as the `state` of a result, as a TSPLIB `.tour` file."""
    order = np.asarray(order)
    if order.ndim != 1 or not order.size or not np.array_equal(np.sort(order), np.arange(order.size)):
        raise ValueError(f"A tour holds each of the cities 0 to n - 1 once, and this is {order}.")
    name = " ".join(Path(path).name.split())
    head = f"NAME : {name}", "TYPE : TOUR", f"DIMENSION : {len(order)}", "TOUR_SECTION"
    lines = *head, *(order.astype(int) + 1).tolist(), -1, "EOF"
    write_text(Path(path), "".join(f"{line}\n" for line in lines))
