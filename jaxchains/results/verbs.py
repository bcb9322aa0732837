"""What every verb does with its shared options."""

import contextvars
import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

from jaxchains import checks
from jaxchains.engine import journal, precision, processes, run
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
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()

        def work(seed: int) -> Value:
            with precision.in_64_bits() if _needs_x64(bound.arguments) else nullcontext(), jax.set_mesh(None):
                return function(*arguments, **{**options, "seed": seed})

        if options.get("checkpoint") is None:
            return work(shared_seed(options.get("seed")))
        checkpoint = Checkpoint(options["checkpoint"], function.__name__, bound.arguments, extensible)
        return _journalled(checkpoint, lambda: work(checkpoint.seed))

    @wraps(function)
    def apart(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        # Interrupted before it has anything to keep, a verb must not leave an older run's work in its place.
        with keeping(lambda: None):
            return contextvars.copy_context().run(call, *arguments, **options)

    return apart


def extensible_verb(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """A verb whose finished checkpoint may be given more chains."""
    return verb(function, extensible=True)


def _needs_x64(arguments: Mapping[str, object]) -> bool:
    """Whether a call's model or observers say so, or it has a function of the user's that runs on the chains."""
    if any(callable(arguments.get(name)) for name in ("start", "statistic", "observe")):
        return True
    given = []
    for value in (next(iter(arguments.values())), arguments.get("observe")):
        if isinstance(value, Mapping):
            value = list(value.values())
        given += value if isinstance(value, list | tuple) else [value]
    return any(getattr(one, "needs_x64", False) for one in given)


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
