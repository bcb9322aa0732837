"""The circumstances in which a user's function is traced.

Two things cannot be mended in a jaxpr, as they are lost by the time it is made: the draws that JAX inlines or rounds,
and the present values of a NumPy array. So while one thread traces, it alone gets stand-ins for a few of JAX's
private functions. They are taken away afterwards, and what JAX caches meanwhile is under a key of its own.
"""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import ModuleType

import jax
import numpy as np

Function = Callable[..., object]

_lock = threading.RLock()
_traces = itertools.count()


def cached_under(key: Hashable) -> AbstractContextManager[None]:
    """Inside it, jitted functions find only the traces that were made under the same key."""
    with _lock:
        context = _context()
    return context(key)


@cache
def _context() -> Callable[[Hashable], AbstractContextManager[None]]:
    return jax.make_user_context()


@contextmanager
def standing_in(module: ModuleType, stand_ins: Mapping[str, Function]) -> Iterator[None]:
    """For the calling thread, these functions of `module` are replaced."""
    thread = threading.current_thread()

    def for_this_thread(stand_in: Function, original: Function) -> Function:
        def dispatch(*arguments: object, **options: object) -> object:
            function = stand_in if threading.current_thread() is thread else original
            return function(*arguments, **options)

        return dispatch

    with _lock:
        originals = {name: private(module, name) for name in stand_ins}
        try:
            for name, stand_in in stand_ins.items():
                setattr(module, name, for_this_thread(stand_in, originals[name]))
            yield
        finally:
            vars(module).update(originals)


def private(module: ModuleType, name: str) -> Function:
    """One of JAX's private functions, as it is when no thread is tracing."""
    with _lock:
        if not hasattr(module, name):
            raise unsupported(f"it has no {module.__name__}.{name}")
        return getattr(module, name)


def unsupported(cause: str) -> RuntimeError:
    return RuntimeError(
        f"This jaxchains cannot run a user's functions rightly on JAX {jax.__version__}: {cause}. "
        "Upgrade jaxchains, or install an earlier JAX."
    )


@contextmanager
def afresh() -> Iterator[None]:
    """Even jitted helpers are traced again, and NumPy arrays are read as they are now."""
    _check_arrays_are_read()
    with _afresh():
        yield


@contextmanager
def _afresh() -> Iterator[None]:
    from jax._src import dtypes

    canonicalize = private(dtypes, "canonicalize_value")
    views: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # the array is kept, so that its id stays its own

    def canonicalize_a_view(value: object) -> object:
        # JAX remembers by an array's identity the copy that it once made, whatever its values or x64 are now.
        if isinstance(value, np.ndarray) and not hasattr(value, "weak_type"):
            if id(value) not in views:
                views[id(value)] = value, value.view()
            value = views[id(value)][1]
        return canonicalize(value)

    with cached_under(next(_traces)), standing_in(dtypes, {"canonicalize_value": canonicalize_a_view}):
        yield


@cache
def _check_arrays_are_read() -> None:
    array = np.zeros(2)

    def traced() -> list[np.ndarray]:
        return jax.make_jaxpr(lambda x: x + array)(1.0).consts

    with jax.enable_x64(False):
        before = traced()
        array += 1
        with _afresh():
            if np.array_equal(traced(), before):
                raise unsupported("it keeps the old values of a NumPy array that was edited")
