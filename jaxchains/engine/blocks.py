"""Blocks of chains between chunks, and how the unfinished chains are packed into fewer of them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains.engine.program import Program
from jaxchains.engine.protocols import Kernel, PyTree, Slots


class Block(NamedTuple):
    first: int  # added to slots.index, so that full blocks share one set of slots
    slots: Slots
    carry: PyTree = None
    kept: PyTree = None
    droppable: Any = None

    def kept_of_live(self) -> tuple[np.ndarray, PyTree]:
        """The numbers of its live chains, and what the observer kept of them."""
        index, live = map(np.asarray, self.slots)
        chosen = slice(None) if live.all() else np.flatnonzero(live)
        return index[chosen] + np.uint32(self.first), jax.tree.map(lambda one: np.asarray(one)[chosen], self.kept)


def unstarted(program: Program, chains: int) -> list[Block]:
    size, full = program.shape.block, program.full_slots
    blocks = [Block(first, full) for first in range(0, chains - size + 1, size)]
    if rest := chains % size:
        blocks.append(Block(chains - rest, Slots(full.index, program.place(np.arange(size) < rest))))
    return blocks


def still_running(block: Block, lanes: int) -> np.ndarray:
    """For each word of the block, whether it holds a chain that must go on."""
    running = np.asarray(block.slots.live) & ~np.asarray(block.droppable)
    return running.reshape(-1, lanes).any(axis=1)


def repack(program: Program, kernel: Kernel, blocks: list[Block], running: list[np.ndarray]) -> list[Block]:
    """The running words of `blocks`, in their order, in as few blocks as hold them."""
    words = program.shape.block // kernel.lanes
    chosen = [np.flatnonzero(mask) for mask in running]
    count = sum(map(len, chosen))
    if not count:
        return []
    padded = np.minimum(np.arange(-(-count // words) * words), count - 1)

    def gather(axis: int, *leaves: Any) -> list[np.ndarray]:
        def by_word(leaf: Any) -> np.ndarray:
            moved = np.moveaxis(np.asarray(leaf), axis, 0)
            return moved.reshape(words, len(moved) // words, *moved.shape[1:])

        survivors = np.concatenate([by_word(leaf)[some] for leaf, some in zip(leaves, chosen, strict=True)])
        parts = survivors[padded].reshape(len(padded) // words, leaves[0].shape[axis], *survivors.shape[2:])
        return [np.moveaxis(part, 0, axis) for part in parts]

    def contents(block: Block) -> PyTree:
        index = np.asarray(block.slots.index) + np.uint32(block.first)
        return block.carry[0], (Slots(index, block.slots.live), block.carry[1], block.kept, block.droppable)

    sample = contents(blocks[0])
    axes = [kernel.chain_axis] * len(jax.tree.leaves(sample[0])) + [0] * len(jax.tree.leaves(sample[1]))
    columns = zip(axes, *(jax.tree.leaves(contents(block)) for block in blocks), strict=True)
    packed = []
    for number, leaves in enumerate(zip(*(gather(*column) for column in columns), strict=True)):
        state, (slots, memory, kept, droppable) = jax.tree.unflatten(jax.tree.structure(sample), leaves)
        real = np.arange(program.shape.block) < (count - number * words) * kernel.lanes
        slots, carry = program.place((Slots(slots.index, slots.live & real), (state, memory)))
        packed.append(Block(0, slots, carry, kept, droppable))
    return packed
