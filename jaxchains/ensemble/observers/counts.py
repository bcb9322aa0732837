"""What a histogram saw, with its bounds, quantiles and views."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains import checks, intervals
from jaxchains.ensemble.labels import as_array
from jaxchains.ensemble.observers.base import Observation
from jaxchains.plots import curves, laws
from jaxchains.plots.axes import MOST_NAMES, shortened
from jaxchains.plots.curves import MOST_LINES, Estimates
from jaxchains.results.summary import Summary, spread
from jaxchains.saved import saved_as

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_FEW_TIMES = 4


@saved_as("Counts")
class Counts(Observation):
    """`counts` has shape (times, bins), or (times, *shape, bins) for an array statistic.

    The bins are named by `labels`, or for real values lie between `edges`.
    """

    times: np.ndarray
    counts: np.ndarray
    labels: list[Any] | None
    edges: np.ndarray | None

    @property
    def frequencies(self) -> np.ndarray:
        return self.counts / self.chains

    def over(self, labels: list[Any]) -> Counts:
        """With a bin for each of these labels, which include its own."""
        places = {label: place for place, label in enumerate(labels)}
        counts = np.zeros((*self.counts.shape[:-1], len(labels)), self.counts.dtype)
        counts[..., [places[label] for label in self.labels or []]] = self.counts
        return replace(self, counts=counts, labels=labels)

    def bounds(self, confidence: float = 0.99) -> tuple[np.ndarray, np.ndarray]:
        """Clopper-Pearson bounds on the probabilities, which hold for all times and bins at once."""
        return intervals.binomial_bounds(self.counts, self.chains, 1 - checks.fraction("confidence", confidence))

    def quantile(self, q: Any) -> np.ndarray:
        """The q-quantile at each time, with q's shape in front. Between edges it is interpolated."""
        return self._quantile(_levels(q), self.counts)

    def _quantile(self, levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        found, part = self._locate(levels, counts)
        if self.edges is None:
            return self._label_array[found]
        low, high = self.edges[found], self.edges[found + 1]
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(low), low, np.where(np.isinf(high), high, low + part * (high - low)))

    def quantile_bounds(self, q: Any, confidence: float = 0.99) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on the quantiles that hold for all times and all q at once, by the DKW inequality."""
        risk = (1 - checks.fraction("confidence", confidence)) / (2 * self.counts[..., 0].size)
        margin = intervals.deviation(self.chains, risk)
        # Chains that were not seen may lie beyond the bins, so a level past the sample has no bound.
        levels = _levels(q) - margin, _levels(q) + margin
        low, high = (self._locate(np.clip(level, 0, 1), self.counts)[0] for level in levels)
        values = self._label_array if self.edges is None else self.edges
        beyond = (values[:1], values[-1:]) if values.dtype == object else (-np.inf, np.inf)
        open_below, open_above = (_per_time(mask, low.ndim) for mask in (levels[0] <= 0, levels[1] > 1))
        return (
            np.where(open_below, beyond[0], values[low]),
            np.where(open_above, beyond[1], values[high + (self.edges is not None)]),
        )

    @property
    def _label_array(self) -> np.ndarray:
        return self._labels[self._order]

    @cached_property
    def _labels(self) -> np.ndarray:
        return as_array(self.labels or [""])

    @cached_property
    def _order(self) -> Any:
        """The bins in increasing order: by value if their labels are numbers, and otherwise as listed."""
        labels = self._labels
        return slice(None) if labels.dtype == object or (labels[1:] > labels[:-1]).all() else np.argsort(labels)

    def _locate(self, levels: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first bin at which the cumulative frequency reaches each level, and how far into that bin."""
        flat = counts[..., self._order].ravel()
        # Less a rounding error, or 0.07 * 100 would ask for more than 7 chains.
        ranks = _per_time(np.maximum(levels * self.chains * (1 - 2**-50), 2**-50), levels.ndim + counts.ndim - 1)
        below = flat.cumsum()  # through all the rows, so that one search serves them
        before = below.reshape(counts.shape)[..., 0] - flat.reshape(counts.shape)[..., 0]
        found = below.searchsorted(before + np.ceil(ranks).astype(np.int64))
        return found % counts.shape[-1], 1 - (below[found] - before - ranks) / flat[found]

    def _names(self, bins: Any) -> list[str]:
        if self.edges is None:
            return [str((self.labels or [])[index]) for index in bins]
        return [f"{self.edges[index]:.6g} to {self.edges[index + 1]:.6g}" for index in bins]

    def _shown(self, rows: Any) -> Counts:
        """What the views show: some of the times, and the first entry of an array statistic."""
        return replace(self, times=self.times[rows], counts=self.counts[rows, *self._entry])

    @property
    def _entry(self) -> list[int]:
        return [0] * (self.counts.ndim - 2)

    @cached_property
    def _axis(self) -> np.ndarray | None:
        """Finite edges for the bins, if they are many and lie on the number line."""
        if self.counts.shape[-1] <= MOST_LINES:
            return None
        if self.edges is None:
            return laws.number_line(self.labels or [])
        finite = self.edges[np.isfinite(self.edges)]
        return np.clip(self.edges, 2 * finite[0] - finite[1], 2 * finite[-1] - finite[-2])

    def _fullest(self, most: int) -> np.ndarray:
        return np.sort(np.argsort(-self.counts[-1:].sum(axis=0), kind="stable")[:most])

    def _estimates(self, bins: Any, quantity: str = "frequency") -> Estimates:
        counts = self.counts[:, bins]
        # The bins that are left out take their share of the risk, since the run itself may have picked these.
        lower, upper = intervals.binomial_bounds(counts, self.chains, 0.01 * counts.size / self.counts.size)
        return Estimates(quantity, self._names(bins), counts / self.chains, lower, upper, band="99% bounds")

    def at_end(self, peers: list[Counts]) -> Estimates:
        end, of = self._shown([-1]), f" of {self._entry}" * bool(self._entry)
        if self._axis is None:
            return end._estimates(range(min(self.counts.shape[-1], MOST_LINES + 1)), f"frequency{of}")
        levels = _QUANTILES[::2]
        values, lower, upper = (array.T for array in (end.quantile(levels), *end.quantile_bounds(levels)))
        return Estimates(f"quantile{of}", [f"{level:.0%}" for level in levels], values, lower, upper, band="99% bounds")

    def summary(self) -> Summary:
        shown, bins = self._shown(spread(len(self.times))), self.counts.shape[-1]
        lines = [f"Entry {self._entry} of the statistic's {self.counts.shape[1:-1]}."] * bool(self._entry)
        table: dict[str, Any]
        if self._axis is None:
            fullest = shown._fullest(12)
            lines += [f"The {len(fullest)} bins that end fullest:"] * (bins > len(fullest))
            table = {"bin": shortened(self._names(fullest), 40)}
            table |= {f"step {t:,}": row[fullest] for t, row in zip(shown.times, shown.frequencies, strict=True)}
        else:
            lines.append("Quantiles:" if self.edges is None else "Quantiles, interpolated within the bins:")
            table = {"step": shown.times}
            quantiles = self._quantile(np.array(_QUANTILES), shown.counts)
            table |= {f"{level:.0%}": row for level, row in zip(_QUANTILES, quantiles, strict=True)}
        return Summary(f"Frequencies in {bins:,} bins (.counts, .frequencies, .bounds, .quantile)", lines, table)

    def to_frame(self) -> pd.DataFrame:
        """Counts by step and bin."""
        import pandas as pd

        bins = self.labels if self.edges is None else pd.IntervalIndex.from_breaks(self.edges, closed="left")
        entries = self.counts.shape[1:-1]
        names = pd.Index(bins, tupleize_cols=False)
        heading = pd.MultiIndex.from_product([*map(range, entries), names]) if entries else names
        return pd.DataFrame(
            self.counts.reshape(len(self.times), len(heading)), pd.Index(self.times, name="step"), heading
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Frequencies with 99% bounds: by step for a few bins, or by bin for a few steps. Otherwise a heat map.

        Of many bins that are not numbers, those that end fullest are drawn.
        """
        shown, bins, axis = self._shown(spread(len(self.times), 1000)), self.counts.shape[-1], self._axis
        of = f" of entry {self._entry}" * bool(self._entry)
        value = f"value{of}" + " (open bins are cut short)" * bool(
            self.edges is not None and np.isinf(self.edges).any()
        )
        if axis is not None and len(self.times) <= _FEW_TIMES:
            edges, counts, per = laws.pooled(axis, shown.counts)
            lower, upper = intervals.binomial_bounds(counts.T, self.chains, 0.01 * counts.size / shown.counts.size)
            steps = [f"step {t:,}" for t in self.times]
            by_step = Estimates(f"frequency{per}", steps, counts.T / self.chains, lower, upper, band="99% bounds")
            return laws.profiles(ax, edges, value, by_step)
        if axis is not None:
            return laws.heat_map(ax, shown.times, axis, shown.frequencies, value, None)
        if len(self.times) == 1:
            law = shown._estimates(range(bins))
            return laws.bars(ax, law.values[0], law.names, f"frequency{of} at step {self.times[0]:,}", law)
        if MOST_LINES < bins <= MOST_NAMES:
            edges, names = np.arange(bins + 1) - 0.5, self._names(range(bins))
            return laws.heat_map(ax, shown.times, edges, shown.frequencies, "state", names)
        quantity = f"frequency{of}" + f" (top {MOST_LINES} of {bins:,} at the end)" * (bins > MOST_LINES)
        return curves.bands(ax, shown.times, "step", shown._estimates(shown._fullest(MOST_LINES), quantity))


def _levels(q: Any) -> np.ndarray:
    levels = np.asarray(q, float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"q must lie between 0 and 1, not {q!r}.")
    return levels


def _per_time(by_level: np.ndarray, ndim: int) -> np.ndarray:
    return np.reshape(by_level, np.shape(by_level) + (1,) * (ndim - np.ndim(by_level)))
