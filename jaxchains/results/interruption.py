"""Where the work of an interrupted run is kept."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from jaxchains.engine import processes
from jaxchains.results.checkpoints import NotSaved
from jaxchains.results.records import Result

_NOTE = "jaxchains.interrupted() returns the work done so far."
_latest: list[Callable[[], Result | None]] = []


def interrupted() -> Any:
    """The incomplete result of the run that Ctrl-C or a full disk last stopped, or None if it had nothing to show."""
    return _latest[0]() if _latest else None


@contextmanager
def keeping(partial_result: Callable[[], Result | None]) -> Iterator[None]:
    """On Ctrl-C, keep the means to build the partial result. It is built on demand, so stopping is quick."""
    try:
        yield
    except (KeyboardInterrupt, NotSaved) as interrupt:
        if _NOTE not in getattr(interrupt, "__notes__", ()):
            # One of several processes cannot gather the others' blocks by itself.
            _latest[:] = [cache(partial_result)] if processes.count() == 1 else []
            interrupt.add_note(_NOTE)
        raise
