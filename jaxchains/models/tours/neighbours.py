"""Which new edges are worth proposing, and the temperatures that their lengths imply."""

from typing import NamedTuple

import numpy as np

from jaxchains.annealing.problem import Temperatures
from jaxchains.models.tours.distances import Distances, Points, Table, edges

SLOTS = 32
_NEAREST, _BRIDGES = 12, 6
_REACH = 7  # the rank of the neighbour that sets a city's scale
MOST_FOR_A_RANDOM_START = 3000  # cities; more would spend a short run on untangling


class Neighbourhood(NamedTuple):
    origins: np.ndarray  # (cities, SLOTS): where an edge to each city may come from. Nearer cities fill more slots
    scales: np.ndarray  # by how much the short edges to a city differ
    start: np.ndarray | None = None  # a rough tour, where a random one will not do


def survey(distances: Distances, chart: np.ndarray | None) -> Neighbourhood:
    """`chart` holds the points as they are drawn."""
    return _of_table(distances) if isinstance(distances, Table) else _of_points(distances, np.asarray(chart))


def temperatures(distances: Distances, near: Neighbourhood) -> Temperatures:
    """A tour takes shape at half the local scale, and has little left to gain below a twelfth of it."""
    n, scales = len(distances), near.scales[near.scales > 0]
    pairs = np.random.default_rng(0).integers(n, size=(2, 4096))
    overall = np.ptp(np.quantile(edges(distances, *pairs), [0.1, 0.75])) or 1.0
    low, high = np.quantile(scales, [0.25, 0.75]) if len(scales) else (overall / 10, overall)
    hot, cool = 0.5 * high, 0.08 * low
    if near.start is None:
        return Temperatures(max(2 * hot, 0.1 * overall), hot, cool, cool / 10)
    # The more cities, the fewer moves each gets, and the less of the start should be melted.
    hot = max(2 * cool, hot * (MOST_FOR_A_RANDOM_START / n) ** 0.25)
    return Temperatures(hot, hot, cool, cool / 10)


def _slots(ranked: np.ndarray, count: int) -> np.ndarray:
    """`count` columns of the cities in `ranked`, with the nearest ones repeated."""
    return ranked[:, (ranked.shape[1] * np.linspace(0, 1, count, endpoint=False) ** 2).astype(int)]


def _of_table(table: Table) -> Neighbourhood:
    if len(table) == 1:
        return Neighbourhood(np.zeros((1, SLOTS), int), np.zeros(1))
    arriving = _reduced(np.where(np.eye(len(table), dtype=bool), np.inf, table.matrix.T))
    ranked, scales = _shortest(arriving)
    return Neighbourhood(_slots(ranked, SLOTS), scales)


def _shortest(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's least entries, rising, and by how much the first few differ."""
    count = min(_NEAREST, len(rows) - 1)
    columns = np.argpartition(rows, count - 1, axis=1)[:, :count]
    values = np.take_along_axis(rows, columns, axis=1)
    return np.take_along_axis(columns, values.argsort(axis=1), axis=1), np.ptp(np.sort(values)[:, : _REACH + 1], axis=1)


def _reduced(matrix: np.ndarray) -> np.ndarray:
    """Less a toll for each row and column, which every tour pays alike, found by Sinkhorn's scaling.

    What remains shows which edges are short for their cities, also where some city is far from all the others.
    """
    matrix -= matrix.min(axis=1, keepdims=True)
    matrix -= matrix.min(axis=0)
    softness = 0.2 * np.median(_shortest(matrix)[1])
    if not softness > 0:
        return matrix
    weights, columns = np.exp(-np.minimum(matrix / softness, 200)), np.ones(len(matrix))
    for _ in range(min(200, 10**9 // matrix.size)):
        columns = 1 / ((1 / (weights @ columns)) @ weights)
    return matrix - softness * np.log(columns)


def _of_points(points: Points, chart: np.ndarray) -> Neighbourhood:
    """Surveys the distinct places, since many cities at one address would see only each other."""
    from scipy.spatial import KDTree

    _, first, place, sizes = np.unique(chart, axis=0, return_index=True, return_inverse=True, return_counts=True)
    place, tree = place.ravel(), KDTree(points.axes.T[first])
    ranks = np.arange(min(2, tree.n), min(_NEAREST + 1, tree.n) + 1)
    ranked = tree.query(tree.data, ranks)[1]
    near = edges(points, first[ranked[:, : _REACH + 1]], first[:, None])
    slots = np.hstack([_slots(ranked, SLOTS - _BRIDGES), _bridges(chart[first], ranked)])[place]

    shared = np.flatnonzero(sizes[place] > 1)
    slots[shared, 1::4] = place[shared, None]
    members = np.random.default_rng(0).integers(sizes[slots])
    origins = np.argsort(place, kind="stable")[(sizes.cumsum() - sizes)[slots] + members]
    start = np.argsort(np.argsort(tree.indices)[place]) if len(points) > MOST_FOR_A_RANDOM_START else None
    return Neighbourhood(origins, near[:, -1] - near[:, 0], start)


def _bridges(chart: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Delaunay neighbours, which reach across the gaps between clusters."""
    from scipy.spatial import Delaunay

    if chart.shape[1] not in (2, 3) or len(chart) <= _NEAREST:
        return _slots(ranked, _BRIDGES)
    # Joggled, since cities in rows are common.
    begins, others = Delaunay(chart - chart.mean(axis=0), qhull_options="QJ").vertex_neighbor_vertices
    picks = np.arange(_BRIDGES) * np.diff(begins)[:, None] // _BRIDGES
    return others[np.minimum(begins[:-1, None] + picks, len(others) - 1)]
