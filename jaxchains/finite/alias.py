"""Building alias tables in exact integer arithmetic. Each probability becomes a whole number of 2^-63."""

import numpy as np

_TOTAL = 2**63
_BATCH = 2**16  # slots built at a time, which stay in the cache


def slots(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two words of every slot, for rows whose width is a power of two."""
    width = probabilities.shape[1]
    batches = np.array_split(probabilities, min(len(probabilities), -(-probabilities.size // _BATCH)))
    high, low = [], []
    for batch in batches:
        threshold, alias = _sweep(_whole_weights(batch))
        threshold <<= 1  # a slot's part of a draw has 64 - b bits, one more than its capacity
        high.append(((threshold >> 32) * width).astype(np.uint32) | alias.astype(np.uint32))
        low.append(threshold.astype(np.uint32))
    return np.concatenate(high, axis=None), np.concatenate(low, axis=None)


def _whole_weights(probabilities: np.ndarray) -> np.ndarray:
    """Integers that sum to 2^63 in each row. The largest takes up the rounding."""
    weights = np.rint(probabilities * float(_TOTAL)).astype(np.uint64)
    weights[np.arange(len(weights)), probabilities.argmax(axis=1)] += np.uint64(_TOTAL) - weights.sum(axis=1)
    return weights


def _sweep(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds and aliases for all rows at once.

    Lay the light slots' deficits end to end, and the heavy slots' surpluses likewise. A light slot is filled
    by the heavy one under its start. That may overdraw the heavy one, which the next heavy one then fills.
    """
    capacity = np.uint64(_TOTAL // weights.shape[1])
    light = weights < capacity
    deficit = capacity - np.minimum(weights, capacity)
    deficits, surpluses = deficit.cumsum(axis=1), (np.maximum(weights, capacity) - capacity).cumsum(axis=1)
    overdrawn = np.take_along_axis(deficits, _count_below(deficits, surpluses), axis=1) - surpluses
    missing = np.where(light, deficit, np.where(weights > capacity, overdrawn, 0))
    donor = _count_below(surpluses, np.where(light, deficits - deficit, surpluses) + 1)
    full = missing == 0
    return np.where(full, 0, capacity - missing), np.where(full, np.arange(weights.shape[1]), donor)


def _count_below(sorted_rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """`searchsorted`, row by row."""
    if sorted_rows.shape[1] > 32:
        return np.stack([row.searchsorted(query) for row, query in zip(sorted_rows, queries, strict=True)])
    count = np.zeros(queries.shape, np.uint8)
    for column in sorted_rows.T:
        count += column[:, None] < queries
    return count
