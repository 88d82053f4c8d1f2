"""Central inference for a pool of actors, and the unrolls that come of it."""

import logging
import queue
import threading
import time
import traceback
from collections.abc import Generator, Iterable
from typing import Protocol, TypeVar

import numpy as np

from seed_dist._learners import credentials
from seed_dist._learners.environments import unrolls
from seed_dist._learners.environments.actor import ActorStep
from seed_dist._learners.environments.pools import Pool
from seed_dist._learners.environments.unrolls import Recorder, Unroll
from seed_dist._learners.errors import BadEnvironment, RunError

_LOG = logging.getLogger("seed_dist")

# Actions, their masked parameters, the states after them, and the policy's version.
Acted = tuple[np.ndarray, np.ndarray, np.ndarray, int]
_Item = TypeVar("_Item")


class Acting(Protocol):
    """A policy that keeps `state_size` floats for each environment."""

    state_size: int

    def __call__(self, observation: np.ndarray, mask: np.ndarray, state: np.ndarray) -> Acted: ...


class Failures:
    """Says why an environment is replaced, and stops the run if one fails `limit` times in a row.

    Attributes:
        count: How many there have been.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self.count = limit, 0
        self._in_a_row: dict[str, int] = {}
        self._kinds_shown: set[type] = set()

    def add(self, who: str, error: Exception) -> None:
        """The first error of each kind comes with its traceback."""
        if isinstance(error, BadEnvironment):
            raise error
        self.count += 1
        self._in_a_row[who] = times = self._in_a_row.get(who, 0) + 1
        cause = f"{type(error).__name__}: {error}"
        if times >= self._limit:
            raise RunError(f"{who} failed {times} times in a row. {cause}") from error
        if type(error) not in self._kinds_shown and not isinstance(error, RunError):
            cause = "".join(traceback.format_exception(error)).rstrip()
        self._kinds_shown.add(type(error))
        _LOG.warning("%s failed, and is replaced. %s", who, credentials.hidden_in_text(cause))

    def recovered(self, who: str) -> None:
        self._in_a_row.pop(who, None)


class Collector:
    """Iterates over batches of `batch_size` unrolls, until `stop` is set.

    Inference serves whichever actors are ready, padded to one size so that it compiles once.
    An actor that fails is replaced, and its partial unroll and its states are dropped.

    Attributes:
        seconds: The time so far in 'inference', and in waiting for 'actors'.
    """

    def __init__(
        self,
        pool: Pool,
        infer: Acting,
        rng: np.random.Generator,
        stop: threading.Event,
        *,
        unroll_length: int,
        batch_size: int,
        inference_batch_size: int,
        failures: Failures,
    ) -> None:
        self._pool, self._infer, self._rng, self._stop = pool, infer, rng, stop
        self._length, self._batch_size = unroll_length, batch_size
        self._inference_size, self._failures = inference_batch_size, failures
        self._waiting: list[int] = []
        self._recorders: dict[int, Recorder] = {}
        self._finished: list[Unroll] = []
        self._available, self.seconds = 0, {"actors": 0.0, "inference": 0.0}
        for index in range(pool.size):
            self._start(index)

    def __iter__(self) -> Generator[Unroll, None, None]:
        while not self._stop.is_set():
            if self._available >= self._batch_size:
                # Before the next inference, so that it sees the weights learned from these.
                yield self._take_batch()
                continue
            if self._waiting:
                self._act()
            start, results = time.perf_counter(), self._pool.poll()
            self.seconds["actors"] += time.perf_counter() - start
            for index, result in results:
                if isinstance(result, Exception):
                    self._failures.add(f"Actor {index}", result)
                    self._start(index)
                else:
                    self._record(index, result)

    def _take_batch(self) -> Unroll:
        batch, size = unrolls.join(self._finished), self._batch_size
        self._available -= size
        rest = unrolls.columns(batch, size, size + self._available) if self._available else None
        self._finished = [] if rest is None else [rest]
        return unrolls.columns(batch, 0, size)

    def _start(self, index: int) -> None:
        self._pool.start(index, int(self._rng.integers(2**30)))

    def _act(self) -> None:
        waiting, self._waiting = self._waiting, []
        recorders = [self._recorders[index] for index in waiting]
        inputs = [(x.step.observation, x.step.mask, x.state) for x in recorders]
        joined = inputs[0] if len(inputs) == 1 else map(np.concatenate, zip(*inputs, strict=True))
        start = time.perf_counter()
        actions, parameters, state, version = self._infer_padded(*joined)
        self.seconds["inference"] += time.perf_counter() - start
        rows = len(recorders[0].state)
        for i, index in enumerate(waiting):
            its_rows = slice(i * rows, (i + 1) * rows)
            recorders[i].acted(actions[its_rows], parameters[its_rows], state[its_rows], version)
            self._pool.send(index, actions[its_rows])

    def _infer_padded(self, *inputs: np.ndarray) -> Acted:
        count, size = len(inputs[0]), self._inference_size
        if count == size:
            return self._infer(*inputs)
        batches = (np.arange(count + -count % size) % count).reshape(-1, size)
        *results, versions = zip(
            *(self._infer(*(x[rows] for x in inputs)) for rows in batches), strict=True
        )
        actions, parameters, state = map(np.concatenate, results)
        return actions, parameters, state, versions[0]

    def _record(self, index: int, step: ActorStep) -> None:
        self._waiting.append(index)
        if step.outcome is None:
            self._recorders[index] = Recorder(step, self._infer.state_size, self._length)
        elif (unroll := self._recorders[index].record(step)) is not None:
            self._finished.append(unroll)
            self._available += len(step.observation)
            self._failures.recovered(f"Actor {index}")


def in_background(
    source: Iterable[_Item], stop: threading.Event, capacity: int
) -> Generator[_Item, None, None]:
    """Iterates in a thread, at most `capacity` batches ahead. Closing this sets `stop`."""
    batches: queue.Queue[_Item | BaseException | None] = queue.Queue(capacity)

    def produce() -> None:
        try:
            for batch in source:
                batches.put(batch)
        except BaseException as error:
            batches.put(error)
        batches.put(None)

    thread = threading.Thread(target=produce, name="collector", daemon=True)
    thread.start()
    item = None
    try:
        while (item := batches.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        stop.set()
        while item is not None:
            item = batches.get()
        thread.join()
