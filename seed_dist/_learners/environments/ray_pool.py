"""Actors as Ray processes. Ray launches and supervises them, and carries steps between hosts."""

import contextlib
import dataclasses
import functools
import itertools
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from seed_dist._learners.environments import ray_session
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.pools import Result
from seed_dist._learners.environments.relay import Answer, Relay
from seed_dist._learners.environments.shared_memory import (
    START_SECONDS,
    ActorServer,
    Host,
    no_answer,
)


class _RemoteActor(ActorServer):
    def whereabouts(self) -> tuple[str, str]:
        """Its Ray node, and its address there."""
        import ray

        return ray.get_runtime_context().get_node_id(), self.address

    def serve_after(self, _attached: None, config: ActorConfig, seed: int) -> None:
        """Ray starts a call once its arguments are there, so the first can make it wait."""
        self.serve(config, seed)


@dataclasses.dataclass(eq=False)
class _Node:
    """A host that shares no memory with this process.

    Attributes:
        relay: The handle of its `Relay`.
        actions: By key, those that go with the next call.
        awaited: By key, the step that each actor's next answer is for.
        is_called: Whether a call is under way.
    """

    name: str
    relay: Any
    actions: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    awaited: dict[int, int] = dataclasses.field(default_factory=dict)
    is_called: bool = False


@dataclasses.dataclass(eq=False)
class _Process:
    """One start of an actor. On another `node`, its steps are copied into `buffer`."""

    index: int
    key: int
    handle: Any
    node: _Node | None = None
    buffer: UnrollBuffer | None = None


class _Calls:
    """Ray calls that are under way. Each one's result, or its error, goes to a function."""

    def __init__(self, ray: Any, wake: Callable[[], None], timeout: float) -> None:
        self._ray, self._wake, self._timeout = ray, wake, timeout
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._receivers: dict[Future[Any], Callable[[Any], None]] = {}
        self.deadlines: dict[Future[Any], float] = {}

    def add(self, reference: Any, receive: Callable[[Any], None], seconds: float | None) -> None:
        future = reference.future()
        self._receivers[future] = receive
        if seconds is not None:
            self.deadlines[future] = time.monotonic() + seconds
        future.add_done_callback(self._note)

    def _note(self, future: Future[Any]) -> None:
        """In one of Ray's threads."""
        self._done.put(future)
        self._wake()

    def _result_of(self, future: Future[Any]) -> Any:
        if not future.done():
            return no_answer(self._timeout)
        try:
            return future.result()
        except self._ray.exceptions.RayTaskError as error:
            error.cause.add_note(str(error))  # The traceback in the actor's process.
            return error.cause
        except self._ray.exceptions.RayError as error:
            return RuntimeError(f"its process died ({type(error).__name__})")

    def deliver(self) -> None:
        """Hands on the results that have come, and a TimeoutError for each that is overdue."""
        now = time.monotonic()
        due = [self._done.get() for _ in range(self._done.qsize())]
        for future in due + [future for future, x in self.deadlines.items() if x < now]:
            self.deadlines.pop(future, None)
            if receive := self._receivers.pop(future, None):
                receive(self._result_of(future))


