"""The text of a file, and what every reader does with it first."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxchains.results.writing import writing

NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_SAVE_AS = "Save it as CSV UTF-8: Excel's Unicode Text is UTF-16, and its plain CSV has a local encoding."


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name before what is wrong with it."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from None


def format_suffix(path: Path) -> str:
    """The only part of a name that tells a format: its last suffix, in lower case, less any .gz."""
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def write_text(path: Path, text: str) -> None:
    """As `read_text` reads it."""
    with writing(path) as file:
        file.write(gzip.compress(text.encode(), mtime=0) if is_gzipped(path) else text.encode())


def read_text(path: Path) -> str:
    """UTF-8, gzipped or not. Every line ends in a line feed, except perhaps the last."""
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text ({error}). {_SAVE_AS}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file ({error}).") from None
    if "\0" in text:
        raise ValueError(f"it is not UTF-8 text, as it holds a NUL byte. {_SAVE_AS}")
    return text


def end_of_line(text: str, position: int) -> int:
    """Where the line after the one at `position` begins."""
    return text.find("\n", position) + 1 or len(text)


def filled_lines(text: str, first: int = 1) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped and numbered."""
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), first) if line.strip()]


def faulty_line(text: str, pattern: str, first: int = 1) -> tuple[int, str]:
    """The first of the `filled_lines` that does not fit a pattern, or else the very first."""
    lines = filled_lines(text, first)
    fits = re.compile(pattern, re.ASCII).fullmatch
    return next((one for one in lines if not fits(one[1])), lines[0])


def up_to_last(text: str, signs: str) -> str:
    """The lines down to the last that holds one of `signs`. Comments are mostly at the top, and searches are slow."""
    last = max(map(text.rfind, signs))
    return text[: end_of_line(text, last)] if last >= 0 else ""


def without_comments(text: str, signs: str, is_comment: Callable[[str], Any]) -> str:
    """With blanks for the lines that begin with one of `signs` and pass the test."""
    top = up_to_last(text, signs)
    cleared = re.sub(rf"\n[ \t]*([{signs}].*)", lambda line: "\n" if is_comment(line[1]) else line[0], "\n" + top)
    return text if len(cleared) > len(top) else text.replace(top, cleared[1:], 1)
