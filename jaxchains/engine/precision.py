"""How wide the numbers of a call are."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import numpy as np

from jaxchains.backend.fingerprints import is_key
from jaxchains.backend.hardware import setting
from jaxchains.engine.protocols import PyTree


class Precision(enum.Enum):
    USERS = "as the user has set JAX"
    RAISED = "64 bits, for a user who has x64 off"
    AS_WRITTEN = "as the user has set JAX, with JAX's own draws and no checks, as a checkpoint of format 1 was begun"


current: ContextVar[Precision] = ContextVar("precision", default=Precision.USERS)


@contextmanager
def in_64_bits() -> Iterator[None]:
    """For a call that runs a user's functions."""
    if setting("enable_x64") or current.get() is Precision.AS_WRITTEN:
        yield
        return
    token = current.set(Precision.RAISED)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        current.reset(token)


def as_arrays(tree: PyTree, name: str) -> PyTree:
    """A user's numbers in the dtypes that JAX will give them, refusing any that would not survive that."""

    def convert(leaf: object) -> np.ndarray:
        if is_key(leaf):
            raise TypeError(f"{name} must not hold a random key: every step is given a fresh one.")
        array = np.asarray(leaf)
        if array.dtype.kind in "OSUMm":
            raise TypeError(f"{name} must hold only numbers and arrays of at most 64 bits, not {leaf!r}.")
        if current.get() is Precision.RAISED and isinstance(leaf, jax.Array) and array.dtype == np.int32:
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
