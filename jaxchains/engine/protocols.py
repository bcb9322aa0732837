"""What the engine runs: a kernel moves a block of chains, and an observer reduces it.

Both are frozen dataclasses registered as pytrees. Their numbers are leaves, so new numbers of the same
shapes reuse the compiled program.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax

from jaxchains.backend.hardware import stored
from jaxchains.engine.random import Keys

PyTree = Any
# Nested lists of NumPy arrays on the host, so that they can be serialised as they are.
Arrays = list[Any]
Class = TypeVar("Class", bound=type)


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, and not one of its inputs."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))
    return cls


class Kernel(ABC):
    """Moves a block of chains, held in a layout of the kernel's own choosing."""

    @property
    def lanes(self) -> int:
        """Chains that share a word. They take one key, and are dropped together or not at all."""
        return 1

    @property
    def least_block(self) -> int:
        """The fewest chains that it moves efficiently. A small run is not cut finer to feed more cores."""
        return 16

    @property
    def chain_axis(self) -> int:
        """The axis, 0 or -1, along which every array of a block holds its chains."""
        return -1

    @property
    def footprint(self) -> int:
        """Bytes per chain of the largest array in a step. It sets the size of a block."""
        return 4

    @abstractmethod
    def start(self, keys: Keys) -> PyTree:
        """A block at time 0."""

    def draw(self, keys: Keys) -> PyTree:
        """One step's noise. Two blocks stepped with the same noise are coupled."""
        return keys

    @abstractmethod
    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        """The block at time t + 1."""

    def show(self, block: PyTree) -> PyTree:
        """The block as ordinary states, with the chains on axis 0."""
        return block

    def agree(self, block: PyTree, other: PyTree) -> jax.Array:
        """Which chains are in the same state in both blocks."""
        equal = jax.tree.map(lambda x, y: (x == y).all(axis=range(1, x.ndim)), self.show(block), self.show(other))
        return jax.tree.reduce(jax.numpy.logical_and, equal)

    def finished(self, block: PyTree) -> jax.Array | None:
        """Which chains will never change again, and so may be dropped."""
        return None

    @property
    def can_finish(self) -> bool:
        """Whether `finished` can ever be true. Read on the host, so it may depend on the kernel's numbers."""
        return False

    def faulty(self, block: PyTree) -> jax.Array | None:
        """Which chains are in a state that must stop the run. Checked at every step."""
        return None

    def checked_step(self, block: PyTree, noise: PyTree, t: jax.Array) -> tuple[PyTree, jax.Array | None]:
        """`step`, and the chains that it made `faulty`."""
        block = stored(self.step(block, noise, t))
        return block, self.faulty(block)

    def describe_fault(self, block: PyTree, slot: int) -> str:
        """What is wrong with the faulty chain in this slot, and the remedy."""
        return "its state is not valid."

    @property
    def rounds_coarsely(self) -> bool:
        """Whether its states have floats in which a step's increments could drown."""
        return False

    def describe_rounding(self, first: PyTree, block: PyTree, t: int) -> str | None:
        """If they have, between a block's start and time t: where, and the remedy. On the host, now and then."""
        return None


@pytree
class Wrapper(Kernel):
    """A kernel made from another, and like it unless it says otherwise."""

    inner: Any

    @property
    def lanes(self) -> int:
        return self.inner.lanes

    @property
    def least_block(self) -> int:
        return self.inner.least_block

    @property
    def chain_axis(self) -> int:
        return self.inner.chain_axis

    @property
    def footprint(self) -> int:
        return self.inner.footprint

    def inner_block(self, block: PyTree) -> PyTree:
        return block

    def start(self, keys: Keys) -> PyTree:
        return self.inner.start(keys)

    def draw(self, keys: Keys) -> PyTree:
        return self.inner.draw(keys)

    def step(self, block: PyTree, noise: PyTree, t: jax.Array) -> PyTree:
        return self.inner.step(block, noise, t)

    def show(self, block: PyTree) -> PyTree:
        return self.inner.show(self.inner_block(block))

    def agree(self, block: PyTree, other: PyTree) -> jax.Array:
        return self.inner.agree(self.inner_block(block), self.inner_block(other))

    def faulty(self, block: PyTree) -> jax.Array | None:
        return self.inner.faulty(self.inner_block(block))

    def describe_fault(self, block: PyTree, slot: int) -> str:
        return self.inner.describe_fault(self.inner_block(block), slot)

    @property
    def rounds_coarsely(self) -> bool:
        return self.inner.rounds_coarsely

    def describe_rounding(self, first: PyTree, block: PyTree, t: int) -> str | None:
        return self.inner.describe_rounding(self.inner_block(first), self.inner_block(block), t)


