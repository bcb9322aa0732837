"""What the observers share: how one is bound to a model, and the statistic that it looks at."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.engine.precision import as_arrays
from jaxchains.engine.pytrees import PyTree, pytree
from jaxchains.engine.reducer import Reducer
from jaxchains.engine.run import Outcome
from jaxchains.engine.tracing import Traced, trace
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers.guards import RowGuard
from jaxchains.results.records import Record


class Observation(Record):
    """What one observer saw of `chains` chains.

    A sweep compares those that have `at_end(peers) -> Estimates`, where `peers` are those of all its runs.
    """

    chains: int


class Bound(NamedTuple):
    reducer: Reducer
    report: Callable[[Outcome], Observation]
    guard: Reducer | None = None


class BaseObserver(ABC):
    """What `observe=` takes: something to be observed, not yet tied to a model."""

    @property
    def wants_x64(self) -> bool:
        """Whether it brings a function or numbers of the user's."""
        return getattr(self, "statistic", None) is not None

    @property
    def definition(self) -> PyTree:
        """By which a checkpoint knows it in another release, or on another device."""
        return vars(self)

    @abstractmethod
    def bind(self, model: Prepared) -> Bound: ...


@pytree
class StatisticReducer(Reducer):
    """An observer of a function of the state, or of the state itself."""

    statistic: Traced | None

    @property
    def footprint(self) -> int:
        return self.statistic.footprint if self.statistic else 4

    @property
    def timeless(self) -> bool:
        return not (self.statistic and self.statistic.takes_time)

    def values(self, states: PyTree, t: Any) -> PyTree:
        return self.statistic(states, t=t) if self.statistic else states


def bind_statistic(statistic: Any, model: Prepared, name: str = "statistic") -> tuple[Traced | None, PyTree]:
    """The traced statistic, and the shapes of its value for one chain."""
    if statistic is None:
        return None, model.state
    if isinstance(statistic, Traced):
        return statistic, statistic.output
    if model.labels and not callable(statistic):
        table = as_arrays(model.labels.vector(statistic, name), name)

        def statistic(state: jax.Array) -> jax.Array:
            return jnp.asarray(table)[state]

    traced = trace(statistic, name, {"state": model.state}, model.params)
    if not jax.tree.leaves(traced.output):
        raise TypeError(f"{name} must return a value, and returned {traced.output!r}.")
    if model.labels and not (traced.code.reads_last_input or traced.takes_time):
        raise TypeError(
            f"{name} does not depend on the state. It is given the state's position and not its label: compare "
            "that with chain.index(label)."
        )
    return traced, traced.output


def guard_of(statistic: Traced | None, guard: Callable[[Traced], Reducer] = RowGuard) -> Reducer | None:
    return guard(statistic) if statistic and statistic.can_fail else None


def refuse_weights(model: Prepared, observer: str) -> None:
    if model.weights is not None:
        raise TypeError(
            f"{observer} counts chains, and its bounds hold only if all weigh the same. With weights, observe Moments "
            "of an indicator, such as Moments(lambda state: state > 10)."
        )


def per_chain(mask: Any, values: Any) -> Any:
    """A mask over chains, shaped to broadcast against their values."""
    return mask.reshape(-1, *[1] * (values.ndim - 1))


def columns(tree: PyTree, leading: int) -> tuple[list[str], np.ndarray]:
    """Every number of a pytree by name, as the last axis of one array, after the `leading` axes."""
    names, blocks = [], []
    for path, leaf in jax.tree.leaves_with_path(tree):
        stem = jax.tree_util.keystr(path, simple=True, separator=".")
        names += [stem + (str(list(index)) if index else "") for index in np.ndindex(leaf.shape[leading:])]
        blocks.append(leaf.reshape(*leaf.shape[:leading], math.prod(leaf.shape[leading:])))
    return names, blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)
