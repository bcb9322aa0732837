"""Lists of edges, or tables in long form: from, to, and perhaps a weight."""

from typing import Any

import numpy as np

from jaxchains import checks
from jaxchains.ensemble.labels import listing
from jaxchains.finite import matrices, totals
from jaxchains.finite.matrices import Matrix
from jaxchains.finite.sequences import counts_of_pairs
from jaxchains.io import long_form, rounding
from jaxchains.io.grid import Grid


def weights(grid: Grid, kind: str | None, directed: bool | None) -> tuple[Matrix, list[Any]]:
    """The graph's matrix of weights, and the names of its nodes."""
    headings, rows = long_form.split(grid)
    if directed is None and "Type" in headings:  # as Gephi writes it
        directed = False if set(map(str.lower, rows.column(headings.index("Type")))) == {"undirected"} else None
    headings, rows = long_form.columns(headings, rows)
    if (blank := rows[:, :2].is_blank.any(axis=1)).any():
        raise ValueError(f"line {rows.lines[blank.argmax()]} does not name both ends of its edge.")
    ends, names = rows[:, :2].states()
    undeclared = kind is None and directed is None and not long_form.is_headed(grid)
    if undeclared and len(ends) <= len(names) and _is_like_a_log(rows, ends, any(headings)):
        column = f"pass column={headings[1]!r}" if headings[1] else "pass its heading as column="
        remedy = f"For an observed sequence, {column}" if rows.shape[1] == 2 else "If not, head them id,from,to"
        raise ValueError(
            f'its first column could name the rows or the starts of edges. For edges, pass kind="edges". {remedy}.'
        )
    if (missing := rows[:, :2].is_missing).any():
        name = names[ends[missing].min()]
        checks.notify(f"{name!r} is taken as a state. If it marks a missing value, remove its lines.")
    if not any(headings):
        _doubt_first_line(rows, ends, names)
    if rows.shape[1] == 2:
        counts = np.ones(len(ends)) if kind == "counts" else None
        return oriented(ends[:, 0], ends[:, 1], counts, len(names), directed), names
    meaning = long_form.words(headings[2])
    if headings[2] not in ("", "0") and not meaning & long_form.WEIGHTS:
        checks.notify(f"The column {headings[2]!r} is taken as the weights. If it is not, remove it.")
    # A blank count is none, but a blank weight might mean 1.
    blank_value = 0 if meaning & (long_form.COUNTS | long_form.PROBABILITIES) else np.nan
    values = rows[:, 2:].values(blank=blank_value, dash=0)[:, 0]
    if meaning & long_form.TALLIES:
        rows[:, 2:].refuse_thousands(whole=True)
    if kind is None and not headings[2] and 5e8 < values.min() < values.max() < 3e9:
        raise ValueError(
            'its third column could hold weights or Unix times. Pass kind="edges" for weights, or head it from,to,time.'
        )
    graph, names = _without_totals(oriented(ends[:, 0], ends[:, 1], values, len(names), directed), names)
    like_probabilities = directed is not False and totals.is_stochastic(graph, share=0.6) and (values % 1).any()
    if kind == "matrix" or (kind is None and (meaning & long_form.PROBABILITIES or like_probabilities)):
        rounding.check_probabilities(graph, names)
    return graph, names


def oriented(
    sources: np.ndarray, targets: np.ndarray, values: np.ndarray | None, nodes: int, directed: bool | None
) -> Matrix:
    """The matrix of some edges, directed or not as declared or as their listing shows."""
    listed = counts_of_pairs(sources, targets, np.ones(len(sources)) if values is None else values, nodes)
    entries = matrices.entries(listed)
    repeats = len(sources) - np.count_nonzero(entries) if values is None else 0
    if repeats:
        np.minimum(entries, 1, out=entries)
        checks.notify(f'An edge counts once, so {repeats:,} repeats were left out. To count them, pass kind="counts".')
    if directed or (directed is None and values is not None):
        return listed
    # Most directed graphs show it at their first node, which is quicker to look at than all of them.
    ahead, behind = (np.unique(far[near == sources[:1]]) for near, far in ((sources, targets), (targets, sources)))
    both_ways = (values is not None or np.array_equal(ahead, behind)) and not (listed != listed.T).sum()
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


def form_a_chain(grid: Grid) -> bool:
    """Whether a few rows of three numbers are distinct edges that leave every node, or have probabilities."""
    if grid.shape[1] != 3 or not grid.is_number.all() or grid[:, :2].is_fraction.any():
        return False
    ends, names = grid[:, :2].states()
    graph = counts_of_pairs(ends[:, 0], ends[:, 1], grid.numbers[:, 2], len(names))
    certain = np.isin(graph.sum(axis=1), (0, 1, 100)).all()
    return np.count_nonzero(graph) == len(ends) and bool(graph.any(axis=1).all() or certain)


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
    """Less a node that has half of every row, as when a table with margins is melted."""
    if not isinstance(names[0], str):
        return graph, names
    node = int(graph.sum(axis=0).argmax())
    if not np.allclose(2 * (graph @ (np.arange(len(names)) == node)), graph.sum(axis=1)):
        return graph, names
    others = np.delete(np.arange(len(names)), node)
    if not totals.is_usual(names[node]):
        order = np.append(others, node)
        labels = [names[index] for index in order]
        if matrices.is_sparse(graph) or not totals.margins(graph[order][:, order], labels, labels).column:
            return graph, names
    checks.notify(f"{names[node]!r} adds up the other states, and is left out as totals.")
    return graph[others][:, others], names[:node] + names[node + 1 :]


def _is_like_a_log(rows: Grid, ends: np.ndarray, headed: bool) -> bool:
    """Whether the first column could be row numbers or dates, beside states that recur."""
    if len(ends) < 4 or np.bincount(ends[:, 0]).max() > 1:
        return False
    states = len(np.unique(ends[:, 1]))
    if not (np.diff(rows.numbers[:, 0]) == 1).all():
        return 1 < states < len(ends) and not np.isin(ends[:, 1], ends[:, 0]).any()
    return 1 < states <= len(ends) / 2 or (headed and rows.shape[1] == 2)


def _may_head_an_array(rows: Grid, ends: np.ndarray) -> bool:
    """Whether the first line could be 0,1 or 0,1,2 as pandas writes it above an array."""
    if rows.row(0) != ["0", "1", "2"][: rows.shape[1]] or rows.lines[0] > 1:
        return False
    # Between spaces, which pandas writes only if told to, 0 1 is the commonest of first edges.
    if rows.spaced and rows.shape[1] == 2:
        return bool(ends[0, 0] not in ends[1:] or (ends[1:] == ends[0]).all(axis=1).any())
    return True


def _doubt_first_line(rows: Grid, ends: np.ndarray, names: list[Any]) -> None:
    first = rows.row(0)
    strangers = isinstance(names[0], str) and len(ends) > 2 and not any(end in ends[1:] for end in ends[0])
    if strangers or _may_head_an_array(rows, ends):
        checks.notify(f"The first line, {', '.join(first)}, is taken as an edge. If it is a header, write from,to.")
    elif len(ends) > 4 and rows.numbers[0, 1] == len(ends) - 1 and 0 <= rows.numbers[0, 0] - len(names) + 1 <= 1:
        checks.notify(f"The first line, {', '.join(first)}, is taken as an edge. If it gives the sizes, remove it.")
