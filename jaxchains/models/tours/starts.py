"""Rough tours to start from, where a random one would spend a short run on untangling."""

import numpy as np

_NEAREST = 5


def shortest_edges_first(points: np.ndarray) -> np.ndarray:
    """The greedy tour of distinct points: joins them into paths, and then the ends of those, until one is left."""
    from scipy.spatial import KDTree

    joined: list[list[int]] = [[] for _ in points]
    ends = np.arange(len(points))
    far_end = list(range(len(points)))  # of the path that ends at each point
    while ends[-1] != far_end[ends[0]] or len(ends) > 2:
        gaps, near = KDTree(points[ends]).query(points[ends], min(1 + _NEAREST, len(ends)))
        rows, columns = np.divmod(gaps.argsort(axis=None, kind="stable"), gaps.shape[1])
        for one, other in zip(ends[rows].tolist(), ends[near[rows, columns]].tolist(), strict=True):
            if len(joined[one]) < 2 and len(joined[other]) < 2 and other not in (one, far_end[one]):
                joined[one].append(other)
                joined[other].append(one)
                first, last = far_end[one], far_end[other]
                far_end[first], far_end[last] = last, first
        ends = ends[[len(joined[end]) < 2 for end in ends.tolist()]]
    order = [ends[0], *joined[ends[0]]]
    while len(order) < len(points):
        order.append(sum(joined[order[-1]]) - order[-2])
    return np.array(order)


def nearest_city_next(matrix: np.ndarray) -> np.ndarray:
    """From city 0, always on to the nearest city that has not been visited."""
    order = [0]
    barred = np.zeros(len(matrix), matrix.dtype)
    while len(order) < len(matrix):
        barred[order[-1]] = np.inf
        order.append(int((matrix[order[-1]] + barred).argmin()))
    return np.array(order)
