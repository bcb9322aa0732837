"""Cutting a graph into tiles: equal groups of sites, no two of which are neighbours."""

from typing import Any, NamedTuple

import numpy as np

from jaxchains.finite.matrices import Matrix


class Tiling(NamedTuple):
    """Sites are renumbered so that a tile's are consecutive. Its neighbours come in layers of equal depth."""

    order: np.ndarray  # the site at each new number
    spans: np.ndarray  # (tiles, 4): the first site, the number of sites, the first layer, and how many, which rises
    neighbours: np.ndarray  # (layers, depth, width), by new number
    edges: np.ndarray  # likewise: each one's position among the matrix's entries, or -1 for padding


def tile(graph: Matrix, wide: bool = False) -> Tiling:
    """With `wide`, a tile is a whole colour, or a few thousand sites of it, and has one layer."""
    degrees = np.diff(graph.indptr)
    colours = _colour(graph, np.argsort(-degrees, kind="stable"))
    order = np.lexsort((-degrees, colours))
    sizes = np.bincount(colours)
    widths = [width for width in (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256) if width < 2 * sizes.max() + 4]
    depths = sorted({min(depth, max(1, degrees.max())) for depth in (4, 6, 8, 12, 16, 24)})
    if wide:
        parts = -(-sizes.max() // 4096)
        widths, depths = [-(-sizes.max() // (16 * parts)) * 16], [degrees.max()]
    cuts = [(_cut(sizes, degrees[order], width, depth), width, depth) for width in widths for depth in depths]
    spans, width, depth = min(cuts, key=lambda cut: _effort(*cut))

    number = np.argsort(order)
    home = np.repeat(np.arange(len(spans)), spans[:, 1])[number]
    site = np.repeat(np.arange(len(order)), degrees)
    layer, level = np.divmod(np.arange(graph.nnz) - graph.indptr[site], depth)
    place = spans[home[site], 2] + layer, level, number[site] - spans[home[site], 0]
    shape = spans[:, 3].sum(), depth, width
    neighbours, edges = np.zeros(shape, np.int32), np.full(shape, -1)
    neighbours[place], edges[place] = number[graph.indices], np.arange(graph.nnz)
    spans = spans[np.argsort(spans[:, 3], kind="stable")]
    return Tiling(order, spans.astype(np.int32), neighbours, edges)


def _colour(graph: Matrix, order: np.ndarray) -> np.ndarray:
    """Give each site in turn the first colour that none of its neighbours has."""
    starts, neighbours = graph.indptr.tolist(), graph.indices.tolist()
    colours = [-1] * len(order)
    for site in order.tolist():
        taken = {colours[other] for other in neighbours[starts[site] : starts[site + 1]]}
        colour = 0
        while colour in taken:
            colour += 1
        colours[site] = colour
    return np.array(colours)


def _cut(sizes: np.ndarray, degrees: np.ndarray, width: int, depth: Any) -> np.ndarray:
    ends = sizes.cumsum()
    first = np.concatenate([np.arange(end - size, end, width) for size, end in zip(sizes, ends, strict=True)])
    layers = np.maximum(1, -(-degrees[first] // depth))
    return np.stack([first, np.diff(first, append=ends[-1]), layers.cumsum() - layers, layers], axis=1)


def _effort(spans: np.ndarray, width: int, depth: int) -> float:
    """A sweep's time in neighbour look-ups: those, the decisions, and the overhead of each loop iteration."""
    return len(spans) * (25 * width + 1000) + spans[:, 3].sum() * ((depth + 1) * width + 400)
