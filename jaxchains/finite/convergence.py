"""How far a chain is from stationarity, and when it comes near. With no start law, the start is the worst."""

import math
from typing import NamedTuple

import numpy as np

from jaxchains import checks
from jaxchains.finite import evolution, hitting
from jaxchains.finite.evolution import MOST_FOR_WORST_START
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.recurrence import Recurrence

_LEAST_EPS = 1e-12
_ROUNDING = 1e-14


class Mixing(NamedTuple):
    time: float
    start: int  # the worst, if no start was given
    obstacle: str | None = None  # why the time is infinite


def limit(matrix: Matrix, recurrence: Recurrence, start_law: np.ndarray) -> np.ndarray:
    """Of the mean of the laws up to step t."""
    return recurrence.mixture(hitting.endings(matrix, recurrence, start_law))


def distances(matrix: Matrix, recurrence: Recurrence, start_law: np.ndarray | None, times: checks.Times) -> np.ndarray:
    what = f"The distance at {len(times):,} times up to step {times[-1]:,}"
    evolution.require_affordable(len(times) * evolution.product_cost(matrix, 1), what)
    laws = _starts(matrix, start_law)
    cost = evolution.cost_of_laws_at(matrix, checks.listed(times), len(laws)) + 3.0 * laws.size * len(times)
    evolution.require_affordable(cost, what)
    target = _target(matrix, recurrence, start_law)
    later = evolution.laws_at(matrix, laws, map(int, times))
    return np.array([evolution.distance(law, target).max() for law in later])


def mixing(matrix: Matrix, recurrence: Recurrence, start_law: np.ndarray | None, eps: float) -> Mixing:
    eps = checks.fraction("eps", eps)
    if eps < _LEAST_EPS:
        raise ValueError(f"eps must be {_LEAST_EPS:g} or more, as smaller distances drown in rounding, not {eps:g}.")
    if start_law is None:
        number = recurrence.only_class()
        start = int(recurrence.classes[number][0])
        periods = recurrence.periods
        floor = 1 - 1 / periods[0]
    else:
        reached = recurrence.reached(start_law)
        start = 0
        periods = recurrence.periods[reached]
        floor = _floor(matrix, recurrence, start_law, reached[periods > 1])
    if floor > 0:
        eps += _ROUNDING  # the distance may come to rest at just eps
    if floor > eps:
        obstacle = (
            f"The chain never mixes: it has period {periods.max():,}, so its law goes round for ever and stays "
            f"{floor:.3g} from stationarity. Its lazy() version mixes."
        )
        return Mixing(math.inf, start, obstacle)
    laws = _starts(matrix, start_law)
    start, time = evolution.last_to_arrive(matrix, laws, _target(matrix, recurrence, start_law), eps)
    return Mixing(time, start)


def _floor(matrix: Matrix, recurrence: Recurrence, law: np.ndarray, periodic: np.ndarray) -> float:
    """A distance that the law never comes under. Mass in a cyclic class does not spread to the others."""
    if not len(periodic):
        return 0.0
    if law[~recurrence.recurrent].any():
        late = 2**50 if len(law) <= MOST_FOR_WORST_START else 100
        law = next(evolution.laws_at(matrix, law, [late]))
    masses = [np.bincount(recurrence.phases(number), law[recurrence.classes[number]]) for number in periodic]
    return float(sum(evolution.distance(mass, mass.mean()) for mass in masses) - law[~recurrence.recurrent].sum())


def _starts(matrix: Matrix, start_law: np.ndarray | None) -> np.ndarray:
    if start_law is not None:
        return start_law[None]
    if matrix.shape[0] > MOST_FOR_WORST_START:
        raise ValueError(
            f"The worst start is found exactly for up to {MOST_FOR_WORST_START:,} states, and this chain has "
            f"{matrix.shape[0]:,}. Choose one with start=; tv_curve bounds its distance at any size."
        )
    return np.eye(matrix.shape[0])


def _target(matrix: Matrix, recurrence: Recurrence, start_law: np.ndarray | None) -> np.ndarray:
    return recurrence.law(recurrence.only_class()) if start_law is None else limit(matrix, recurrence, start_law)
