"""Where the work of an interrupted run is kept."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ParamSpec, TypeVar

from jaxchains.results.records import Result

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_NOTE = "jaxchains.interrupted() returns the work done so far."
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
        if _NOTE not in getattr(interrupt, "__notes__", ()):
            _latest[:] = [cache(partial_result)]
            interrupt.add_note(_NOTE)
        raise


def verb(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Interrupted before it has anything to keep, a verb must not leave an older run's work in its place."""
    return keeping(lambda: None)(function)
