"""A table of coordinates, with or without headings and names, as a `Tour`."""

import re
import unicodedata
from itertools import chain
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.io import cells, margins
from jaxchains.io.bulk import Use
from jaxchains.io.grid import Grid
from jaxchains.io.margins import DEEPEST_HEADER
from jaxchains.io.notation import as_labels
from jaxchains.io.text import up_to_last
from jaxchains.models.tours.tour import MOST_CITIES, Tour

# What a word in a heading may say that its column holds.
_WORDS = {
    "latitude": r"lat|latitud[eo]?|latitudine|breite|breitengrad",
    "longitude": r"lon|lng|long|longitud[eo]?|longitudine|la?e?nge|la?e?ngengrad",
    "x": r"x|x(coord|pos)\w*|(coord|pos)x|east|easting",
    "y": r"y|y(coord|pos)\w*|(coord|pos)y|north|northing",
    "z": r"z|z(coord|pos)\w*|(coord|pos)z",
    "name": r"name|label|city|town|place|nom|nombre|ville|stadt|ort",
    "number": r"id|no|nr|number|index|node|stop",
}
_ADVICE = "Head the coordinates x and y, or latitude and longitude."


def recognises(text: str) -> bool:
    """Whether one of its first lines heads a pair of coordinates."""
    lines = text[: 2**14].split("\n")[:DEEPEST_HEADER]
    return any(_pair(_meanings(line)) for line in lines if not re.match(r"\s*[c#%] ", line))


def problem(text: str) -> Tour:
    """The cities in the order of their rows."""
    lines = text.count("\n")
    if lines > 2 * MOST_CITIES + DEEPEST_HEADER:
        raise ValueError(f"it has {lines:,} lines, and the limit is {MOST_CITIES:,} cities.")
    grid = cells.parse(_uncommented(text.replace("\N{MINUS SIGN}", "-")), uses=_uses)
    headings, body = _split(margins.without_titles(grid))
    meanings = [_meanings(heading) for heading in headings]
    axes = _pair(set().union(*meanings))
    columns = [_only(axis, meanings, headings) for axis in axes] if axes else _unnamed_pair(headings, meanings, body)
    points = body.numbers[:, columns]
    wrong = ~np.isfinite(points)
    if wrong.any():
        body[:, columns].refuse_thousands()
        row, column = np.argwhere(wrong)[0]
        cell = body.row(row)[columns[column]]
        raise ValueError(f"line {body.lines[row]} has {repr(cell) if cell else 'nothing'} where a coordinate belongs.")
    on_earth = "latitude" in axes
    if on_earth and (wrong := (abs(points) > [90, 360]).any(axis=1)).any():
        raise ValueError(f"line {body.lines[wrong][0]} has a latitude or longitude that is out of range for degrees.")
    if not axes and any(headings):
        checks.notify(f"The columns {' and '.join(repr(headings[c]) for c in columns)} are read as x and y. {_ADVICE}")
    elif not axes and (points % 1).any() and 10 < abs(points).max() <= 180 and abs(points).max(axis=0).min() <= 90:
        checks.notify("These points are read as x and y. If they are degrees, head them latitude and longitude.")
    labels = _labels(meanings, body, columns)
    return Tour.from_points(points, metric="great_circle" if on_earth else "euclidean", labels=labels)


def _uses(top: Grid) -> np.ndarray:
    return np.array([Use.NUMBER if _is_axis(heading) else Use.LABEL for heading in _split(top)[0]])


def _is_axis(heading: str) -> bool:
    return bool(_meanings(heading) - {"name", "number"})


def _meanings(heading: str) -> set[str]:
    plain = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower())
    return {meaning for meaning, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)}


def _pair(meanings: set[str]) -> list[str]:
    if {"latitude", "longitude"} <= meanings:
        return ["latitude", "longitude"]
    return [axis for axis in "xyz" if axis in meanings] if {"x", "y"} <= meanings else []


def _uncommented(text: str) -> str:
    """Headings may come after a # sign, as NumPy writes them."""
    cells.notice_commented_rows(text)
    last = re.search(r"(?m)^[ \t]*[#%] *([^,;\t\n].*)\n(?=[^#%\n]*\d)", text) if up_to_last(text, "#%") else None
    is_heading = last and not recognises(text) and _pair(_meanings(last[1]))
    return text[: last.start()] + text[last.start(1) :] if last and is_heading else text


