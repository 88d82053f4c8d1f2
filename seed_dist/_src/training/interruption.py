"""Ctrl-C and SIGTERM, which end a run between updates."""

import signal
import threading
from typing import Any

_SIGNALS = signal.SIGINT, signal.SIGTERM


def _handlers() -> dict[int, Any]:
    """Those that Python code set, and that this thread may set again. Only the main one may."""
    is_main = threading.current_thread() is threading.main_thread()
    return {n: x for n in _SIGNALS if is_main and (x := signal.getsignal(n)) is not None}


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
        """From now on the first signal is only noted. A second one acts as usual."""

        def interrupt(number: int, _: object) -> None:
            self.release_signals()
            self.signal = number
            self.request()

        _install(dict.fromkeys(self._callers, interrupt))

    def release_signals(self) -> None:
        """Puts back the handlers from before this was made, which Ray may have replaced too."""
        _install(self._callers)
