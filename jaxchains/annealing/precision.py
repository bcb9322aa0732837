"""64 bits for a problem that needs them only near its greatest cost."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import ParamSpec, TypeVar

from jaxchains.engine.precision import in_64_bits

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def precise_at_the_top(anneal: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """`anneal`, in 64 bits when it maximises a problem whose `needs_x64_to_maximize` says so."""

    @wraps(anneal)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        problem = arguments[0] if arguments else options.get("problem")
        plan = options.get("plan")
        maximize = (plan if isinstance(plan, Mapping) else options).get("maximize")
        if not (maximize and getattr(problem, "needs_x64_to_maximize", False)):
            return anneal(*arguments, **options)
        with in_64_bits():
            return anneal(*arguments, **options)

    return call
