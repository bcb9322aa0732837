"""Renewal chains. `lifetimes` are the probabilities that a lifetime X is 1, 2, ..., d steps.

Both chains have the states 0..d-1 and the stationary law P(X > i) / E(X), and each is the other's reversal.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains.ensemble.labels import Labels
from jaxchains.finite import inputs
from jaxchains.finite.chain import FiniteChain
from jaxchains.finite.sequences import counts_of_pairs


def residual_lifetime(lifetimes: ArrayLike | Mapping[Any, float]) -> FiniteChain:
    """The steps until the next renewal. From 0 it goes to X - 1, and then counts down."""
    law = _checked(lifetimes)
    states = np.arange(len(law))
    sources = np.append(np.zeros_like(states), states[1:])
    targets = np.append(states, states[:-1])
    return FiniteChain(counts_of_pairs(sources, targets, np.append(law, np.ones(len(law) - 1)), len(law)))


def age(lifetimes: ArrayLike | Mapping[Any, float]) -> FiniteChain:
    """The steps since the last renewal. From i it goes to 0 with chance P(X = i + 1 | X > i), and otherwise up."""
    law = _checked(lifetimes)
    states = np.arange(len(law))
    survivals = law[::-1].cumsum()[::-1]
    sources = np.append(states, states[:-1])
    targets = np.append(np.zeros_like(states), states[1:])
    return FiniteChain.from_counts(counts_of_pairs(sources, targets, np.append(law, survivals[1:]), len(law)))


def _checked(lifetimes: ArrayLike | Mapping[Any, float]) -> np.ndarray:
    """The law, up to the longest lifetime that is possible."""
    count = max(lifetimes.keys(), default=1) if hasattr(lifetimes, "keys") else np.size(lifetimes)
    return np.trim_zeros(inputs.law(lifetimes, Labels(range(1, count + 1), count), "lifetimes"), "b")
