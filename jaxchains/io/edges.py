"""Lists of edges, or tables in long form: from, to, and perhaps a weight."""

import re
from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.finite import matrices
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.sequences import counts_of_pairs
from jaxchains.io import margins, rounding
from jaxchains.io.grid import MISSING, Grid

_SOURCES = {"from", "source", "src", "origin", "current", "previous", "node1", "fromnodeid"}
_TARGETS = {"to", "target", "dst", "dest", "destination", "next", "node2", "tonodeid"}
_ROW_NAMES = {"", "id", "index", "rownames", "row", "unnamed"}
_BOOKKEEPING = {*_ROW_NAMES, "time", "timestamp", "date"}
_PROBABILITIES = {"probability", "prob", "p"}
_COUNTS = {"count", "counts", "n", "freq", "frequency"}
_WEIGHTS = {"weight", "w", "value", *_COUNTS, *_PROBABILITIES}
_TOTALS = {"total", "grand total", "sum", "all"}
_STACKED = (["", "", "0"], ["level_0", "level_1", "0"])  # the header of a DataFrame's stack()


def is_headed(grid: Grid) -> bool:
    """Whether some header has the usual words for the two ends of an edge."""
    return _usual_header(grid) is not None or grid.row(0) in _STACKED


def fits(grid: Grid) -> bool:
    """Whether the grid has the shape of an edge list."""
    rows = grid[1:1000, :].without_blank_columns()
    rows = rows[:, 1:] if rows.shape[1] == 4 and margins.is_rising(rows.numbers[:, 0]) else rows
    ends = rows[:, :2]
    if is_headed(grid) or (rows.shape[0] > rows.shape[1] > 1 and ends.is_word.all()):
        return True
    return rows.shape[1] in (2, 3) and not ends.is_fraction.any() and ends.is_blank.mean() < 0.2


def weights(grid: Grid, kind: str | None, directed: bool | None) -> tuple[Matrix, list[Any]]:
    """The graph's matrix of weights, and the names of its nodes."""
    headings, rows = _split(grid)
    if directed is None and "Type" in headings:  # as Gephi writes it
        directed = False if set(map(str.lower, rows.column(headings.index("Type")))) == {"undirected"} else None
    headings, rows = _columns(headings, rows)
    if (blank := rows[:, :2].is_blank.any(axis=1)).any():
        raise ValueError(f"line {rows.lines[blank.argmax()]} does not name both ends of its edge.")
    ends, names = rows[:, :2].states()
    if kind is None and directed is None and not is_headed(grid) and _is_like_a_log(rows, ends, any(headings)):
        column = f"pass column={headings[1]!r}" if headings[1] else "pass its heading as column="
        remedy = f"For an observed sequence, {column}" if rows.shape[1] == 2 else "If not, head them id,from,to"
        raise ValueError(
            f'its first column could name the rows or the starts of edges. For edges, pass kind="edges". {remedy}.'
        )
    if missing := sorted(MISSING.intersection(names)):
        checks.notify(f"{missing[0]!r} is taken as a state. If it marks a missing value, remove its lines.")
    if not any(headings):
        _doubt_first_line(rows, ends, names)
    if rows.shape[1] == 2:
        counts = np.ones(len(ends)) if kind == "counts" else None
        return oriented(ends[:, 0], ends[:, 1], counts, len(names), directed), names
    meaning = _words(headings[2])
    if headings[2] not in ("", "0") and not meaning & _WEIGHTS:
        checks.notify(f"The column {headings[2]!r} is taken as the weights. If it is not, remove it.")
    # A blank count is none, but a blank weight might mean 1.
    values = rows[:, 2:].values(blank=0 if meaning & (_COUNTS | _PROBABILITIES) else np.nan, dash=0)[:, 0]
    if kind is None and not headings[2] and 5e8 < values.min() < values.max() < 3e9:
        raise ValueError(
            'its third column could hold weights or Unix times. Pass kind="edges" for weights, or head it from,to,time.'
        )
    graph, names = _without_totals(oriented(ends[:, 0], ends[:, 1], values, len(names), directed), names)
    like_probabilities = directed is not False and (values % 1).any() and rounding.is_stochastic(graph, share=0.6)
    if kind == "matrix" or (kind is None and (meaning & _PROBABILITIES or like_probabilities)):
        rounding.check_probabilities(graph, names)
    return graph, names


