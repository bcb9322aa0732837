"""A progress bar that appears only once a run has proved long."""

import time
from typing import Any

from jaxchains.engine import journal

_PATIENCE = 2.0  # seconds


class Progress:
    """Counts chain steps toward `total`, which is None when the run decides its own length."""

    def __init__(self, total: int | None, shown: bool) -> None:
        self._total, self.done = total, 0
        self._due = time.monotonic() + _PATIENCE if shown else float("inf")
        self._bar: Any = None
        if kept := journal.current.get():
            kept.progress = self

    def __call__(self, steps: int) -> None:
        self.done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=self.done, unit=" steps", unit_scale=True, leave=False)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
