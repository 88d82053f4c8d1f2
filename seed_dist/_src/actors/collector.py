"""Central inference for a pool of actors, and the unrolls that come of it."""

import logging
import queue
import threading
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from seed_dist._src.actors.actor import Step
from seed_dist._src.actors.pools import Pool
from seed_dist._src.errors import BadEnvironment, RunError

_LOG = logging.getLogger("seed_dist")

# From observations and masks to actions, their masked parameters, and the policy's version.
InferFn = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, int]]


class Unroll(NamedTuple):
    """Arrays `[T, B, ...]`. The fields from `next_observation` on are those of `Outcome`."""

    observation: np.ndarray
    mask: np.ndarray
    action: np.ndarray
    parameters: np.ndarray
    version: np.ndarray
    next_observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode_return: np.ndarray
    discounted_return: np.ndarray


Batches = Generator[Unroll, None, None]


def join(unrolls: list[Unroll]) -> Unroll:
    if len(unrolls) == 1:
        return unrolls[0]
    return Unroll(*(np.concatenate(field, 1) for field in zip(*unrolls, strict=True)))


class Collector:
    """Iterates over batches of `batch_size` unrolls, until `stop` is set.

    Inference serves whichever actors are ready, padded to one size so that it compiles once.
    An actor that fails is replaced, and its partial unroll dropped.
    """

    def __init__(
        self,
        pool: Pool,
        infer: InferFn,
        rng: np.random.Generator,
        stop: threading.Event,
        *,
        unroll_length: int,
        batch_size: int,
        inference_batch_size: int,
        max_failures: int,
    ) -> None:
        self._pool, self._infer, self._rng, self._stop = pool, infer, rng, stop
        self._length, self._batch_size = unroll_length, batch_size
        self._inference_size, self._max_failures = inference_batch_size, max_failures
        self._waiting: list[tuple[int, Step]] = []
        self._acted: dict[int, tuple] = {}
        self._partial: list[list[tuple]] = [[] for _ in range(pool.size)]
        self._failures = [0] * pool.size  # Since each actor's last whole unroll.
        self._whole: list[Unroll] = []
        self._available = 0
        for index in range(pool.size):
            self._start(index)

    def __iter__(self) -> Batches:
        while not self._stop.is_set():
            if self._available >= self._batch_size:
                # Before the next inference, so that it sees the weights learned from these.
                yield self._take_batch()
                continue
            if self._waiting:
                self._act()
            for index, result in self._pool.poll():
                if isinstance(result, Exception):
                    self._replace(index, result)
                else:
                    self._record(index, result)

    def _take_batch(self) -> Unroll:
        batch, size = join(self._whole), self._batch_size
        self._available -= size
        self._whole = [Unroll(*(x[:, size:] for x in batch))] if self._available else []
        return Unroll(*(x[:, :size] for x in batch))

    def _start(self, index: int) -> None:
        self._partial[index] = []
        self._pool.start(index, int(self._rng.integers(2**30)))

    def _replace(self, index: int, error: Exception) -> None:
        if isinstance(error, BadEnvironment):
            raise error
        self._failures[index] += 1
        cause = f"{type(error).__name__}: {error}"
        if self._failures[index] >= self._max_failures:
            raise RunError(
                f"Actor {index} failed {self._failures[index]} times in a row. {cause}"
            ) from error
        _LOG.warning("Replacing actor %d, and dropping its partial unroll. %s", index, cause)
        self._start(index)

    def _act(self) -> None:
        waiting, self._waiting = self._waiting, []
        observation, mask, _ = waiting[0][1]
        rows = len(observation)
        if len(waiting) > 1:
            observation = np.concatenate([step.observation for _, step in waiting])
            mask = np.concatenate([step.mask for _, step in waiting])
        actions, parameters, version = self._infer_padded(observation, mask)
        for i, (index, step) in enumerate(waiting):
            own = slice(i * rows, (i + 1) * rows)
            self._acted[index] = step.observation, step.mask, actions[own], parameters[own], version
            self._pool.send(index, actions[own])

    def _infer_padded(
        self, observation: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int]:
        count, size = len(observation), self._inference_size
        if count == size:
            return self._infer(observation, mask)
        batches = (np.arange(count + -count % size) % count).reshape(-1, size)
        actions, parameters, versions = zip(
            *(self._infer(observation[rows], mask[rows]) for rows in batches), strict=True
        )
        return np.concatenate(actions), np.concatenate(parameters), versions[0]

    def _record(self, index: int, step: Step) -> None:
        self._waiting.append((index, step))
        if step.outcome is None:
            return
        partial = self._partial[index]
        partial.append(self._acted.pop(index) + step.outcome)
        if len(partial) == self._length:
            unroll = Unroll(*map(np.array, zip(*partial, strict=True)))
            versions = np.broadcast_to(unroll.version[:, None], unroll.reward.shape)
            self._whole.append(unroll._replace(version=versions))
            self._available += len(step.observation)
            self._partial[index], self._failures[index] = [], 0


def in_background(collector: Collector, stop: threading.Event, capacity: int) -> Batches:
    """Collects in a thread, at most `capacity` batches ahead. Closing this sets `stop`."""
    batches: queue.Queue[Unroll | BaseException | None] = queue.Queue(capacity)

    def produce() -> None:
        try:
            for unroll in collector:
                batches.put(unroll)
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