def oriented(
    sources: np.ndarray, targets: np.ndarray, values: np.ndarray | None, nodes: int, directed: bool | None
) -> Matrix:
    """The matrix of some edges, directed or not as declared or as their listing shows."""
    listed = counts_of_pairs(sources, targets, np.ones(len(sources)) if values is None else values, nodes)
    if values is None and (repeats := len(sources) - np.count_nonzero(entries := matrices.entries(listed))):
        np.minimum(entries, 1, out=entries)
        checks.notify(f'An edge counts once, so {repeats:,} repeats were left out. To count them, pass kind="counts".')
    if directed or (directed is None and values is not None):
        return listed
    # Most directed graphs show it in their degrees, which are quicker to compare than their edges.
    both_ways = np.allclose(listed.sum(axis=0), listed.sum(axis=1)) and not (listed != listed.T).sum()
    if directed is None:
        if not (both_ways or (sources <= targets).all()):
            return listed
        evidence = "every edge is listed both ways" if both_ways else "every edge is listed with from < to"
        checks.notify(f"Read as an undirected graph, since {evidence}. If it is not, pass directed=True.")
    if both_ways:
        return listed
    # An edge listed both ways, or a self-loop, still counts once.
    back = matrices.like(listed, listed.T)
    mirrored = back * (listed > 0)
    if conflicts := (mirrored != mirrored.T).sum():
        raise ValueError(f"it is declared undirected, but {conflicts // 2:,} edge(s) have a different weight each way.")
    return listed + (back - mirrored)


def dead_end(graph: Matrix, names: list[Any]) -> str:
    """What to say of a list in which some node is only entered."""
    left, entered = graph.sum(axis=1) > 0, graph.sum(axis=0) > 0
    stuck = [names[node] for node in np.flatnonzero(~left)]
    disjoint = 2 * np.count_nonzero(left & entered) < np.count_nonzero(entered)
    return (
        f"No move out of {listing(stuck)} is listed. If edges go both ways, pass directed=False. If the chain stays "
        f"there, pass absorbing={stuck if len(stuck) <= 3 else True}."
        + (" If the file is an observed sequence, pass column=." if disjoint else "")
    )


def _without_totals(graph: Matrix, names: list[Any]) -> tuple[Matrix, list[Any]]:
    """Less a node that is named as totals are and has half of every row, as when a table with margins is melted."""
    for node, name in enumerate(names if isinstance(names[0], str) else []):
        if name.lower() in _TOTALS and np.allclose(2 * (graph @ (np.arange(len(names)) == node)), graph.sum(axis=1)):
            checks.notify(f"{name!r} adds up the other states, and is left out as totals.")
            others = np.delete(np.arange(len(names)), node)
            return graph[others][:, others], names[:node] + names[node + 1 :]
    return graph, names


def _split(grid: Grid) -> tuple[list[str], Grid]:
    """The headings, blank if there are none, and the rows under them."""
    header = _usual_header(grid)
    if header:
        checks.notify(f"Skipped what stands above the header on line {grid.lines[header]}.")
    grid = margins.aligned(grid[header or 0 :, :].without_blank_columns())
    if header is None and not _has_header(grid[:1000, :]):
        return [""] * grid.shape[1], grid
    if not (rows := _under_header(grid)).shape[0]:
        raise ValueError("it holds no edge.")
    return grid.row(0), rows


def _under_header(grid: Grid) -> Grid:
    """Less the first row, and its repeats where files were joined."""
    repeats = (grid.written == grid.written[0]).all(axis=1) & grid.is_text[0].any()
    return grid[~repeats, :] if repeats[1:].any() else grid[1:, :]


def _usual_header(grid: Grid) -> int | None:
    for row in range(min(margins.DEEPEST_HEADER, grid.shape[0]) if grid.shape[1] < 100 else 0):
        headings = grid.row(row)
        sources, targets = _headed(headings, _SOURCES), _headed(headings, _TARGETS)
        # "From, To A, To B" heads a square table, and a title may have both words too.
        if sources and 0 < len(targets) <= len(sources) and sources[0] != targets[0]:
            below = _under_header(grid[row : row + 1000, :])
            names_nodes = np.isin([headings[sources[0]], headings[targets[0]]], below.written[below.is_text]).any()
            if not (names_nodes or grid[[row], :].is_number.any()):
                return row
    return None


