"""What `simulate` asks of a model."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import jax

from jaxchains.engine.protocols import Kernel, PyTree
from jaxchains.ensemble.labels import Labels

Verb = TypeVar("Verb", bound=Callable[..., Any])


@dataclass(frozen=True)
class Prepared:
    """A model with its start, ready to run."""

    kernel: Kernel
    state: PyTree  # the shapes and dtypes of one chain's state
    start: Any  # as a result records it
    params: PyTree = None
    labels: Labels | None = None  # of a finite chain, whose states are positions among them


@runtime_checkable
class Model(Protocol):
    def prepare(self, start: Any = None, start_law: Any = None, params: PyTree = None) -> Prepared: ...


@runtime_checkable
class Unending(Protocol):
    """A model that builds tables for each step, and so must know how many there are."""

    def for_steps(self, steps: int) -> Model: ...


def in_models_precision(verb: Verb) -> Verb:
    """A model that has `needs_x64` is run with 64-bit numbers, whatever the user's setting."""

    @wraps(verb)
    def run(chain: Any, *arguments: Any, **options: Any) -> Any:
        with jax.enable_x64(True) if getattr(chain, "needs_x64", False) else nullcontext():
            return verb(chain, *arguments, **options)

    return cast(Verb, run)
