"""Running a verb in 64 bits when its problem needs them."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def precise(verb: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """`verb`, with x64 on if its problem, or any in its list of them, has a `needs_x64` that says so."""

    @wraps(verb)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        problem = arguments[0] if arguments else options.get("problem")
        plan = options.get("plan")
        negated = bool((plan if isinstance(plan, Mapping) else options).get("maximize"))
        problems: Sequence[Any] = problem if isinstance(problem, Sequence) else [problem]
        if not any(one.needs_x64(negated) for one in problems if hasattr(one, "needs_x64")):
            return verb(*arguments, **options)
        with jax.enable_x64(True):
            return verb(*arguments, **options)

    return call
