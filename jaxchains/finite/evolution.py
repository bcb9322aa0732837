"""Exact laws at later times, and when they come near their limit."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxchains.finite.matrices import Matrix, as_dense, entries, is_sparse

MOST_FOR_WORST_START = 2000  # states
_MOST_WORK = 10**11  # multiplications in an answer whose length is known: a minute or two
_MOST_SEARCH = 2 * 10**9  # and in stepping towards a time that is not
_LONGEST_DOUBLING = 400
_POWER_BYTES = 2**31
REMEDY = "tv_curve bounds the distance from stationarity by simulation, and simulate estimates laws."


def laws_at(matrix: Matrix, law: np.ndarray, times: Iterable[int]) -> Iterator[np.ndarray]:
    """The law at each of the increasing `times`, from `law` at time 0. `law` may have a row for each of several."""
    now = 0
    rows = law.size // matrix.shape[0]
    forward = matrix.T
    for time in times:
        gap = time - now
        now = time
        if gap > 1 and _squaring_cost(matrix, gap, rows) < _stepping_cost(matrix, gap, rows):
            for bit, power in zip(reversed(f"{gap:b}"), _squares(as_dense(matrix)), strict=False):
                if bit == "1":
                    law = law @ power
        else:
            for _ in range(gap):
                law = (forward @ law.T).T
        yield law


def cost_of_laws_at(matrix: Matrix, times: np.ndarray, rows: int = 1) -> float:
    """Roughly the multiplications that `laws_at` is worth, Python's overhead included."""
    gaps = np.diff(times, prepend=0)
    return float(np.minimum(_stepping_cost(matrix, gaps, rows), _squaring_cost(matrix, gaps, rows)).sum())


def require_affordable(cost: float, what: str, remedy: str = REMEDY) -> None:
    if cost > _MOST_WORK:
        raise ValueError(f"{what} would take {cost:.0e} operations, and the limit is {_MOST_WORK:.0e}. {remedy}")


def distance(laws: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Total variation along the last axis."""
    return abs(laws - target).sum(axis=-1) / 2


def last_to_arrive(matrix: Matrix, laws: np.ndarray, target: np.ndarray, eps: float) -> tuple[int, int]:
    """Which row of `laws` (one, or the identity) is last to come within `eps` of `target`, and when it does."""
    if len(laws) == 1:
        states = len(target)
        work = _MOST_SEARCH if states > MOST_FOR_WORST_START else _squaring_cost(matrix, 1000, 1)
        most = int(work / (_stepping_cost(matrix, 1, 1) + 3 * states))
        for time, law in enumerate(laws_at(matrix, laws[0], range(most + 1))):
            if distance(law, target) <= eps:
                return 0, time
        if states > MOST_FOR_WORST_START:
            raise ValueError(
                f"The chain is not within {eps:g} after {most:,} steps, which is as far as its {states:,} states are "
                f"followed exactly. {REMEDY}"
            )
    return _by_bisection(as_dense(matrix), laws, target, eps)


def _by_bisection(matrix: np.ndarray, laws: np.ndarray, target: np.ndarray, eps: float) -> tuple[int, int]:
    """From every start the distance never rises, so its time is found by doubling and then bisecting."""
    starts = np.arange(len(laws))
    time = 0

    def after(power: np.ndarray) -> np.ndarray:
        is_identity = time == 0 and len(laws) > 1
        return power if is_identity else laws @ power

    first = distance(laws, target)
    if first.max() <= eps:
        return int(first.argmax()), 0
    powers: list[np.ndarray] = []
    for power in _squares(matrix):
        if distance(after(power), target).max() <= eps:
            break
        if len(powers) == min(_LONGEST_DOUBLING, _POWER_BYTES // matrix.nbytes):
            raise ValueError(
                f"The chain is not within {eps:g} after 2^{len(powers)} steps, the most that are followed."
            )
        powers.append(power)
    for level, power in reversed(list(enumerate(powers))):
        later = after(power)
        far = distance(later, target) > eps
        if far.any():
            starts = starts[far]
            laws = later[far]
            time += 2**level
    return int(starts[distance(laws, target).argmax()]), time + 1


def _squares(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """P, P^2, P^4, ..."""
    while True:
        yield matrix
        matrix = matrix @ matrix
        matrix[matrix < 1e-150] = 0  # products of these would be subnormal, and very slow
        matrix /= matrix.sum(axis=1, keepdims=True)  # or rounding would double with each square


def product_cost(matrix: Matrix, rows: int) -> float:
    """Of `rows` laws times the matrix. A product of dense matrices runs some 20 times as fast as the others."""
    return entries(matrix).size * (rows if is_sparse(matrix) else max(1, rows / 20)) + 3000.0


def _stepping_cost(matrix: Matrix, gap: int | np.ndarray, rows: int) -> float | np.ndarray:
    return gap * product_cost(matrix, rows)


def _squaring_cost(matrix: Matrix, gap: int | np.ndarray, rows: int) -> float | np.ndarray:
    states = matrix.shape[0]
    each = states**2 * (states + rows) / 20 + 20_000 if states <= MOST_FOR_WORST_START else np.inf
    return np.log2(gap + 2.0) * each
