"""Making and labelling axes. Labels may come from users' files, so none is read as mathematics."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.container import Container

    Legend = Sequence[tuple[Artist | Container, str]]

MOST_NAMES = 20  # along an axis


def panels(ax: Axes | Sequence[Axes] | None, count: int = 1) -> list[Axes]:
    """The given axes, or `count` new ones above each other."""
    if ax is None:
        import matplotlib.pyplot as plt

        size = (7 if count == 1 else 9, 1 + 3 * count)
        _, grid = plt.subplots(count, figsize=size, layout="constrained", squeeze=False)
        return list(grid[:, 0])
    given = list(np.ravel(np.asarray(ax, object)))
    if len(given) != count:
        raise ValueError(f"This plot has {count} panel(s), and {len(given)} axes were given.")
    return given


def tiles(ax: Axes | Sequence[Axes] | None, count: int, side: float = 3.5) -> list[Axes]:
    """The given axes, or `count` new square ones in rows of three."""
    if ax is not None:
        return panels(ax, count)
    import matplotlib.pyplot as plt

    rows, columns = math.ceil(count / 3), min(count, 3)
    figure = plt.figure(figsize=(side * columns, side * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def label(ax: Axes, x: str, y: str, legend: Legend = ()) -> Axes:
    """Name the axes, and in a legend each of some artists."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if legend:
        # A long legend would hide the data. It goes beside them if the figure will make room for it.
        beside = len(legend) > 5 and ax.figure.get_constrained_layout()
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
        box = ax.legend([handle for handle, _ in legend], [""] * len(legend), fontsize="small", **place)
        for text, (_, name) in zip(box.get_texts(), legend, strict=True):
            text.set(text=name, parse_math=False)
    return ax


def shortened(names: Iterable[object], width: int = 24) -> list[str]:
    """Names on one line of at most `width` characters, cut where that still tells them apart, or else numbered."""
    texts = [" ".join(str(name).split()) for name in names]

    def cut(head: int, tail: int) -> list[str]:
        return [text if len(text) <= width else f"{text[:head]}…{text[len(text) - tail :]}" for text in texts]

    for head in (width - 1, width // 2, 0):
        short = cut(head, width - 1 - head)
        if len(set(short)) == len(texts):
            return short
    digits = len(str(len(texts)))
    return [f"{text} #{place}" for place, text in enumerate(cut(width - 3 - digits, 0))]


def whole_ticks(axis: Axis) -> None:
    """Put ticks at integers only."""
    if axis.get_scale() == "linear":
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]


def name_ticks(axis: Axis, names: Sequence[str]) -> None:
    """Label positions 0, 1, ... with `names`, leaving some out if there are many."""
    stride = 1 if len(names) <= MOST_NAMES else math.ceil(len(names) / 12)
    shown = shortened(names[::stride])
    style: dict[str, Any] = {"fontsize": "small" if len(shown) > 12 else None}
    if axis is axis.axes.xaxis and len(shown) * max(map(len, shown)) > 36:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(0, len(names), stride), shown, parse_math=False, **style)


def fit_growth(ax: Axes, values: np.ndarray) -> None:
    """Put sizes that grow by orders of magnitude on a logarithmic scale that still has a 0."""
    positive = values[values > 0]
    if positive.size and values.min() >= 0 and positive.max() > 100 * max(10, np.median(positive)):
        ax.set_yscale("symlog", linthresh=1)
        ax.set_ylim(bottom=-0.2)
