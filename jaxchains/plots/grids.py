"""Heat maps over a grid of two parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxchains.plots.axes import MOST_NAMES, label, name_ticks, panels, shortened, whole_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_UNEVEN = 20  # the widest cell over the narrowest


class Side(NamedTuple):
    """One parameter of a grid."""

    name: str
    levels: np.ndarray  # its distinct values, in order
    places: np.ndarray  # of each point of the sweep among them


class Grid(NamedTuple):
    x: Side
    y: Side


def grid_of(columns: dict[str, np.ndarray]) -> Grid | None:
    """The grid that two varying parameters make, if they take most of their pairs of values, and none twice."""
    if len(columns) != 2:
        return None
    x, y = (Side(name, *np.unique(values, return_inverse=True)) for name, values in columns.items())
    cells = set(zip(x.places, y.places, strict=True))
    # An interrupted sweep has more than half of the cells, and parameters that change together have at most half.
    is_grid = len(cells) == len(x.places) and 2 * len(cells) > len(x.levels) * len(y.levels)
    return Grid(x, y) if is_grid else None


def heat_map(ax: Axes | None, grid: Grid, values: np.ndarray, quantity: str) -> Axes:
    """A cell for each of `values`, which are in the sweep's order. Cells with no finite value are left blank."""
    [ax] = panels(ax)
    x, y = grid
    cells = np.full((len(y.levels), len(x.levels)), np.nan)
    cells[y.places, x.places] = values
    mesh = ax.pcolormesh(_lay_out(ax, "x", x.levels), _lay_out(ax, "y", y.levels), np.ma.masked_invalid(cells))
    ax.figure.colorbar(mesh, ax=ax).set_label(quantity, parse_math=False)
    x_name, y_name = shortened([x.name, y.name], 40)
    return label(ax, x_name, y_name)


def _lay_out(ax: Axes, which: str, levels: np.ndarray) -> np.ndarray:
    """Give an axis the scale on which the levels are most evenly spaced, and return the edges of their cells."""
    axis = getattr(ax, f"{which}axis")
    levels = levels.astype(float)
    linear = _unevenness(levels)
    logarithmic = _unevenness(np.log(levels)) if levels[0] > 0 else np.inf
    if min(linear, logarithmic) > _MOST_UNEVEN:  # some cells would be too thin to see
        name_ticks(axis, [f"{level:.6g}" for level in levels])
        return _edges(np.arange(len(levels)))
    is_logarithmic = 1.5 * logarithmic < linear
    ax.set(**{f"{which}scale": "log" if is_logarithmic else "linear"})
    if len(levels) <= MOST_NAMES // 3:
        axis.set_ticks(levels, [f"{level:.6g}" for level in levels])
        axis.set_ticks([], minor=True)
    elif (levels % 1 == 0).all():
        whole_ticks(axis)
    return np.exp(_edges(np.log(levels))) if is_logarithmic else _edges(levels)


def _unevenness(levels: np.ndarray) -> float:
    if len(levels) < 2 or not np.isfinite(levels).all():
        return np.inf
    gaps = np.diff(levels)
    return gaps.max() / gaps.min()


def _edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2
