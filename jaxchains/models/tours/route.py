"""What `anneal` returns for a `Tour`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains import checks
from jaxchains.annealing.annealed import Annealing
from jaxchains.plots import tours
from jaxchains.results.summary import Summary
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_NAMED = 12  # cities in the summary


@saved_as("Route")
class Route(Annealing):
    """An `Annealing` whose `state` is a tour. `legs[i]` is the way from its i-th city to the next.

    `stages` holds the first chain's tours at `stage_times`, and `stage_costs` their lengths. `points` are the
    cities' coordinates, if known: `on_earth`, latitudes and longitudes in decimal degrees.
    """

    legs: np.ndarray
    points: np.ndarray | None
    on_earth: bool
    stages: np.ndarray
    stage_times: np.ndarray
    stage_costs: np.ndarray

    @property
    def visits(self) -> list[Hashable]:
        """The cities' labels, in the order of the tour."""
        return [self.labels[city] if self.labels else city for city in self.state.tolist()]

    def summary(self) -> Summary:
        summary = super().summary()
        names = [str(name) for name in self.visits[:_NAMED]]
        if len(self.state) > _NAMED:
            names.append("...")
        return replace(summary, lines=[*summary.lines, f"Tour: {', '.join(names)} (.visits)"])

    def to_frame(self) -> pd.DataFrame:
        """The itinerary. `Annealing.to_frame(route)` gives the course of the search."""
        import pandas as pd

        table = {"city": self.visits}
        if self.points is not None and self.points.shape[1] <= 3:
            axes = ("latitude", "longitude") if self.on_earth else ("x", "y", "z")
            table |= dict(zip(axes, self.points[self.state].T, strict=False))
        return pd.DataFrame({**table, "to_next": self.legs}, pd.RangeIndex(len(self.legs), name="stop"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The tour, or the course of the search if the cities have no coordinates."""
        if self.points is None:
            return super().plot(ax)
        return tours.tour(
            ax, tours.Map(self.points, self.on_earth), self.state, f"Length {self.cost:.10g}", self.labels
        )

    def plot_stages(self, ax: Any = None, count: int = 6) -> list[Axes]:
        """The first chain as it untangles, and last the best tour: `count` panels in all."""
        if self.points is None:
            raise ValueError("These cities have no coordinates to draw. Give them as Tour(distances, points=...).")
        count = checks.whole("count", count, 2, 64) if ax is None else np.size(ax)
        # Most of what can be seen happens early.
        rows = np.unique(np.geomspace(1, len(self.stages), count)[:-1].round().astype(int) - 1)
        frames = [(self.stages[row], f"Sweep {self.stage_times[row]:,}: {self.stage_costs[row]:.7g}") for row in rows]
        return tours.stages(
            ax, tours.Map(self.points, self.on_earth), [*frames, (self.state, f"Best: {self.cost:.7g}")]
        )
