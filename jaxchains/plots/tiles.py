"""Square panels side by side, for maps and pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxchains.plots.axes import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tiles(ax: Axes | Sequence[Axes] | None, count: int, side: float = 3.5) -> list[Axes]:
    """The given axes, or `count` new ones in rows of three."""
    if ax is not None:
        return panels(ax, count)
    import matplotlib.pyplot as plt

    rows, columns = -(-count // 3), min(count, 3)
    figure = plt.figure(figsize=(side * columns, side * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
