"""Keeping the NumPy arrays that a user's function reads up to date.

With x64 off, JAX makes one 32-bit copy of a 64-bit array and reuses it for as long as any of its caches holds
that copy. An array that was edited in place since would be traced with its old values.
"""

import itertools
import weakref
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

_LIBRARIES = ("jax", "jaxlib", "jaxchains", "numpy", "scipy", "pandas", "builtins")
_MOST_OBJECTS = 10_000


def refresh(function: Any) -> None:
    """Bring JAX's narrowed copies of the arrays that `function` can reach into line with them."""
    for array in _reachable(function):
        if array.ndim and array.dtype.kind in "iufc" and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            # A weak reference is the sign that JAX may hold a copy.
            for held in jax.make_jaxpr(lambda array=array: array)().consts if weakref.getweakrefcount(array) else ():
                copy = np.asarray(held)
                if copy.flags.writeable and copy.shape == array.shape:
                    copy[...] = array


def _reachable(root: Any) -> Iterator[np.ndarray]:
    seen: dict[int, Any] = {}
    waiting = [root]
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.pop(0)) not in seen:
            seen[id(value)] = value
            if type(value) is np.ndarray:
                yield value
            else:
                waiting += itertools.islice(_referents(value), 1000)


def _referents(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, FunctionType) and _is_users(value):
        yield from (value.__globals__.get(name) for name in _names(value.__code__))
        yield from (value.__defaults__, value.__kwdefaults__)
        yield from (cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)())
    elif _is_users(type(value)) and not isinstance(value, ModuleType):
        yield from (getattr(value, "__dict__", None), dict(vars(type(value))))
    elif callable(value):
        yield from (getattr(value, "__wrapped__", None),)


def _is_users(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
