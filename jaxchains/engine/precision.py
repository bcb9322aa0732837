"""How wide the numbers of a call are."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
import numpy as np

from jaxchains.backend.fingerprints import is_key
from jaxchains.backend.hardware import setting
from jaxchains.backend.settings import raised_x64, x64_is_raised
from jaxchains.engine.pytrees import PyTree


@contextmanager
def for_call(arguments: Mapping[str, object]) -> Iterator[None]:
    """The precision of a verb with these arguments, of which the first is its model."""
    with raised_x64(not setting("enable_x64") and wants_x64(arguments)):
        yield


def wants_x64(arguments: Mapping[str, object]) -> bool:
    """Whether the chains meet a function of the user's, or numbers that 32 bits would spoil."""
    model = next(iter(arguments.values()))
    if callable(model) or any(callable(arguments.get(name)) for name in ("start", "statistic", "observe")):
        return True
    plan = arguments.get("plan")
    maximize = (plan if isinstance(plan, Mapping) else arguments).get("maximize")
    if maximize and any(getattr(model, "wants_x64_to_maximize", False) for model in models_in(arguments)):
        return True
    return any(getattr(one, "wants_x64", False) for one in [*models_in(arguments), *listed(arguments.get("observe"))])


def models_in(arguments: Mapping[str, object]) -> list[object]:
    return [underlying(model) for model in listed(next(iter(arguments.values())))]


def underlying(model: object) -> object:
    """A problem at some beta counts as that problem."""
    return getattr(model, "problem", model)


def listed(one_or_more: object) -> list[object]:
    if isinstance(one_or_more, Mapping):
        return list(one_or_more.values())
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]


def as_arrays(tree: PyTree, name: str) -> PyTree:
    """A user's numbers in the dtypes that JAX will give them, refusing any that would not survive that."""

    def convert(leaf: object) -> np.ndarray:
        if is_key(leaf):
            raise TypeError(f"{name} must not hold a random key: every step is given a fresh one.")
        array = np.asarray(leaf)
        if array.dtype.kind in "OSUMm":
            raise TypeError(f"{name} must hold only numbers and arrays of at most 64 bits, not {leaf!r}.")
        if x64_is_raised() and isinstance(leaf, jax.Array) and array.dtype == np.int32:
            return array.astype(np.int64)  # it is JAX's default integer, and no choice of the user's
        with np.errstate(over="ignore"):
            narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        lost = narrow != array if array.dtype.kind in "iu" else np.isinf(narrow) != np.isinf(array)
        if lost.any():
            raise ValueError(
                f"{name} holds {array[lost].flat[0]}, which does not fit in {narrow.dtype}. "
                "Switch on 64-bit numbers with jax.config.update('jax_enable_x64', True)."
            )
        return narrow

    return jax.tree.map(convert, tree)
