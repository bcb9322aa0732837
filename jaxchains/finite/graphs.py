"""Users' graphs to matrices of weights, and back."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from jaxchains.ensemble.labels import Labels
from jaxchains.finite import inputs, matrices, structure
from jaxchains.finite.inputs import Table
from jaxchains.finite.matrices import Matrix

if TYPE_CHECKING:
    import networkx


def weights(
    graph: networkx.Graph | Table, labels: Iterable[Hashable] | None, weight: str | None
) -> tuple[Matrix, Labels]:
    """Of a NetworkX graph, whose edges have the attribute `weight`, or of an adjacency matrix. With None, all are 1."""
    if hasattr(graph, "adj") and hasattr(graph, "nodes"):
        import networkx

        labels = list(graph.nodes if labels is None else labels)
        if not labels or set(labels) != set(graph.nodes):
            raise ValueError("The graph must have nodes, and labels= must list them all, in the order wanted.")
        return inputs.weights(networkx.to_scipy_sparse_array(graph, labels, float, weight), labels)
    matrix, names = inputs.weights(graph, labels)
    if weight is None:
        matrix = (matrix > 0).astype(float)
    return matrix, names


def neighbours(graph: networkx.Graph | Table, labels: Iterable[Hashable] | None) -> tuple[Matrix, Labels]:
    """The 0-1 matrix of an undirected graph, without its weights and self-loops. Every node needs a neighbour."""
    matrix, names = weights(graph, labels, None)
    matrix = matrices.off_diagonal((matrix > 0).astype(float))
    one_way = (matrix > matrix.T).nonzero()
    if len(one_way[0]):
        first, second = (names.names[ends[0]] for ends in one_way)
        raise ValueError(f"The graph must be undirected, but has an edge from {first!r} to {second!r} and none back.")
    degrees = matrix.sum(axis=1)
    if not degrees.all():
        raise ValueError(f"The node {names.names[degrees.argmin()]!r} has no neighbour to move to.")
    return matrix, names


def to_networkx(graph: Matrix, labels: list[Hashable]) -> networkx.DiGraph:
    """A CSR matrix as a `DiGraph` with weights."""
    import networkx

    digraph = networkx.DiGraph()
    names = np.fromiter(labels, object)
    digraph.add_nodes_from(labels)
    ends = names[structure.sources_of(graph)].tolist(), names[graph.indices].tolist()
    digraph.add_weighted_edges_from(zip(*ends, graph.data.tolist(), strict=True))
    return digraph
