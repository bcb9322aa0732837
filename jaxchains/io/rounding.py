"""Probabilities as they are published: rounded, and perhaps in per cent."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite import matrices
from jaxchains.finite.matrices import Matrix

ROUNDING = 0.02 + 1e-12


def is_stochastic(weights: Matrix, share: float = 1) -> bool:
    """Whether at least this share of the rows that hold anything sum to 1, or as many to 100."""
    sums = weights.sum(axis=1)
    sums = sums[sums != 0]
    return len(sums) > 0 and any(np.mean(abs(sums / scale - 1) <= ROUNDING) >= share for scale in (1, 100))


def are_counts(weights: Matrix) -> bool:
    """Whole numbers are counts, unless most rows or all columns add up to 100."""
    sums = weights.sum(axis=1)
    rows = 2 * np.count_nonzero(abs(sums - 100) <= 2) > np.count_nonzero(sums)
    columns = len(sums) > 1 and (abs(weights.sum(axis=0) - 100) <= 2).all()
    entries = matrices.entries(weights)
    return not (rows or columns or (entries != np.floor(entries)).any())


def check_probabilities(table: Matrix, labels: list[Any] | None) -> None:
    """Refuse a row that is off by more than rounding, and report the worst of the rest."""
    weights, names = matrices.weights(table, labels)
    sums = weights.sum(axis=1)
    per_cent = sums.any() and abs(np.median(sums[sums > 0]) / 100 - 1) < 0.5
    scale = 100 if per_cent or (abs(weights.sum(axis=0) - 100) <= 2).all() else 1
    filled = matrices.with_absorbing(weights / scale, names, True)
    remedy = "It was read as per cent. " * (scale == 100) + 'If these are counts or weights, pass kind="counts".'
    matrices.check_rows(filled, names, ROUNDING, remedy)
    if (gaps := abs(filled.sum(axis=1) - 1)).max() > 1e-9:
        furthest = names.names[gaps.argmax()]
        checks.notify(f"Rows were rescaled to sum to 1. The furthest, {furthest!r}, was off by {gaps.max():.2g}.")
