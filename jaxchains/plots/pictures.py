"""Black-and-white pictures side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxchains.plots.axes import tiles

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pictures(ax: Axes | Sequence[Axes] | None, images: dict[str, np.ndarray]) -> list[Axes]:
    """By title, from 0 for black to 1 for white. A single axes gets the last of them."""
    shown = list(images.items())
    if ax is not None and np.asarray(ax, object).size == 1:
        shown = shown[-1:]
    axes = tiles(ax, len(shown), side=4)
    for panel, (title, image) in zip(axes, shown, strict=True):
        panel.imshow(image, cmap="gray", vmin=0, vmax=1)
        panel.set(title=title, xticks=[], yticks=[])
    return axes
