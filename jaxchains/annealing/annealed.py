"""What `anneal` returns."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains.annealing.search import QUANTILES
from jaxchains.engine.pytrees import PyTree
from jaxchains.plots import curves
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary, counted, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@saved_as("Annealing")
class Annealing(Result):
    """`state` is the best that was seen, and `cost` is computed afresh from it. In the latest cooling that
    reached that cost, it was `found_by` so many chains.

    The rest describes the last cooling. `states` and `costs` are each chain's best. At each of `times`, up to
    1,024 chains give `cost_quantiles` (5, 25, 50, 75 and 95%), `best_by_time` and the `acceptance` rate.
    With a target, `success_bounds` are 99% bounds on the chance that one chain reaches it, and
    `time_to_solution` is the seconds for which such coolings must be repeated to reach it 99 times in 100.
    """

    state: PyTree
    cost: float
    found_by: int | None = None
    labels: list[Hashable] | None
    states: PyTree
    costs: np.ndarray
    sweeps: int
    times: np.ndarray
    betas: np.ndarray
    cost_quantiles: np.ndarray
    best_by_time: np.ndarray
    acceptance: np.ndarray
    target: float | None
    success_rate: float | None = None
    success_bounds: tuple[float, float] | None = None
    time_to_solution: float | None = None
    plan: dict[str, Any]

    def _columns(self) -> dict[str, np.ndarray]:
        quantiles = {f"{level:.0%}": column for level, column in zip(QUANTILES, self.cost_quantiles.T, strict=True)}
        return {"beta": self.betas, "acceptance": self.acceptance, **quantiles, "best": self.best_by_time}

    def summary(self) -> Summary:
        found_by = self.found_by or int((self.costs == self.cost).sum())  # older files do not hold it
        when = "" if self.cost in self.costs else " of an earlier cooling"
        finders = f"{found_by:,} of the chains" if found_by else "the chains"
        lines = [f"Best cost {self.cost:.10g}, found by {finders}{when} (.state, .cost)."]
        if self.success_bounds:
            low, high = self.success_bounds
            lines.append(
                f"Target {self.target:.10g}: success rate {self.success_rate:.3g} ({low:.3g} to {high:.3g}), "
                + (f"time to solution {self.time_to_solution:.3g} s." if self.success_rate else "not reached.")
            )
        rows = spread(len(self.times))
        digits = {"beta": 3, "acceptance": 3}
        table = {
            name: [f"{value:.{digits.get(name, 7)}g}" for value in column[rows]]
            for name, column in self._columns().items()
        }
        members = "ladders" if self.plan["method"] == "tempering" else "chains"
        title = f"{counted(len(self.costs), members)} for {counted(self.sweeps, 'sweeps')} of {self.settings['model']}"
        return Summary(self._title(title), lines, {"sweep": self.times[rows], **table})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self.times, name="sweep"))

    def plot(self, ax: Axes | None = None) -> Axes:
        low, _, median, _, high = self.cost_quantiles.T
        columns = (np.stack([column, self.best_by_time], axis=1) for column in (median, low, high))
        ax = curves.bands(
            ax, self.times, "sweep", curves.Estimates("cost", ["median, and 5% to 95%", "best so far"], *columns)
        )
        ax.set_title(f"Best cost {self.cost:.10g}")
        return ax
