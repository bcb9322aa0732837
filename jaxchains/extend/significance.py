"""Chi-square tests of chains. Each gives the chance of so bad a fit, were the kernel right."""

import numpy as np

_FEWEST = 20  # expected in a cell
_GROUPS = 32


def of_transitions(before: np.ndarray, after: np.ndarray, matrix: np.ndarray) -> float:
    """Against the rows of `matrix`. A row's rare cells are pooled, and impossible ones must be empty."""
    counts = np.bincount(before * matrix.shape[1] + after, minlength=matrix.size).reshape(matrix.shape)
    if counts[matrix == 0].any():
        return 0.0
    expected = matrix * counts.sum(axis=1, keepdims=True)
    pooled = expected < _FEWEST
    # A pool that is still rare joins the least of the other cells.
    is_rare = (expected * pooled).sum(axis=1) < _FEWEST
    pooled[is_rare, np.where(pooled, np.inf, expected).argmin(axis=1)[is_rare]] = True
    counts, expected = (
        np.column_stack([cells * ~pooled, (cells * pooled).sum(axis=1)]) for cells in (counts, expected)
    )
    used = expected > 0
    return _tail(counts[used], expected[used], used.sum() - used.any(axis=1).sum())


def of_law(positions: np.ndarray, law: np.ndarray) -> float:
    return of_transitions(np.zeros_like(positions), positions, law[None])


def of_independence(first: np.ndarray, second: np.ndarray) -> float:
    """Of two `grouped` samples, side by side."""
    width = int(second.max()) + 1
    counts = np.bincount(first * width + second, minlength=(int(first.max()) + 1) * width).reshape(-1, width)
    least = np.sqrt(_FEWEST * len(first))
    counts = counts[counts.sum(axis=1) >= least][:, counts.sum(axis=0) >= least]
    if min(counts.shape) < 2:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    used = expected > 0
    return _tail(counts[used], expected[used], (counts.shape[0] - 1) * (counts.shape[1] - 1))


def of_one_law(first: np.ndarray, second: np.ndarray) -> float:
    """That two samples have the same law."""
    return of_independence(np.repeat([0, 1], [len(first), len(second)]), grouped(np.append(first, second)))


def grouped(values: np.ndarray) -> np.ndarray:
    """Each value's group, among a few. A value that is common has a group of its own."""
    edges = np.unique(np.quantile(values[:4096], np.linspace(0, 1, _GROUPS + 1), method="nearest"))
    return edges.searchsorted(values, "left") + edges.searchsorted(values, "right")


def _tail(counts: np.ndarray, expected: np.ndarray, freedom: int) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum())) if freedom else 1.0
