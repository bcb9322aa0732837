"""Where the work of an interrupted run is kept."""

from collections.abc import Callable
from functools import cache
from typing import Any

from jaxchains.backend.settings import as_here
from jaxchains.engine import processes

_NOTE = "jaxchains.interrupted() returns the work done so far."
_latest: list[Callable[[], object]] = []


def interrupted() -> Any:
    """The incomplete result of the call that Ctrl-C, a full disk or a fault in a sweep last stopped, if it has one."""
    return _latest[0]() if _latest else None


def keep(result: Callable[[], object], cause: BaseException) -> None:
    """Unless some work was kept already. The result is built on demand, so stopping is quick."""
    if _NOTE not in getattr(cause, "__notes__", ()):
        # One of several processes cannot gather the others' blocks by itself.
        _latest[:] = [cache(as_here(result))] if processes.count() == 1 else []
        cause.add_note(_NOTE)
