"""Where the work of an interrupted run is kept: in memory, and in its checkpoint."""

import contextvars
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from jaxchains import checks
from jaxchains.engine import journal, processes, run
from jaxchains.results.checkpoints import Checkpoint, NotSaved, shared_seed
from jaxchains.results.records import Result

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_NOTE = "jaxchains.interrupted() returns the work done so far."
_EXTENSIBLE = "simulate", "extinction"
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


def verb(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Acts on the parameters `checkpoint` and `block`, and gives all processes one `seed`."""
    signature = inspect.signature(function)

    def call(*arguments: Any, **options: Any) -> Any:
        limit = options.get("block")
        run.block_limit.set(None if limit is None else checks.whole("block", limit, 1))
        journal.current.set(None)
        if options.get("checkpoint") is None:
            return function(*arguments, **{**options, "seed": shared_seed(options.get("seed"))})
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        name = function.__name__
        checkpoint = Checkpoint(options["checkpoint"], name, bound.arguments, name in _EXTENSIBLE)
        return _journalled(checkpoint.journal, lambda: function(*arguments, **{**options, "seed": checkpoint.seed}))

    @wraps(function)
    def apart(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        # Interrupted before it has anything to keep, a verb must not leave an older run's work in its place.
        with keeping(lambda: None):
            return contextvars.copy_context().run(call, *arguments, **options)

    return apart


def _journalled(kept: journal.Journal, work: Callable[[], Any]) -> Any:
    journal.current.set(kept)
    try:
        result = work()
    except KeyboardInterrupt as interrupt:
        if kept.working and processes.count() == 1:
            try:
                kept.save()
            except NotSaved as error:
                interrupt.add_note(str(error))
        raise
    with keeping(lambda: result):
        if kept.working or not kept.was_finished:
            kept.save(finished=True)
    return result
