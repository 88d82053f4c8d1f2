"""Actors in other processes of one host, which share their buffers and signal with a few bytes.

The memory is a file with no name, sent over a Unix socket. So it is freed with the last process
that holds it, however that ends, and the size of /dev/shm does not limit it. Nothing reads a step
before the actor has signalled it, so an actor that dies while it writes spoils nothing.
"""

import contextlib
import mmap
import os
import selectors
import socket
import struct
import tempfile
import time
from collections.abc import Callable

from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.pools import Result

POLL_SECONDS = 0.1
START_SECONDS = 120.0  # A new process must also import the environment.
_STEP = struct.Struct("I")
_DONE = b"."


class ActorServer:
    """An actor's end. A `Host` attaches to `address`, and only then is `serve` called."""

    def __init__(self) -> None:
        self._actor: Actor | None = None
        self._folder = tempfile.TemporaryDirectory()  # Only this user can enter it.
        self.address = os.path.join(self._folder.name, "actor")
        self._listener = socket.create_server(self.address, family=socket.AF_UNIX)

    def serve(self, config: ActorConfig, seed: int) -> None:
        """Makes the environments, and steps them until the host detaches."""
        with self._folder, self._listener:
            channel, _ = self._listener.accept()
        with channel:
            _, (descriptor,), _, _ = socket.recv_fds(channel, len(_DONE), 1)
            with open(descriptor, "r+b") as file:
                buffer = UnrollBuffer(config, lambda size: mmap.mmap(file.fileno(), size))
            self._actor = Actor(config, buffer)
            self._actor.reset(seed)
            channel.send(_DONE)
            while message := channel.recv(_STEP.size, socket.MSG_WAITALL):
                self._actor.step(*_STEP.unpack(message))
                channel.send(_DONE)

    def close(self) -> None:
        self._folder.cleanup()
        if self._actor is not None:
            self._actor.close()


def _shared_with(channel: socket.socket) -> Callable[[int], mmap.mmap]:
    def memory(size: int) -> mmap.mmap:
        has_memfd = hasattr(os, "memfd_create")  # macOS has none.
        with open(os.memfd_create("unroll"), "r+b") if has_memfd else tempfile.TemporaryFile() as f:
            f.truncate(size)
            socket.send_fds(channel, [_DONE], [f.fileno()])
            return mmap.mmap(f.fileno(), size)

    return memory


class Host:
    """The other end, for any number of actors, each under a key of its own.

    It reports an actor that takes more than `timeout` seconds to step. Why one has died is for
    whoever launched it to say.

    Attributes:
        buffers: By key.
    """

    def __init__(self, config: ActorConfig, timeout: float) -> None:
        self._config, self._timeout = config, timeout
        self.buffers: dict[int, UnrollBuffer] = {}
        self._channels: dict[int, socket.socket] = {}
        self._deadlines: dict[int, float] = {}
        self._next_check, self._selector = 0.0, selectors.DefaultSelector()
        self._woken, self._waking = socket.socketpair()
        self._waking.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def attach(self, key: int, address: str) -> None:
        """Raises OSError if that `ActorServer` is out of this process's reach."""
        with contextlib.ExitStack() as on_error:
            channel = on_error.enter_context(socket.socket(socket.AF_UNIX))
            channel.connect(address)
            self.buffers[key] = UnrollBuffer(self._config, _shared_with(channel))
            on_error.pop_all()
        self._channels[key] = channel
        self._selector.register(channel, selectors.EVENT_READ, key)
        self._deadlines[key] = time.monotonic() + START_SECONDS + self._timeout

    def send(self, key: int, step: int) -> None:
        self._deadlines[key] = time.monotonic() + self._timeout
        with contextlib.suppress(KeyError, OSError):  # It has died.
            self._channels[key].send(_STEP.pack(step))

    def wake(self) -> None:
        """Ends the wait of `poll`. Any thread may call it."""
        with contextlib.suppress(OSError):
            self._waking.send(_DONE)

    def poll(self, seconds: float = POLL_SECONDS) -> list[Result]:
        """By key, the actors that have answered or are overdue. It waits if there are none."""
        now, results = time.monotonic(), list[Result]()
        for ready, _ in self._selector.select(seconds):
            if (key := ready.data) is None:
                self._woken.recv(2**12)
            elif self._has_answered(key):
                del self._deadlines[key]
                results.append((key, self.buffers[key]))
            else:
                self._hang_up(key)
        if now > self._next_check:
            self._next_check = now + POLL_SECONDS
            for key in [key for key, deadline in self._deadlines.items() if deadline < now]:
                self.detach(key)
                results.append((key, no_answer(self._timeout)))
        return results

    def _has_answered(self, key: int) -> bool:
        try:
            return bool(self._channels[key].recv(len(_DONE)))
        except OSError:
            return False

    def _hang_up(self, key: int) -> None:
        if channel := self._channels.pop(key, None):
            self._selector.unregister(channel)
            with channel, contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)  # A fork of this process may hold it too.

    def detach(self, key: int) -> None:
        """Its `serve` then ends, once any step that it is in has."""
        self._hang_up(key)
        self._deadlines.pop(key, None)
        self.buffers.pop(key, None)

    def close(self) -> None:
        for key in list(self.buffers):
            self.detach(key)
        for each in (self._selector, self._woken, self._waking):
            each.close()


def no_answer(timeout: float) -> TimeoutError:
    return TimeoutError(f"no answer within --actor_timeout_secs={timeout:g}")
