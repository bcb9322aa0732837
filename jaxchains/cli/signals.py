"""Requests to stop a command: Ctrl-C, a scheduler's SIGTERM, and the SIGHUP of a terminal that has closed."""

import os
import signal
import threading
import time
from contextlib import ExitStack
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Shells, `timeout` and systemd send one request several times over, which must not cut the saving short.
_ECHO_SECONDS = 2.0


class StopRequests(ExitStack):
    """Within it, each of those signals raises KeyboardInterrupt. While `deferred`, the first is only noted."""

    def __init__(self) -> None:
        super().__init__()
        self.received: int | None = None
        self.deferred = False
        self._received_at = 0.0
        self._terminals = [number for number in (1, 2) if os.isatty(number)]

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # One that is ignored, as SIGHUP is under nohup, stays so.
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self.callback(signal.signal, number, signal.signal(number, self._handle))
        return self

    @property
    def exit_code(self) -> int:
        """What a shell reports of a command that the signal ended."""
        return 128 + (self.received or signal.SIGINT)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._mute_closed_terminals()
        if self.received is None:
            self.received = number
            self._received_at = time.monotonic()
            if not self.deferred:
                raise KeyboardInterrupt
        elif time.monotonic() > self._received_at + _ECHO_SECONDS:
            raise KeyboardInterrupt

    def _mute_closed_terminals(self) -> None:
        """Printing to one is an error, which would come before the files are written."""
        for number in self._terminals:
            if not os.isatty(number):
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), number)
