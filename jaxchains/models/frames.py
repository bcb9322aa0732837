"""DataFrames that hold a number for each pair of names."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from jaxchains.finite.inputs import from_frame, spelling

if TYPE_CHECKING:
    import pandas as pd


def by_name(frame: "pd.DataFrame", name: str) -> tuple[np.ndarray, list[Hashable], np.ndarray]:
    """The square table, with rows and columns matched as for a `FiniteChain`; its names; and which cells were given.

    Where a name heads only a row or only a column, the cells that it lacks are 0.
    """
    try:
        if np.iscomplexobj(frame):
            raise TypeError("it is complex")
        numbers = frame.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a table of real numbers ({error}).") from None
    if list(frame.index) == list(frame.columns):
        values = numbers.to_numpy()
        names = list(frame.index)
    else:
        values, names = from_frame(numbers)
    given = ~np.isnan(values)
    if values.shape[0] > frame.shape[0] or values.shape[1] > frame.shape[1]:
        keys = [spelling(one) for one in names]
        in_rows, in_columns = (np.isin(keys, [spelling(one) for one in axis]) for axis in frame.axes)
        given &= np.outer(in_rows, in_columns)
    return values, names, given


def is_one_sided(given: np.ndarray) -> bool:
    """Whether a square table gives no pair both ways, as when it was pivoted from a list of pairs."""
    return given.shape == given.T.shape and not np.triu(given & given.T, 1).any()


def is_default(axis: "pd.Index") -> bool:
    """Whether pandas numbered this axis for want of names."""
    return type(axis).__name__ == "RangeIndex" and axis.name is None
