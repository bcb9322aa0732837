"""A wave on the host, in a form that depends on neither its kernel's layout, nor its blocks, nor the device."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxchains.backend import options
from jaxchains.backend.hardware import usual_rules
from jaxchains.checks import Times
from jaxchains.engine import blocks
from jaxchains.engine.blocks import Block, Dropped
from jaxchains.engine.job import Job
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.pytrees import PyTree, concatenated, for_chains, rows_of
from jaxchains.engine.reducer import Arrays, Slots
from jaxchains.engine.wave import Wave
from jaxchains.saved import saved_as

_unpacked = options.jit(lambda kernel, block: kernel.unpack(block))
_packed = options.jit(lambda kernel, chains: kernel.pack(chains))


@saved_as("wave")
class Snapshot(NamedTuple):
    """The fields that a `Wave` has too mean the same."""

    chains: range
    times: Times
    until: int
    totals: Arrays  # only the rows that are done
    time: int
    frozen: Arrays | None
    dropped: tuple[Dropped, ...]
    numbers: np.ndarray  # within the wave, of the chains that are still running
    states: list[np.ndarray]  # for each of those, the leaves of `Kernel.unpack`
    memory: list[np.ndarray]  # and those of the reducer's memory
    full_block: int
    block: int  # which is smaller for the last few chains

    @classmethod
    def of(cls, wave: Wave) -> Self:
        known = blocks.with_remote(wave.program, wave.blocks, "carry")
        numbers, states, memory = unpacked(wave.job.kernel, known, wave.chains.start)
        return cls(
            chains=wave.chains,
            times=wave.times,
            until=wave.until,
            totals=rows_of(wave.totals, wave.rows),
            time=wave.time,
            frozen=wave.frozen,
            dropped=wave.dropped,
            numbers=numbers,
            states=states,
            memory=memory,
            full_block=wave.job.full_block,
            block=wave.program.shape.block,
        )

    def picked(self, chains: np.ndarray) -> Self:
        """With chain i in the state of `chains[i]`."""
        if self.dropped:
            raise ValueError("Chains cannot be picked once finished ones have been dropped.")
        if chains.shape != self.numbers.shape or chains.min() < 0 or chains.max() >= len(chains):
            raise ValueError(f"Pick a number from 0 to {len(self.numbers) - 1:,} for each chain.")
        return self._replace(states=rows_of(self.states, chains), memory=rows_of(self.memory, chains))

    @usual_rules()
    def restored(self, job: Job, origin: np.ndarray) -> Wave:
        """Where blocks have the same size as before, each gets the same chains, and the wave goes on to the bit."""
        block = self.block if self.full_block == job.full_block else job.full_block
        seats = self._seats(block, job.kernel.lanes)
        job = job.resized(block, block * len(seats))
        program = job.program
        totals = job.reducer.empty(len(self.times), self.chains)
        for total, done in zip(jax.tree.leaves(totals), jax.tree.leaves(self.totals), strict=False):
            total[: len(done)] = done
        filled = []
        for number, (slots, rows) in enumerate(seats):
            kernel = for_chains(job.kernel, self.chains.start + slots.number.astype(np.int64))
            carry = self._carry(kernel, rows, *program.output.carry)
            filled.append(Block(0, *program.place((slots, carry), number)))
        wave = Wave(job, self.chains, origin, filled, self.times, self.until, totals)
        return replace(wave, time=self.time, frozen=self.frozen, dropped=self.dropped).refreshed()

    def _seats(self, block: int, lanes: int) -> list[tuple[Slots, np.ndarray]]:
        """For each block: its slots, and which of the saved chains each has. Chains keep their places in a word."""
        before = self.chains.start % lanes
        words = np.unique((self.numbers.astype(np.int64) + before) // lanes)
        wanted = (words[:, None] * lanes + np.arange(lanes) - before).ravel()
        wanted = np.pad(wanted, (0, -len(wanted) % block), constant_values=len(self.chains))
        rows = np.searchsorted(self.numbers, wanted).clip(max=len(self.numbers) - 1)
        columns = (column.reshape(-1, block) for column in (wanted, rows, self.numbers[rows] == wanted))
        return [(Slots(number.astype(np.uint32), live), own) for number, own, live in zip(*columns, strict=True)]

    def _carry(self, kernel: Kernel, rows: np.ndarray, block: PyTree, memory: PyTree) -> PyTree:
        """From these rows, in the shapes of `block` and `memory`."""
        chains = _like(jax.eval_shape(kernel.unpack, block), rows_of(self.states, rows))
        packed = jax.device_get(jax.tree.leaves(_packed(kernel, chains)))
        return _like(block, packed), _like(memory, rows_of(self.memory, rows))


@usual_rules()
def unpacked(kernel: Kernel, known: list[Block], first: int) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """The `numbers`, `states` and `memory` of the live chains in these blocks, of a wave that begins at `first`."""
    parts = []
    for block in known:
        state, memory = jax.device_get(block.carry)
        chains = _unpacked(for_chains(kernel, first + block.numbers.astype(np.int64)), state)
        numbers, states, memory = block.of_live((block.numbers, jax.tree.leaves(chains), jax.tree.leaves(memory)))
        parts.append((numbers, list(map(_narrowed, states)), memory))
    return concatenated(parts) if parts else (np.zeros(0, np.uint32), [], [])


def _like(shapes: PyTree, leaves: list[np.ndarray]) -> PyTree:
    expected, tree = jax.tree.flatten(shapes)
    if [one.shape for one in expected] != [leaf.shape for leaf in leaves]:
        raise ValueError("The saved chains do not fit this model. A kernel's pack must undo its unpack.")
    return jax.tree.unflatten(tree, [leaf.astype(one.dtype) for leaf, one in zip(leaves, expected, strict=True)])


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Ordinary states are often far wider than their numbers need."""
    if values.dtype.kind != "i" or not values.size:
        return values
    size = max(-int(values.min()), int(values.max()) + 1, 1)
    return values.astype(np.min_scalar_type(-size), copy=False)
