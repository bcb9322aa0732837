"""How numbers and labels are written in a cell."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

EXACT_INTEGERS = 2**53
GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # as 1,200 is, whose mark may be for thousands or decimals
_NUMERAL = re.compile(r"[-+]?([.,]?\d|inf)", re.IGNORECASE)
_RATIO = re.compile(r"(\d{1,15})/([1-9]\d{0,14})")


def as_labels(cells: Iterable[str]) -> list[Any]:
    """Names from a file: integers if all are written as such, and otherwise text."""
    names = list(cells)
    try:
        return list(map(_integer, names))
    except ValueError:
        return names


def _integer(name: str) -> int:
    # NumPy writes whole numbers as 1.000000000000000000e+00.
    if "e+" in name.lower() and abs(value := float(name)) < EXACT_INTEGERS and value.is_integer():
        return int(value)
    plain = name.removesuffix(".0")
    number = int(plain)
    if str(number) != plain:
        raise ValueError(f"{name!r} is not how {number} is written.")
    return number


def as_texts(numbers: np.ndarray) -> np.ndarray:
    """The shortest spelling of each number."""
    return np.array([repr(number).removesuffix(".0") for number in numbers.tolist()], object)


def as_numbers(texts: np.ndarray, mark: str) -> np.ndarray:
    """NaN for a text that is no number. Infinity where a mark may be for thousands, as no number shows otherwise.

    That is `mark`, or the other one if this is shown to be decimal.
    """
    numbers = np.fromiter(map(_number, texts), float)
    finite = np.flatnonzero(np.isfinite(numbers)).tolist()
    for one in (mark, ".,".replace(mark, "")):
        marked = [place for place in finite if one in texts[place]]
        if all(map(GROUPED.fullmatch, texts[marked])):
            numbers[marked] = np.inf
            break
    return numbers


def _number(cell: str) -> float:
    if not _NUMERAL.match(cell) or "_" in cell:
        return np.nan
    try:
        value = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        ratio = _RATIO.fullmatch(cell)
        return int(ratio[1]) / int(ratio[2]) if ratio and int(ratio[1]) <= int(ratio[2]) else np.nan
    return value / 100 if cell.endswith("%") else value
