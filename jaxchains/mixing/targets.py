"""What a curve is measured against, for each kind of chain whose states can be listed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxchains.annealing.problem import AtBeta
from jaxchains.engine.tracing import Traced, trace
from jaxchains.ensemble.model import Prepared
from jaxchains.finite import evolution
from jaxchains.finite.chain import FiniteChain

_CHEAP = 2 * 10**9  # multiplications that an exact curve may always take


@dataclass(frozen=True)
class Target:
    model: Prepared
    law: np.ndarray
    position: Traced | None = None  # of a state in the law, where the state is not that already
    notes: list[str] = field(default_factory=list)
    # The exact curve at some times, given the number of chains, if it costs little or no more than the run.
    exact: Callable[[np.ndarray, int], np.ndarray | None] = lambda times, chains: None
    # From the histogram of so many chains, a distance below which the chain will never come.
    floor: Callable[[np.ndarray, int], float] = lambda frequencies, chains: 0.0


def target_of(chain: Any, start: Any, start_law: Any, eps: float) -> Target:
    if isinstance(chain, FiniteChain):
        return _of_matrix(chain, start, start_law, eps)
    if isinstance(chain, AtBeta):
        return _of_problem(chain, start, start_law)
    raise TypeError(f"tv_curve takes a FiniteChain or a problem at some beta, not {type(chain).__name__}.")


def _of_matrix(chain: FiniteChain, start: Any, start_law: Any, eps: float) -> Target:
    notes, recurrence = [], chain.recurrence
    if start is None and start_law is None:
        start = chain.worst_start(eps)
        notes.append(f"The start is the worst one: no state takes longer to come within {eps:g}.")
    first = chain.law_at_start(start, start_law)
    ending = recurrence.only_class(first)
    law, phases = recurrence.law(ending), recurrence.phases(ending)
    if (classes := len(recurrence.classes)) > 1:
        notes.append(f"The chain has {classes:,} recurrent classes. The target is the law of the one it reaches.")
    if (period := int(phases.max()) + 1) > 1:
        notes.append(f"The chain has period {period}, so from a single state it never mixes. (P + I) / 2 does.")

    def exact(times: np.ndarray, chains: int) -> np.ndarray | None:
        matrix = chain.matrix
        if evolution.cost_of_laws_at(matrix, times) > max(_CHEAP, chains * int(times[-1])):
            return None
        return np.array([evolution.distance(later, law) for later in evolution.laws_at(matrix, first, times.tolist())])

    def floor(frequencies: np.ndarray, chains: int) -> float:
        # Mass in a cyclic class goes round for ever, and never spreads to the others.
        masses = np.bincount(phases, frequencies[recurrence.classes[ending]])
        return float(np.maximum(masses - 1 / period, 0).sum() - np.sqrt((period - 1) / chains))

    return Target(chain.prepare(start, start_law), law, None, notes, exact, floor)


def _of_problem(chain: AtBeta, start: Any, start_law: Any) -> Target:
    position, costs = chain.problem.enumerated()
    if start is None:
        raise ValueError('The worst start is not known. Choose one: start=1 for all spins up, an array, or "random".')
    model, weights = chain.prepare(start, start_law), np.exp(-chain.beta * (costs - costs.min()))
    return Target(model, weights / weights.sum(), trace(position, "position", {"state": model.state}, None))
