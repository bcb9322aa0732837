"""Which new edges are worth proposing, and the temperatures that their lengths imply."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.annealing.problem import Temperatures
from jaxchains.models.tours import starts
from jaxchains.models.tours.distances import DistanceMatrix, Distances, Points, edges

SLOTS = 32
_NEAREST, _BRIDGES = 12, 6
_REACH = 7  # the rank of the neighbour that sets a city's scale
_MOST_FOR_A_RANDOM_START = 200  # cities


class Ceiling(NamedTuple):
    """Until beta passes `lifted`, no edge counts as longer than `length`.

    Where distances follow no map, two short new edges seldom leave a short third to close the tour, and chains
    freeze early. Under a ceiling a tour can hold one long edge, which then moves freely until it finds a short one.
    """

    length: float
    lifted: float

    def lowered(self, lengths: jax.Array, beta: jax.Array) -> jax.Array:
        return jnp.minimum(lengths, jnp.where(beta > self.lifted, jnp.inf, self.length))


class Neighbourhood(NamedTuple):
    origins: np.ndarray  # (cities, SLOTS): where an edge to each city may come from. Nearer cities fill more slots
    scales: np.ndarray  # by how much the short edges to a city differ
    start: np.ndarray | None = None  # a rough tour, where a random one will not do
    ceiling: Ceiling | None = None
    tolls: tuple[np.ndarray, np.ndarray] | None = None  # to leave and to reach each city; a ceiling is on the rest


def survey(distances: Distances, chart: np.ndarray | None) -> Neighbourhood:
    """`chart` holds the points as they are drawn."""
    return _of_table(distances) if isinstance(distances, DistanceMatrix) else _of_points(distances, np.asarray(chart))


def temperatures(distances: Distances, near: Neighbourhood, tangled: bool) -> Temperatures:
    """A tour takes shape at half the local scale, and has little left to gain below a twelfth of it.

    A `tangled` start is first melted, and a rough tour only warmed.
    """
    if near.ceiling:
        cool = 0.95 / near.ceiling.lifted  # so that every schedule ends with the ceiling lifted
        return Temperatures(8 * cool, 4 * cool, cool, cool / 10)
    scales = near.scales[near.scales > 0]
    pairs = np.random.default_rng(0).integers(len(distances), size=(2, 4096))
    overall = np.ptp(np.quantile(edges(distances, *pairs), [0.1, 0.75])) or 1.0
    low, high = np.quantile(scales, [0.25, 0.75]) if len(scales) else (overall / 10, overall)
    hot = 0.5 * high
    cool = 0.08 * low
    return Temperatures(max(2 * hot, 0.1 * overall) if tangled else hot, hot, cool, cool / 10)


def _slots(ranked: np.ndarray, count: int) -> np.ndarray:
    """`count` columns of the cities in `ranked`, with the nearest ones repeated."""
    return ranked[:, (ranked.shape[1] * np.linspace(0, 1, count, endpoint=False) ** 2).astype(int)]


def _of_table(table: DistanceMatrix) -> Neighbourhood:
    n = len(table)
    if n == 1:
        return Neighbourhood(np.zeros((1, SLOTS), int), np.zeros(1))
    capped = _capped(table)
    arriving, tolls = _reduced(capped or table)
    ranked, lengths = _shortest(arriving)
    # Each row holds the edges to a city, so this walk goes backwards.
    start = starts.nearest_city_next(arriving)[::-1] if n > _MOST_FOR_A_RANDOM_START else None
    near = Neighbourhood(_slots(ranked, SLOTS), _scales(lengths), start)
    # A long edge has n^2 places to be, so the ceiling that admits about one grows with log n.
    scale = np.median(near.scales)
    ceiling = Ceiling((0.23 if table.symmetric else 0.18) * math.log(n) * scale, 25 / (scale or 1))
    usable = scale > 0 and (capped or _follows_no_map(ranked, lengths < ceiling.length))
    return near._replace(ceiling=ceiling, tolls=tolls) if usable else near


def _capped(table: DistanceMatrix) -> DistanceMatrix | None:
    """If huge lengths forbid so many edges that they would set the temperatures, the table with moderate ones."""
    top = table.matrix.max()
    allowed = table.matrix < top / 2
    if np.quantile(allowed.sum(axis=0), 0.25) > _REACH + 1:
        return None
    # The cap is higher where a tour of allowed edges is harder to find: among many cities, and with no reversals.
    cap = max(2, len(table) / (64 if table.symmetric else 8)) * table.matrix.max(where=allowed, initial=0)
    return DistanceMatrix(np.minimum(table.matrix, cap), table.symmetric) if 0 < 5 * cap < top else None


def _shortest(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns and the values of each row's least entries, rising."""
    count = min(_NEAREST, len(rows) - 1)
    parts = np.array_split(rows, 1 + rows.size // 2**20)
    columns = np.vstack([np.argpartition(part, count - 1, axis=1)[:, :count].copy() for part in parts])
    values = np.take_along_axis(rows, columns, axis=1)
    return np.take_along_axis(columns, values.argsort(axis=1), axis=1), np.sort(values).astype(float)


def _scales(shortest: np.ndarray) -> np.ndarray:
    return np.ptp(shortest[:, : _REACH + 1], axis=1)


def _reduced(table: DistanceMatrix) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The edges to each city, less tolls to leave and to reach a city, which every tour pays alike; and the tolls.

    What remains shows which edges are short for their cities, also where some city is far from all the others.
    """
    from scipy.sparse import csr_array

    rest = np.array(table.matrix if table.symmetric else table.matrix.T, order="C")
    np.fill_diagonal(rest, np.inf)
    reach = rest.min(axis=1)
    rest -= reach[:, None]
    leave = rest.min(axis=0)
    rest -= leave
    softness = 0.2 * np.median(_scales(_shortest(rest)[1]))
    if softness:
        # Sinkhorn's scaling, over the edges that have any weight. It is clipped, since they may hold no tour.
        rows, columns = np.nonzero(rest < 20 * softness)
        weights = csr_array((np.exp(-rest[rows, columns] / softness), (rows, columns)), rest.shape)
        transposed = weights.T
        factors = np.ones(len(rest))
        for _ in range(min(200, 1 + 10**8 // weights.nnz)):
            factors = np.clip(1 / (transposed @ (1 / (weights @ factors))), 1e-9, 1e9)
        more = softness * np.log(factors)
        rest -= more
        leave += more
        least = rest.min(axis=1)
        rest -= least[:, None]
        reach += least
    if table.symmetric:
        leave = reach = (leave + reach) / 2
    return rest, (leave, reach)


def _follows_no_map(ranked: np.ndarray, short: np.ndarray) -> bool:
    """Whether neighbours' neighbours are mostly strangers, and the `short` edges among `ranked` lead everywhere."""
    from scipy.sparse import csgraph, csr_array

    shared = (ranked[ranked[:, :4], :4, None] == ranked[:, None, None]).any(axis=-1).mean()
    graph = csr_array((short[short], (short.nonzero()[0], ranked[short])), (len(ranked),) * 2)
    return shared < 0.3 and csgraph.connected_components(graph, connection="strong")[0] == 1


def _of_points(points: Points, chart: np.ndarray) -> Neighbourhood:
    """Surveys the distinct places, since many cities at one address would see only each other."""
    from scipy.spatial import KDTree

    _, first, place, sizes = np.unique(chart, axis=0, return_index=True, return_inverse=True, return_counts=True)
    place = place.ravel()
    tree = KDTree(points.axes.T[first])
    ranks = np.arange(min(2, tree.n), min(_NEAREST + 1, tree.n) + 1)
    ranked = tree.query(tree.data, ranks)[1]
    near = edges(points, first[ranked[:, : _REACH + 1]], first[:, None])
    slots = np.hstack([_slots(ranked, SLOTS - _BRIDGES), _bridges(chart[first], ranked)])[place]

    shared = np.flatnonzero(sizes[place] > 1)
    slots[shared, 1::4] = place[shared, None]
    members = np.random.default_rng(0).integers(sizes[slots])
    origins = np.argsort(place, kind="stable")[(sizes.cumsum() - sizes)[slots] + members]
    if len(points) <= _MOST_FOR_A_RANDOM_START:
        return Neighbourhood(origins, _scales(near))
    turn_of_place = np.argsort(starts.shortest_edges_first(tree.data))
    return Neighbourhood(origins, _scales(near), start=np.argsort(turn_of_place[place]))


def _bridges(chart: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Delaunay neighbours, which reach across the gaps between clusters."""
    from scipy.spatial import Delaunay

    if chart.shape[1] not in (2, 3) or len(chart) <= _NEAREST:
        return _slots(ranked, _BRIDGES)
    # Joggled, since cities in rows are common.
    begins, others = Delaunay(chart - chart.mean(axis=0), qhull_options="QJ").vertex_neighbor_vertices
    picks = np.arange(_BRIDGES) * np.diff(begins)[:, None] // _BRIDGES
    return others[np.minimum(begins[:-1, None] + picks, len(others) - 1)]