class RayPool:
    """An actor that takes more than `timeout` seconds to step, or to close, counts as hung."""

    def __init__(self, config: ActorConfig, size: int, address: str | None, timeout: float) -> None:
        self.size, self.config, self._timeout = size, config, timeout
        with contextlib.ExitStack() as cleanup:
            self._ray = ray = ray_session.connect(address, size, cleanup)
            self._host = cleanup.enter_context(contextlib.closing(Host(config, timeout)))
            self._cleanup = cleanup.pop_all()
        # A sliver of a CPU lets many actors share one. With none, Ray places them at random.
        self._remote = ray.remote(num_cpus=0.01, scheduling_strategy="SPREAD")(_RemoteActor)
        self._own_node = ray.get_runtime_context().get_node_id()
        self._calls, self._keys = _Calls(ray, self._host.wake, timeout), itertools.count()
        self._by_index: dict[int, _Process] = {}
        self._by_key: dict[int, _Process] = {}
        self._nodes: dict[str, _Node] = {}
        self._results: list[Result] = []
        self._closing = 0  # How many actors have yet to close their environments.

    def start(self, index: int, seed: int) -> None:
        process = _Process(index, next(self._keys), self._remote.remote())
        self._by_index[index] = self._by_key[process.key] = process
        connect = functools.partial(self._connect, process, seed)
        self._calls.add(process.handle.whereabouts.remote(), connect, START_SECONDS + self._timeout)

    def _connect(self, process: _Process, seed: int, whereabouts: Any) -> None:
        if isinstance(whereabouts, Exception) or process.key not in self._by_key:
            self._report(process.key, whereabouts)
            return
        (name, address), attached = whereabouts, None
        if name == self._own_node:
            with contextlib.suppress(OSError):  # Another user, or container, may run this node.
                self._host.attach(process.key, address)
        if process.key not in self._host.buffers:
            process.node, process.buffer = self._node(name), UnrollBuffer(self.config)
            attached = process.node.relay.attach.remote(process.key, address)
            process.node.awaited[process.key] = 0
        serving = process.handle.serve_after.remote(attached, self.config, seed)
        self._calls.add(serving, functools.partial(self._ended, process.key), None)

    def _ended(self, key: int, error: Exception | None) -> None:
        self._report(key, error or ConnectionError("its host has hung up"))

    def _node(self, name: str) -> _Node:
        if name not in self._nodes:
            there = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(name, False)
            remote = self._ray.remote(num_cpus=0, scheduling_strategy=there)(Relay)
            self._nodes[name] = _Node(name, remote.remote(self.config, self._timeout))
        return self._nodes[name]

    def send(self, index: int, step: int) -> None:
        process = self._by_index[index]
        if process.node and process.buffer:
            process.node.actions[process.key] = process.buffer.steps.action[step]
            process.node.awaited[process.key] = step
        else:
            self._host.send(process.key, step)

    def poll(self) -> list[Result]:
        for node in self._nodes.values():
            if node.awaited and not node.is_called:
                # A call with no actions may have to wait for the relay to start.
                seconds = self._timeout + (0 if node.actions else START_SECONDS)
                call, node.actions, node.is_called = (
                    node.relay.exchange.remote(node.actions),
                    {},
                    True,
                )
                self._calls.add(call, functools.partial(self._receive, node), seconds)
        for key, result in self._host.poll():
            self._report(key, result)
        self._calls.deliver()
        results, self._results = self._results, []
        return results

    def _receive(self, node: _Node, answers: dict[int, Answer | Exception] | Exception) -> None:
        node.is_called = False
        if isinstance(answers, Exception):
            self._ray.kill(self._nodes.pop(node.name).relay)
            answers = dict.fromkeys([k for k, x in self._by_key.items() if x.node is node], answers)
        for key in answers.keys() & self._by_key.keys():
            answer, buffer = answers[key], self._by_key[key].buffer
            if isinstance(answer, Exception):
                self._report(key, answer)
            elif buffer:
                answer.write_to(buffer, node.awaited.pop(key))
                self._report(key, buffer)

    def _report(self, key: int, result: UnrollBuffer | Exception) -> None:
        """An actor that fails is retired, and nothing more is heard of it."""
        if process := self._by_key.get(key):
            self._results.append((process.index, result))
            if isinstance(result, Exception):
                self._retire(process, is_hung=isinstance(result, TimeoutError))

    def _retire(self, process: _Process, is_hung: bool = False) -> None:
        """Has an actor close its environments, and then ends its process."""
        del self._by_key[process.key], self._by_index[process.index]
        self._host.detach(process.key)
        if node := process.node:
            node.relay.detach.remote(process.key)
            node.awaited.pop(process.key, None)

        def end(_: Any) -> None:
            self._closing -= 1
            self._ray.kill(process.handle)

        self._closing += 1
        self._calls.add(process.handle.close.remote(), end, 0 if is_hung else self._timeout)

    def close(self) -> None:
        with self._cleanup:
            for process in list(self._by_key.values()):
                self._retire(process)
            while self._closing:
                self.poll()
            for node in self._nodes.values():
                self._ray.kill(node.relay)
