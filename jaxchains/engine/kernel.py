"""A kernel moves a block of chains."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import jax

from jaxchains.backend.hardware import stored
from jaxchains.engine.pytrees import PerChain, PyTree, pytree
from jaxchains.engine.random import Keys

Inner = TypeVar("Inner", bound="Kernel")


class Kernel(ABC):
    """Moves a block of chains, held in a layout of the kernel's own choosing.

    A subclass is a `pytree`: its arrays are inputs of the compiled program, and its `static` fields are part of it.
    """

    @property
    def wants_x64(self) -> bool:
        """Whether a verb that is given this kernel works in 64 bits, even with JAX's x64 off."""
        return True

    @property
    def definition(self) -> PyTree:
        """The numbers by which a checkpoint knows it, in any release and on any device."""
        return jax.tree.leaves(self)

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

    def take(self, states: PyTree) -> PyTree:
        """The block whose chains are in these ordinary states. It undoes `show`."""
        return states

    def unpack(self, block: PyTree) -> PyTree:
        """All that decides each chain's future, on axis 0, in a form that does not depend on the layout or the device.

        That is what a checkpoint holds. A kernel that tracks more than the states, such as their costs, adds it.
        """
        return self.show(block)

    def pack(self, chains: PyTree) -> PyTree:
        """A block that goes on, to the bit, as the one that was unpacked would have."""
        return self.take(chains)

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
        """Which chains are in a state that must stop the run, on axis 0. Checked at every step."""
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
class Wrapper(Kernel, Generic[Inner]):
    """A kernel made from another, and like it unless it says otherwise."""

    inner: Inner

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

    def take(self, states: PyTree) -> PyTree:
        return self.inner.take(states)

    def unpack(self, block: PyTree) -> PyTree:
        return self.inner.unpack(block)

    def pack(self, chains: PyTree) -> PyTree:
        return self.inner.pack(chains)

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


@pytree
class Started(Wrapper[Inner]):
    """`inner`, with each chain begun in a state of its own."""

    states: PerChain

    def start(self, keys: Keys) -> PyTree:
        return self.inner.take(self.states.values)

    def checked_step(self, block: PyTree, noise: PyTree, t: jax.Array) -> tuple[PyTree, jax.Array | None]:
        return self.inner.checked_step(block, noise, t)

    def finished(self, block: PyTree) -> jax.Array | None:
        return self.inner.finished(block)

    @property
    def can_finish(self) -> bool:
        return self.inner.can_finish
