"""Lines, with bands for their bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxchains.plots.axes import label, name_ticks, panels, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LINES = 8


class Estimates(NamedTuple):
    """Some named quantities, on the last axis of each array."""

    quantity: str
    names: Sequence[str]
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def bands(ax: Axes | None, x: np.ndarray, x_name: str, estimates: Estimates, **style: Any) -> Axes:
    """A line and a band for each of the first few quantities."""
    [ax] = panels(ax)
    quantity, names, values, lower, upper = estimates
    legend = []
    for column, name in enumerate(names[:MOST_LINES]):
        [line] = ax.plot(x, values[:, column], marker="." if len(x) <= 30 else "", **style)
        step: Any = "post" if style.get("drawstyle") else None
        ax.fill_between(x, lower[:, column], upper[:, column], color=line.get_color(), alpha=0.25, lw=0, step=step)
        legend.append((line, name))
    if x.dtype.kind in "iu":
        whole_ticks(ax.xaxis)
    if len(names) > MOST_LINES:
        quantity += f" (first {MOST_LINES})"
    return label(ax, x_name, quantity, legend if any(names) else ())


def paths(ax: Axes | None, times: np.ndarray, values: np.ndarray, name: str, states: Sequence[str] | None) -> Axes:
    """One line for each row of `values`."""
    [ax] = panels(ax)
    ax.plot(times, values.T, lw=1, alpha=0.8, drawstyle="steps-post" if values.dtype.kind in "biu" else "default")
    whole_ticks(ax.xaxis)
    if states is not None:
        name_ticks(ax.yaxis, states)
    return label(ax, "step", name)


def distance(ax: Axes | None, times: np.ndarray, bounds: Estimates, beside: dict[str, np.ndarray], eps: float) -> Axes:
    """A total-variation curve."""
    [ax] = panels(ax)
    band = ax.fill_between(times, bounds.lower, bounds.upper, alpha=0.35, lw=0)
    [line] = ax.plot(times, bounds.values, lw=1.2, marker="." if len(times) <= 30 else "")
    legend = [(line, "estimate"), (band, bounds.names[0])]
    legend += [(ax.plot(times, values, "k--", lw=1)[0], name) for name, values in beside.items()]
    legend.append((ax.axhline(eps, color="grey", lw=0.8, ls=":"), f"eps = {eps:g}"))
    ax.set_ylim(0, 1.02)
    whole_ticks(ax.xaxis)
    return label(ax, "step", bounds.quantity, legend)


def cutoff(ax: Axes | None, family: list[tuple[np.ndarray, Estimates]]) -> Axes:
    """Total-variation curves, each on its own scale of time."""
    [ax] = panels(ax)
    legend = []
    for x, (_, [name], values, lower, upper) in family:
        [line] = ax.plot(x, values, lw=1.2)
        ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.25, lw=0)
        legend.append((line, name))
    ax.set(xlim=(0, 2), ylim=(0, 1.02))
    return label(ax, "step / estimated mixing time", "total-variation distance", legend)
