"""JAX's settings belong to a thread. This is the one that we add to them, and how other threads get them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import ParamSpec, TypeVar

import jax

from jaxchains.backend.hardware import setting

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

# Like x64 itself, it changes what tracing gives, so JAX's caches must know of it.
_raised = jax.make_user_context(default_value=False)


@contextmanager
def raised_x64(raised: bool) -> Iterator[None]:
    """If `raised`, 64 bits for a user who has x64 off, and whose functions may count on that."""
    with _raised(raised), jax.enable_x64(True) if raised else nullcontext():
        yield


def x64_is_raised() -> bool:
    return _raised.value


def as_here(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """`function` under the settings of this thread and this moment, wherever and whenever it is called."""
    x64, device, precision = map(setting, ("enable_x64", "default_device", "default_matmul_precision"))
    raised = x64_is_raised()

    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        with jax.enable_x64(x64), _raised(raised), jax.default_device(device), jax.default_matmul_precision(precision):
            return function(*arguments, **keywords)

    return call
