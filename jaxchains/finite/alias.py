"""Building alias tables in exact integer arithmetic. Each probability becomes a whole number of 2^-63."""

import numpy as np

_TOTAL = 2**63


def slots(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two words of every slot, for rows whose width is a power of two."""
    width = probabilities.shape[1]
    capacity = np.uint64(_TOTAL // width)
    lacking, donor = _sweep(_excesses(probabilities, capacity))
    alias = np.where(lacking == 0, np.arange(len(donor)), donor).astype(np.uint32) & np.uint32(width - 1)
    # A slot's part of a draw has 64 - b bits, one more than its capacity. A full slot is its own alias, at 0.
    threshold = (-lacking.view(np.uint64) & (capacity - np.uint64(1))) << 1
    return (threshold >> 32).astype(np.uint32) * np.uint32(width) | alias, threshold.astype(np.uint32)


def _excesses(probabilities: np.ndarray, capacity: np.uint64) -> np.ndarray:
    """Each whole weight less a slot's capacity. The largest takes up the rounding, so that every row sums to 0."""
    excess = (np.rint(probabilities * float(_TOTAL)).astype(np.uint64) - capacity).view(np.int64)
    excess[np.arange(len(excess)), probabilities.argmax(axis=1)] -= np.einsum("ij->i", excess)
    return excess


def _sweep(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each slot lacks in the end, and the slot that fills it, for all rows at once.

    Lay a row's deficits end to end, and its surpluses likewise. A light slot is filled by the heavy one under its
    start. That may overdraw the heavy one, which the next heavy one then fills.
    """
    lacking = -rows.ravel()
    width = rows.shape[1]
    light = np.flatnonzero(lacking >= 0)
    heavy = np.flatnonzero(lacking < 0)
    # These sums run on through the rows and wrap round, but their differences within a row are exact.
    deficits = np.append(0, lacking[light].cumsum())
    surpluses = -lacking[heavy].cumsum()
    light_before, heavy_before = _merge(deficits[:-1], surpluses, np.bincount(light // width), width)
    lacking[heavy] = deficits[light_before] - surpluses
    donors = np.append(heavy, 0)
    donor = np.empty(len(lacking), np.intp)
    donor[light] = donors[heavy_before]
    donor[heavy] = donors[1:]
    return lacking, donor


def _merge(starts: np.ndarray, ends: np.ndarray, counts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """How many `starts` are below each end, and how many `ends` are not above each start, earlier rows included.

    Each row has `counts` of the starts, the first of which is its origin, and then ends up to `width`.
    """
    is_start = np.arange(width) < counts[:, None]
    keys = np.empty((len(counts), width), np.int64)
    keys[is_start] = starts
    keys[~is_start] = ends
    keys = (keys - keys[:, :1]).view(np.uint64) << 1 | is_start
    keys.sort(axis=1, kind="stable" if width > 128 else None)  # which merges two long runs in one pass
    is_start = (keys.astype(np.uint8) & 1).view(bool)
    return np.flatnonzero(~is_start) - np.arange(len(ends)), np.flatnonzero(is_start) - np.arange(len(starts))
