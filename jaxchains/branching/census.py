"""Following so many families of each process, batch by batch, and counting their records."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxchains.backend.traits import device_traits
from jaxchains.branching.breeder import describe_size
from jaxchains.branching.fate import Extinction
from jaxchains.branching.process import Branching
from jaxchains.branching.records import Counts, ending_bits, largest_total
from jaxchains.branching.sums import LARGEST, Room
from jaxchains.branching.teams import Layout, Process, TeamKernel
from jaxchains.driver.sweeping import Together
from jaxchains.driver.verb import Verb
from jaxchains.engine import random
from jaxchains.engine.pytrees import PerChain, pytree
from jaxchains.engine.reducer import Arrays, Reducer
from jaxchains.engine.run import NO_TIMES, Engine, Run, RunState
from jaxchains.saved import saved_as

_MOST_TEAMS = 16  # for one process
_ENOUGH_TEAMS = 32  # for all of them, to keep the cores busy
_MOST_PER_LANE = 256  # families in a batch
# Of the processes that share blocks: the bytes of their teams' tables, and the probabilities of their laws.
_SHARED_BYTES = 2**27
_SHARED_PROBABILITIES = 2**15


@saved_as("batch of families")
class Batch(NamedTuple):
    """Its families count only once all have ended, since those that end early are no fair sample."""

    layout: Layout
    teams: int  # for each process
    families: int  # for each team
    ended: tuple[Counts, ...]  # the records so far, of each process
    run: RunState = RunState()


@saved_as("census")
class Census(NamedTuple):
    """Of one process, or of neighbours in a sweep that share blocks. Each has had as many families."""

    records: tuple[Counts, ...]  # of the batches that are over
    batches: int = 0
    batch: Batch | None = None

    @property
    def families(self) -> int:
        return self.records[0].total

    def after(self, records: tuple[Counts, ...]) -> "Census":
        """With those of one more batch."""
        return Census(tuple(map(Counts.plus, self.records, records)), self.batches + 1)


@pytree
class _Tables(Reducer):
    def keep(self, memory: None, states: jax.Array) -> jax.Array:
        return states

    def digest(self, kept: np.ndarray) -> Arrays:
        return [kept]


@dataclass(frozen=True)
class Request:
    """What a call asks for."""

    engine: Engine
    processes: Sequence[Branching]
    families: int  # of each
    generations: int
    is_sweep: bool
    common_random_numbers: bool
    describe: Callable[[int, Counts], Extinction]  # given the number of a process, and its records

    @property
    def layout(self) -> Layout:
        return Layout.of(self.families, self.generations, self.is_sweep)

    @property
    def room(self) -> Room:
        """A sweep builds tables for every value, so they grow with the families that use them."""
        rows = max(8, 1 << (math.isqrt(self.families) // 4).bit_length())
        return Room(rows, max(4 * rows, 128), tight=True) if self.is_sweep and rows <= 128 else Room()

    def teams(self, families: int) -> int:
        """A power of two. More teams feed more cores, but each costs a little, so they grow slowly with the work."""
        worthwhile = min(math.isqrt(families * self.generations) // 2048, families // 2048)
        wanted = min(worthwhile, _ENOUGH_TEAMS // len(self.processes))
        return min(_MOST_TEAMS, 1 << wanted.bit_length()) if device_traits().core_per_block else 1


@dataclass(frozen=True)
class ExtinctionVerb(Verb[Census, Extinction]):
    """The processes that have these `numbers`. An advance goes from one reading of the teams' tables to the next."""

    request: Request
    numbers: range

    def init(self) -> Census:
        return Census((Counts(),) * len(self.numbers))

    def advance(self, state: Census) -> Census:
        batch = self._advanced(state.batch or self._new_batch(state), state.batches)
        if any(ended.total < batch.teams * batch.families for ended in batch.ended):
            return state._replace(batch=batch)
        return state.after(batch.ended)

    def finished(self, state: Census) -> bool:
        return state.families == self.request.families

    def result(self, state: Census) -> Extinction | None:
        return self.request.describe(self.numbers[0], state.records[0]) if state.batches else None

    def _new_batch(self, state: Census) -> Batch:
        layout = self.request.layout
        wanted = self.request.families - state.families
        teams = self.request.teams(wanted)
        return Batch(layout, teams, min(wanted // teams, _MOST_PER_LANE * layout.lanes), self.init().records)

    def _advanced(self, batch: Batch, number: int) -> Batch:
        engine = self.request.engine
        layout = batch.layout
        silent = engine.silent  # a team's steps say nothing of its progress
        run = Run(silent, self._kernel(batch, number), _Tables(), chains=batch.teams * len(self.numbers), resident=True)
        now = batch.run.wave.time if batch.run.wave else 0
        later = run.finish(batch.run, NO_TIMES, now - now % layout.steps + layout.steps)
        [[tables]] = run.outcome(later).digests
        records = list(map(layout.read, tables.reshape(len(self.numbers), batch.teams, -1)))
        self._require_no_fault(records)
        engine.report(sum(own.total for own in records) * self.request.generations)
        return batch._replace(ended=tuple(map(Counts.plus, batch.ended, records)), run=later)

    def _kernel(self, batch: Batch, number: int) -> TeamKernel:
        """Every batch has a stream of its own, and so has every process unless their random numbers are common."""
        request = self.request
        generations = request.generations
        process, team = np.divmod(np.arange(len(self.numbers) * batch.teams, dtype=np.uint32), batch.teams)
        streams = np.full(len(process), number * len(request.processes))
        if not request.common_random_numbers:
            streams += self.numbers.start + process
        high, low = random.origin(request.engine.seed, streams, 0)
        return TeamKernel(
            processes=self._processes,
            teams=PerChain(np.column_stack([process, high, low + team])),
            families=np.array(batch.families, np.int32),
            generations=np.array(generations, np.int64),
            ending_bits=np.array(ending_bits(generations), np.int64),
            largest_total=np.array(largest_total(generations), np.int64),
            layout=batch.layout,
            common_random_numbers=request.common_random_numbers,
        )

    @cached_property
    def _processes(self) -> Process:
        request = self.request
        return Process.stacked(
            [request.processes[number] for number in self.numbers], request.generations, request.room
        )

    def _require_no_fault(self, records: list[Counts]) -> None:
        generations = self.request.generations
        worst = min(own.values.min(initial=0) for own in records)
        if worst < 0:
            cause = describe_size(LARGEST - worst, largest_total(generations))
            raise ValueError(f"By generation {generations:,}, {cause}")


@dataclass(frozen=True)
class ExtinctionTogether(Together[Census, Extinction]):
    """Its state has a census for each group of neighbouring values. A value gets the families that it would alone."""

    request: Request
    _verbs: dict[range, ExtinctionVerb] = field(default_factory=dict)  # the latest, for its tables

    def init(self) -> tuple[Census, ...]:
        return ()

    def advance(self, state: tuple[Census, ...]) -> tuple[Census, ...]:
        over = self._over(state)
        first = sum(len(census.records) for census in over)
        if len(over) == len(state):
            verb = self._verb(self._group(first))
            return (*over, verb.advance(verb.init()))
        return (*over, self._verb(range(first, first + len(state[-1].records))).advance(state[-1]))

    def finished(self, state: tuple[Census, ...]) -> bool:
        return sum(len(census.records) for census in self._over(state)) == len(self.request.processes)

    def result(self, state: tuple[Census, ...]) -> list[Extinction]:
        # An unfinished group is left out once there are finished ones, so that all the answers are alike.
        records = [own for census in self._over(state) or state if census.batches for own in census.records]
        return [self.request.describe(number, own) for number, own in enumerate(records)]

    def split(self, state: tuple[Census, ...]) -> list[Census]:
        return [Census((own,), census.batches) for census in state for own in census.records]

    def _over(self, state: tuple[Census, ...]) -> tuple[Census, ...]:
        return tuple(census for census in state if census.families == self.request.families)

    def _group(self, first: int) -> range:
        """As many processes from this one on as fit together."""
        request = self.request
        most = _SHARED_BYTES // (8 * request.layout.table_size * request.teams(request.families))
        candidates = request.processes[first : first + most]
        least = request.room.few  # as even a short law has rows so wide
        sizes = np.cumsum([sum(max(len(law.counts), least) for law in one.schedule.laws) for one in candidates])
        return range(first, first + max(1, int((sizes <= _SHARED_PROBABILITIES).sum())))

    def _verb(self, numbers: range) -> ExtinctionVerb:
        if numbers not in self._verbs:
            self._verbs.clear()
            self._verbs[numbers] = ExtinctionVerb(self.request, numbers)
        return self._verbs[numbers]
