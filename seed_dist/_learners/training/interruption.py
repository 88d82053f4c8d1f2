"""Ctrl-C, SIGTERM and SIGHUP, which end a run between updates."""

import signal
import threading
import time
from typing import Any

_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none.
_SIGNALS = [x for x in (signal.SIGINT, signal.SIGTERM, _HANG_UP) if x]
# `timeout` and a closing terminal each send their signal twice: to the process, and to its group.
_ECHO_SECONDS = 1.0


def _handlers() -> dict[int, Any]:
    """Those that Python code set, and that this thread may set again. Only the main one may."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    found = {number: signal.getsignal(number) for number in _SIGNALS}
    nohup = _HANG_UP, signal.SIG_IGN
    return {number: x for number, x in found.items() if x is not None and (number, x) != nohup}


def _install(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


class Interruption:
    """Whether the run is to end early.

    Attributes:
        requested: Set by `request`, as the first signal does.
        stop_collecting: Set by it too if this is the only worker. Several must stop together, at
            their next exchange.
        signal: The number of that signal, if one came.
    """

    def __init__(self, workers: int) -> None:
        self._workers, self._callers = workers, _handlers()
        self.requested, self.stop_collecting = threading.Event(), threading.Event()
        self.signal: int | None = None

    def request(self) -> None:
        self.requested.set()
        if self._workers == 1:
            self.stop_collecting.set()

    def catch_signals(self) -> None:
        """From now on the first signal is only noted. A later one acts as usual."""
        first_time = 0.0

        def interrupt(number: int, _: object) -> None:
            nonlocal first_time
            if self.signal is None:
                self.signal, first_time = number, time.monotonic()
                self.request()
            elif time.monotonic() - first_time > _ECHO_SECONDS:
                self.release_signals()
                signal.raise_signal(number)

        _install(dict.fromkeys(self._callers, interrupt))

    def release_signals(self) -> None:
        """Puts back the handlers from before this was made, which Ray may have replaced too."""
        _install(self._callers)
