"""Transition counts from observed sequences of states."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains.ensemble.labels import Labels
from jaxchains.finite.matrices import Matrix


def transition_counts(sequences: Any, labels: Iterable[Hashable] | None) -> tuple[Matrix, Labels]:
    """How often each state follows each other, within but not across sequences. A missing value is a gap."""
    names = None if labels is None else list(labels)
    values, lengths = _joined(sequences, names or [])
    codes, seen = _coded(values)
    if names is None:
        try:
            names = sorted(seen)
        except TypeError:
            names = seen
    known = Labels(names, len(names))
    positions = np.array([known.position(name, "The observed") for name in seen])
    sources, targets, counts = _tally(codes, len(seen), np.cumsum(lengths, dtype=int) - 1)
    if not len(counts):
        raise ValueError("The sequences hold no transition: one needs two states in a row.")
    return counts_of_pairs(positions[sources], positions[targets], counts, len(names)), known


def _joined(sequences: Any, names: list[Hashable]) -> tuple[ArrayLike, ArrayLike]:
    """All the sequences end to end, as an array or Series, and their lengths."""
    import pandas as pd

    if isinstance(sequences, pd.DataFrame):
        sequences = sequences.iloc[:, 0] if sequences.shape[1] == 1 else sequences.to_numpy()
    if isinstance(sequences, jax.Array):
        sequences = np.asarray(sequences)
    if isinstance(sequences, np.ndarray) and sequences.ndim != 1:
        if sequences.ndim != 2:
            raise ValueError(f"An array must be one sequence, or have one in each row; its shape is {sequences.shape}.")
        count, length = sequences.shape
        return sequences.ravel(), np.full(count, length)
    runs = _in_order(sequences)
    first = next(iter(runs), None)
    is_a_state = not np.iterable(first) or isinstance(first, str) or (isinstance(first, tuple) and first in names)
    if is_a_state:
        values = runs if _is_array(runs) else np.fromiter(runs, object)
        return values, [len(runs)]
    runs = [run if type(run) is list else _in_order(run) for run in runs]
    lengths = list(map(len, runs))
    if all(map(_is_array, runs)) and len({run.dtype for run in runs}) == 1:
        return np.concatenate(runs), lengths
    # As objects, so that a gap does not turn integer labels into floats.
    return np.fromiter(chain.from_iterable(runs), object), lengths


def _in_order(given: Any) -> Any:
    if isinstance(given, Mapping | set | frozenset) or not np.iterable(given):
        raise TypeError(f"Give one sequence of states, or a list of such sequences; {given!r:.80} is neither.")
    if isinstance(given, jax.Array):
        return np.asarray(given)
    return given if _is_array(given) else list(given)


def _coded(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the distinct ones, or -1 for a gap; and those values, as Python's or pandas's."""
    import pandas as pd

    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    codes, seen = pd.factorize(pd.Series(values, dtype=object if values.dtype == object else None, copy=False))
    names = seen.infer_objects().tolist()
    return codes, [int(name) if isinstance(name, float) and name.is_integer() else name for name in names]


def _is_array(values: Any) -> bool:
    return hasattr(values, "dtype") and values.ndim == 1


def _tally(codes: np.ndarray, states: int, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of successive codes, and their counts. A gap is -1, and no pair begins at one of `ends`."""
    base = states + 1
    pairs = codes[:-1] * base
    pairs += codes[1:]
    pairs += base + 1
    pairs[ends[(ends >= 0) & (ends < len(pairs))]] = 0
    if base**2 <= len(pairs):
        counts = np.bincount(pairs)
        cells = np.flatnonzero(counts)
        counts = counts[cells]
    else:
        cells, counts = np.unique(pairs, return_counts=True)
    sources, targets = np.divmod(cells, base)
    whole = (sources > 0) & (targets > 0)
    return sources[whole] - 1, targets[whole] - 1, counts[whole]


def counts_of_pairs(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, states: int) -> Matrix:
    """The summed weights of (source, target) pairs: dense for few states, and otherwise sparse."""
    if states <= 256:
        return np.bincount(sources * states + targets, weights, states**2).reshape(states, states)
    from scipy.sparse import csr_array

    return csr_array((weights, (sources, targets)), shape=(states, states))
