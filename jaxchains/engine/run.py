"""A run of any number of chains: the engine's front door."""

from bisect import bisect_right
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxchains import checks
from jaxchains.backend import hardware
from jaxchains.checks import Times
from jaxchains.engine import blocks, identity, journal, memory, precision, processes, random
from jaxchains.engine.blocks import Block
from jaxchains.engine.chunk import UNSTARTED
from jaxchains.engine.kernel import Kernel
from jaxchains.engine.program import compiled
from jaxchains.engine.pytrees import rows_of, size_in_bytes
from jaxchains.engine.reducer import Arrays, Reducer, Slots
from jaxchains.engine.wave import Job, Position, Wave

MAX_RESIDENT = 2**32
# The verbs' `block=`.
block_limit: ContextVar[int | None] = ContextVar("block_limit", default=None)


class Outcome(NamedTuple):
    """What the first `chains` chains gave up to time `steps`."""

    chains: int
    steps: int
    times: np.ndarray
    totals: Arrays
    digests: list[Arrays]  # one for each wave


class _Active(NamedTuple):
    wave: Wave
    totals: Arrays


class Run:
    """Chains of one kernel under one reducer.

    A streamed run takes its chains in waves, each to the end, so its memory does not grow with them; it
    advances once. A resident run is a single wave that can advance again and again, and be retuned in
    between. Runs that differ in `stream` are independent.
    """

    def __init__(
        self,
        kernel: Kernel,
        reducer: Reducer,
        *,
        chains: int,
        seed: int,
        stream: int = 0,
        resident: bool = False,
        every_step: bool = True,
        workers: int | None = None,
    ) -> None:
        workers = hardware.default_workers() if workers is None else checks.whole("workers", workers, 1, 1024)
        block = _block_size(kernel, reducer, chains)
        self.chains, self._seed, self._stream, self._resident = chains, seed, stream, resident
        self._wave_size = chains if resident else min(chains, hardware.wave_size(block))
        if self._wave_size > MAX_RESIDENT:
            raise ValueError(f"This run keeps its chains in memory, so it can have at most {MAX_RESIDENT:,}.")
        self.blocks = own = -(-self._wave_size // (block * processes.count()))  # of a wave, in this process
        resized = partial(compiled, kernel, reducer, every_step=every_step, devices=own)
        program = resized(block)
        memory.require_room(program, own, workers, resident)
        drops = reducer.can_be_satisfied or (kernel.can_finish and reducer.timeless)
        self.job = Job(kernel, reducer, program, program.inputs(kernel, reducer, own), workers, drops, resized)
        self._times: Times = range(0)
        self._until = UNSTARTED
        # Swapped as one value, so that Ctrl-C cannot come between its two halves.
        self._state: tuple[Outcome | None, _Active | None] = None, None
        self._first_numbers, self._journal = jax.tree.leaves(kernel), journal.current.get()
        if self._journal or processes.count() > 1:
            # A streamed run may be given more chains later.
            layout = {"stream": stream, "the number of chains": chains if resident else None}
            described = {**identity.of_job(kernel, reducer, program), **layout}
            _require_same(described, seed, chains, block)
            if self._journal:
                self._entry = self._journal.entry("run", described)

    def retune(self, kernel: Kernel) -> None:
        """Go on with a kernel that has other numbers of the same shapes."""
        inputs = self.job.program.inputs(kernel, self.job.reducer, len(self.job.inputs))
        self.job = self.job._replace(kernel=kernel, inputs=inputs)
        if active := self._state[1]:
            active.wave.job = self.job

    def advance(self, times: Times, until: int, report: Callable[[int], None] = lambda _: None) -> Outcome:
        """Run to time `until`, observing at the sorted `times`. `report` hears of the chain steps done."""
        if processes.count() > 1:
            _require_same(self._request(times, until))
        if (kept := self._journal) is None:
            return self._advance(times, until, report)
        entry = kept.entry("advance", self._request(times, until))
        if entry.value is None or entry.value[0] < self.chains:
            self._take_up(kept, entry.value and Outcome(*entry.value), times, until)

            def report_and_save(steps: int) -> None:
                report(steps)
                kept.tick()

            entry.value = list(self._advance(times, until, report_and_save))
        elif self._entry.source is None:
            self._state = Outcome(*entry.value), None
        if not self._resident:
            self._entry.source = self._entry.value = None
        return Outcome(*entry.value)

    def _request(self, times: Times, until: int) -> dict[str, Any]:
        """What tells one advance from another."""
        numbers = zip(jax.tree.leaves(self.job.kernel), self._first_numbers, strict=True)
        return {
            identity.SCHEDULE: identity.of_numbers([new for new, old in numbers if new is not old]),
            "the observed times": identity.of_numbers(times),
            "the end of a stage": until,
        }

    def _take_up(self, kept: journal.Journal, fewer_chains: Outcome | None, times: Times, until: int) -> None:
        """Before its first real work, go to where the journal left it."""
        if self._entry.source is None:
            self._state = fewer_chains, None
            if state := self._entry.value:
                if state["wave"] and state["until"] != until:
                    state = {**state, "wave": {**state["wave"], "totals": None}}  # they were of an earlier stage
                self.restore(state, times)
            program = self.job.program
            kept.follow(self._entry, self, self._wave_size * program.carry_bytes // program.shape.block)
        kept.begin_work()

    def _advance(self, times: Times, until: int, report: Callable[[int], None]) -> Outcome:
        reducer, (done, active) = self.job.reducer, self._state
        if self._resident and active and until != self._until:
            self._state = None, _Active(active.wave, reducer.empty(len(times), active.wave.chains))
        self._times, self._until = times, until
        while True:
            done, active = self._state
            if active is None:
                if done and done.chains == self.chains:
                    return done
                active = self._new_wave(done.chains if done else 0)
                self._state = done, active
            active.wave.advance(active.totals, times, until, report)
            latest = self._outcome_of(active)
            if self._resident or len(active.wave.chains) == self.chains:
                return latest
            self._state = done, None  # the wave is about to be altered in place
            if done:
                totals = reducer.follow(done.totals, latest.totals)
                latest = Outcome(
                    done.chains + latest.chains, until, latest.times, totals, done.digests + latest.digests
                )
            self._state = latest, None

    def so_far(self) -> Outcome | None:
        """After an interruption: exactly what a run of fewer chains, or of fewer steps, would have given."""
        done, active = self._state
        return done or (self._outcome_of(active) if active and active.wave.position.time != UNSTARTED else None)

    def snapshot(self) -> dict[str, Any]:
        """The run's state as plain containers of numbers and NumPy arrays."""
        done, active = self._state
        state: dict[str, Any] = {"until": self._until, "done": done and list(done), "wave": None}
        if active and active.wave.position.time != UNSTARTED:
            time, program, moving, frozen, dropped = active.wave.position
            moving = blocks.with_remote(program, moving, *blocks.WHOLE)
            state["wave"] = {
                "layout": self._layout(),
                "time": time,
                "totals": rows_of(active.totals, slice(bisect_right(self._times, time))),
                "blocks": [[block.first, *jax.device_get(jax.tree.leaves(block[1:]))] for block in moving],
                "frozen": frozen,
                "dropped": [jax.tree.leaves(group) for group in dropped],
            }
        return state

    def restore(self, state: dict[str, Any], times: Times) -> None:
        """Take up the snapshot of an equal run, which was observing at `times`. Then call `advance` again."""
        self._times, self._until = times, state["until"]
        done, active = state["done"] and Outcome(*state["done"]), None
        if saved := state["wave"]:
            if saved["layout"] != self._layout():
                raise ValueError(
                    "The checkpoint's blocks are of another size. Resume it with the release that wrote it."
                )
            active = self._new_wave(done.chains if done else 0)
            for total, filled in zip(jax.tree.leaves(active.totals), jax.tree.leaves(saved["totals"]), strict=False):
                total[: len(filled)] = filled
            program = self.job.resized(len(saved["blocks"][0][1])) if saved["blocks"] else self.job.program
            sample = program.output
            block_tree: Any = jax.tree.structure((Slots(0, 0), sample.carry, sample.kept, sample.droppable))
            moving = [
                Block(first, *program.place(block_tree.unflatten(rest), number))
                for number, (first, *rest) in enumerate(saved["blocks"])
            ]
            dropped = tuple(
                jax.tree.unflatten(jax.tree.structure((0, sample.kept)), group) for group in saved["dropped"]
            )
            active.wave.position = Position(saved["time"], program, moving, saved["frozen"], dropped)
        self._state = done, active

    def _layout(self) -> list[int]:
        return [self.job.program.shape.block, self._wave_size]

    def _new_wave(self, first: int) -> _Active:
        chains = range(first, min(first - first % self._wave_size + self._wave_size, self.chains))
        wave = Wave(self.job, chains, random.origin(self._seed, self._stream, first))
        return _Active(wave, self.job.reducer.empty(len(self._times), chains))

    def _outcome_of(self, active: _Active) -> Outcome:
        wave, totals = active
        rows = slice(bisect_right(self._times, wave.position.time))
        return Outcome(
            len(wave.chains),
            wave.position.time,
            checks.listed(self._times[rows]),
            rows_of(totals, rows),
            [wave.digest()],
        )


def _block_size(kernel: Kernel, reducer: Reducer, chains: int) -> int:
    size = hardware.block_size(chains, max(kernel.footprint, reducer.footprint), kernel.lanes, kernel.least_block)
    limit = block_limit.get()
    return size if limit is None or size <= limit else max(kernel.lanes, 1 << (limit.bit_length() - 1))


def _require_same(*facts: Any) -> None:
    if not processes.all_equal(identity.of_text(repr(facts)).encode()):
        raise ValueError(
            "The processes of jax.distributed share each run, so all must make the same call, with the same model "
            "and seed. To work alone, call inside `with jax.default_device(jax.local_devices()[0])`."
        )


def answer_bytes(kernel: Kernel, reducer: Reducer, chains: int, rows: int) -> int:
    """The memory that a streamed run's totals and digests need at their peak."""
    block = _block_size(kernel, reducer, chains)
    copies = 1 if chains <= hardware.wave_size(block) else 2
    row = size_in_bytes(reducer.empty(1, range(chains)))
    return (copies * row + 8) * rows + 2 * reducer.digest_bytes(chains)


def environment() -> dict[str, Any]:
    """What a seed's result depends on, besides the call itself."""
    device = hardware.default_device().device_kind
    chosen = {"block": block_limit.get(), "extended_from": journal.extended_from()}
    x64 = bool(hardware.setting("enable_x64")) and precision.current.get() is not precision.Precision.RAISED
    usual = {"jax": jax.__version__, "x64": x64, "device": device}
    return usual | {name: value for name, value in chosen.items() if value}
