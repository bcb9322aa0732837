"""Whole distributions: at one time, and at all times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxchains.plots.axes import label, name_ticks, panels, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CELLS = 300


def heat_map(
    ax: Axes | None, times: np.ndarray, edges: np.ndarray, laws: np.ndarray, name: str, states: Sequence[str] | None
) -> Axes:
    """`laws` of shape (times, bins) in colour. Bins too thin to see are pooled."""
    from matplotlib.colors import LogNorm

    [ax] = panels(ax)
    group = -(-laws.shape[1] // _MOST_CELLS)
    pooled = np.add.reduceat(laws, np.arange(0, laws.shape[1], group), axis=1)
    between = np.concatenate([[times[0] - 0.5], (times[1:] + times[:-1]) / 2, [times[-1] + 0.5]])
    norm = LogNorm(max(pooled[pooled > 0].min(), pooled.max() * 1e-5), pooled.max())
    mesh = ax.pcolormesh(between, np.append(edges[:-1:group], edges[-1]), pooled.T, norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="frequency" + (f" per {group:,} bins" if group > 1 else ""))
    whole_ticks(ax.xaxis)
    if states is not None:
        name_ticks(ax.yaxis, states)
    return label(ax, "step", name)


def histogram(ax: Axes | None, values: np.ndarray, name: str, states: Sequence[str] | None) -> Axes:
    [ax] = panels(ax)
    values = values[np.isfinite(values)].astype(float)
    few_whole = values.size and np.all(values == values.round()) and np.ptp(values) <= _MOST_CELLS
    ax.hist(
        values,
        bins=list(np.arange(values.min() - 0.5, values.max() + 1))
        if few_whole
        else int(np.clip(values.size**0.5, 1, 100)),
    )
    if states is not None:
        name_ticks(ax.xaxis, states)
    return label(ax, name, "chains")
