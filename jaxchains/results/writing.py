"""How every file is written: whole or not at all, and with the permissions that it had."""

import io
import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from jaxchains.checks import FilePath

_MOST_LINKS = 40  # as the system follows


def writing(path: FilePath) -> AbstractContextManager[IO[bytes]]:
    """A file whose contents reach `path` only once they are whole. Symbolic links are followed."""
    return _streaming(path) if is_stream(path) else _replacing(path)


def is_stream(path: FilePath) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which can be written to and must not be replaced."""
    if descriptor(path) is not None:
        return True
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode):
        return True
    if not stat.S_ISREG(mode):
        raise ValueError(f"Cannot write {path}: it is a folder, a socket or a disk. Give the path of a file.")
    return False


def descriptor(path: FilePath) -> int | None:
    """The number of the open file that a path such as /dev/stdout or /dev/fd/3 stands for."""
    link, descriptors = Path(path), os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == descriptors:
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def remove_drafts(target: Path) -> None:
    """Remove what writers of this file left behind when they were killed. None may be at work."""
    for draft in target.parent.glob(f"{hidden_prefix(target)}*.part"):
        with suppress(OSError):
            draft.unlink()


def hidden_prefix(target: Path) -> str:
    """How the names of the files that serve `target` begin. Its own name may be as long as names can be."""
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"


@contextmanager
def _streaming(path: FilePath) -> Iterator[IO[bytes]]:
    # The writer of a zip archive goes back to fill in its headers, which a stream cannot do.
    contents = io.BytesIO()
    yield contents
    # Opened again by its name, a standard output that is a file would lose what it holds.
    number = descriptor(path)
    with open(path if number is None else os.dup(number), "wb") as stream:
        stream.write(contents.getbuffer())


@contextmanager
def _replacing(path: FilePath) -> Iterator[IO[bytes]]:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f"{hidden_prefix(target)}{secrets.token_hex(8)}.part")
    old = target.stat() if os.name == "posix" and target.exists() else None
    # Until it has the old file's group, the draft is for its owner alone.
    mode = old.st_mode & 0o600 if old else 0o666
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            if old:
                _copy_permissions(target, old, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(target: Path, old: os.stat_result, draft: Path) -> None:
    """Give the draft the old file's owner, group, mode and access list, as far as the system allows."""
    with suppress(OSError):
        os.chown(draft, -1, old.st_gid)
        os.chown(draft, old.st_uid, -1)  # only root may give a file away
    with suppress(OSError):
        if draft.stat().st_gid == old.st_gid:
            shutil.copystat(target, draft)
        else:
            draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)  # those rights were another group's
