"""Ends a local Ray's processes when the learner is gone.

Most of them die with it anyway. But after a SIGKILL, Ray's two agents spend a minute trying to
report the death, and no option shortens that.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import psutil


@contextlib.contextmanager
def guarding_new_processes(watchdogs: contextlib.ExitStack) -> Iterator[None]:
    """Processes started within this are killed when `watchdogs` closes, or this process dies."""
    before = set(psutil.Process().children(recursive=True))
    yield
    started = set(psutil.Process().children(recursive=True)) - before
    command = [sys.executable, "-m", __name__, *(str(process.pid) for process in started)]
    watchdogs.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    )


def _main() -> None:
    processes = []
    for pid in sys.argv[1:]:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()  # Returns when the learner's end of the pipe closes.
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil checks for a reused id.
            process.kill()


if __name__ == "__main__":
    _main()
