"""What `extinction` returns."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import intervals
from jaxchains.branching.bootstrap import Uncertainty
from jaxchains.branching.schedule import ESCAPE_RISK
from jaxchains.ensemble.results import Sweep
from jaxchains.plots import families, grids
from jaxchains.plots.curves import Estimates
from jaxchains.results.records import Result
from jaxchains.results.summary import Summary, counted, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@saved_as("Extinction")
class Extinction(Result):
    """The fate of `chains` families in each generation of `times`, which runs from 0 to `generations`.

    `frequency` estimates P(extinct by generation g), and `lower <= P <= upper` holds for all g at once with
    probability `confidence`. `exact` is that P by theory; like `extinction_probability`, `mean` and `regime`
    it owes nothing to the run.

    `extinct`, `alive` and `escaped` count the families in each generation. An escaped one had reached a size from
    which its chance of ever dying is below 1e-12, and was followed no further. After the last change of law that
    is `escape_size`; None if no size is enough.

    In the end `extinct_total_counts[i]` families had died with `extinct_totals[i]` members in all, and
    `alive_total_counts[i]` living ones had had `alive_totals[i]` so far.

    `uncertainty` is what observed counts leave open about the law itself, which the bounds take as given.
    """

    chains: int
    generations: int
    times: np.ndarray
    frequency: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    exact: np.ndarray
    confidence: float
    extinct: np.ndarray
    alive: np.ndarray
    escaped: np.ndarray
    escape_size: int | None
    extinct_totals: np.ndarray
    extinct_total_counts: np.ndarray
    alive_totals: np.ndarray
    alive_total_counts: np.ndarray
    extinction_probability: float
    mean: float
    regime: str
    generating_function: dict[str, Any]  # on a grid, for the plot
    uncertainty: Uncertainty | None

    @property
    def time_law(self) -> np.ndarray:
        """The frequency, among all the families, of dying out in just generation g."""
        return np.diff(self.extinct, prepend=0) / self.chains

    def eventual_bounds(self) -> tuple[float, float]:
        """Bounds on the chance of ever dying out. The families that are still alive could go either way."""
        lower, upper = self._bracket(self.extinct[-1], self.extinct[-1] + self.alive[-1])
        return float(lower), float(upper)

    def total_size_tails(self, k: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that the frequency of (total size >= k) could become, were the run to go on.

        A living family counts in the lower tail once it has had k members, and always in the upper. An escaped one
        grows without end, so it counts in both.
        """
        surely, possibly = self._at_least(k)
        return surely / self.chains, possibly / self.chains

    def total_size_bounds(self, k: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on P(total size >= k) that hold for all the given k at once."""
        return self._bracket(*self._at_least(k))

    def _at_least(self, k: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        if np.asarray(k).dtype.kind not in "iuf" or np.isnan(k).any():
            raise TypeError(f"k must be a total size or an array of them, not {k!r}.")

        def tail(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return np.append(counts[::-1].cumsum()[::-1], 0)[totals.searchsorted(k)]

        settled = tail(self.extinct_totals, self.extinct_total_counts) + self.escaped[-1]
        return settled + tail(self.alive_totals, self.alive_total_counts), settled + self.alive[-1]

    def _bracket(self, surely: np.ndarray, possibly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lower = intervals.binomial_bounds(surely, self.chains, 1 - self.confidence)[0]
        upper = intervals.binomial_bounds(possibly, self.chains, 1 - self.confidence)[1]
        return np.maximum(lower - ESCAPE_RISK, 0), np.minimum(upper + ESCAPE_RISK, 1)

    def _columns(self) -> dict[str, np.ndarray]:
        names = "frequency", "lower", "upper", "exact", "extinct", "alive", "escaped"
        return {name: getattr(self, name) for name in names}

    def summary(self) -> Summary:
        since = self.generating_function["since"]
        law = f"From generation {since:,} the offspring mean" if since else "The offspring mean"
        regime = f"{self.regime}, as observed" if self.uncertainty else self.regime
        lines = [
            f"{law} is {self.mean:.10g} ({regime}). Exact extinction probability: {self.extinction_probability:.8g}.",
            f"Extinct by each generation, with {100 * self.confidence:g}% bounds on the simulation's error:",
        ]
        # Closer together early on, where the curve moves.
        rows = np.unique([0, *np.geomspace(1, self.generations, 10).round().astype(int)])
        table = {
            name: [f"{value:.6f}" for value in column[rows]] if column.dtype == float else column[rows]
            for name, column in self._columns().items()
        }
        if self.escaped[-1]:
            lines.insert(1, f"A family has escaped once its chance of ever dying out is below {ESCAPE_RISK:g}.")
        title = self._title(f"Extinction of {counted(self.chains, 'families')} of {self.settings['model']}")
        parts = [self.uncertainty.summary()] if self.uncertainty else []
        return Summary(title, lines, {"generation": rows, **table}, parts)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self.times, name="generation"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The curve, whose axes are returned. A new figure also shows the fixed point and the total size."""
        if ax is None:
            ax, left, right = families.three_panels()
            families.fixed_point(left, families.FixedPoint(**self.generating_function))
            largest = max(10, *self.extinct_totals[-1:], *self.alive_totals[-1:])
            sizes = np.unique(np.geomspace(1, largest, 300).round())
            families.total_size(right, sizes, *self.total_size_tails(sizes))
        rows = np.union1d(self.times[:2000], spread(len(self.times), 2000))
        curve = _estimates(self, "share extinct by then", rows)
        families.curve(ax, self.times[rows], "generation", curve, self.exact[rows], self.extinction_probability)
        title = textwrap.fill(f"{counted(self.chains, 'families')} of {self.settings['model']}", 74, max_lines=2)
        ax.set_title(title, fontsize="medium", parse_math=False)
        return ax


@saved_as("ExtinctionSweep")
class ExtinctionSweep(Sweep):
    """One `Extinction` for each of `params`: `sweep[i]`. Their attributes stack on axis 0, as `sweep.frequency`.

    The bounds of all the runs hold at once with probability `confidence`.
    """

    confidence: float

    def to_dict(self) -> dict[str, Any]:
        names = "frequency", "lower", "upper", "exact", "extinction_probability"
        return {**super().to_dict(), **{name: getattr(self, name).tolist() for name in names}}

    def summary(self) -> Summary:
        rows = spread(len(self), 11)
        table: dict[str, np.ndarray | list[str]] = {name: values[rows] for name, values in self._varying().items()}
        ends = {name: getattr(self, name)[rows, -1] for name in ("frequency", "lower", "upper", "exact")}
        for name, column in {**ends, "in the end": self.extinction_probability[rows]}.items():
            table[name] = [f"{value:.6f}" for value in column]
        line = (
            f"Extinct by generation {self.times[-1]:,}, with {100 * self.confidence:g}% bounds (sweep[i] is one run):"
        )
        return Summary(self._title(f"Extinction in {len(self):,} runs of {self.chains:,} families"), [line], table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Extinction by the last generation, and in the end, against the first parameter that varies.

        Over a grid of two parameters, it is a heat map of the former.
        """
        varying = self._varying()
        quantity = f"share extinct by generation {self.times[-1]:,}"
        if grid := grids.grid_of(varying):
            return grids.heat_map(ax, grid, self.frequency[:, -1], quantity)
        name, x = next(iter(varying.items()))
        order = np.argsort(x, kind="stable")
        curve = _estimates(self, quantity, (order, -1))
        return families.curve(ax, x[order], name, curve, self.exact[order, -1], self.extinction_probability[order])


def _estimates(result: Extinction | ExtinctionSweep, quantity: str, rows: Any) -> Estimates:
    names = [f"{100 * result.confidence:g}% bounds"]
    return Estimates(quantity, names, result.frequency[rows], result.lower[rows], result.upper[rows])
