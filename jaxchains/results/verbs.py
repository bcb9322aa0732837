"""What every verb does with its shared options."""

import contextvars
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from jaxchains import checks
from jaxchains.engine import journal, processes, run
from jaxchains.results.checkpoints import Checkpoint, NotSaved, shared_seed
from jaxchains.results.interruption import keeping

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def verb(function: Callable[Arguments, Value], extensible: bool = False) -> Callable[Arguments, Value]:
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
        checkpoint = Checkpoint(options["checkpoint"], function.__name__, bound.arguments, extensible)
        return _journalled(checkpoint, lambda: function(*arguments, **{**options, "seed": checkpoint.seed}))

    @wraps(function)
    def apart(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        # Interrupted before it has anything to keep, a verb must not leave an older run's work in its place.
        with keeping(lambda: None):
            return contextvars.copy_context().run(call, *arguments, **options)

    return apart


def extensible_verb(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """A verb whose finished checkpoint may be given more chains."""
    return verb(function, extensible=True)


def _journalled(checkpoint: Checkpoint, work: Callable[[], Any]) -> Any:
    journal.current.set(kept := checkpoint.journal)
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
        checkpoint.finish(result)
    return result
