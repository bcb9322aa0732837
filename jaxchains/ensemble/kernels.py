"""A user's own kernel as a model."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import jax
import numpy as np

from jaxchains.engine.foreign import Examined, Foreign
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.starts import check_start_fits
from jaxchains.ensemble.stepping import chain_kernel

Own = TypeVar("Own", bound=Foreign)

_OWN_START = "its own start"  # as a result records it


@dataclass(frozen=True, eq=False)
class KernelModel:
    kernel: Foreign

    def __repr__(self) -> str:
        return type(self.kernel.inner).__name__

    @property
    def definition(self) -> PyTree:
        return self.kernel.inner

    def prepare(self, start: PyTree = None, start_law: PyTree = None, params: PyTree = None) -> Prepared:
        if start_law is not None:
            raise TypeError("start_law= is for a FiniteChain. Give a kernel a function start(key) instead.")
        params = as_arrays(params, "params")
        kernel, record = begun(self.kernel, start, params)
        return Prepared(kernel, kernel.state, record, params)


def as_models(given: Iterable[object]) -> list[object]:
    """Each kernel among them as a model, and all else as it is."""
    known: dict[Hashable, Examined] = {}
    return [KernelModel(Foreign.of(one, known)) if isinstance(one, Kernel) else one for one in given]


def begun(kernel: Own, start: PyTree, params: PyTree = None) -> tuple[Own, object]:
    """The kernel from a start as a `Chain` takes it, or from its own, and that start as a result records it."""
    if start is None:
        return kernel, _OWN_START
    origin, state, record = chain_kernel(lambda key, state: state, "start", start, params)
    if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, kernel.state):
        raise TypeError(
            f"start must be one state, like {kernel.state}, and is like {state}. For one for each chain, use Each."
        )
    check_start_fits(origin.origin if callable(start) else record, kernel.state, f"{type(kernel.inner).__name__}.show")
    return replace(kernel, origin=origin), record
