"""Lists of edges: from, to, and perhaps a weight."""

import re
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.sequences import counts_of_pairs
from jaxchains.io.cells import Grid, as_labels

_SOURCES = {"from", "source", "src", "origin", "node1", "fromnodeid"}
_TARGETS = {"to", "target", "dst", "destination", "node2", "tonodeid"}
_BOOKKEEPING = {"", "id", "index", "rownames", "time", "timestamp", "date"}
_PROBABILITIES = {"probability", "prob", "p"}
_WEIGHTS = {"weight", "w", "count", "counts", "n", "freq", "frequency", "value", *_PROBABILITIES}


def fits(grid: Grid) -> bool:
    """Whether the grid has the shape of an edge list."""
    used = _used_columns(grid)
    return used.shape[1] in (2, 3) and not (used.numbers[1:, :2] % 1 > 0).any() and (used.cells[:, :2] != "").all()


def weights(grid: Grid, directed: bool | None) -> tuple[Matrix, list[Any]]:
    """The graph's matrix of weights, and the names of its nodes."""
    import pandas as pd

    grid = _used_columns(grid)
    if grid.shape[1] not in (2, 3):
        raise ValueError(f"an edge list has 2 or 3 columns (from, to, weight), not {grid.shape[1]}.")
    heading = list(grid.cells[0]) if _has_header(grid) else None
    if heading:
        grid = grid[1:, :]
        if len(heading) == 3 and not _words(heading[2]) & _WEIGHTS:
            checks.notify(f"The column {heading[2]!r} is taken as the weights. If it is not, remove it.")
    if not grid.shape[0]:
        raise ValueError("it holds no edge.")
    if (blank := (grid.cells[:, :2] == "").any(axis=1)).any():
        raise ValueError(f"line {grid.lines[blank.argmax()]} does not name both ends of its edge.")
    codes, seen = pd.factorize(grid.cells[:, :2].ravel())
    merged, distinct = pd.factorize(pd.Series(as_labels(seen)))  # 1 and 1.0 are one node
    codes, names = merged[codes], distinct.tolist()
    if not heading and isinstance(names[0], str) and len(codes) > 4 and not np.isin(codes[:2], codes[2:]).any():
        checks.notify(
            f"The first line, {', '.join(grid.cells[0])}, is taken as an edge. If it is a header, write from,to."
        )
    order = sorted(range(len(names)), key=names.__getitem__)
    sources, targets = np.argsort(order)[codes].reshape(-1, 2).T
    weighted = grid.shape[1] == 3
    values = grid[:, 2:].values()[:, 0] if weighted else np.ones(len(sources))
    if heading and weighted and _words(heading[2]) & _PROBABILITIES:
        sums = np.bincount(sources, values)
        if (wrong := (sums > 0) & (abs(sums / (100 if sums.max() > 50 else 1) - 1) > 0.0201)).any():
            raise ValueError(
                f"the probabilities from {names[order[wrong.argmax()]]!r} sum to {sums[wrong][0]:g}, not 1."
            )
    return oriented(sources, targets, values if weighted else None, len(names), directed), [names[i] for i in order]


def oriented(
    sources: np.ndarray, targets: np.ndarray, values: np.ndarray | None, nodes: int, directed: bool | None
) -> Matrix:
    """The matrix of some edges, directed or not as declared or as their listing shows."""
    listed = counts_of_pairs(sources, targets, np.ones(len(sources)) if values is None else values, nodes)
    if values is None:
        listed = (listed > 0).astype(float)  # an unweighted edge is there or not, however often it is listed
    both_ways = abs(listed - listed.T).max() == 0
    if directed is None:
        directed = values is not None or not (both_ways or (sources <= targets).all())
        if not directed:
            evidence = "every edge is listed both ways" if both_ways else "every edge is listed with from < to"
            checks.notify(f"Read as an undirected graph, since {evidence}. If it is not, pass directed=True.")
    if directed or both_ways:
        return listed
    # An edge listed both ways, or a self-loop, still counts once.
    mirrored = listed.T * (listed > 0)
    if (conflict := abs(mirrored - listed * (listed.T > 0))).max() > 0:
        raise ValueError(
            f"it is declared undirected, but {(conflict > 0).sum() // 2:,} edge(s) have a different weight each way."
        )
    return listed + listed.T - mirrored


def is_headed(grid: Grid) -> bool:
    """Whether the first row has the usual words for the two ends of an edge."""
    sources, targets = _headed(grid, _SOURCES), _headed(grid, _TARGETS)
    return bool(sources and targets and sources[0] != targets[0])


def _headed(grid: Grid, words: set[str]) -> list[int]:
    return [column for column, cell in enumerate(grid.cells[0]) if _words(cell) & words]


def _words(heading: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", heading.lower())) or {""}


def _used_columns(grid: Grid) -> Grid:
    """From, to and any weight: by their headings if they have the usual ones, and otherwise as they come."""
    used = np.flatnonzero((grid.cells != "").any(axis=0)).tolist()
    if is_headed(grid):
        ends, weights = _headed(grid, _SOURCES)[:1] + _headed(grid, _TARGETS)[:1], _headed(grid, _WEIGHTS)
        others = set(used) - {*ends, *_headed(grid, _BOOKKEEPING)}
        used = ends + (weights if len(weights) == 1 else sorted(others))
    return grid if used == list(range(grid.shape[1])) else grid[:, used]


def _has_header(grid: Grid) -> bool:
    """A row of text above a column of numbers is a header, whatever it says."""
    text = grid.is_text
    return bool(grid.shape[0] > 1 and text[0, :2].all() and (text[0] & ~text[1:].any(axis=0)).any()) or is_headed(grid)
