"""What every verb does with its shared options."""

import contextvars
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

from jaxchains import checks
from jaxchains.backend.hardware import setting
from jaxchains.engine import journal, precision, processes, run
from jaxchains.engine.precision import Precision
from jaxchains.results.checkpoints import Checkpoint, NotSaved, claimed, shared_seed
from jaxchains.results.interruption import keeping

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_BEGUN_UNCHECKED = (
    "{} was begun by jaxchains 0.2.0 or earlier, and goes on as it was begun: with JAX's own draws, and in 32 bits "
    "unless x64 is on. Very large or very small numbers in it may be wrong. For 64 bits, choose another file."
)


def verb(function: Callable[Arguments, Value], extensible: bool = False) -> Callable[Arguments, Value]:
    """Acts on the parameters `checkpoint` and `block`, and gives all processes one `seed`, and sets the precision."""
    signature = inspect.signature(function)

    def call(*arguments: Any, **options: Any) -> Any:
        limit = options.get("block")
        run.block_limit.set(None if limit is None else checks.whole("block", limit, 1))
        journal.current.set(None)
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()

        def work(seed: int, as_written: bool = False) -> Value:
            with _precision_for(bound.arguments, as_written), jax.set_mesh(None):
                return function(*arguments, **{**options, "seed": seed})

        if options.get("checkpoint") is None:
            return work(shared_seed(options.get("seed")))
        with claimed(options["checkpoint"]):
            checkpoint = Checkpoint(options["checkpoint"], function.__name__, bound.arguments, extensible)
            as_written = checkpoint.version == 1
            if as_written and _wants_x64(bound.arguments):
                warnings.warn(_BEGUN_UNCHECKED.format(options["checkpoint"]), checks.Notice, stacklevel=3)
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


@contextmanager
def _precision_for(arguments: Mapping[str, object], as_written: bool) -> Iterator[None]:
    needs_x64 = getattr(next(iter(arguments.values())), "needs_x64", False)
    if as_written:
        chosen = Precision.AS_WRITTEN
    elif not setting("enable_x64") and (needs_x64 or _wants_x64(arguments)):
        chosen = Precision.RAISED
    else:
        chosen = Precision.USERS
    precision.current.set(chosen)
    with jax.enable_x64(True) if needs_x64 or chosen is Precision.RAISED else nullcontext():
        yield


def _wants_x64(arguments: Mapping[str, object]) -> bool:
    """Whether the chains meet a function or numbers of the user's, in the model or in what is observed."""
    if any(callable(arguments.get(name)) for name in ("start", "statistic", "observe")):
        return True
    given = []
    for value in (next(iter(arguments.values())), arguments.get("observe")):
        if isinstance(value, Mapping):
            value = list(value.values())
        given += value if isinstance(value, list | tuple) else [value]
    return any(getattr(one, "wants_x64", False) for one in given)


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