def _has_header(top: Grid) -> bool:
    """Text above a column of numbers is a header, whatever it says. So are the headings that pandas makes up."""
    if top.shape[0] == 1:
        return False
    first, rest = top[:1, :], top[1:, :]
    if first.is_blank[0, 0] and margins.is_rising(rest.numbers[:, 0]):
        return True
    if top.row(0) in _STACKED:
        return True
    if margins.is_numbering(first.numbers[0]) and rest.is_text[:, :2].all():
        return True
    numeric = np.append(rest.is_number[:, :2].all(axis=0), rest.is_number[:, 2:].any(axis=0))
    return bool(first.is_text[0, :2].all() and (first.is_word[0] & numeric).any())


def _columns(headings: list[str], rows: Grid) -> tuple[list[str], Grid]:
    """From, to and any weight: by their headings if they have the usual ones, and otherwise as they come."""
    used, top = list(range(len(headings))), rows[:1000, :]
    sources, targets = _headed(headings, _SOURCES), _headed(headings, _TARGETS)
    if sources and targets and sources[0] != targets[0]:
        ends = [sources[0], targets[0]]
        others = [column for column in used if column not in ends and top.is_number[:, column].any()]
        named = [column for column in _headed(headings, _WEIGHTS) if column not in ends]
        if len(named) > 1:
            checks.notify(f"The weights are {headings[named[0]]!r}. To use {headings[named[1]]!r}, put it first.")
        row_names = [0] if margins.is_numbering(rows.numbers[:, 0]) else []
        bookkeeping = [column for column in _headed(headings, _BOOKKEEPING) if headings[column] or column < max(ends)]
        used = ends + (named[:1] or [column for column in others if column not in bookkeeping + row_names])
    elif len(used) == 3 and (rows.written[:, 2] == "{}").all():
        used = used[:2]  # NetworkX writes each edge's attributes, even if it has none
    elif len(used) > 2 and margins.is_rising(rows.numbers[:, 0]):
        headed = any(headings) and _words(headings[0]) & _ROW_NAMES
        used = used[1:] if headed or len(used) == 4 or top.is_word[:, 2].all() else used
    if len(used) not in (2, 3):
        found = f" ({listing([headings[column] for column in used])})" * any(headings)
        raise ValueError(f"an edge list has 2 or 3 columns (from, to, weight), not {len(used)}{found}.")
    return [headings[column] for column in used], rows if used == list(range(len(headings))) else rows[:, used]


def _is_like_a_log(rows: Grid, ends: np.ndarray, headed: bool) -> bool:
    """Whether the first column could be row numbers or dates, beside states that recur."""
    if len(ends) < 4 or np.bincount(ends[:, 0]).max() > 1:
        return False
    states = len(np.unique(ends[:, 1]))
    if not (np.diff(rows.numbers[:, 0]) == 1).all():
        return 1 < states < len(ends) and not np.isin(ends[:, 1], ends[:, 0]).any()
    return 1 < states <= len(ends) / 2 or (headed and rows.shape[1] == 2)


def _doubt_first_line(rows: Grid, ends: np.ndarray, names: list[Any]) -> None:
    first = rows.row(0)
    strangers = isinstance(names[0], str) and len(ends) > 2 and not np.isin(ends[0], ends[1:]).any()
    if strangers or first == ["0", "1", "2"]:
        checks.notify(f"The first line, {', '.join(first)}, is taken as an edge. If it is a header, write from,to.")
    elif len(ends) > 4 and rows.numbers[0, 1] == len(ends) - 1 and 0 <= rows.numbers[0, 0] - len(names) + 1 <= 1:
        checks.notify(f"The first line, {', '.join(first)}, is taken as an edge. If it gives the sizes, remove it.")


def _headed(headings: list[str], words: set[str]) -> list[int]:
    return [column for column, heading in enumerate(headings) if _words(heading) & words]


def _words(heading: str) -> set[str]:
    """The words of a heading such as from_state or FromState."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return set(re.findall(r"[^\W_]+", parted.lower())) or {""}
