"""Progress that is shown only once a run has proved long: as a bar to a person, and as a few plain lines in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_PATIENCE = 2.0  # seconds
_BETWEEN_LINES = 60.0
_NOTEBOOKS = {"ipykernel", "marimo", "pyodide_kernel"}  # the packages whose streams lead to a cell


class Progress:
    """Counts chain steps."""

    def __init__(self, shown: bool, done: int = 0) -> None:
        self.done = done
        self._total: int | None = None
        self._due: float | None = None if shown and sys.stderr else math.inf
        self._bar: Any = None

    @contextmanager
    def toward(self, total: int | None) -> Iterator[None]:
        """`total` is None when the run decides its own length."""
        self._total = total
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.close()

    def add(self, steps: int) -> None:
        self.done += steps

    def show(self) -> None:
        if self._due is None:  # compiling is over
            self._due = time.monotonic() + _PATIENCE
        if self._bar is not None:
            self._bar.update(self.done - self._bar.n)
        elif time.monotonic() > self._due:
            self._due = time.monotonic() + _BETWEEN_LINES
            if _can_redraw(sys.stderr):
                self._open_bar()
            else:
                self._log_line()

    def _open_bar(self) -> None:
        from tqdm import tqdm

        self._bar = tqdm(total=self._total, initial=self.done, unit=" steps", unit_scale=True, leave=False)

    def _log_line(self) -> None:
        share = f" of {self._total:,} ({self.done / self._total:.0%})" if self._total else ""
        with suppress(OSError):  # a log that is full is no reason to lose the run
            print(f"jaxchains: {self.done:,} steps{share}", file=sys.stderr, flush=True)


def _can_redraw(stream: object) -> bool:
    """Whether a stream is a terminal or a notebook's cell, where each drawing of a bar replaces the last."""
    if hasattr(stream, "isatty") and stream.isatty():
        return True
    return any(kind.__module__.partition(".")[0] in _NOTEBOOKS for kind in type(stream).__mro__)
