"""What every verb does with its shared options."""

import contextvars
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

from jaxchains import checks
from jaxchains.engine import journal, precision, processes, run
from jaxchains.results import migration
from jaxchains.results.checkpoints import Checkpoint, NotSaved, claimed, shared_seed
from jaxchains.results.interruption import keeping

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def verb(function: Callable[Arguments, Value], extensible: bool = False) -> Callable[Arguments, Value]:
    """Acts on the parameters `checkpoint` and `block`, gives all processes one `seed`, and sets the precision."""
    signature = inspect.signature(function)

    def call(*arguments: Any, **options: Any) -> Any:
        limit = options.get("block")
        run.block_limit.set(None if limit is None else checks.whole("block", limit, 1))
        journal.current.set(None)
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()

        def work(seed: int, as_written: bool = False) -> Value:
            with precision.for_call(bound.arguments, as_written), jax.set_mesh(None):
                return function(*arguments, **{**options, "seed": seed})

        if options.get("checkpoint") is None:
            return work(shared_seed(options.get("seed")))
        with claimed(options["checkpoint"]):
            checkpoint = Checkpoint(options["checkpoint"], function.__name__, bound.arguments, extensible)
            as_written = checkpoint.version == 1
            if as_written:
                migration.notify(bound.arguments)
            return _journalled(checkpoint, lambda: work(checkpoint.seed, as_written))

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
