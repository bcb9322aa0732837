"""Sharing work on the host among its cores. NumPy and SciPy release the GIL."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxchains.backend.hardware import cores
from jaxchains.engine.workers import in_order

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_WORTH_SHARING = 2**18  # entries
_MOST_THREADS = 8  # more would only wait for the GIL


def each(function: Callable[[Item], Answer], items: Sequence[Item], entries: int) -> list[Answer]:
    """`function` of each item, on several threads if all the calls together handle many `entries`."""
    threads = min(cores(), len(items), _MOST_THREADS) if entries >= _WORTH_SHARING else 1
    if threads < 2:
        return list(map(function, items))
    return list(in_order(function, items, threads))