class Slots(NamedTuple):
    """Who is in a block: each chain's number within its wave, and whether it is more than padding."""

    index: Any
    live: Any


class Observer:
    """A reduction over chains. It may give a row at each observed time, and keep something per chain."""

    @property
    def footprint(self) -> int:
        """Bytes per chain of the largest array that it makes."""
        return 4

    @property
    def timeless(self) -> bool:
        """Whether a chain that has stopped moving looks the same at all later times."""
        return True

    # On the device. `states` come from `Kernel.show`; memory has the chains on axis 0.

    def start(self, states: PyTree) -> PyTree:
        """Its memory at time 0."""
        return None

    def update(self, memory: PyTree, states: PyTree, t: jax.Array) -> PyTree:
        """Its memory after seeing the states at time t. Called at every step."""
        return memory

    def row(self, memory: PyTree, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        """One block's share of the totals at an observed time."""
        return None

    def keep(self, memory: PyTree, states: PyTree) -> PyTree:
        """What to keep of each chain, should the run end here."""
        return None

    def satisfied(self, memory: PyTree) -> jax.Array | None:
        """Which chains it has no more need to watch."""
        return None

    @property
    def can_be_satisfied(self) -> bool:
        return False

    # On the host.

    def empty(self, rows: int, chains: range) -> Arrays:
        """Totals of no chain yet, as zeros with the observed times on axis 0."""
        return []

    def add(self, totals: Arrays, rows: PyTree) -> int | None:
        """Add a block's rows to `totals` in place, or return the position of a faulty row."""
        return None

    def merge(self, totals: Arrays, others: Arrays) -> None:
        """Add other chains' totals to `totals` in place. A single row of `others` counts at every time."""
        for total, other in zip(totals, others, strict=True):
            total += other

    def follow(self, earlier: Arrays, later: Arrays) -> Arrays:
        """The totals of two consecutive waves together. `later` may be altered, `earlier` not."""
        self.merge(later, earlier)
        return later

    def digest(self, kept: PyTree) -> Arrays:
        """Condense what was kept of a wave's chains, which come in order on axis 0."""
        return []

    def digest_bytes(self, chains: int) -> int:
        """How much memory the digests of so many chains take."""
        return 0

    def describe_fault(self, states: PyTree, slots: Slots, t: int) -> str | None:
        """Why the row of these states is faulty, and the remedy; None if it is not."""
        return None


@pytree
class Several(Observer):
    """Observers side by side."""

    parts: list[Observer]

    @property
    def footprint(self) -> int:
        return max(part.footprint for part in self.parts)

    @property
    def timeless(self) -> bool:
        return all(part.timeless for part in self.parts)

    @property
    def can_be_satisfied(self) -> bool:
        return all(part.can_be_satisfied for part in self.parts)

    def _each(self, method: Callable[..., Any], *shares: Any) -> list[Any]:
        return [method(*arguments) for arguments in zip(self.parts, *shares, strict=True)]

    def start(self, states: PyTree) -> PyTree:
        return [part.start(states) for part in self.parts]

    def update(self, memory: PyTree, states: PyTree, t: jax.Array) -> PyTree:
        return self._each(lambda part, own: part.update(own, states, t), memory)

    def row(self, memory: PyTree, states: PyTree, slots: Slots, t: jax.Array) -> PyTree:
        return self._each(lambda part, own: part.row(own, states, slots, t), memory)

    def keep(self, memory: PyTree, states: PyTree) -> PyTree:
        return self._each(lambda part, own: part.keep(own, states), memory)

    def satisfied(self, memory: PyTree) -> jax.Array | None:
        if not self.can_be_satisfied:
            return None
        return jax.numpy.stack(self._each(lambda part, own: part.satisfied(own), memory)).all(axis=0)

    def empty(self, rows: int, chains: range) -> Arrays:
        return [part.empty(rows, chains) for part in self.parts]

    def add(self, totals: Arrays, rows: PyTree) -> int | None:
        faults = self._each(lambda part, total, row: part.add(total, row), totals, rows)
        return min((fault for fault in faults if fault is not None), default=None)

    def merge(self, totals: Arrays, others: Arrays) -> None:
        self._each(lambda part, total, other: part.merge(total, other), totals, others)

    def follow(self, earlier: Arrays, later: Arrays) -> Arrays:
        return self._each(lambda part, first, second: part.follow(first, second), earlier, later)

    def digest(self, kept: PyTree) -> Arrays:
        return self._each(lambda part, own: part.digest(own), kept)

    def digest_bytes(self, chains: int) -> int:
        return sum(part.digest_bytes(chains) for part in self.parts)

    def describe_fault(self, states: PyTree, slots: Slots, t: int) -> str | None:
        return next(filter(None, (part.describe_fault(states, slots, t) for part in self.parts)), None)
