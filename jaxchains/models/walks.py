"""Walks on a line or a graph, and the Metropolis chains that reweight them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.ensemble.labels import Labels
from jaxchains.finite import graphs, hastings, inputs, matrices
from jaxchains.finite.chain import FiniteChain


def birth_death(births: ArrayLike, deaths: ArrayLike) -> FiniteChain:
    """On 0..n: from i to i + 1 with probability `births[i]`, and from i + 1 to i with `deaths[i]`.

    Both have length n, unless one is a single number. The stationary law has pi(i + 1) / pi(i) = births[i] / deaths[i].
    """
    from scipy.sparse import diags_array

    births, deaths = np.asarray(births, float), np.asarray(deaths, float)
    arrays = [given for given in (births, deaths) if given.ndim]
    if not arrays or arrays[0].shape != arrays[-1].shape or arrays[0].ndim != 1 or not arrays[0].size:
        raise ValueError(
            "births and deaths must each hold one probability for each pair of neighbouring states, or one of them "
            f"a single number. Their shapes are {births.shape} and {deaths.shape}."
        )
    births, deaths = np.broadcast_arrays(births, deaths)
    stays = 1 - (np.append(births, 0) + np.append(0, deaths))
    wrong = stays < -inputs.TOLERANCE
    if wrong.any():
        raise ValueError(f"The birth and death probabilities of state {wrong.argmax()} sum to {1 - stays[wrong][0]:g}.")
    # What is only rounding would be a self-loop, and so hide a period.
    return FiniteChain(diags_array([deaths, np.where(stays > 3e-16, stays, 0), births], offsets=[-1, 0, 1]))


def random_walk(
    graph: Any,
    labels: Iterable[Hashable] | None = None,
    *,
    weight: str | None = "weight",
    absorbing: Hashable | Iterable[Hashable] = None,
) -> FiniteChain:
    """Follows an edge out of each node, chosen in proportion to its weight.

    On an undirected graph the stationary law is proportional to the nodes' summed weights.

    Args:
        graph: A NetworkX graph, directed or not, or an adjacency matrix, dense or sparse.
        labels: The nodes' names, or for NetworkX their order.
        weight: The edge attribute to use, where an edge has it. With None, all edges count alike.
        absorbing: The nodes that have no way out, or True for all such.
    """
    weights, names = graphs.weights(graph, labels, weight)
    return FiniteChain.from_counts(weights, names, absorbing=absorbing)


def metropolis(
    graph: Any,
    weights: ArrayLike | Mapping[Any, float] | None = None,
    labels: Iterable[Hashable] | None = None,
    *,
    log_weights: ArrayLike | Mapping[Any, float] | None = None,
) -> FiniteChain:
    """Metropolis on an undirected graph, with a stationary law proportional to `weights`.

    A neighbour j of i is proposed with chance 1 / degree(i), and accepted with min(1, f(j) / f(i)), where
    f = weights / degree. The graph's own weights and self-loops are ignored.
    """
    adjacency, names = graphs.neighbours(graph, labels)
    return metropolis_hastings(FiniteChain.from_counts(adjacency, names), weights, log_weights=log_weights)


def metropolis_hastings(
    proposal: Any,
    weights: ArrayLike | Mapping[Any, float] | None = None,
    *,
    log_weights: ArrayLike | Mapping[Any, float] | None = None,
) -> FiniteChain:
    """Proposes by the matrix Q, and accepts with chance min(1, w(j) Q(j, i) / (w(i) Q(i, j))).

    `proposal` is a `FiniteChain`, or what makes one. The weights, in state order or by label, need not sum to 1,
    and the stationary law is proportional to them.
    """
    chain = proposal if isinstance(proposal, FiniteChain) else FiniteChain(proposal)
    moves = chain.recurrence.graph
    labels = chain.recurrence.labels
    logs = _log_weights(weights, log_weights, labels)
    ratios = hastings.log_ratios(moves, logs)
    rarest = (ratios + np.log(moves.data))[np.isfinite(ratios)].min(initial=0)
    if rarest < np.log(np.finfo(float).tiny):
        checks.notify(
            f"Moves as rare as exp({rarest:.0f}) do not fit in float64 and are lost, so the chain may not reach "
            "every state that has weight."
        )
    [matrix] = hastings.accepting(moves, ratios[None], dense=not matrices.is_sparse(chain.matrix))
    return FiniteChain(matrix, labels)


def _log_weights(
    weights: ArrayLike | Mapping[Any, float] | None, log_weights: ArrayLike | Mapping[Any, float] | None, labels: Labels
) -> np.ndarray:
    if (weights is None) == (log_weights is None):
        raise TypeError("Give either weights or log_weights=, with a number for each state.")
    name, given = ("weights", weights) if log_weights is None else ("log_weights", log_weights)
    values = labels.vector(given, name).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(values) if log_weights is None else values
    wrong = ~(logs < np.inf)
    if wrong.any():
        raise ValueError(
            f"In {name}, {labels.names[wrong.argmax()]!r} has {values[wrong][0]}. A weight is finite and not negative."
        )
    if logs.max() == -np.inf:
        raise ValueError("Some state must have a weight above 0.")
    return logs
