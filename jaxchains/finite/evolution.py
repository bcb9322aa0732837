"""Exact laws at later times, and the start that is slowest to approach stationarity."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxchains.finite.matrices import Matrix, as_dense, as_sparse, entries, is_sparse

MOST_FOR_WORST_START = 2000  # states
_LONGEST_DOUBLING = 40


def laws_at(matrix: Matrix, law: np.ndarray, times: Iterable[int]) -> Iterator[np.ndarray]:
    """The law at each of the increasing `times`, from `law` at time 0."""
    now = 0
    forward = as_sparse(matrix.T) if is_sparse(matrix) else matrix.T
    for time in times:
        gap, now = time - now, time
        if gap > 1 and _squaring_cost(matrix, gap) < _stepping_cost(matrix, gap):
            for bit, power in zip(reversed(f"{gap:b}"), _squares(as_dense(matrix)), strict=False):
                law = law @ power if bit == "1" else law
        else:
            for _ in range(gap):
                law = forward @ law
        yield law


def cost_of_laws_at(matrix: Matrix, times: np.ndarray) -> float:
    """Roughly the multiplications that `laws_at` is worth, Python's overhead included."""
    gaps = np.diff(times, prepend=0)
    return float(np.minimum(_stepping_cost(matrix, gaps), _squaring_cost(matrix, gaps)).sum())


def distance(laws: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Total variation along the last axis."""
    return abs(laws - target).sum(axis=-1) / 2


def worst_start(matrix: Matrix, stationary: np.ndarray, eps: float) -> tuple[int, float]:
    """The state that is last to come within `eps` of stationarity, and when it does (inf: not in 2^40 steps).

    From every start the distance never rises, so that time is found by doubling and then bisecting.
    """
    starts, laws = np.arange(len(stationary)), np.eye(len(stationary))
    if distance(laws, stationary).max() <= eps:
        return int(stationary.argmin()), 0
    powers: list[np.ndarray] = []
    for power in _squares(as_dense(matrix)):
        if (far := distance(power, stationary)).max() <= eps:
            break
        powers.append(power)
        if len(powers) > _LONGEST_DOUBLING:
            return int(far.argmax()), math.inf
    time = 0
    for level, power in reversed(list(enumerate(powers))):
        later = laws @ power if time else power
        if (far := distance(later, stationary) > eps).any():
            starts, laws, time = starts[far], later[far], time + 2**level
    return int(starts[distance(laws, stationary).argmax()]), time + 1


def _squares(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """P, P^2, P^4, ..."""
    while True:
        yield matrix
        matrix = matrix @ matrix
        matrix[matrix < 1e-150] = 0  # products of these would be subnormal, and very slow
        matrix /= matrix.sum(axis=1, keepdims=True)  # or rounding would double with each square


def _stepping_cost(matrix: Matrix, gap: Any) -> Any:
    return gap * (entries(matrix).size + 3000.0)


def _squaring_cost(matrix: Matrix, gap: Any) -> Any:
    states = matrix.shape[0]
    return np.log2(gap + 2.0) * (states**3 / 20 + 20_000 if states <= MOST_FOR_WORST_START else np.inf)
