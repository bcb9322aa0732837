"""Blocks of chains between chunks, and how the unfinished chains are packed into fewer of them."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxchains.engine import processes
from jaxchains.engine.chunk import Chunk
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.program import Program
from jaxchains.engine.pytrees import Array, PyTree, concatenated, rows_of
from jaxchains.engine.reducer import Slots

Dropped = tuple[np.ndarray, list[np.ndarray]]  # the numbers of some chains, and the leaves of what was kept of them


class Block(NamedTuple):
    """Only its own process has its `carry`, `kept` and `droppable`."""

    first: int  # added to slots.number, so that full blocks share one set of slots
    slots: Slots
    carry: PyTree = None
    kept: PyTree = None
    droppable: Array | None = None

    @property
    def numbers(self) -> np.ndarray:
        """Of its chains, within their wave."""
        return np.asarray(self.slots.number) + np.uint32(self.first)

    def after(self, chunk: Chunk) -> "Block":
        return Block(self.first, self.slots, chunk.carry, chunk.kept, chunk.droppable)

    def only(self, chosen: np.ndarray) -> Self:
        """With all other chains taken for padding."""
        return self._replace(slots=self.slots._replace(live=self.slots.live & chosen))

    def of_live(self, by_slot: PyTree) -> PyTree:
        live = np.asarray(self.slots.live)
        return rows_of(by_slot, slice(None) if live.all() else np.flatnonzero(live))

    def kept_of_live(self) -> Dropped:
        return self.of_live((self.numbers, jax.tree.leaves(self.kept)))

    def running_words(self, lanes: int) -> np.ndarray:
        """For each word, whether it holds a chain that must go on."""
        running = np.asarray(self.slots.live) & ~np.asarray(self.droppable)
        return running.reshape(-1, lanes).any(axis=1)


def in_order(parts: list[Dropped], shuffled: bool) -> list[np.ndarray]:
    """What was kept of all a wave's chains, by their numbers."""
    if len(parts) == 1:
        return parts[0][1]
    kept = concatenated([leaves for _, leaves in parts])
    if not shuffled:
        return kept
    numbers = np.concatenate([numbers for numbers, _ in parts])
    order = np.empty(len(numbers), np.intp)
    order[numbers] = np.arange(len(numbers))
    return rows_of(kept, order)


def unstarted(program: Program, chains: int, before: int) -> list[Block]:
    """Blocks for so many chains. The first has `before` empty slots, where it begins in the middle of a word."""
    size, blocks = program.shape.block, []
    for number, first in enumerate(range(-before, chains, size)):
        slots = program.full_slots(number)
        if first < 0 or first + size > chains:
            index = np.arange(first, first + size)
            slots = Slots(slots.number, program.place((index >= 0) & (index < chains), number))
        blocks.append(Block(first % 2**32, slots))
    return blocks


def with_remote(program: Program, blocks: list[Block], *parts: str) -> list[Block]:
    """`blocks`, in which those of other processes have these parts too."""
    if processes.count() == 1:
        return blocks
    own = [[getattr(blocks[number], part) for part in parts] for number in processes.share(len(blocks))]
    values = processes.gathered(own, len(blocks), [getattr(program.output, part) for part in parts])
    return [block._replace(**dict(zip(parts, value, strict=True))) for block, value in zip(blocks, values, strict=True)]


def repack(program: Program, kernel: Kernel, blocks: list[Block], running: list[np.ndarray]) -> list[Block]:
    """The running words of `blocks`, in their order, in as few of the program's blocks as hold them."""
    words = program.shape.block // kernel.lanes
    chosen = [np.flatnonzero(mask) for mask in running]
    count = sum(map(len, chosen))
    if not count:
        return []
    padded = np.minimum(np.arange(-(-count // words) * words), count - 1)

    def gather(axis: int, *leaves: Array) -> list[np.ndarray]:
        def by_word(leaf: Array) -> np.ndarray:
            moved = np.moveaxis(np.asarray(leaf), axis, 0)
            return moved.reshape(len(running[0]), len(moved) // len(running[0]), *moved.shape[1:])

        survivors = np.concatenate([by_word(leaf)[some] for leaf, some in zip(leaves, chosen, strict=True)])
        parts = survivors[padded].reshape(len(padded) // words, words * survivors.shape[1], *survivors.shape[2:])
        return [np.moveaxis(part, 0, axis) for part in parts]

    def contents(block: Block) -> PyTree:
        return block.carry[0], (Slots(block.numbers, block.slots.live), block.carry[1], block.kept, block.droppable)

    sample = contents(blocks[0])
    axes = [kernel.chain_axis] * len(jax.tree.leaves(sample[0])) + [0] * len(jax.tree.leaves(sample[1]))
    columns = zip(axes, *(jax.tree.leaves(contents(block)) for block in blocks), strict=True)
    packed = []
    for number, leaves in enumerate(zip(*(gather(*column) for column in columns), strict=True)):
        state, (slots, memory, kept, droppable) = jax.tree.unflatten(jax.tree.structure(sample), leaves)
        real = np.arange(program.shape.block) < (count - number * words) * kernel.lanes
        slots, carry = program.place((Slots(slots.number, slots.live & real), (state, memory)), number)
        packed.append(Block(0, slots, carry, kept, droppable))
    return packed
