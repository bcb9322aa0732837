"""The travelling salesman problem."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sized
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.annealing.annealed import Annealing
from jaxchains.annealing.problem import Problem, Setup
from jaxchains.annealing.search import Film
from jaxchains.engine.precision import as_arrays
from jaxchains.models import frames
from jaxchains.models.states import StateSpace, are_permutations
from jaxchains.models.tours import neighbours
from jaxchains.models.tours.distances import (
    LARGEST,
    METRICS,
    ON_EARTH,
    DistanceMatrix,
    Distances,
    Points,
    degrees,
    edges,
    legs,
    lengths,
    tabulated,
)
from jaxchains.models.tours.kernel import TourKernel
from jaxchains.models.tours.optimiser import ROUNDS, Optimiser
from jaxchains.models.tours.route import Route
from jaxchains.models.tours.sampler import Folder, Sampler
from jaxchains.results.archive import fields_of

if TYPE_CHECKING:
    import pandas as pd

MOST_CITIES = 200_000
MOST_IN_A_MATRIX = 10_000
_MOST_SCALES = 1e5  # how many times the spread of the short edges a long one may be, in float32
_MOST_TABULATED = 256  # points, whose distances a kernel then looks up and does not compute


class Tour(Problem):
    """The shortest round trip through some cities. A state is the cities in the order of their visits, from city 0.

    Args:
        distances: A square array or DataFrame, whose rows are "from". It need not be symmetric. A zero is a
            distance like any other, and the diagonal is ignored. A DataFrame's rows and columns are matched by
            name, and it may give each pair just once.
        labels: A name for each city; by default a DataFrame's index.
        points: Where to draw the cities, of shape (cities, 2).
    """

    points: np.ndarray | None
    metric: str | None = None

    def __init__(
        self, distances: ArrayLike, *, labels: Iterable[Hashable] | None = None, points: ArrayLike | None = None
    ) -> None:
        if hasattr(distances, "columns"):
            distances, labels, points = _from_frame(distances, labels, points)
        matrix = _numbers(distances, "distances", MOST_IN_A_MATRIX)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"distances must be square, not {matrix.shape}. For coordinates use Tour.from_points.")
        checks.require_memory(5 * matrix.nbytes, f"Work on {len(matrix):,} cities", "Use Tour.from_points.")
        np.fill_diagonal(matrix, 0)
        _check_finite(matrix, "distances", " To forbid an edge, give it a length that no good tour reaches.")
        self._distances: Distances = DistanceMatrix(matrix, np.array_equal(matrix, matrix.T))
        self.labels = _names(labels, distances, len(matrix))
        self.points = None if points is None else _check_finite(_numbers(points, "points", MOST_CITIES), "points")
        if self.points is not None and len(self.points) != len(matrix):
            raise ValueError(f"There are {len(matrix):,} cities but {len(self.points):,} points.")

    @classmethod
    def from_points(
        cls, points: ArrayLike, *, metric: str = "euclidean", labels: Iterable[Hashable] | None = None
    ) -> "Tour":
        """Cities at `points`, of shape (cities, dimensions). No matrix of distances is made.

        `metric` is "euclidean"; "great_circle", in kilometres between (latitude, longitude) in degrees; or one of
        TSPLIB's, which are whole numbers: "EUC_2D", "CEIL_2D", "ATT" and "GEO". A DataFrame may have its longitudes
        first, under that name.
        """
        if metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}.")
        array = _check_finite(_numbers(points, "points", MOST_CITIES), "points")
        if metric != "euclidean" and array.shape[1] != 2:
            raise ValueError(f"The metric {metric} takes points of shape (cities, 2), not {array.shape}.")
        if metric in ON_EARTH and _has_longitudes_first(points):
            array = array[:, ::-1]
        if metric == "great_circle":
            _check_degrees(array)
        tour = cls.__new__(cls)
        tour._distances = Points.of(array, metric)
        tour.points = array
        tour.metric = metric
        tour.labels = _names(labels, points, len(array))
        return tour

    @property
    def symmetric(self) -> bool:
        """Whether every distance is the same both ways."""
        return self._distances.symmetric

    def __len__(self) -> int:
        return len(self._distances)

    def __repr__(self) -> str:
        kind = "symmetric distances" if self.symmetric else "asymmetric distances"
        return f"Tour({len(self):,} cities, {self.metric or kind})"

    def cost(self, order: ArrayLike) -> Any:
        """The length of a tour, or of tours on the leading axes: in float64, or in JAX inside a statistic."""
        if isinstance(order, jax.core.Tracer):
            return lengths(self._distances.for_kernel(), order)
        return lengths(self._distances, self._checked(order, "A tour"))

    def setup(self, purpose: str, start: Any = None, negated: bool = False) -> Setup:
        n = len(self)
        sign = -1 if negated else 1
        distances = self._distances
        if negated:
            table = tabulated(distances)
            distances = replace(table, matrix=-table.matrix)
        at_random = start is None or (isinstance(start, str) and start == "random")
        order = None if at_random else self._from_first(start)
        survey = cache(lambda: neighbours.survey(distances, None) if negated else self._neighbourhood)
        mover: TourKernel
        if purpose == "anneal":
            near = survey()
            on_device, offset = _for_kernel(distances, near.tolls)
            if start is None and near.start is not None:
                order = self._from_first(near.start)
            ceiling = as_arrays(near.ceiling, "distances")
            mover = Optimiser(on_device, order, ROUNDS, near.origins.astype(np.int32), ceiling)
        else:
            on_device, offset = _for_kernel(distances)
            if purpose == "temper" and self.symmetric:
                mover = Folder(on_device, order, rounds=2)
            else:
                mover = Sampler(on_device, order, rounds=n if purpose == "temper" else 1)
        tangled = start is not None or order is None
        chains = max(4, 2 * mover.least_block)
        sweeps = min(2 * n, 400, max(40, 10**6 // n))
        return Setup(
            mover=mover,
            state=jax.ShapeDtypeStruct((n,), np.int32),
            start="random" if order is None else order,
            size=n,
            costs=lambda orders: sign * self.cost(orders),
            temperatures=lambda probe: neighbours.temperatures(distances, survey(), tangled),
            offset=offset,
            log_reference_mass=math.lgamma(n),
            effort=(chains, sweeps),
            present=self._route,
        )

    @property
    def definition(self) -> tuple[object, ...]:
        return (self._distances,)

    def check_states(self, states: np.ndarray) -> np.ndarray:
        """The tours on axis 0, each turned to begin at city 0; or a ValueError that names the first bad one."""
        description = f"an order of the cities 0 to {len(self) - 1:,}"
        orders = StateSpace((len(self),), np.int32, description, are_permutations).checked(states)
        return _from_city_0(orders)

    @cached_property
    def wants_x64(self) -> bool:
        """Whether every tour has an edge so long that float32 would lose the short ones beside it."""
        from scipy.sparse.csgraph import connected_components

        near = self._neighbourhood
        cities = np.arange(len(self))
        if isinstance(self._distances, Points):
            nearest = edges(self._distances, near.origins[:, 0], cities)
            reach = _MOST_SCALES * (np.median(nearest) or np.median(near.scales))
            return bool(0 < reach < edges(self._distances, cities[:1], cities).max())
        matrix = self._distances.matrix
        reach = _MOST_SCALES * np.median(near.scales)
        short = matrix <= _shortest_edge(matrix) + reach
        return bool(reach > 0 and not short.all() and connected_components(short, connection="strong")[0] > 1)

    def barrier(self, beta: float) -> float:
        # While a tour is melted, the barrier grows with the logarithm of beta.
        melted, _, cool, _ = neighbours.temperatures(self._distances, self._neighbourhood._replace(ceiling=None), True)
        return 0.5 * math.sqrt(len(self)) * math.log1p(min(beta, 1 / cool) * melted)

    @cached_property
    def _neighbourhood(self) -> neighbours.Neighbourhood:
        return neighbours.survey(self._distances, self.points)

    def _checked(self, order: ArrayLike, name: str) -> np.ndarray:
        order = np.asarray(order)
        rule = f"{name} must hold each of the cities 0 to {len(self) - 1:,} once"
        if order.shape[-1:] != (len(self),) or order.dtype.kind not in "iuf":
            raise ValueError(f"{rule}; this has the shape {order.shape} and dtype {order.dtype}.")
        wrong = ~are_permutations(order)
        if wrong.any():
            raise ValueError(f"{rule}; this lacks city {np.setdiff1d(range(len(self)), order[wrong][0])[0]}.")
        return order.astype(np.int32)

    def _from_first(self, start: ArrayLike) -> np.ndarray:
        return _from_city_0(self._checked(np.ravel(start), "start"))

    def _route(self, result: Annealing, film: Film) -> Route:
        points = self.points if self.points is None else degrees(self.points, self.metric or "")
        return Route(
            **fields_of(result),
            legs=legs(self._distances, result.state),
            points=points,
            on_earth=self.metric in ON_EARTH,
            stages=film.states,
            stage_times=film.times,
            stage_costs=self.cost(film.states),
        )


def _from_city_0(orders: np.ndarray) -> np.ndarray:
    """The same tours, which lie along the last axis."""
    cities = orders.shape[-1]
    positions = (orders.argmin(axis=-1, keepdims=True) + np.arange(cities)) % cities
    return np.take_along_axis(orders, positions, axis=-1)


def _for_kernel(distances: Distances, tolls: tuple[np.ndarray, np.ndarray] | None = None) -> tuple[Distances, float]:
    """Less `tolls`, or a length common to all edges, on which float32 would waste digits; and what a tour so loses."""
    if isinstance(distances, Points) and len(distances) > _MOST_TABULATED:
        return distances.for_kernel(), 0.0
    table = tabulated(distances)
    if tolls is None:
        common = _shortest_edge(table.matrix)
        return replace(table, matrix=table.matrix - common).for_kernel(), float(len(table) * common)
    return replace(table, matrix=table.matrix - np.add.outer(*tolls)).for_kernel(), float(np.sum(tolls))


def _shortest_edge(matrix: np.ndarray) -> float:
    return matrix.min(where=~np.eye(len(matrix), dtype=bool), initial=np.inf) if len(matrix) > 1 else 0.0


def _from_frame(
    frame: "pd.DataFrame", labels: Iterable[Hashable] | None, points: Any
) -> tuple[np.ndarray, list[Hashable], ArrayLike | None]:
    """The distances, their labels and the points, in one order: that of `labels`, if they are the frame's own."""
    if len(frame) > MOST_IN_A_MATRIX:
        raise ValueError(f"distances has {len(frame):,} rows, and the limit is {MOST_IN_A_MATRIX:,} cities.")
    matrix, names, given = frames.by_name(frame, "distances")
    labels = names if labels is None else list(labels)
    if matrix.shape != matrix.T.shape:
        return matrix, labels, points
    if frames.is_one_sided(given):
        matrix = np.where(given, matrix, matrix.T)
        given = given | given.T
    np.fill_diagonal(given, True)
    if not given.all():
        origin, end = np.argwhere(~given)[0]
        raise ValueError(
            f"distances has none from {names[origin]!r} to {names[end]!r}. Give every pair both ways, or every pair "
            "once with the other cells empty. To forbid an edge, give it a length that no good tour reaches."
        )
    position = {name: index for index, name in enumerate(names)}
    if len(position) < len(names):  # two cities share a name
        return matrix, labels, points
    if labels != names and Counter(labels) == Counter(names):
        order = [position[label] for label in labels]
        matrix = matrix[np.ix_(order, order)]
        names = labels
    if hasattr(points, "loc") and Counter(points.index) == Counter(names):
        points = points.loc[names]
    return matrix, labels, points


