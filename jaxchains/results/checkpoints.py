"""The file that holds a call's journal, with the settings that another call must match to take it up."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from jaxchains import checks
from jaxchains.engine import identity, processes
from jaxchains.engine.journal import Journal
from jaxchains.engine.run import environment
from jaxchains.results import archive, locks, migration, writing
from jaxchains.version import __version__

# Of the contents; every earlier one must stay readable. In 1, users' functions ran as they were written.
VERSION = 2
_FREE = ("checkpoint", "progress", "workers")  # no result depends on them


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
    """`arguments` are all those of the call. If it is `extensible`, a finished one may be given more chains."""

    def __init__(self, path: checks.FilePath, verb: str, arguments: dict[str, Any], extensible: bool) -> None:
        self._name, self._path = os.fspath(path), Path(path).expanduser().resolve()
        saved = self._read()
        self._release = saved["release"] if saved else __version__
        self.version = saved["version"] if saved else VERSION
        self._was_finished = bool(saved and saved["journal"]["finished"])
        self._held_result = bool(saved and saved.get("holds_result"))
        self._result: Any = None
        seed = saved["settings"]["seed"] if saved and arguments["seed"] is None else arguments["seed"]
        self.seed = shared_seed(seed)
        given = {name: identity.of_argument(value) for name, value in arguments.items() if name not in _FREE}
        self._settings = {"the verb": verb, **environment(), **given, "seed": self.seed}
        earlier = self._matched(saved, extensible) if saved else []
        waived = migration.waived(arguments) if self.version == 1 else set()
        self.journal = Journal(saved and saved["journal"], self._write, self._refuse, earlier, waived)

    def finish(self, result: Any) -> None:
        """Keep the result too, since a later release or JAX may be unable to repeat the call."""
        if self.journal.working or not self._was_finished:
            self._result = result
            self.journal.save(finished=True)

    def _read(self) -> dict[str, Any] | None:
        # Only the first process needs to see the file.
        data, exists = b"", processes.agreed(self._path.exists())
        if not exists:
            return None
        if not processes.index():
            data = self._path.read_bytes()
        try:
            saved = archive.decoded(io.BytesIO(processes.agreed_bytes(data)), self._name, {}, archive.CHECKPOINT)
        except ValueError as error:
            raise ValueError(f"{error} It was left as it is.") from error
        if saved["version"] > VERSION:
            raise ValueError(f"{self._name} is a checkpoint of jaxchains {saved['release']}. Upgrade to resume it.")
        return saved

    def _matched(self, saved: dict[str, Any], extensible: bool) -> list[int]:
        """Refuse other settings, and return the numbers of chains with which it has been finished."""
        # An option that one of two releases lacks is at its default.
        was = {**self._settings, **saved["settings"]}
        now = {**was, **self._settings}
        if was["the verb"] != now["the verb"]:
            self._refuse({"the verb": was["the verb"]}, now)
        if was == now:
            return saved["extended_from"]
        if (
            not extensible
            or {**was, "chains": now["chains"]} != now
            or checks.whole("chains", now["chains"]) < was["chains"]
        ):
            self._refuse(was, now)
        if not self._was_finished:
            raise ValueError(
                f"{self._name} holds an unfinished run of {was['chains']:,} chains. Finish that before adding chains."
            )
        return [*saved["extended_from"], was["chains"]]

    def _refuse(self, was: dict[str, Any], now: dict[str, Any]) -> NoReturn:
        differences = [_difference(name, old, now.get(name)) for name, old in was.items() if old != now.get(name)]
        release = f" It was written by jaxchains {self._release}, and may need that release." * (
            self._release != __version__
        )
        remedy = "Read its result with jaxchains.load" if self._held_result else "Repeat that call to resume it"
        raise ValueError(
            f"{self._name} is the checkpoint of another call: {'; '.join(differences)}.{release} "
            f"It was left as it is. {remedy}, or choose another file."
        )

    def _write(self, journal: dict[str, Any]) -> None:
        cause = ""
        if not processes.index():
            contents = {"version": self.version, "release": __version__, "settings": self._settings, "journal": journal}
            contents |= {"extended_from": self.journal.extended_from, "holds_result": self._result is not None}
            try:
                archive.write(self._path, contents, archive.CHECKPOINT, self._result)
            except OSError as error:
                kept = " The one before it is intact: repeat the call to go on from there." * self._path.exists()
                cause = f"{(error.strerror or str(error)).rstrip('.')}.{kept}"
        if cause := processes.agreed_bytes(cause.encode()).decode():
            raise NotSaved(f"The checkpoint {self._name} could not be written: {cause}")


def shared_seed(seed: Any) -> int:
    """The given seed, or one that is drawn for all processes."""
    return processes.agreed(checks.seed_or_fresh(None)) if seed is None else checks.seed_or_fresh(seed)


def _difference(name: str, old: Any, new: Any) -> str:
    return (
        f"there is a change in {name}"
        if str(old).startswith(identity.DIGEST)
        else f"{name} was {old!r} and is now {new!r}"
    )
