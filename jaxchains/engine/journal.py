"""What a call has done so far, from which the same call can go on later.

A verb is a deterministic program over `Run`s. The journal holds what each `advance` returned, and the states of
the runs that are still in use. A resumed call starts from the top and is given those answers until they run out.
A long loop goes through `resumable`, which forgets its past turns, so the journal does not grow with it.
"""

import copy
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeVar

import jax
import numpy as np

from jaxchains.engine import processes
from jaxchains.engine.identity import of_numbers

Item = TypeVar("Item")
Number = TypeVar("Number", int, float)

_LEAST_SECONDS, _USUAL_SECONDS = 1.0, 60.0  # between saves
_WORK_PER_SAVE = 100  # times as long as the save took
_BYTES_PER_SECOND = 3e8  # a guess, which keeps the first save of a large state from coming too soon


class Carrier(Protocol):
    """An object whose `carried` attributes are all that a loop hands from one turn to the next.

    Each is a pytree of numbers or a list of like ones. Only the lists may be altered in place.
    """

    @property
    def carried(self) -> tuple[str, ...]: ...


@dataclass(eq=False)
class Entry:
    kind: str
    identity: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    # While there is one, it gives the value at the moment of saving.
    source: Callable[[], Any] | None = None


class Journal:
    """`write` stores the `contents`, and `refuse` raises an error that names the given differences.

    The `waived` parts of an entry's identity may differ.
    """

    def __init__(
        self,
        contents: dict[str, Any] | None,
        write: Callable[[dict[str, Any]], None],
        refuse: Callable[[dict[str, Any], dict[str, Any]], NoReturn],
        extended_from: list[int],
        waived: set[str],
    ) -> None:
        self._waived = waived
        contents = contents or {"entries": [], "readings": np.zeros(0), "seconds": 0.0, "steps": 0}
        self.extended_from, self._write, self._refuse = extended_from, write, refuse
        self._entries, self._cursor = [Entry(*entry) for entry in contents["entries"]], 0
        self._readings, self._read = contents["readings"].tolist(), 0
        self._seconds, self._steps = contents["seconds"], contents["steps"]
        self._began: float | None = None
        self._saved = self._pause = self._guessed_cost = 0.0
        self.progress: Any = None
        self.working = False  # until then, what is on the disk is as good as what is here

    def entry(self, kind: str, identity: dict[str, Any]) -> Entry:
        """The next entry, which is new unless an earlier call got this far. An extension adds some in the middle."""
        if self._cursor == len(self._entries) or self._entries[self._cursor].kind != kind:
            self._entries.insert(self._cursor, Entry(kind, identity))
        entry = self._entries[self._cursor]
        identity = identity | {name: entry.identity[name] for name in self._waived & entry.identity.keys()}
        if entry.identity != identity:
            self._refuse(entry.identity, identity)
        self._cursor += 1
        return entry

    def follow(self, entry: Entry, run: Any, size: int) -> None:
        """Save the state of `run`, of `size` bytes, in `entry` for as long as the verb holds on to it."""
        reference = weakref.ref(run)

        def state() -> Any:
            run = reference()
            return run.snapshot() if processes.all_equal(bytes([run is None])) and run else None

        entry.source, entry.value, self._guessed_cost = state, None, size / _BYTES_PER_SECOND

    def begin_work(self) -> None:
        """The old answers have run out. Saving at once shows a path that cannot be written before any work is lost."""
        if not self.working:
            if self.progress:
                self.progress.done = self._steps
            self.working = True
            self.save()

    def tick(self) -> None:
        pause = max(self._pause, _WORK_PER_SAVE * self._guessed_cost)
        if processes.agreed(time.perf_counter() >= self._saved + pause):
            self.save()

    def save(self, finished: bool = False) -> None:
        began, entries = time.perf_counter(), []
        for entry in list(self._entries):
            value = None if finished and entry.kind == "run" else entry.source() if entry.source else entry.value
            entries.append([entry.kind, entry.identity, value])
        readings, steps = np.array(self._readings, float), self.progress.done if self.progress else 0
        self._write(
            {"entries": entries, "readings": readings, "seconds": self.seconds(), "steps": steps, "finished": finished}
        )
        self._saved, usual = time.perf_counter(), min(_USUAL_SECONDS, self.seconds() / 20)
        self._pause = max(_LEAST_SECONDS, usual, _WORK_PER_SAVE * (self._saved - began))

    def seconds(self) -> float:
        """How long the work that it holds has taken, over all calls. Catching up with it does not count."""
        now = time.perf_counter()
        self._began = now if self._began is None else self._began
        return self._seconds + now - self._began

    def reading(self, read: Callable[[], float]) -> float:
        if self._read == len(self._readings):
            self._readings.append(processes.agreed(read()))
        self._read += 1
        return self._readings[self._read - 1]

    def loop(self, items: Iterator[Item], carriers: tuple[Carrier, ...]) -> Iterator[Item]:
        # The first turn is always played again: it gives the carried values their structure, which no file can.
        self.entry("loop", {})
        yield from itertools.islice(items, 1)
        place, saved = self._cursor, self.entry("turn", {}).value
        fields = [(carrier, name) for carrier in carriers for name in carrier.carried]
        resumed, values = saved or (0, [])
        for turn, item in enumerate(items, 1):
            if turn == resumed:
                for (carrier, name), leaves in zip(fields, values, strict=True):
                    setattr(carrier, name, _rebuilt(leaves, getattr(carrier, name)))
            elif turn > resumed:
                self._turn(place, turn, [copy.copy(getattr(carrier, name)) for carrier, name in fields])
            if turn >= resumed:
                yield item

    def _turn(self, place: int, turn: int, values: list[Any]) -> None:
        # One assignment, so that Ctrl-C cannot come between forgetting the last turn and noting what it left.
        self._entries[place : self._cursor] = [Entry("turn", source=lambda: [turn, list(map(_leaves, values))])]
        self._cursor = place + 1


current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def resumable(items: Iterable[Item], *carriers: Carrier) -> Iterable[Item]:
    """`items`, for a loop that a checkpoint can enter in the middle. Its body must not read the `clock`."""
    journal = current.get()
    return journal.loop(iter(items), carriers) if journal else items


def clock() -> float:
    """Seconds, as all processes see them. The clock stands still between a checkpoint and its resumption."""
    journal = current.get()
    return journal.reading(journal.seconds) if journal else processes.agreed(time.perf_counter())


def lasting(number: Number) -> Number:
    """A fact about this machine, as the first process of the first call found it."""
    journal = current.get()
    return type(number)(journal.reading(lambda: number)) if journal else processes.agreed(number)


def identify(name: str, numbers: Callable[[], Any]) -> None:
    """Refuse a checkpoint whose call had other `numbers` here. For what shapes the work, and is in no kernel."""
    if journal := current.get():
        journal.entry("fact", {name: of_numbers(numbers())})


def extended_from() -> list[int]:
    """The numbers of chains with which this call's checkpoint was finished before."""
    journal = current.get()
    return journal.extended_from if journal else []


def _leaves(value: Any) -> list[list[Any]]:
    return [jax.tree.leaves(item) for item in (value if isinstance(value, list) else [value])]


def _rebuilt(leaves: list[list[Any]], like: Any) -> Any:
    trees = [jax.tree.structure(item) for item in (like if isinstance(like, list) else [like])]
    items = [jax.tree.unflatten(trees[min(number, len(trees) - 1)], own) for number, own in enumerate(leaves)]
    return items if isinstance(like, list) else items[0]