def _numbers(values: ArrayLike, name: str, most: int) -> np.ndarray:
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} must be dense: a zero is a distance, and not a missing edge.")
    if isinstance(values, Sized) and getattr(values, "shape", None) != () and len(values) > most:
        raise ValueError(f"{name} has {len(values):,} rows, and the limit is {most:,} cities.")
    try:
        array = np.array(values).astype(object if np.iscomplexobj(values) else float).astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers ({error}).") from None
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must have a row for each city, and has the shape {array.shape}.")
    return array


def _check_finite(array: np.ndarray, name: str, remedy: str = "") -> np.ndarray:
    wrong = ~(abs(array) <= LARGEST)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"{name}[{row}, {column}] is {array[row, column]}, not a number within ±{LARGEST:g}.{remedy}")
    return array


def _has_longitudes_first(points: object) -> bool:
    """Whether they are a DataFrame whose first column is named so."""
    first_column = next(iter(getattr(points, "columns", [""])))
    return str(first_column).lower().startswith(("lon", "lng"))


def _check_degrees(points: np.ndarray) -> None:
    wrong = (abs(points) > [90, 360]).any(axis=1)
    if wrong.any():
        raise ValueError(f"{tuple(points[wrong][0].tolist())} is not a latitude and then a longitude, in degrees.")


def _names(labels: Iterable[Hashable] | None, table: Any, count: int) -> list[Hashable] | None:
    """Two cities may share a name."""
    if labels is None and not hasattr(table, "columns"):
        return None
    given = table.index if labels is None else labels
    names = [name.item() if isinstance(name, np.generic) else name for name in given]
    if len(names) != count:
        raise ValueError(f"There are {count:,} cities but {len(names):,} labels.")
    return names
