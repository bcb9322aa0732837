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
    """The incomplete result of the call that Ctrl-C, a full disk or a fault in a sweep last stopped, if it has one."""
    return _latest[0]() if _latest else None


@contextmanager
def keeping(partial_result: Callable[[], Result | None]) -> Iterator[None]:
    """On Ctrl-C or a full disk, `keep` the partial result."""
    try:
        yield
    except (KeyboardInterrupt, NotSaved) as interrupt:
        keep(partial_result, interrupt)
        raise


def keep(partial_result: Callable[[], Result | None], cause: BaseException) -> None:
    """The result is built on demand, so stopping is quick."""
    if _NOTE not in getattr(cause, "__notes__", ()):
        # One of several processes cannot gather the others' blocks by itself.
        _latest[:] = [cache(partial_result)] if processes.count() == 1 else []
        cause.add_note(_NOTE)
