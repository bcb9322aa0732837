"""The base of everything that a verb returns."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, dataclass_transform

import numpy as np

from jaxchains.checks import FilePath
from jaxchains.results import archive
from jaxchains.results.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Record(ABC):
    """Named NumPy arrays with a text view, an HTML view, a table and a plot.

    Subclasses are dataclasses, and each is `saved_as` a name.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

    @abstractmethod
    def summary(self) -> Summary:
        """What the text and HTML views show."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The numbers as a pandas table."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Any:
        """Draw on `ax`, or on a new figure, and return the axes."""

    def to_dict(self) -> dict[str, Any]:
        """The attributes as values that JSON can hold. Infinity and NaN become None."""
        return {name: plain(value) for name, value in archive.fields_of(self).items()}

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()


class Result(Record):
    """What a verb returns. `seed` and `settings` repeat it; `complete` is False if it was interrupted."""

    seed: int
    settings: dict[str, Any]
    complete: bool = True

    def save(self, path: FilePath) -> None:
        """Write a file that `jaxchains.load` reads. An existing file is replaced only by a whole one."""
        archive.write(path, archive.RESULT, value=self)

    def _title(self, text: str) -> str:
        return f"{'' if self.complete else 'INCOMPLETE (interrupted). '}{text}, seed {self.seed}"


def load(path: FilePath) -> Any:
    """Read a result written by its `save`, or that of a checkpoint, as far as it has come. No code is run."""
    with open(path, "rb") as file:
        return archive.read(file, str(path), archive.RESULT)


def plain(value: Any) -> Any:
    """`value` in the types that JSON holds, with None for infinity and NaN."""
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f":
            return (value if (finite := np.isfinite(value)).all() else np.where(finite, value, np.array(None))).tolist()
        return value.tolist() if value.dtype.kind in "biuU" else plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return list(value) if archive.is_flat(value) else [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else plain(archive.without_class(value))
