"""The file that holds a call's state, with what another call must match to take it up."""

import io
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import jax

from jaxchains import checks
from jaxchains.driver import identity, locks
from jaxchains.driver.identity import Subject
from jaxchains.driver.verb import Answer, State, Verb
from jaxchains.engine import processes
from jaxchains.engine.snapshot import Snapshot
from jaxchains.engine.wave import Wave
from jaxchains.results import archive, writing
from jaxchains.version import __version__

VERSION = 3  # of the contents. `jaxchains.migration` reads the earlier ones
_LEAST_SECONDS, _USUAL_SECONDS = 1.0, 60.0  # between saves
_WORK_PER_SAVE = 100  # times as long as the save took
_BYTES_PER_SECOND = 3e8  # a guess, which keeps the first save of a large state from coming too soon

_PLACE = ("jax", "device", "block")  # the settings that may change, at the price of equality to the bit
_PROBED = "Your functions could be compared only by what they do in a few steps. If they changed, start afresh."

Header = dict[str, Any]  # all of a file but its state and its result


class NotSaved(OSError):
    """A checkpoint could not be written."""


@contextmanager
def claimed(path: checks.FilePath) -> Iterator[None]:
    """Keep a checkpoint's path for one call. Only the first process uses the file, so it answers for all."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"checkpoint must be the path of a file, not {path!r}.")
    given = Path(path).expanduser()
    special = os.path.exists(given) and (not given.is_file() or writing.is_stream(given))
    if processes.agreed(special):
        raise ValueError(f"checkpoint must be the path of a file, and {path} is something else.")
    with nullcontext(True) if processes.index() else locks.sole_use(given.resolve()) as free:
        if not processes.agreed(free):
            raise ValueError(
                f"The checkpoint {path} is in use by another run. Wait for that one to end, or choose another file."
            )
        yield


class Checkpoint:
    """It refuses other `arguments` at once, and other functions when it is `opened`."""

    def __init__(self, path: checks.FilePath, verb: str, arguments: Mapping[str, object], extensible: bool) -> None:
        self._name = os.fspath(path)
        self._path = Path(path).expanduser().resolve()
        self._data = self._read()
        here = identity.environment()
        self._header: Header = {
            "version": VERSION,
            "release": __version__,
            "settings": {"the verb": verb, **here, **identity.of_arguments(arguments)},
            "choices": {},
            "extended_from": [],  # the numbers of chains with which it was finished before
            "resumed_from": [],  # the releases, JAXes and devices that did the earlier work
            "seconds": 0.0,
            "steps": 0,
        }
        self._saved = None if self._data is None else self._saved_header()
        self.was_finished = False
        self._is_extended = False
        self._is_elsewhere = False  # under another release or JAX, or on another kind of device
        if self._saved:
            self._take_up(self._saved, extensible)
        self._last_save = 0.0
        self._pause = 0.0

    @property
    def seconds(self) -> float:
        return self._header["seconds"]

    @property
    def steps(self) -> int:
        return self._header["steps"]

    @property
    def choices(self) -> dict[str, Any]:
        return self._header["choices"]

    def environment(self) -> dict[str, object]:
        """For a result's settings."""
        header = self._saved if self._saved and self.was_finished else self._header
        history = {name: header[name] for name in ("extended_from", "resumed_from") if header[name]}
        return {name: header["settings"][name] for name in identity.environment()} | history

    def opened(
        self, verb: Verb[State, Answer], arguments: Mapping[str, object], models: object, subjects: list[Subject]
    ) -> State:
        """The state to go on from. Saving it at once shows a path that cannot be written before any work is lost."""
        header, saved = self._header, self._saved
        header["settings"]["seed"] = arguments["seed"]
        header["definitions"] = identity.of_definitions(arguments, models)
        header["programs"] = identity.of_programs(subjects)
        header["probes"] = saved["probes"] if saved and not self._is_elsewhere else identity.probes(subjects)
        if saved is None:
            state = verb.init()
            self.save(state, None, 0.0, 0)
            return state
        if saved["version"] < VERSION:
            state, caveat = _migration().state_of(saved, verb, subjects)
        else:
            caveat = self._require_same_model(saved)
            state = self._part("state")
        self._notify(saved, caveat)
        if not self.was_finished:
            self._data = None
        return verb.extended(state) if self._is_extended else state

    def result(self) -> Any:
        return self._part("result")

    def is_due(self, state: object) -> bool:
        waited = time.perf_counter() - self._last_save
        due = waited >= self._pause and waited >= _WORK_PER_SAVE * _bytes_of(state) / _BYTES_PER_SECOND
        return processes.agreed(due)

    def save_so_far(self, state: object, result: Callable[[], object], seconds: float, steps: int) -> None:
        """With the result so far, for `jaxchains.load`, which has no model to work it out with."""
        began = time.perf_counter()
        try:
            so_far = result()
        except ValueError:  # the run may yet mend that, and otherwise says so at its end
            so_far = None
        self.save(state, so_far, seconds, steps)
        self._pause = max(self._pause, _WORK_PER_SAVE * (self._last_save - began))

    def save(self, state: object, result: object, seconds: float, steps: int, finished: bool = False) -> None:
        header = self._header | {"seconds": seconds, "steps": steps, "finished": finished}
        state = jax.tree.map(lambda leaf: Snapshot.of(leaf) if isinstance(leaf, Wave) else leaf, state)
        cause = ""
        if not processes.index():
            try:
                archive.write(self._path, archive.CHECKPOINT, value=header, state=state, result=result)
            except OSError as error:
                cause = f"{(error.strerror or str(error)).rstrip('.')}."
                if self._path.exists():
                    cause += " The one before it is intact: repeat the call to go on from there."
        if cause := processes.agreed_bytes(cause.encode()).decode():
            raise NotSaved(f"The checkpoint {self._name} could not be written: {cause}")
        self._last_save = time.perf_counter()
        self._pause = max(_LEAST_SECONDS, min(_USUAL_SECONDS, seconds / 20))

    def _read(self) -> bytes | None:
        """Only the first process needs to see the file."""
        if not processes.agreed(self._path.exists()):
            return None
        return processes.agreed_bytes(b"" if processes.index() else self._path.read_bytes())

    def _part(self, part: str) -> Any:
        try:
            return archive.read(io.BytesIO(self._data or b""), self._name, archive.CHECKPOINT, part)
        except ValueError as error:
            raise ValueError(f"{error} It was left as it is.") from error

    def _saved_header(self) -> Header:
        header = self._part("value")
        if header["version"] > VERSION:
            raise ValueError(f"{self._name} is a checkpoint of jaxchains {header['release']}. Upgrade to resume it.")
        return header if header["version"] == VERSION else _migration().header_of(header)

    def _take_up(self, saved: Header, extensible: bool) -> None:
        header = self._header
        now = header["settings"]
        # An option that the earlier release lacked was off.
        was = {name: None for name, value in now.items() if value} | saved["settings"]
        self._require_equal({"the verb": was["the verb"]}, now)
        for name in ("choices", "extended_from", "resumed_from", "seconds", "steps"):
            header[name] = saved[name]
        if now["seed"] is None:
            now["seed"] = was["seed"]
            header["choices"]["seed"] = was["seed"]
        place = {name: was.pop(name, None) for name in _PLACE}
        self._is_extended = extensible and _has_more_chains(was, now)
        if self._is_extended:
            header["extended_from"] = [*saved["extended_from"], was.pop("chains")]
        self._require_equal(was, now)
        if self._is_extended and not saved["finished"]:
            raise ValueError(
                f"{self._name} holds an unfinished run of {saved['settings']['chains']:,} chains. "
                "Finish that before adding chains."
            )
        self.was_finished = saved["finished"] and not self._is_extended
        there = saved["release"], saved["version"], place["jax"], place["device"]
        self._is_elsewhere = there != (__version__, VERSION, now["jax"], now["device"])
        if self._is_elsewhere or place["block"] != now["block"]:
            header["resumed_from"] = [*saved["resumed_from"], {"jaxchains": saved["release"], **place}]

    def _require_same_model(self, saved: Header) -> str | None:
        """Returns a caveat, if the comparison was not exact."""
        header = self._header
        self._require_equal(saved["definitions"], header["definitions"])
        if not self._is_elsewhere:
            self._require_equal(saved["programs"], header["programs"])
        if saved["programs"] == header["programs"] or not (saved["probes"] or header["probes"]):
            return None
        if not identity.behave_alike(saved["probes"], header["probes"]):
            self._refuse(["there is a change in what the model's functions do"])
        return _PROBED

    def _require_equal(self, was: Header, now: Header) -> None:
        differences = [_difference(name, old, now[name]) for name, old in was.items() if old != now.get(name, old)]
        if differences:
            self._refuse(differences)

    def _refuse(self, differences: list[str]) -> NoReturn:
        raise ValueError(
            f"{self._name} is the checkpoint of another call: {'; '.join(differences)}. It was left as it is. "
            "Repeat that call to resume it, read its result with jaxchains.load, or choose another file."
        )

    def _notify(self, saved: Header, caveat: str | None) -> None:
        sentences = [caveat] if caveat else []
        if self._header["resumed_from"] != saved["resumed_from"] and not self.was_finished:
            sentences.insert(0, "The run goes on, right in law, but is no longer equal to the bit to an unbroken one.")
        if sentences:
            place = "JAX {jax} on {device}".format_map(saved["settings"])
            origin = f"{self._name} was written by jaxchains {saved['release']} with {place}."
            warnings.warn(" ".join([origin, *sentences]), checks.Notice, stacklevel=5)


def _migration() -> ModuleType:
    """It knows every verb, and so cannot be imported from down here."""
    return import_module("jaxchains.migration")


def _has_more_chains(was: Header, now: Header) -> bool:
    return isinstance(now["chains"], int) and now["chains"] > was["chains"]


def _bytes_of(state: object) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(state))


def _difference(name: str, old: object, new: object) -> str:
    if str(old).startswith(identity.DIGEST):
        return f"there is a change in {name}"
    return f"{name} was {old!r} and is now {new!r}"
