"""One run at a time for each checkpoint.

The lock is the system's, so it ends with its process however that dies. It is on a file beside the checkpoint,
because each save puts a new file in the checkpoint's own place.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxchains.checks import notify
from jaxchains.results.writing import hidden_prefix, remove_drafts

_LONGEST_NAME = 240  # bytes, which leave room for a suffix


@contextmanager
def sole_use(target: Path) -> Iterator[bool]:
    """Keep other threads and processes from `target`, a resolved path. Gives False if one of them has it already."""
    path = _lock_path(target)
    free, held = True, None
    try:
        held = _acquire(path)
    except BlockingIOError:
        free = False
    if held is None:
        yield free
        return
    try:
        remove_drafts(target)
        yield True
    finally:
        _release(path, held)


def _lock_path(target: Path) -> Path:
    # With the checkpoint's own name in it, the file system decides whether RUN and run are one file.
    if len(os.fsencode(target.name)) <= _LONGEST_NAME:
        return target.with_name(f".{target.name}.lock")
    return target.with_name(f"{hidden_prefix(target)}lock")


def _acquire(path: Path) -> int | None:
    """The descriptor of the locked file, or None if there can be no lock here."""
    while True:
        # One that a run of another user made can be locked without the right to write it.
        foreign = os.path.exists(path) and not os.access(path, os.W_OK)
        try:
            held = os.open(path, os.O_CREAT | (os.O_RDONLY if foreign else os.O_RDWR), 0o666)
        except OSError:
            return None  # a finished checkpoint can be read in a read-only folder, and a save will say what is wrong
        try:
            _lock(held)
        except BlockingIOError:
            os.close(held)
            raise
        except OSError as error:
            _release(path, held)
            notify(f"Files in {path.parent} cannot be locked ({error}). Give each run a checkpoint of its own.")
            return None
        # The last holder may have removed the file between our opening and locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(held), path.stat()):
                return held
        os.close(held)


if sys.platform == "win32":
    import msvcrt

    def _lock(held: int) -> None:
        try:
            msvcrt.locking(held, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None

    def _release(path: Path, held: int) -> None:
        os.close(held)
        with suppress(OSError):  # Windows removes no file that the next run has opened
            path.unlink()

else:
    import fcntl

    def _lock(held: int) -> None:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(path: Path, held: int) -> None:
        with suppress(OSError):
            path.unlink()  # while it is locked, so that it is never the next run's
        os.close(held)
