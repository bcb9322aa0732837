"""Whole distributions: at one time, and at all times."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxchains.plots.axes import MOST_NAMES, label, name_ticks, panels, whole_ticks
from jaxchains.plots.curves import Estimates, band_key

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from jaxchains.plots.axes import Legend

_MOST_CELLS = 300


def number_line(labels: Sequence[Hashable]) -> np.ndarray | None:
    """Edges with each label in the middle of its bin, if the labels are evenly rising numbers."""
    if len(labels) < 2 or not all(issubclass(kind, int | float) for kind in set(map(type, labels))):
        return None
    centres = np.fromiter(labels, float, len(labels))
    gaps = np.diff(centres)
    even = gaps[0] > 0 and np.allclose(gaps, gaps[0], atol=0)
    return np.append(centres, centres[-1] + gaps[0]) - gaps[0] / 2 if even else None


def _occupied(laws: np.ndarray) -> slice:
    """The bins from the first to the last that has visible mass in any of `laws`, and a margin."""
    first, last = np.flatnonzero((laws > 1e-9 * laws.max()).any(axis=0))[[0, -1]].tolist()
    margin = 1 + (last - first) // 20
    return slice(max(first - margin, 0), min(last + 1 + margin, laws.shape[1]))


def pooled(edges: np.ndarray, laws: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """The occupied bins, joined where they would be too thin to see: their edges, their masses, and words for it."""
    bins = _occupied(laws)
    group = math.ceil((bins.stop - bins.start) / _MOST_CELLS)
    starts = np.arange(bins.start, bins.stop, group)
    masses = np.add.reduceat(laws[:, : bins.stop], starts, axis=1)
    return edges[[*starts, bins.stop]], masses, f" per {group:,} bins" if group > 1 else ""


def heat_map(
    ax: Axes | None, times: np.ndarray, edges: np.ndarray, laws: np.ndarray, name: str, states: Sequence[str] | None
) -> Axes:
    """`laws` of shape (times, bins) in colour."""
    from matplotlib.colors import LogNorm

    [ax] = panels(ax)
    per = ""
    if states is None:
        edges, laws, per = pooled(edges, laws)
    between = np.concatenate([[times[0] - 0.5], (times[1:] + times[:-1]) / 2, [times[-1] + 0.5]])
    norm = LogNorm(max(laws[laws > 0].min(), laws.max() * 1e-5), laws.max())
    mesh = ax.pcolormesh(between, edges, laws.T, norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=f"frequency{per} (white: 0)")
    whole_ticks(ax.xaxis)
    if states is None:
        _whole_if_counted(ax.yaxis, edges)
    else:
        name_ticks(ax.yaxis, states)
    return label(ax, "step", name)


def profiles(ax: Axes | None, edges: np.ndarray, name: str, laws: Estimates) -> Axes:
    """A few laws over the bins between `edges`, each with its band."""
    [ax] = panels(ax)
    legend: list[tuple[Artist, str]] = []
    for title, law, lower, upper in zip(laws.names, laws.values.T, laws.lower.T, laws.upper.T, strict=True):
        [line] = ax.plot(edges, np.append(law, law[-1]), drawstyle="steps-post", lw=1.2)
        ax.stairs(upper, edges, baseline=lower, fill=True, color=line.get_color(), alpha=0.25, lw=0)
        legend.append((line, title))
    # A start at one point would flatten the laws that follow it.
    peaks = laws.upper.max(axis=0)
    is_spread = laws.values.max(axis=0) < 1
    highest = peaks[is_spread].max(initial=0) or 1
    ax.set_ylim(0, 1.05 * highest)
    _whole_if_counted(ax.xaxis, edges)
    return label(ax, name, laws.quantity, legend + band_key(laws.band, len(legend)))


def bars(
    ax: Axes | None, values: np.ndarray, states: Sequence[Hashable], quantity: str, bounds: Estimates | None = None
) -> Axes:
    """A bar for each state, or for those with the greatest values if they are many."""
    [ax] = panels(ax)
    many = len(values) > MOST_NAMES
    rows = np.argsort(-values.astype(np.float32), kind="stable")[:MOST_NAMES] if many else np.arange(len(values))
    drawn = ax.barh(range(len(rows)), values[rows])
    legend: Legend = []
    if bounds:
        whiskers = ax.hlines(range(len(rows)), bounds.lower[0, rows], bounds.upper[0, rows], color="black")
        legend = [(drawn, "simulated"), (whiskers, bounds.band)]
    name_ticks(ax.yaxis, [str(states[row]) for row in rows])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    return label(ax, quantity, f"state (top {len(rows)} of {len(values):,})" if many else "state", legend)


def masses(ax: Axes | None, law: np.ndarray, states: Sequence[Hashable], quantity: str) -> Axes:
    """A number for each state: along the number line if the states lie on it, and otherwise as named bars."""
    edges = number_line(states)
    if edges is None:
        return bars(ax, law, states, quantity)
    [ax] = panels(ax)
    edges, [law], per = pooled(edges, law[None])
    ax.stairs(law, edges, fill=True)
    _whole_if_counted(ax.xaxis, edges)
    return label(ax, "state", quantity + per.replace("bins", "states"))


def histogram(ax: Axes | None, values: np.ndarray, name: str) -> Axes:
    """The finite values, in up to 100 bins."""
    [ax] = panels(ax)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    bins = int(np.clip(values.size**0.5, 1, 100))
    if max(-low, high) < 2**50 and (values.dtype.kind != "f" or (values == values.round()).all()):
        width = (high - low) // 100 + 1  # whole, or some bins would hold more integers than others
        bins = int((high - low) // width) + 1
        low, high = low - 0.5, low - 0.5 + bins * width
        whole_ticks(ax.xaxis)
    ax.stairs(*np.histogram(values.astype(float, copy=False), bins, (low, high)), fill=True)
    return label(ax, name, "chains")


def _whole_if_counted(axis: Axis, edges: np.ndarray) -> None:
    if (edges % 1 == 0.5).all():
        whole_ticks(axis)
