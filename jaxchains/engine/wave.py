"""Chains that are in memory together. All their blocks advance in rounds of one chunk each.

A round counts only once every block has finished it, so an interruption at any moment leaves all the
chains at one time.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxchains.backend import hardware
from jaxchains.backend.hardware import usual_rules
from jaxchains.checks import Times, listed
from jaxchains.engine import blocks, processes, workers
from jaxchains.engine.blocks import Block
from jaxchains.engine.chunk import NEVER, UNSTARTED, Chunk
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.program import Program
from jaxchains.engine.pytrees import PyTree, rows_of
from jaxchains.engine.reducer import Arrays, Reducer, Slots

_ROUND_SECONDS = 0.25
_CHUNK_SECONDS = 0.01  # shorter chunks would spend their time in Python
_FIRST_CHUNK = 16
_FIRST_DROP = 16
_FIRST_ROUNDING_CHECK = 1024


class Job(NamedTuple):
    """What every wave of a run shares."""

    kernel: Kernel
    reducer: Reducer
    program: Program
    inputs: list[list[jax.Array]]  # for each device
    workers: int
    drops: bool  # whether chains can finish early
    resized: Callable[[int], Program]  # the program for blocks of another size


class Position(NamedTuple):
    """A wave between two rounds."""

    time: int
    program: Program  # the job's, until few chains are left
    blocks: list[Block]
    frozen: Arrays | None = None  # one row of totals, for the chains that were dropped
    dropped: tuple[tuple[np.ndarray, PyTree], ...] = ()  # their numbers, and what was kept of them


class Wave:
    def __init__(self, job: Job, chains: range, origin: np.ndarray) -> None:
        self.job, self.chains, self.origin = job, chains, origin
        unstarted = blocks.unstarted(job.program, len(chains), chains.start % job.kernel.lanes)
        self.position = Position(UNSTARTED, job.program, unstarted)

    def advance(self, totals: Arrays, times: Times, until: int, report: Callable[[int], None]) -> None:
        """Go on to time `until`, filling the rows of `totals` that belong to the `times` still ahead."""
        while (now := self.position.time) < until:
            row = bisect_right(times, now)
            if self.position.blocks:
                stops = self._next_stops(listed(times[row : row + self.position.program.shape.stops]), until)
            else:
                stops = np.array([until])
            end = int(stops[-1])
            span = slice(row, bisect_right(times, end))
            try:
                moved = self._round(rows_of(totals, span), listed(times[span]), stops)
                position = self.position._replace(time=end, blocks=moved)
                if end in (until, self._next_pause(now)):
                    self._check_rounding(position)
                self.position = self._drop(position) if end == _next_drop(now) else position
            finally:
                if self.position.time != end:
                    jax.tree.map(lambda rows: rows.fill(0), rows_of(totals, span))
            report(len(self.chains) * (end - max(now, 0)))

    def digest(self) -> Arrays:
        """The reducer's digest of what it kept of each chain."""
        _, program, remaining, _, dropped = self.position
        if not jax.tree.leaves(sample := program.output.kept):
            return self.job.reducer.digest(sample)
        remaining = blocks.with_remote(program, remaining, "kept")
        numbers, kept = zip(*dropped, *(block.kept_of_live() for block in remaining), strict=True)
        if len(kept) == 1:
            return self.job.reducer.digest(kept[0])
        order: Any = slice(None)
        if dropped:
            order = np.empty(len(self.chains), np.intp)
            order[np.concatenate(numbers)] = np.arange(len(self.chains))
        return self.job.reducer.digest(jax.tree.map(lambda *parts: np.concatenate(parts)[order], *kept))

    def _next_stops(self, ahead: np.ndarray, until: int) -> np.ndarray:
        """Where the next chunk stops: at observed times, then at its end."""
        program, position = self.position.program, self.position
        now = max(position.time, 0)
        if program.shape.stride:
            length = program.shape.stops * program.shape.stride
        elif program.seconds_per_step is None:
            length = _FIRST_CHUNK
        else:
            seconds = max(_CHUNK_SECONDS, _ROUND_SECONDS / self._blocks_per_worker())
            # No leap beyond the run so far, in case these steps are slower than the ones that were timed.
            length = min(max(1, int(seconds / program.seconds_per_step)), max(3 * now, 1024))
        end = min(until, now + processes.agreed(length), self._next_pause(now))
        return self._stops(ahead[ahead < end], end)[: program.shape.stops]

    def _next_pause(self, now: int) -> int:
        """The next time at which the host must look at the chains."""
        if self.job.drops:
            return _next_drop(now)
        return max(_FIRST_ROUNDING_CHECK, _next_drop(now)) if self.job.kernel.rounds_coarsely else NEVER

    def _stops(self, observed: np.ndarray, end: int) -> np.ndarray:
        stride, now = self.position.program.shape.stride, max(self.position.time, 0)
        stops = np.append(observed, end)
        return np.union1d(stops, np.arange(now + stride, end, stride)) if stride else stops

    def _blocks_per_worker(self) -> int:
        return -(-len(self.position.blocks) // (self.job.workers * processes.count()))

    def _round(self, totals: Arrays, times: np.ndarray, stops: np.ndarray) -> list[Block]:
        reducer, program, position = self.job.reducer, self.position.program, self.position
        if position.frozen is not None:
            reducer.merge(totals, position.frozen)
        if not position.blocks:
            return []
        plan = program.plan(self.origin, position.time, stops)
        observed = np.searchsorted(stops, times) if program.shape.stride else slice(len(times))
        steps = int(stops[-1]) - max(position.time, 0)
        began, moved, faults = time.perf_counter(), [], []
        chunks = self._chunks(position.blocks, plan, len(stops) if len(times) else 0, steps)
        for number, (block, chunk) in enumerate(zip(position.blocks, chunks, strict=True)):
            if chunk.alarm is not None and (alarm := int(np.asarray(chunk.alarm))) < NEVER:
                faults.append((alarm, number))
            faulty = reducer.add(totals, rows_of(chunk.rows, observed)) if len(times) else None
            if faulty is not None:
                faults.append((int(times[faulty]), number))
            moved.append(block._replace(carry=chunk.carry, kept=chunk.kept, droppable=chunk.droppable))
        if faults:
            self._raise_fault(*min(faults))  # the earliest, which does not depend on the length of a round
        if steps:
            program.seconds_per_step = (time.perf_counter() - began) / steps / self._blocks_per_worker()
        return moved

    def _chunks(self, moving: list[Block], plan: np.ndarray, rows: int, steps: int) -> Iterable[Chunk]:
        """A chunk of each block, in order. Of another process's, only the alarm and so many rows are known."""
        program, share = self.position.program, processes.share(len(moving))
        # Handing a very short round to the workers would take longer than running it.
        brief = len(share) == 1 and steps * (program.seconds_per_step or 1) < _CHUNK_SECONDS
        spread = map if brief else partial(workers.in_order, workers=self.job.workers)
        chunks = spread(lambda number: self._run(program.home(number), moving[number], plan), share)
        if processes.count() == 1:
            return chunks
        own = dict(zip(share, chunks, strict=True))
        like = jax.tree.map(lambda one: jax.ShapeDtypeStruct((rows, *one.shape[1:]), one.dtype), program.output.rows)
        news = [(rows_of(chunk.rows, slice(rows)), chunk.alarm) for chunk in own.values()]
        heard = processes.gathered(news, len(moving), (like, program.output.alarm))
        return [own.get(number) or Chunk(None, seen, None, None, alarm) for number, (seen, alarm) in enumerate(heard)]

    def _run(self, home: int, block: Block, plan: np.ndarray) -> Chunk:
        return self.position.program(home, self.job.inputs[home], block.first, block.slots, block.carry, plan)

    def _drop(self, position: Position) -> Position:
        """Set the finished chains aside, if that frees a quarter of the blocks, or lets the rest take smaller ones."""
        kernel, reducer, program = self.job.kernel, self.job.reducer, position.program
        if not position.blocks or not self.job.drops:
            return position
        known = blocks.with_remote(program, position.blocks, "droppable")
        running = [blocks.still_running(block, kernel.lanes) for block in known]
        left = sum(map(np.count_nonzero, running)) * kernel.lanes
        size = hardware.tail_size(program.shape.block, left, position.time * program.block_bytes, kernel.lanes)
        if 4 * -(-left // size) * size > 3 * len(position.blocks) * program.shape.block:
            return position
        known = jax.device_get(blocks.with_remote(program, position.blocks, *blocks.WHOLE))
        leaving = [
            block._replace(slots=block.slots._replace(live=block.slots.live & ~mask.repeat(kernel.lanes)))
            for block, mask in zip(known, running, strict=True)
        ]
        frozen = reducer.empty(1, self.chains)
        if position.frozen is not None:
            reducer.merge(frozen, position.frozen)
        if jax.tree.leaves(frozen):
            plan = program.plan(self.origin, position.time, [position.time])
            for chunk in self._chunks(leaving, plan, rows=1, steps=0):
                if reducer.add(frozen, rows_of(chunk.rows, slice(1))) is not None:
                    return position  # they stay, and raise their fault if a later time is observed
        dropped = (*position.dropped, *(block.kept_of_live() for block in leaving))
        program = program if size == program.shape.block else self.job.resized(size)
        return Position(position.time, program, blocks.repack(program, kernel, known, running), frozen, dropped)

    def _check_rounding(self, position: Position) -> None:
        if not (self.job.kernel.rounds_coarsely and position.blocks and position.time):
            return
        [block] = jax.device_get(blocks.with_remote(position.program, position.blocks[:1], "carry"))
        first = self._run(0, block, position.program.plan(self.origin, UNSTARTED, [0])).carry
        if cause := self.job.kernel.describe_rounding(jax.device_get(first[0]), block.carry[0], position.time):
            raise ValueError(f"By step {position.time:,}: {cause}")

    @usual_rules()
    def _raise_fault(self, t: int, number: int) -> NoReturn:
        """Run the block again up to the fault, so that the hot loop need not carry its details."""
        kernel, reducer, program = self.job.kernel, self.job.reducer, self.position.program
        stops, parts = self._stops(np.array([], int), t), [] if self.position.time == UNSTARTED else ["carry"]
        block = jax.device_get(blocks.with_remote(program, self.position.blocks, *parts)[number])
        state, _ = self._run(0, block, program.plan(self.origin, self.position.time, stops)).carry
        slots = Slots(np.asarray(block.slots.number) + np.uint32(block.first), np.asarray(block.slots.live))
        faulty = kernel.faulty(state)
        if faulty is not None and (faulty & slots.live).any():
            slot = int(np.argmax(faulty & slots.live))
            cause = kernel.describe_fault(state, slot)
            raise ValueError(f"At step {t:,} of chain {self.chains[slots.number[slot]]:,}: {cause}")
        raise ValueError(f"At step {t:,}: {reducer.describe_fault(kernel.show(state), slots, t)}")


def _next_drop(now: int) -> int:
    # Fixed times, since the order in which floats are summed depends on how chains are packed.
    return max(_FIRST_DROP, 1 << max(now, 0).bit_length())
