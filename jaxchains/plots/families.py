"""Figures for branching processes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxchains.plots.axes import label, name_ticks, panels, whole_ticks
from jaxchains.plots.curves import Estimates, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STAIRS = 30


class FixedPoint(NamedTuple):
    """A generating function."""

    values: np.ndarray  # at evenly spaced points from 0 to 1
    root: float
    since: int  # the generation from which it applies


def three_panels() -> list[Axes]:
    """A wide one above two others."""
    import matplotlib.pyplot as plt

    _, axes = plt.subplot_mosaic("aa;bc", figsize=(8, 7.5), layout="constrained")
    return list(axes.values())


def curve(
    ax: Axes | None, x: np.ndarray, x_name: str, bounds: Estimates, exact: np.ndarray, limit: float | np.ndarray
) -> Axes:
    """Frequencies of extinction, with the exact probabilities and their limit."""
    [ax] = panels(ax)
    [line] = ax.plot(x, bounds.values, lw=2, marker="." if len(x) <= 30 else "")
    band = shade(ax, line, bounds.lower, bounds.upper)
    [theory] = ax.plot(x, exact, "k--", lw=1)
    [end] = ax.plot(x, np.broadcast_to(limit, x.shape), color="grey", lw=1, ls=":")
    if x_name == "generation" and x[-1] > 100 and np.ptp(exact[len(x) // 10 :]) < 0.05 * np.ptp(exact):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)  # or the whole rise would hide in the margin
        ax.set_xlim(left=0)
    if x.dtype.kind in "iu":
        whole_ticks(ax.xaxis)
    ax.set_ylim(bottom=0)
    legend = [(line, "simulated"), (band, bounds.names[0]), (theory, "exact"), (end, "exact, in the end")]
    return label(ax, x_name, bounds.quantity, legend)


def fixed_point(ax: Axes | None, function: FixedPoint) -> Axes:
    """f against the diagonal, with the staircase of f(0), f(f(0)) and so on."""
    [ax] = panels(ax)
    grid = np.linspace(0, 1, len(function.values))
    iterates = [0.0]
    for _ in range(_STAIRS):
        iterates.append(float(np.interp(iterates[-1], grid, function.values)))
    ax.plot([0, 1], [0, 1], color="grey", lw=0.8)
    [line] = ax.plot(grid, function.values, lw=2)
    [stairs] = ax.plot(iterates, iterates, drawstyle="steps-pre", lw=1)
    [point] = ax.plot(function.root, function.root, "ko", ms=5)
    name = f"f from generation {function.since:,}" if function.since else "generating function f"
    return label(
        ax, "s", "f(s)", [(line, name), (stairs, "iterates from 0"), (point, f"fixed point {function.root:.6g}")]
    )


def total_size(ax: Axes | None, sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Axes:
    """The tail of the total size, between what it is so far and what it could become."""
    [ax] = panels(ax)
    [most] = ax.plot(sizes, upper, color="C1", lw=1, drawstyle="steps-pre")
    [least] = ax.plot(sizes, lower, color="C0", lw=1.5, drawstyle="steps-pre")
    ax.set(xscale="log", yscale="log" if lower.min() < 0.1 else "linear")
    legend = [(most, "if the living grow"), (least, "so far")] if (upper > lower).any() else []
    return label(ax, "total size k", "share of families with k or more", legend)


def intervals(ax: Axes | None, estimates: Estimates) -> Axes:
    """A bar for each estimate."""
    [ax] = panels(ax)
    names = estimates.names
    upper = estimates.upper
    ax.hlines(range(len(names)), estimates.lower, upper, lw=3)
    ax.plot(estimates.values, range(len(names)), "ko")
    ax.axvline(1, color="grey", lw=0.8, ls=":")
    ax.set(xlim=(0, 1.1 * max(1, *upper)), ylim=(len(names) - 0.5, -0.5))
    name_ticks(ax.yaxis, names)
    return label(ax, estimates.quantity, "")
