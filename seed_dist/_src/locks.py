"""A lock between processes that ends with its holder, even one that is killed."""

import contextlib
import errno
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
_POLL_SECONDS = 0.05


@contextlib.contextmanager
def held(path: Path, wait: bool = False) -> Iterator[None]:
    """Holds the lock of this path. If another does, it is to `wait`, or raises TimeoutError."""
    with contextlib.ExitStack() as stack:
        try:
            # filelock's own fallback would stay locked for a job that starts again on another host.
            stack.enter_context(filelock.FileLock(path, -1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            stack.enter_context(_held_by_name(path.with_name(f"{path.name}.holder"), wait))
        yield


@contextlib.contextmanager
def _held_by_name(path: Path, wait: bool) -> Iterator[None]:
    """For network file systems with no `flock`. It keeps out only the processes of this host."""
    while _names_a_live_process(path):
        if not wait:
            raise TimeoutError(f"{path} is held.")
        time.sleep(_POLL_SECONDS)
    path.write_text(_identity(psutil.Process(os.getpid())))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _names_a_live_process(path: Path) -> bool:
    try:
        holder = path.read_text()
        process = psutil.Process(int(holder.partition(" ")[0]))
        return holder == _identity(process) and process.status() != psutil.STATUS_ZOMBIE
    except (FileNotFoundError, ValueError, psutil.Error):
        return False


def _identity(process: psutil.Process) -> str:
    """Its start tells it from a later process with the same id."""
    return f"{process.pid} {process.create_time()} {socket.gethostname()}"
