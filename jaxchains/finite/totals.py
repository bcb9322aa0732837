"""Telling a table's margins from its states, as `pandas.crosstab` and `pivot_table` add them under any name.

The numbers decide, since a state may be called All. The name counts only where they could agree by chance.
"""

import math
import re
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxchains.finite.matrices import Matrix, row_sums

ROUNDING = 0.02 + 1e-12  # by which the sum of published figures may be off
# These head totals, unless the numbers say otherwise: Sum may be summer.
PERHAPS_TOTAL = re.compile(r"$|(grand |row |column )?tot|sum|som|all|overall|margin|(ins)?gesamt", re.IGNORECASE)
_USUAL = {"all", "overall", "sum", "total", "totals", "grand total"}
_FEW = 5  # a table of fewer transitions may add up by chance


class Margins(NamedTuple):
    """The positions of the `row` and the `column` that are margins, if any, and what to tell the user."""

    row: int | None = None
    column: int | None = None
    notice: str = ""

    def any(self) -> bool:
        return self.row is not None or self.column is not None

    def others(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Which rows and which columns to keep."""
        return np.arange(shape[0]) != self.row, np.arange(shape[1]) != self.column


def margins(values: np.ndarray, down: Iterable[Hashable], across: Iterable[Hashable]) -> Margins:
    """The margins of a table of finite numbers, whose rows and columns have these names."""
    if min(values.shape) < 2 or max(values.shape) < 3:
        return Margins()
    values = np.asarray(values, float)
    rows = list(map(_as_text, down))
    columns = list(map(_as_text, across))
    # Sorting a table moves its totals, which still cross at the largest number.
    row, column = divmod(int(values.argmax()), len(columns))
    named = _is_named(columns[column]) and (rows[row] == columns[column] or rows[row] not in columns)
    if named and not is_stochastic(values) and _are_sums(np.roll(values, (-1 - row, -1 - column), (0, 1))):
        return Margins(row, column)
    if rows[-1] == columns[-1]:
        return _both(values, rows[-1])
    if set(rows[:-1]) & set(columns[:-1]):
        return _one_side(values, rows, columns)
    return Margins()


def is_usual(name: str) -> bool:
    """Whether totals commonly go by this name."""
    return name.casefold() in _USUAL


def is_stochastic(weights: Matrix, share: float = 1) -> bool:
    """Whether at least this share of the rows that hold anything sum to 1, or as many to 100."""
    sums = row_sums(weights)
    sums = sums[sums != 0]
    return len(sums) > 0 and any(np.mean(abs(sums / scale - 1) <= ROUNDING) >= share for scale in (1, 100))


def adds_up(values: np.ndarray) -> bool:
    """Whether the last column is the sum of the others, as nearly as published figures would be."""
    totals = values[:, -1]
    sums = values[:, :-1].sum(axis=1)
    rounded = _has_fractions(values) or (totals == 100).all()
    slack = ROUNDING * totals if rounded else 0
    return bool(totals.any() and (abs(sums - totals) <= slack).all())


def cannot_be_totals(values: np.ndarray) -> bool:
    """Whether the last row and column are no totals, even with a misprint or with some category left out."""
    sums = values[:, :-1].sum(axis=1)
    if is_stochastic(values[:-1, :-1]) or not (values[:-1, -1].any() and values[-1].any()):
        return False  # they may be sample sizes, or have been left blank
    mostly_off = np.isclose(values[:, -1], sums, rtol=0.1).mean() < 0.5
    too_small = (values[:, -1] < 0.9 * sums).any() or (values[-1] < 0.9 * values[:-1].sum(axis=0)).any()
    return bool(mostly_off and too_small)


def _one_side(values: np.ndarray, rows: list[str], columns: list[str]) -> Margins:
    """For a last row that has no column, or a last column that has no row."""
    if rows[-1] not in columns and _may_be_pooled(values):
        if is_usual(rows[-1]) or _comes_from_counts(values):
            return Margins(row=len(rows) - 1, notice=_left_out("row", rows[-1]))
        return _in_doubt("row", rows[-1])
    if columns[-1] not in rows and not is_stochastic(values):
        named = is_usual(columns[-1])
        pooled = _may_be_pooled(values.T) and (named or _comes_from_counts(values.T))
        if pooled or (named and adds_up(values)):
            return Margins(column=len(columns) - 1, notice=_left_out("column", columns[-1]))
    return Margins()


def _both(values: np.ndarray, name: str) -> Margins:
    """For a last row and a last column of one name."""
    if is_stochastic(values):
        return Margins()
    if _are_sums(values):
        certain = _is_named(name) or not _could_be_chance(values, name)
    elif is_usual(name) and all((side[:, -1] >= side[:, :-1].sum(axis=1)).all() for side in (values, values.T)):
        certain = False  # perhaps the totals of a larger table
    elif not (_lies_between(values) and _lies_between(values.T)):
        return Margins()
    elif _are_means(values):
        certain = is_usual(name) or (_has_fractions(values[-1]) and not _could_be_chance(values, name))
    elif is_usual(name) and _has_fractions(values):
        # Rows that were divided by their totals; or else medians, or means over records that the table does not show.
        certain = adds_up(values)
    else:
        return Margins()
    if not certain:
        return _in_doubt("row and column", name)
    rows, columns = values.shape
    return Margins(rows - 1, columns - 1, "" if _is_named(name) else _left_out("row and column", name))


def _are_sums(values: np.ndarray) -> bool:
    """Whether both add up the other cells, to within the rounding of each."""
    grand_total = values[-1, -1]
    if not grand_total or not math.isclose(values[:-1, :-1].sum(), grand_total, rel_tol=0.2):
        return False
    unit = _last_place(values)
    least = ROUNDING if unit else 1e-6
    slack = np.clip(unit / 2 * max(values.shape), least * grand_total, 0.1 * grand_total)
    return all((abs(side[:, :-1].sum(axis=1) - side[:, -1]) <= slack).all() for side in (values, values.T))


def _last_place(values: np.ndarray) -> float:
    """The unit to which these may have been rounded. Whole numbers are exact, unless they are per cent."""
    if not _has_fractions(values):
        return 1 if values[-1, -1] == 100 else 0
    return next((0.1**digits for digits in range(1, 7) if np.allclose(values.round(digits), values, atol=0)), 0)


def _are_means(values: np.ndarray) -> bool:
    """Whether both hold the means of the other cells, or of those that are not empty."""
    inner = values[:-1, :-1]
    if inner.min() == inner.max():
        return False
    for counted in (np.ones(inner.shape, bool), inner != 0):
        means = [inner.sum(axis) / np.maximum(counted.sum(axis), 1) for axis in (0, 1, None)]
        if all(map(np.allclose, means, (values[-1, :-1], values[:-1, -1], values[-1, -1]))):
            return True
    return False


def _could_be_chance(values: np.ndarray, name: str) -> bool:
    """Few counts may agree, and so may rows that are all in one proportion. No margin is named by a number."""
    few = values.max() < _FEW and not _has_fractions(values)
    proportional = np.allclose(values, np.outer(values[:, -1] / values[-1, -1], values[-1]), atol=0)
    return few or proportional or name.isdigit()


def _may_be_pooled(values: np.ndarray) -> bool:
    """Whether the last row could be the law of all the transitions together, under rows that were normalised."""
    return is_stochastic(values) and _lies_between(values)


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values % 1).any())


def _lies_between(values: np.ndarray) -> bool:
    """Whether the last row is within the range of the others in every column."""
    others = values[:-1]
    last = values[-1]
    return bool(((others.min(axis=0) - 1e-12 <= last) & (last <= others.max(axis=0) + 1e-12)).all())


def _comes_from_counts(values: np.ndarray) -> bool:
    """Whether whole counts give the other rows, and the last as their pooled law. A starting state seldom passes."""
    laws = values[:-1]
    pooled = values[-1]
    if len(laws) > 1000 or not pooled.all():
        return False
    shares = np.linalg.lstsq(laws.T, pooled)[0]
    flows = shares[:, None] * laws
    if shares.min() <= 0 or not np.allclose(flows.sum(axis=0), pooled):
        return False
    # The number of transitions is the common denominator of the pooled law, times any factor that cancelled there.
    denominator = math.lcm(*(Fraction(share).limit_denominator(10**7).denominator for share in pooled.tolist()))
    candidates = (flows * denominator * factor for factor in range(1, 25))
    return denominator <= 10**7 and any(abs(counts - counts.round()).max() < 1e-4 for counts in candidates)


def _as_text(label: Hashable) -> str:
    """pandas pads a margin's name with blanks where an index has several levels."""
    return " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)


def _is_named(name: str) -> bool:
    return PERHAPS_TOTAL.match(name) is not None


def _left_out(what: str, name: str) -> str:
    if is_usual(name):
        return ""
    return f"{name!r} is left out, as the last {what} adds up the others. If it is a state, do not put it last."


def _in_doubt(what: str, name: str) -> Margins:
    remedy = "remove them" if is_usual(name) else "head them Total"
    return Margins(notice=f"{name!r} is taken as a state. If the figures in the last {what} are totals, {remedy}.")
