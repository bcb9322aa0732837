"""Where the work of an interrupted run is kept."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from jaxchains.results.records import Result

_latest: list[Callable[[], Result | None]] = []


def interrupted() -> Any:
    """The incomplete result of the run that Ctrl-C last stopped, or None if it had nothing to show."""
    return _latest[0]() if _latest else None


@contextmanager
def keeping(partial_result: Callable[[], Result | None]) -> Iterator[None]:
    """On Ctrl-C, keep the means to build the partial result. It is built on demand, so stopping is quick."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        _latest[:] = [cache(partial_result)]
        interrupt.add_note("jaxchains.interrupted() returns the work done so far.")
        raise
