"""Blocks of chains between chunks, and how the unfinished chains are packed into fewer of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.engine import processes
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.program import Program
from jaxchains.engine.pytrees import PyTree
from jaxchains.engine.reducer import Slots

WHOLE = "carry", "kept", "droppable"  # the parts of a block that only its own process has


class Block(NamedTuple):
    first: int  # added to slots.number, so that full blocks share one set of slots
    slots: Slots
    carry: PyTree = None
    kept: PyTree = None
    droppable: Any = None

    def kept_of_live(self) -> tuple[np.ndarray, PyTree]:
        """The numbers of its live chains, and what the reducer kept of them."""
        index, live = map(np.asarray, self.slots)
        chosen = slice(None) if live.all() else np.flatnonzero(live)
        return index[chosen] + np.uint32(self.first), jax.tree.map(lambda one: np.asarray(one)[chosen], self.kept)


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


def still_running(block: Block, lanes: int) -> np.ndarray:
    """For each word of the block, whether it holds a chain that must go on."""
    running = np.asarray(block.slots.live) & ~np.asarray(block.droppable)
    return running.reshape(-1, lanes).any(axis=1)


def repack(program: Program, kernel: Kernel, blocks: list[Block], running: list[np.ndarray]) -> list[Block]:
    """The running words of `blocks`, in their order, in as few of the program's blocks as hold them."""
    words = program.shape.block // kernel.lanes
    chosen = [np.flatnonzero(mask) for mask in running]
    count = sum(map(len, chosen))
    if not count:
        return []
    padded = np.minimum(np.arange(-(-count // words) * words), count - 1)

    def gather(axis: int, *leaves: Any) -> list[np.ndarray]:
        def by_word(leaf: Any) -> np.ndarray:
            moved = np.moveaxis(np.asarray(leaf), axis, 0)
            return moved.reshape(len(running[0]), len(moved) // len(running[0]), *moved.shape[1:])

        survivors = np.concatenate([by_word(leaf)[some] for leaf, some in zip(leaves, chosen, strict=True)])
        parts = survivors[padded].reshape(len(padded) // words, words * survivors.shape[1], *survivors.shape[2:])
        return [np.moveaxis(part, 0, axis) for part in parts]

    def contents(block: Block) -> PyTree:
        index = np.asarray(block.slots.number) + np.uint32(block.first)
        return block.carry[0], (Slots(index, block.slots.live), block.carry[1], block.kept, block.droppable)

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
