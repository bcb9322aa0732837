"""What `tv_curve` returns."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains import checks
from jaxchains.plots import curves
from jaxchains.results.records import Result, plain
from jaxchains.results.summary import Summary, spread

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_BAR = 40  # characters for a distance of 1


class Curve(Result):
    """The total-variation distance from stationarity at each of `times`, for chains begun at `start`.

    `lower <= distance <= upper` holds at all times at once with probability `confidence`. `estimate` is
    a best guess between them. `exact` is computed apart from the run, and is None where that is costly.
    """

    times: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray
    exact: np.ndarray | None
    start: Any
    chains: int
    confidence: float
    eps: float
    notes: list[str]

    def mixing_time(self, eps: float | None = None) -> tuple[int, float]:
        """Bounds on the first step at which the distance is at most `eps`, by default the run's own.

        They hold for every `eps` at once. The upper one is `math.inf` if the run does not settle it.
        """
        eps = self.eps if eps is None else checks.fraction("eps", eps)
        far, near = self.times[self.lower > eps], self.times[self.upper <= eps]
        return int(far[-1]) + 1 if len(far) else 0, int(near[0]) if len(near) else math.inf

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "mixing_time": plain(self.mixing_time())}

    def _columns(self) -> dict[str, np.ndarray]:
        exact = {} if self.exact is None else {"exact": self.exact}
        return {"lower": self.lower, "estimate": self.estimate, "upper": self.upper, **exact}

    def summary(self) -> Summary:
        low, high = self.mixing_time()
        answer = f"{low:,}" if low == high else f"at least {low:,}" if high == math.inf else f"{low:,} to {high:,}"
        start = "the given start" if isinstance(self.start, np.ndarray) else repr(self.start)
        lines = [f"Mixing time (eps {self.eps:g}) from {start}: {answer}, with {100 * self.confidence:g}% confidence."]
        # The table stops where the curve has gone flat.
        moving = int(np.count_nonzero(self.upper > self.upper[-1] + 0.002))
        rows = np.union1d(spread(moving + 1, 16), [len(self.times) - 1]) if moving else spread(len(self.times))
        table = {name: [f"{value:.4f}" for value in column[rows]] for name, column in self._columns().items()}
        bars = [
            ("#" * round(_BAR * self.lower[row])).ljust(round(_BAR * self.upper[row]), "-").ljust(_BAR) for row in rows
        ]
        title = f"Distance from stationarity of {self.settings['model']}, {self.chains:,} chains"
        return Summary(self._title(title), [*lines, *self.notes], {"step": self.times[rows], **table, "": bars})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns(), pd.Index(self.times, name="step"))

    def plot(self, ax: Axes | None = None) -> Axes:
        rows, names = spread(len(self.times), 4000), [f"{100 * self.confidence:g}% bounds"]
        bounds = curves.Estimates(
            "total-variation distance", names, self.estimate[rows], self.lower[rows], self.upper[rows]
        )
        ax = curves.distance(ax, self.times[rows], bounds, None if self.exact is None else self.exact[rows], self.eps)
        ax.set_title(self.summary().lines[0], fontsize="medium", parse_math=False)
        return ax
