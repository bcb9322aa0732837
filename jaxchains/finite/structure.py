"""What follows from which transitions are possible: classes and period."""

import numpy as np

from jaxchains.finite.matrices import Matrix, as_sparse


def recurrent_classes(matrix: Matrix) -> list[np.ndarray]:
    """The closed communicating classes, in the order of their first states."""
    from scipy.sparse.csgraph import connected_components

    graph = as_sparse(matrix)
    count, component = connected_components(graph, connection="strong")
    sources, targets = np.repeat(component, np.diff(graph.indptr)), component[graph.indices]
    closed = np.ones(count, bool)
    closed[sources[sources != targets]] = False
    members = np.flatnonzero(closed[component])
    members = members[np.argsort(component[members], kind="stable")]
    return sorted(np.split(members, np.flatnonzero(np.diff(component[members])) + 1), key=lambda states: states[0])


def reachable(matrix: Matrix, sources: np.ndarray) -> np.ndarray:
    """Which states can be reached from any of `sources`."""
    return np.isfinite(_distances(matrix, sources))


def phases(irreducible: Matrix) -> np.ndarray:
    """Each state's cyclic class, from 0 to one less than the period, the gcd of the lengths of all cycles."""
    graph = as_sparse(irreducible)
    if graph.diagonal().any():
        return np.zeros(graph.shape[0], np.int64)
    level = _distances(graph, np.array([0])).astype(np.int64)
    return level % np.gcd.reduce(np.repeat(level, np.diff(graph.indptr)) + 1 - level[graph.indices])


def restricted(matrix: Matrix, states: np.ndarray) -> Matrix:
    return matrix if len(states) == matrix.shape[0] else matrix[states][:, states]


def _distances(matrix: Matrix, sources: np.ndarray) -> np.ndarray:
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(as_sparse(matrix), indices=sources, unweighted=True, min_only=True)
