"""Making and labelling axes. Labels may come from users' files, so none is read as mathematics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def panels(ax: Axes | Sequence[Axes] | None, count: int = 1) -> list[Axes]:
    """The given axes, or `count` new ones above each other."""
    if ax is None:
        import matplotlib.pyplot as plt

        size = (7, 1 + 3 * count)
        return list(plt.subplots(count, figsize=size, layout="constrained", squeeze=False)[1][:, 0])
    given = list(np.ravel(np.asarray(ax, object)))
    if len(given) != count:
        raise ValueError(f"This plot has {count} panel(s), and {len(given)} axes were given.")
    return given


def label(ax: Axes, x: str, y: str, legend: Sequence[tuple[Any, str]] = ()) -> Axes:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    if legend:
        texts = ax.legend([handle for handle, _ in legend], [""] * len(legend), fontsize="small").get_texts()
        for text, (_, name) in zip(texts, legend, strict=True):
            text.set(text=name, parse_math=False)
    return ax


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True)


def name_ticks(axis: Any, names: Sequence[str], most: int = 12) -> None:
    """Label positions 0, 1, ... with `names`, leaving some out if there are many."""
    positions = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(positions, [names[position] for position in positions], parse_math=False)
