"""An observer of the user's own, written as plain functions of one chain."""

from __future__ import annotations

import dataclasses
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchains.backend.code import Outputs
from jaxchains.backend.faults import Fault
from jaxchains.engine.pytrees import PyTree, pytree, static
from jaxchains.engine.reducer import Arrays, Several, Slots
from jaxchains.engine.run import Outcome
from jaxchains.engine.tracing import Traced, trace
from jaxchains.ensemble.model import Prepared
from jaxchains.ensemble.observers.base import BaseObserver, Bound, Observation
from jaxchains.ensemble.observers.moments import Averages, Moments
from jaxchains.ensemble.observers.states import Final, FinalStates
from jaxchains.ensemble.stepping import cast, suspects
from jaxchains.results.archive import fields_of
from jaxchains.results.summary import Summary
from jaxchains.saved import saved_as


class Observer(BaseObserver):
    """Subclass it, and give an instance to `observe=`. Define `measure`, `keep` or both, and the others if they need a
    memory of the path.

    Each method is a JAX function of one chain, and may return any pytree. It may also have a parameter named `params`,
    and `update` and `measure` one named `t`, the time of `state`. A finite chain's state is its position.
    """

    @property
    def wants_x64(self) -> bool:
        """Whether the run works in 64 bits, even with JAX's x64 off."""
        return True

    @property
    def definition(self) -> PyTree:
        """Any numbers by which a checkpoint should know it in another release, or on another device."""
        return super().definition if dataclasses.is_dataclass(self) else None

    def start(self, state: PyTree) -> PyTree:
        """The chain's memory at time 0."""
        return None

    def update(self, memory: PyTree, state: PyTree) -> PyTree:
        """Its memory after a step to `state`. It is called at every step, whichever times are observed."""
        return memory

    def measure(self, memory: PyTree, state: PyTree) -> PyTree:
        """What to average over the chains at each observed time, as `Moments` does."""
        return None

    def keep(self, memory: PyTree, state: PyTree) -> PyTree:
        """What to keep of each chain after the last step, as `Final` does."""
        return None

    def bind(self, model: Prepared) -> Bound:
        first = self._traced("start", model)
        update, memory = self._settled(model, first.output) if self._defines("update") else (None, first.output)
        kinds = {"measure": Moments, "keep": Final}
        statistics = {name: self._traced(name, model, memory=memory) for name in kinds if self._defines(name)}
        if not statistics:
            raise TypeError(f"{type(self).__name__} must define measure(self, memory, state), keep, or both.")
        for statistic in statistics.values():
            if not jax.tree.leaves(statistic.output):
                raise TypeError(f"{statistic.name} must return a value, and returned {statistic.output!r}.")
        bounds = [kinds[name](statistic).bind(model) for name, statistic in statistics.items()]

        def report(outcome: Outcome) -> Observation:
            seen = [bound.report(outcome.part(place)) for place, bound in enumerate(bounds)]
            if len(seen) == 1:
                return seen[0]
            averages, kept = map(fields_of, seen)
            return AveragesAndFinal(**averages, final=kept["final"])

        parts = [bound.reducer for bound in bounds] + [bound.guard for bound in bounds if bound.guard]
        dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(memory))
        return Bound(WithMemory(parts, first, update, dtypes), report)

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Observer, method)

    def _traced(self, method: str, model: Prepared, **memory: PyTree) -> Traced:
        name = f"{type(self).__name__}.{method}"
        traced = trace(getattr(self, method), name, {**memory, "state": model.state}, model.params)
        if method == "keep" and traced.takes_time:
            raise TypeError(f"{name} takes no t. Let update put the time in the memory.")
        return traced

    def _settled(self, model: Prepared, memory: PyTree) -> tuple[Traced, PyTree]:
        """The traced update, and its memory, whose dtypes are widened until they suit it: 0 may start a real sum."""
        if not jax.tree.leaves(memory):
            raise TypeError(f"{type(self).__name__} has update, so it needs start(self, state), for the first memory.")
        while True:
            update = self._traced("update", model, memory=memory)
            if jax.tree.map(np.shape, update.output) != jax.tree.map(np.shape, memory):
                raise TypeError(f"{update.name} must return a memory like start's, {memory}, not {update.output}.")
            wider = jax.tree.map(_holding_both, memory, update.output)
            if wider == memory:
                return update, memory
            memory = wider


def _holding_both(one: jax.ShapeDtypeStruct, other: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(one.shape, np.promote_types(one.dtype, other.dtype))


class Memory(NamedTuple):
    values: PyTree
    fault: jax.Array | None  # the worst `Fault` in making them, if there can be one


@pytree
class WithMemory(Several):
    """Gives its parts, which have no memory of their own, each chain's memory and state as one."""

    first: Traced
    later: Traced | None
    dtypes: tuple[np.dtype, ...] = static()  # of the memory

    @property
    def footprint(self) -> int:
        return max(part.footprint for part in (*self.parts, self.first, self.later) if part)

    @property
    def timeless(self) -> bool:
        return self.later is None and super().timeless

    @property
    def _suspects(self) -> str:
        return suspects([self.first, self.later])

    def _noted(self, made: Outputs, fault: jax.Array | None) -> Memory:
        values = cast(made.value, self.dtypes)
        return Memory(values, fault if made.fault is None or fault is None else jnp.maximum(fault, made.fault))

    def _for_parts(self, memory: Memory, states: PyTree) -> tuple[list[None], PyTree]:
        return [None] * len(self.parts), (memory.values, states)

    def start(self, states: PyTree) -> Memory:
        no_fault = jnp.zeros(len(jax.tree.leaves(states)[0]), jnp.uint8)
        return self._noted(self.first.checked(states), no_fault if self._suspects else None)

    def update(self, memory: Memory, states: PyTree, t: jax.Array) -> Memory:
        return self._noted(self.later.checked(memory.values, states, t=t), memory.fault) if self.later else memory

    def row(self, memory: Memory, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        return super().row(*self._for_parts(memory, states), slots, t)

    def keep(self, memory: Memory, states: PyTree) -> PyTree:
        return super().keep(*self._for_parts(memory, states)), memory.fault

    def describe_fault(self, memory: Memory, states: PyTree, slots: Slots, t: int) -> str | None:
        return super().describe_fault(*self._for_parts(memory, states), slots, t)

    def digest(self, kept: PyTree) -> Arrays:
        values, faults = kept
        if faults is not None and faults.any():
            raise ValueError(f"By the last step: {Fault(int(faults.max())).describe(self._suspects)}")
        return super().digest(values)


@saved_as("AveragesAndFinal")
class AveragesAndFinal(Averages):
    """Of an observer that both measures and keeps. `final` has the chains on axis 0."""

    final: PyTree

    @property
    def _kept(self) -> FinalStates:
        return FinalStates(chains=self.chains, final=self.final, labels=None)

    def summary(self) -> Summary:
        return replace(super().summary(), parts=[self._kept.summary()])
