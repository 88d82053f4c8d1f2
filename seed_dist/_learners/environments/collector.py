"""Central inference for a pool of actors, and the unrolls that come of it."""

import itertools
import logging
import queue
import threading
import time
import traceback
from collections.abc import Generator, Iterable
from typing import Protocol, TypeVar

import numpy as np

from seed_dist._learners import credentials
from seed_dist._learners.environments.buffers import UnrollBuffer, aligned_empty
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.environments.pools import Pool
from seed_dist._learners.environments.unrolls import Batcher, Recorder, Unroll
from seed_dist._learners.errors import BadEnvironment, RunError

_LOG = logging.getLogger("seed_dist")

# Actions, their masked parameters, the states after them, and the policy's version.
Acted = tuple[np.ndarray, np.ndarray, np.ndarray, int]
_Item = TypeVar("_Item")


class Acting(Protocol):
    """A policy that keeps `state_size` floats for each environment."""

    state_size: int

    def __call__(self, observed: Observed, state: np.ndarray) -> Acted: ...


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
    """Iterates over the batches that `batcher` makes, until `stop` is set.

    Actors wait until enough of them are ready to fill an inference call, while the others step.
    Calls are padded to that one size, so that they compile once. An actor that fails is replaced,
    and its partial unroll and its states are dropped.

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
        batcher: Batcher,
        inference_batch_size: int,
        failures: Failures,
    ) -> None:
        self._pool, self._infer, self._rng, self._stop = pool, infer, rng, stop
        self._batcher, self._failures, self._width = batcher, failures, pool.config.num_envs
        self._inference_size = inference_batch_size
        self._inputs: list[np.ndarray] = []  # Where the rows of several actors are joined.
        self._recorders: dict[int, Recorder] = {}  # Of the actors that have started.
        self._waiting: dict[int, Recorder] = {}
        self._first_ids = itertools.count(step=self._width)
        self.seconds = {"actors": 0.0, "inference": 0.0}
        for index in range(pool.size):
            self._start(index)

    def __iter__(self) -> Generator[Unroll, None, None]:
        is_overdue = False
        while not self._stop.is_set():
            if self._batcher.batches:
                # Before the next inference, so that it sees the weights learned from these.
                yield self._batcher.batches.popleft()
                continue
            count, start = len(self._waiting), time.perf_counter()
            is_full = count * self._width >= self._inference_size or count == len(self._recorders)
            if count and (is_full or is_overdue):
                self._act()
            acted, results = time.perf_counter(), self._pool.poll()
            self.seconds["inference"] += acted - start
            self.seconds["actors"] += time.perf_counter() - acted
            is_overdue = not results
            for index, result in results:
                if isinstance(result, Exception):
                    self._failures.add(f"Actor {index}", result)
                    self._start(index)
                else:
                    self._record(index, result)

    def _start(self, index: int) -> None:
        self._recorders.pop(index, None)
        self._waiting.pop(index, None)
        self._pool.start(index, int(self._rng.integers(2**30)))

    def _record(self, index: int, buffer: UnrollBuffer) -> None:
        if index not in self._recorders:
            size, first_id = self._infer.state_size, next(self._first_ids)
            self._recorders[index] = Recorder(buffer, size, first_id, self._batcher)
        elif self._recorders[index].record():
            self._failures.recovered(f"Actor {index}")
        self._waiting[index] = self._recorders[index]

    def _act(self) -> None:
        waiting, self._waiting, width = self._waiting, {}, self._width
        if len(waiting) == 1 and width == self._inference_size:
            ((index, recorder),) = waiting.items()
            recorder.acted(*self._infer(recorder.observed, recorder.state))
            self._pool.send(index, recorder.step)
            return
        *results, version = self._infer_joined(list(waiting.values()))
        for i, (index, recorder) in enumerate(waiting.items()):
            actions, parameters, state = (x[i * width : (i + 1) * width] for x in results)
            recorder.acted(actions, parameters, state, version)
            self._pool.send(index, recorder.step)

    def _infer_joined(self, recorders: list[Recorder]) -> Acted:
        each = [(*recorder.observed.arrays, recorder.state) for recorder in recorders]
        count, size = len(recorders) * self._width, self._inference_size
        if not self._inputs:
            most = self._pool.size * self._width
            self._inputs = [
                aligned_empty((most + -most % size, x.shape[1]), x.dtype) for x in each[0]
            ]
            for joined, first in zip(self._inputs, each[0], strict=True):
                joined[:] = first[0]  # Any real row will do as padding.
        for joined, parts in zip(self._inputs, zip(*each, strict=True), strict=True):
            np.concatenate(parts, out=joined[:count])
        calls = ([x[start : start + size] for x in self._inputs] for start in range(0, count, size))
        acted = [self._infer(Observed.of(arrays), state) for *arrays, state in calls]
        if len(acted) == 1:
            return acted[0]
        actions, parameters, state, versions = zip(*acted, strict=True)
        return (
            np.concatenate(actions),
            np.concatenate(parameters),
            np.concatenate(state),
            versions[0],
        )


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
