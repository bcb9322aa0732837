"""What follows from which transitions are possible: classes, paths and periods. Graphs are CSR."""

import numpy as np

from jaxchains.finite.matrices import Matrix, as_sparse, is_sparse, scaled_rows

_FLAT = 50  # the most squared breadth per state; a square torus has 4


def sources_of(graph: Matrix) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))


def absorbing(matrix: Matrix) -> np.ndarray:
    """Which states have no move but to themselves. Dense matrices too."""
    moves = np.diff(matrix.indptr) if is_sparse(matrix) else np.count_nonzero(matrix, axis=1)
    return (matrix.diagonal() > 0) & (moves == 1)


def has_uneven_degrees(graph: Matrix) -> bool:
    """Whether some state has more moves in than out: a quick proof that some move has none back."""
    states = graph.shape[0]
    return graph.nnz < states**2 and (np.bincount(graph.indices, minlength=states) != np.diff(graph.indptr)).any()


def classes(graph: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each state's communicating class, numbered in the order of their first states, and which are closed."""
    from scipy.sparse.csgraph import connected_components

    count, component = connected_components(graph, connection="strong")
    closed = np.ones(count, bool)
    if count > 1:
        first = np.unique(component, return_index=True)[1]
        component = np.argsort(np.argsort(first))[component]
        sources = np.repeat(component, np.diff(graph.indptr))
        closed[sources[sources != component[graph.indices]]] = False
    return component, closed


def forest(graph: Matrix, roots: np.ndarray) -> np.ndarray:
    """Each state's parent on a shortest path from `roots`. A root is its own parent; out of reach, it is negative."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    states = graph.shape[0]
    if len(roots) == 1:
        origin = roots[0]
    else:  # search from a new state that leads to every root
        origin = states
        targets = np.append(graph.indices, roots)
        starts = np.append(graph.indptr, [graph.nnz + len(roots)])
        graph = csr_array((np.ones(len(targets)), targets, starts), shape=(states + 1,) * 2)
    parent = breadth_first_order(graph, origin)[1][:states].astype(np.intp)
    parent[roots] = roots
    return parent


def reachable(graph: Matrix, sources: np.ndarray) -> np.ndarray:
    """Which states can be reached from any of `sources`."""
    return forest(graph, sources) >= 0


def leading_to(matrix: Matrix, goal: np.ndarray, stopped: np.ndarray) -> np.ndarray:
    """Which states are in the mask `goal`, or can reach it without a move out of `stopped`. Dense matrices too."""
    if is_sparse(matrix) and goal.any():
        return reachable(as_sparse(scaled_rows(matrix, ~stopped).T), np.flatnonzero(goal))
    found = goal.copy()
    latest = np.flatnonzero(goal)
    while len(latest):
        rest = np.flatnonzero(~(found | stopped))
        latest = rest[matrix[rest[:, None], latest].any(axis=1)]
        found[latest] = True
    return found


def path_sums(parent: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of `values`, over each state and its ancestors in a forest. Roots, and states outside it, count for 0."""
    own = np.arange(len(parent))
    parent = np.where(parent < 0, own, parent)
    sums = np.where(parent == own, 0, values)
    above = parent[parent]
    while (above != parent).any():  # each pass doubles the length of the paths summed
        sums = sums + sums[parent]
        parent = above
        above = parent[parent]
    return sums


def depths(graph: Matrix, roots: np.ndarray) -> np.ndarray:
    """The fewest steps from `roots` to each state that they reach."""
    return path_sums(forest(graph, roots), np.ones(graph.shape[0], np.int64))


def is_flat(graph: Matrix) -> bool:
    """Flat graphs are quick to factorise and slow to iterate on, and well-connected ones are the reverse."""
    return not looks_wide(graph) and breadth(graph) ** 2 <= _FLAT * graph.shape[0]


def looks_wide(graph: Matrix) -> bool:
    """Whether one search, along the moves as they are, is enough to show that the graph is not flat."""
    return _widest_level(graph, np.zeros(1, int)) ** 2 > _FLAT * graph.shape[0]


def breadth(graph: Matrix) -> int:
    """The most states that are equally far from one of them. Eliminating states makes a dense block this wide."""
    from scipy.sparse.csgraph import connected_components

    both_ways = as_sparse(graph + graph.T)
    _, component = connected_components(both_ways, connection="strong")
    _, roots = np.unique(component, return_index=True)
    return _widest_level(both_ways, roots)


def _widest_level(graph: Matrix, roots: np.ndarray) -> int:
    return int(np.bincount(depths(graph, roots))[1:].max(initial=1))


def restricted(matrix: Matrix, states: np.ndarray) -> Matrix:
    """The rows and columns of the sorted `states`; perhaps a view."""
    if len(states) == matrix.shape[0]:
        return matrix
    if states[-1] - states[0] < len(states):  # a slice takes no time over the other states
        return matrix[states[0] : states[-1] + 1, states[0] : states[-1] + 1]
    return matrix[states][:, states] if is_sparse(matrix) else matrix[states].take(states, axis=1)
