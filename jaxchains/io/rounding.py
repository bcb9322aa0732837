"""Probabilities as they are published: rounded, and perhaps in per cent."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import Labels
from jaxchains.finite import inputs, matrices
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.totals import ROUNDING


def are_counts(weights: Matrix) -> bool:
    """Whole numbers are counts, unless most rows or all columns add up to 100."""
    entries = matrices.entries(weights)
    if any((part != np.floor(part)).any() for part in (entries[:1000], entries)):
        return False
    sums = matrices.row_sums(weights)
    rows = 2 * np.count_nonzero(abs(sums - 100) <= 2) > np.count_nonzero(sums)
    return not (rows or (len(sums) > 1 and _columns_are_per_cent(weights)))


def check_probabilities(weights: Matrix, labels: list[Any] | None) -> None:
    """Refuse a row that is off by more than rounding, and report the worst of the rest. Empty rows pass."""
    sums = matrices.row_sums(weights)
    per_cent = sums.any() and abs(np.median(sums[sums > 0]) / 100 - 1) < 0.5
    scale = 100 if per_cent or (sums.mean() > 50 and _columns_are_per_cent(weights)) else 1
    gaps = abs(sums / scale - 1) * (sums > 0)
    if gaps.max() <= 1e-9:
        return
    names = Labels(labels, len(sums))
    if gaps.max() > ROUNDING:
        remedy = 'If these are counts or weights, pass kind="counts".'
        if scale == 100:
            remedy = f"It was read as per cent. {remedy}"
        inputs.check_rows(inputs.with_absorbing(weights / scale, names, True), names, ROUNDING, remedy)
    furthest = names.names[gaps.argmax()]
    checks.notify(f"Rows were rescaled to sum to 1. The furthest, {furthest!r}, was off by {gaps.max():.2g}.")


def _columns_are_per_cent(weights: Matrix) -> bool:
    return bool((abs(weights.sum(axis=0) - 100) <= 2).all())
