"""Tours on a map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxchains.plots.axes import label, shortened, tiles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40


class Map(NamedTuple):
    """Where the cities are."""

    points: np.ndarray  # of which the first two coordinates are drawn
    on_earth: bool  # whether they are latitude and longitude

    def draw(self, ax: Axes, order: np.ndarray, title: str, weight: float = 1.0) -> np.ndarray:
        """Returns where the cities were put."""
        xy = self.points[:, ::-1] if self.on_earth else np.pad(self.points, ((0, 0), (0, 1)))[:, :2]
        size = weight * min(1.0, 14 / len(order) ** 0.5) ** 0.6
        ax.plot(*xy[np.append(order, order[0])].T, lw=1.3 * size)
        ax.plot(*xy.T, "k.", ms=5 * size, mew=0)
        ax.plot(*xy[order[0]], "o", color="C3", ms=5 * weight)
        # A degree of longitude shrinks towards the poles.
        shrinkage = max(0.2, np.cos(np.radians(xy[:, 1].mean()))) if self.on_earth else 1
        ax.set_aspect(1 / shrinkage, adjustable="datalim")
        ax.set_title(title, fontsize="large" if weight == 1 else "medium")
        return xy


def tour(ax: Axes | None, chart: Map, order: np.ndarray, title: str, names: Sequence[object] | None) -> Axes:
    """One tour, with the names of its cities if they are few."""
    [ax] = tiles(ax, 1, side=6.5)
    xy = chart.draw(ax, order, title)
    if names and len(names) <= _MOST_NAMES:
        middle = (xy[:, 0].min() + xy[:, 0].max()) / 2
        for name, place in zip(shortened(names), xy, strict=False):
            side = "right" if place[0] > middle else "left"  # so that it stays on the map
            ax.annotate(name, place, (0, 4), textcoords="offset points", ha=side, fontsize="small", parse_math=False)
    return label(ax, "longitude", "latitude") if chart.on_earth else label(ax, "x", "y")


def stages(ax: Sequence[Axes] | None, chart: Map, frames: Sequence[tuple[np.ndarray, str]]) -> list[Axes]:
    """A panel for each tour, under its title."""
    axes = tiles(ax, len(frames) if ax is None else np.asarray(ax, object).size)
    for panel in axes:
        panel.set_axis_off()
    for panel, (order, title) in zip(axes, frames, strict=False):
        chart.draw(panel, order, title, weight=0.7)
    return axes
