"""What `tv_curve` returns for a sweep."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble import datasets
from jaxchains.ensemble.results import changing
from jaxchains.mixing.curve import Curve, bracket
from jaxchains.plots import grids
from jaxchains.plots.axes import label, panels, shortened, whole_ticks
from jaxchains.plots.curves import MOST_LINES, band_key, shade
from jaxchains.results.records import Result, plain
from jaxchains.results.summary import Summary, counted, number, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@saved_as("Curves")
class Curves(Result):
    """One `Curve` for each value of a sweep: `curves[i]`. `params` holds the values along axis 0.

    The bounds of all the curves hold together, with the `confidence` that each of them states.
    """

    params: PyTree
    curves: list[Curve]

    def __len__(self) -> int:
        return len(self.curves)

    def __iter__(self) -> Iterator[Curve]:
        return iter(self.curves)

    def __getitem__(self, index: int) -> Curve:
        return self.curves[index]

    def mixing_time(self, eps: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bound for each value, as in `Curve.mixing_time`."""
        low, high = zip(*(curve.mixing_time(eps) for curve in self), strict=True)
        return np.array(low), np.array(high, float)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "mixing_time": plain(self.mixing_time())}

    def _varying(self) -> dict[str, np.ndarray]:
        return changing(self.params) or {"curve": np.arange(len(self))}

    def summary(self) -> Summary:
        first, rows = self[0], spread(len(self), 16)
        table: dict[str, Any] = {name: values[rows] for name, values in list(self._varying().items())[:3]}
        table["mixing time"] = [bracket(*self[row].mixing_time()) for row in rows]
        table["steps run"] = [self[row].times[-1] for row in rows]
        title = f"{counted(len(self), 'curves')} of the distance from stationarity, {first.chains:,} chains each"
        lines = [
            f"The first is of {first.settings['model']}. curves[i] is the whole of one, with its notes.",
            f"Mixing times (eps {first.eps:g}), which hold together with {100 * first.confidence:g}% confidence.",
        ]
        warned = [row for row, curve in enumerate(self) if curve.warning]
        if warned:
            lines.append(f"{len(warned):,} of them warn, as curves[{warned[0]}] does: {self[warned[0]].warning}")
        return Summary(self._title(title), lines, table)

    def to_frame(self) -> pd.DataFrame:
        """The curves' tables, under the parameters that vary."""
        import pandas as pd

        varying = self._varying()
        keys = list(zip(*varying.values(), strict=True))
        return pd.concat([curve.to_frame() for curve in self], keys=keys, names=list(varying))

    def to_xarray(self) -> xr.Dataset:
        """The same by `step`, with dimensions as for a `Sweep`. A curve is NaN at the steps that only others have."""
        curves = [curve.to_frame().to_xarray() for curve in self]
        return datasets.swept(curves, self._varying()).assign_attrs(seed=self.seed, complete=int(self.complete))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The estimate and the bounds of up to eight of the curves; or over a grid of two parameters, a heat map."""
        first, varying = self[0], self._varying()
        if grid := grids.grid_of(varying):
            return grids.heat_map(ax, grid, self.mixing_time()[0], f"mixing time (eps {first.eps:g}), at least")
        [ax] = panels(ax)
        shown = spread(len(self), MOST_LINES)
        names = (", ".join(f"{name} = {number(values[row])}" for name, values in varying.items()) for row in shown)
        legend: list[tuple[Artist, str]] = []
        for row, name in zip(shown, shortened(names, 32), strict=True):
            curve = self[row]
            steps = spread(len(curve.times), 4000)
            [line] = ax.plot(curve.times[steps], curve.estimate[steps], lw=1.2, marker="." if len(steps) <= 30 else "")
            shade(ax, line, curve.lower[steps], curve.upper[steps])
            legend.append((line, name))
        legend += band_key(f"{100 * first.confidence:g}% bounds", len(shown))
        legend.append((ax.axhline(first.eps, color="grey", lw=0.8, ls=":"), f"eps = {first.eps:g}"))
        ax.set(ylim=(0, 1.02), title=f"{len(shown):,} of {counted(len(self), 'curves')}")
        whole_ticks(ax.xaxis)
        return label(ax, "step", "total-variation distance", legend)
