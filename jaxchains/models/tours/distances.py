"""Distances between cities, from a table or from points. One formula serves NumPy on the host and JAX in a kernel."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains import checks
from jaxchains.backend.hardware import gather, stored
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import Array, PyTree, pytree, static

LARGEST = 1e15  # of a coordinate or a distance, so that its square fits in float32
_EARTH_RADIUS, _TSPLIB_RADIUS, _TSPLIB_PI = 6371.0088, 6378.388, 3.141592


def _arc(squared_chord: Array, xp: ModuleType) -> Array:
    return 2 * xp.arcsin(xp.minimum(xp.sqrt(squared_chord) / 2, 1))


# Each is a rising function of the squared distance between points. Places on the Earth are unit vectors.
METRICS: dict[str, Callable[[Array, ModuleType], Array]] = {
    "euclidean": lambda squared, xp: xp.sqrt(squared),
    "great_circle": lambda squared, xp: _EARTH_RADIUS * _arc(squared, xp),
    "EUC_2D": lambda squared, xp: xp.floor(xp.sqrt(squared) + 0.5),
    "CEIL_2D": lambda squared, xp: xp.ceil(xp.sqrt(squared)),
    "ATT": lambda squared, xp: xp.ceil(xp.sqrt(squared / 10)),
    "GEO": lambda squared, xp: xp.floor(_TSPLIB_RADIUS * _arc(squared, xp) + 1),
}
ON_EARTH = ("great_circle", "GEO")

Located = PyTree  # cities as `between` takes them: their numbers, or an array of them for each coordinate


@pytree
class DistanceMatrix:
    """Distances that are looked up. A row holds those from one city."""

    matrix: np.ndarray
    symmetric: bool = static()

    def __len__(self) -> int:
        return len(self.matrix)

    def locate(self, cities: Array) -> Located:
        return cities

    def between(self, origins: Located, ends: Located) -> Any:
        return _look_up(self.matrix.ravel(), origins * len(self) + ends)

    def for_kernel(self) -> "DistanceMatrix":
        return replace(self, matrix=as_arrays(self.matrix, "distances"))


@pytree
class Points:
    """Distances that are computed from the cities' coordinates."""

    axes: np.ndarray  # (dimensions, cities)
    metric: str = static()
    symmetric = True

    @classmethod
    def of(cls, points: np.ndarray, metric: str) -> "Points":
        if metric not in ON_EARTH:
            return cls(points.T.copy(), metric)
        latitude, longitude = degrees(points, metric).T * (_TSPLIB_PI if metric == "GEO" else np.pi) / 180
        width = np.cos(latitude)
        return cls(np.stack([width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)]), metric)

    def __len__(self) -> int:
        return self.axes.shape[1]

    def locate(self, cities: Array) -> Located:
        """What `between` takes, so that a city in several edges is looked up once."""
        return [_look_up(axis, cities) for axis in self.axes]

    def between(self, origins: Located, ends: Located) -> Any:
        squared: Any = sum((origin - end) ** 2 for origin, end in zip(origins, ends, strict=True))
        return METRICS[self.metric](squared, _arrays_of(squared))

    def for_kernel(self) -> "Points":
        # Centred, so that float32 spends its digits on the differences.
        return replace(self, axes=as_arrays(self.axes - np.median(self.axes, axis=1, keepdims=True), "points"))


Distances = DistanceMatrix | Points


def degrees(points: np.ndarray, metric: str) -> np.ndarray:
    """Decimal degrees. In TSPLIB's GEO, 12.30 is 12 degrees and 30 minutes."""
    return np.trunc(points) + (points - np.trunc(points)) * 5 / 3 if metric == "GEO" else points


def tabulated(distances: Distances) -> DistanceMatrix:
    if isinstance(distances, DistanceMatrix):
        return distances
    cities = np.arange(len(distances))
    checks.require_memory(32 * len(cities) ** 2, f"A table of {len(cities):,} cities", "Use fewer cities.")
    return DistanceMatrix(edges(distances, cities[:, None], cities), True)


def edges(distances: Distances, origins: Array, ends: Array) -> Any:
    return distances.between(distances.locate(origins), distances.locate(ends))


def legs(distances: Distances, orders: Array) -> Any:
    """From each city to the next, along the closed tours on the last axis."""
    return edges(distances, orders, _arrays_of(orders).roll(orders, -1, axis=-1))


def lengths(distances: Distances, orders: Array) -> Any:
    return legs(distances, orders).sum(axis=-1)


def _arrays_of(array: Array) -> ModuleType:
    return jnp if isinstance(array, jax.Array) else np


def _look_up(values: Array, index: Array) -> Array:
    return stored(gather(values, stored(index))) if isinstance(index, jax.Array) else values[index]
