"""Transition counts from observed sequences of states."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxchains.ensemble.labels import Labels
from jaxchains.finite.matrices import Matrix


def transition_counts(sequences: Any, labels: Iterable[Any] | None) -> tuple[Matrix, list[Any]]:
    """How often each state follows each other, within but not across sequences. A missing value is a gap."""
    import pandas as pd

    sequences = np.asarray(sequences) if isinstance(sequences, jax.Array) else sequences
    items = list(sequences.squeeze(axis=1).to_numpy() if isinstance(sequences, pd.DataFrame) else sequences)
    names = None if labels is None else list(labels)
    nested = bool(items) and np.iterable(items[0]) and not isinstance(items[0], str)
    if nested and names and isinstance(items[0], tuple) and items[0] in names:
        nested = False
    runs = [
        pd.Series(np.asarray(run) if isinstance(run, np.ndarray | jax.Array) else list(run))
        for run in (items if nested else [items])
    ]
    # As objects, so that a gap does not turn integer labels into floats.
    mixed = len({run.dtype for run in runs}) > 1
    codes, seen = pd.factorize(pd.concat([run.astype(object) if mixed else run for run in runs]))
    seen = [int(name) if isinstance(name, float) and name.is_integer() else name for name in seen.tolist()]
    if names is None:
        try:
            names = sorted(seen)
        except TypeError:
            names = seen
    known = Labels(names, len(names))
    positions = np.array([*(known.position(name, "The observed") for name in seen), -1])[codes]
    paired = (positions[:-1] >= 0) & (positions[1:] >= 0)
    ends = np.cumsum([len(run) for run in runs]) - 1
    paired[ends[(ends >= 0) & (ends < len(paired))]] = False
    if not paired.any():
        raise ValueError("The sequences hold no transition: one needs two states in a row.")
    return counts_of_pairs(positions[:-1][paired], positions[1:][paired], np.ones(paired.sum()), len(names)), names


def counts_of_pairs(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, states: int) -> Matrix:
    """The summed weights of (source, target) pairs: dense for few states, and otherwise sparse."""
    if states <= 256:
        return np.bincount(sources * states + targets, weights, states**2).reshape(states, states)
    from scipy.sparse import csr_array

    return csr_array((weights, (sources, targets)), shape=(states, states))