def _split(grid: Grid) -> tuple[list[str], Grid]:
    """A heading for each column, blank if there is none, and the rows of the cities."""
    top = grid[:DEEPEST_HEADER, :]
    rows = top.cells.tolist()
    figures = top.is_number.sum(axis=1)
    if not figures.any():
        raise ValueError("it holds no coordinates. They must be plain numbers, such as decimal degrees.")
    above = range(np.argmax(np.append(figures, 2) > 1))  # the first row with two numbers
    named = [row for row in above if sum(map(_is_axis, rows[row])) > 1]
    first = named[-1] + 1 if named else int(np.argmax(figures > 0))
    if not first and rows[0][-2:] == ["0", "1"]:  # the headings that pandas gives to an array
        if rows[0] == ["", "0", "1"]:
            return ["", "x", "y"], grid[1:, :]
        if len(rows) > 2 and all("." in cell for row in rows[1:] for cell in row[-2:]):
            raise ValueError(f"its first line, 0 and 1, could be headings or a city. {_ADVICE}")
    headings = rows[first - 1] if first else [""] * grid.shape[1]
    body = grid[first:, :]
    if not body.shape[0]:
        raise ValueError("it has headings and no cities.")
    beyond = margins.unheaded(headings, body)
    filled = ~beyond.is_blank
    if filled[:, :1].sum() == filled.sum() == len(filled) and (body.is_text[:, 0].all() or _counts(body, 0)):
        return ["", *headings[:-1]], body  # R gives the names of the rows no heading
    margins.refuse_overflow(beyond)
    return headings, body


def _counts(body: Grid, column: int) -> bool:
    """Whether a column numbers the rows."""
    return margins.is_numbering(np.sort(body.numbers[:, column]))


def _only(axis: str, meanings: list[set[str]], headings: list[str]) -> int:
    rivals = [column for column, meaning in enumerate(meanings) if axis in meaning]
    if len(rivals) > 1:
        raise ValueError(f"both {headings[rivals[0]]!r} and {headings[rivals[1]]!r} could be {axis}. Rename one.")
    if {"x", "y"} <= meanings[rivals[0]] or {"latitude", "longitude"} <= meanings[rivals[0]]:
        raise ValueError(f"{headings[rivals[0]]!r} heads a single column. Give each coordinate a column of its own.")
    return rivals[0]


def _unnamed_pair(headings: list[str], meanings: list[set[str]], body: Grid) -> list[int]:
    """The two columns of numbers that are left once row numbers and names are set aside."""
    if any(meaning & {"latitude", "longitude"} for meaning in meanings):
        raise ValueError(f"only one of its headings, {', '.join(filter(None, headings))}, is known. {_ADVICE}")
    for row, column in np.argwhere(body.is_text):
        cell = body.cells[row, column]
        if re.fullmatch(r"[-+\d.,\s°]*\d[-+\d.,\s°'\"]*[NSEW]?", cell):
            raise ValueError(f"line {body.lines[row]} has {cell!r}, which is neither a name nor a plain number.")
    numeric = np.flatnonzero(2 * np.isnan(body.numbers).sum(axis=0) <= body.shape[0]).tolist()
    columns = [column for column in numeric if not meanings[column] & {"name", "number"}]
    if len(columns) == 3 and _counts(body, columns[0]):
        columns = columns[1:]
    if len(columns) != 2:
        raise ValueError(f"it has {len(columns)} column(s) of numbers, and needs two. {_ADVICE}")
    if not any(headings) and (stray := body[:, columns[1] + 1 :].is_number.any(axis=1)).any():
        raise ValueError(f"line {body.lines[stray][0]} has more numbers than the others.")
    return columns


def _labels(meanings: list[set[str]], body: Grid, coordinates: list[int]) -> list[Any] | None:
    """From a column headed as names, or else the first of varied text, or else one of row numbers."""
    others = [
        column for column in range(body.shape[1]) if column not in coordinates and not body.only(column).is_blank.all()
    ]
    candidates = chain(
        (column for column in others if "name" in meanings[column]),
        (column for column in others if 2 * len(set(body.codes[body.is_text[:, column], column])) > body.shape[0]),
        (column for column in others if "number" in meanings[column] or _counts(body, column)),
    )
    if any(re.fullmatch(r"(?i)totals?|sum|mean|average", cell) for cell in body.row(-1)):
        raise ValueError(f"line {body.lines[-1]} looks like a total and not a city. Remove it.")
    return next((as_labels(body.column(column)) for column in candidates), None)
