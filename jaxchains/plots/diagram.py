"""A finite chain as a whole: its transition diagram."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxchains.plots.axes import label, name_ticks, panels, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from scipy.sparse import csr_array

MOST_STATES = 20
_MOST_NUMBERS = 30  # arrows between states that carry their probability: the likeliest
_MOST_ARROWS = 60
_BEND = 0.16


def transitions(ax: Axes | None, matrix: np.ndarray | csr_array, names: Sequence[str], classes: np.ndarray) -> Axes:
    """States on a circle, coloured by their recurrent class, which is -1 for a transient one.

    Where the arrows would be too many to follow, the matrix is shown in colour instead.
    """
    count = len(names)
    if count > MOST_STATES:
        raise ValueError(f"A diagram shows up to {MOST_STATES} states, not {count:,}. Draw to_networkx() instead.")
    if ax is None:
        [ax] = panels(None)
        ax.figure.set_size_inches(7, 7 if count > 2 else 3)  # type: ignore[union-attr]
    dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    if np.count_nonzero(dense) - np.count_nonzero(dense.diagonal()) > _MOST_ARROWS:
        return _table(ax, dense, names)
    radius = min(0.2, 1.3 / count)
    places = -np.exp(-2j * np.pi * np.arange(count) / count)  # points are complex numbers
    for place, name, number in zip(places, shortened(names, 26), classes, strict=True):
        _node(ax, place, name, number, radius)
    _moves(ax, dense, places, radius)
    reach = 1 + 2.7 * radius
    height = reach if count > 2 else 0.6
    ax.set(xlim=(-reach, reach), ylim=(-height, height), aspect="equal")
    ax.set_axis_off()
    _class_legend(ax, np.unique(classes))
    return ax


def _node(ax: Axes, place: complex, name: str, recurrent_class: int, radius: float) -> None:
    from matplotlib.patches import Circle

    ax.add_patch(Circle((place.real, place.imag), radius, fc=_colour(recurrent_class), ec="black", zorder=3))
    text = textwrap.fill(name, 12)
    longest_line = max(1, *map(len, text.split("\n")))
    size = max(5, min(11, 380 * radius / longest_line))
    ax.text(place.real, place.imag, text, ha="center", va="center", size=size, zorder=4, parse_math=False)


def _moves(ax: Axes, matrix: np.ndarray, places: np.ndarray, radius: float) -> None:
    """An arrow for each, and the probabilities of the loops and of the likeliest others."""
    sources, targets = matrix.nonzero()
    chances = matrix[sources, targets]
    is_loop = sources == targets
    between = np.sort(chances[~is_loop])
    unnumbered = between[-_MOST_NUMBERS - 1] if len(between) > _MOST_NUMBERS else 0
    moves = zip(places[sources], places[targets], chances, strict=True)
    arrows = np.array([_arrow(ax, here, there, chance, radius) for here, there, chance in moves])
    box = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.85}
    taken = list(places)
    for row in np.flatnonzero(is_loop | (chances > unnumbered)):
        if is_loop[row]:
            spot = places[sources[row]] * (1 + 2.05 * radius)
        else:  # somewhere short of its head
            spot = _clearest(arrows[row, 9:37], np.delete(arrows, row, axis=0).ravel(), taken)
            taken.append(spot)
        ax.text(spot.real, spot.imag, _chance(chances[row]), ha="center", va="center", size=8, bbox=box, zorder=2)


def _class_legend(ax: Axes, classes: np.ndarray) -> None:
    from matplotlib.patches import Patch

    if 1 < len(classes) <= 6:
        kinds = {number: "transient" if number < 0 else f"recurrent class {number}" for number in classes}
        keys = [Patch(fc=_colour(number), ec="black", label=kind) for number, kind in kinds.items()]
        ax.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize="small")


def _arrow(ax: Axes, here: complex, there: complex, chance: float, radius: float) -> np.ndarray:
    """Draws it from rim to rim, which Matplotlib would search for at every drawing, and returns points along it."""
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    if here == there:
        start, end = here * (1 + radius * np.exp([-0.5j, 0.5j]))
        pull = (start + end) / 2 - 1.6j * (end - start)
    else:
        pull = (here + there) / 2 - 1j * _BEND * (there - here)
        start, end = (centre + 1.05 * radius * np.sign(pull - centre) for centre in (here, there))
    path = Path([(point.real, point.imag) for point in (start, pull, end)], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
    style: dict[str, Any] = {"lw": 0.5 + 2 * chance, "color": str(0.6 - 0.5 * chance**0.5), "mutation_scale": 13}
    ax.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", in_layout=False, **style))
    along = np.linspace(0, 1, 61)
    return (1 - along) ** 2 * start + 2 * (1 - along) * along * pull + along**2 * end


def _clearest(spots: np.ndarray, arrows: np.ndarray, texts: list[complex]) -> complex:
    """The spot that is furthest from the points of other arrows and, since a text is wide, more so from texts."""
    from_arrows, from_texts = (abs(spots[:, None] - points).min(axis=1, initial=9) for points in (arrows, texts))
    return spots[np.minimum(from_arrows + 0.1, from_texts).argmax()]


def _table(ax: Axes, matrix: np.ndarray, names: Sequence[str]) -> Axes:
    from matplotlib.colors import LogNorm

    norm = LogNorm(max(matrix[matrix > 0].min(), 1e-6), 1, clip=True)
    image = ax.imshow(np.ma.masked_equal(matrix, 0), norm=norm)
    ax.figure.colorbar(image, ax=ax, label="transition probability (white: 0)", shrink=0.6)
    name_ticks(ax.xaxis, names)
    name_ticks(ax.yaxis, names)
    return label(ax, "to", "from")


def _colour(recurrent_class: int) -> tuple[str, float]:
    return ("white", 1) if recurrent_class < 0 else (f"C{recurrent_class}", 0.35)


def _chance(value: float) -> str:
    """To three digits, but never rounded up to a certainty."""
    return f"1 - {1 - value:.2g}" if 0.9995 <= value < 1 else f"{value:.3g}"
