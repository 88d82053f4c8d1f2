"""Stretches of experience, and batches of them, in which each observation is held once."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seed_dist._learners.environments.buffers import Steps, UnrollBuffer, aligned_empty
from seed_dist._learners.environments.observations import Observed


class Truncations(NamedTuple):
    """The episodes that a time limit ended. Each array has one row for each.

    Attributes:
        step, column: Where that episode's last step is in the unroll.
        observed: What the environment gave for its action.
        state: The policy's, after that action.
    """

    step: np.ndarray
    column: np.ndarray
    observed: Observed
    state: np.ndarray


class Unroll(NamedTuple):
    """T steps of B environments.

    Attributes:
        observed: `[T + 1, B, ...]`: what each action was chosen for, and what the next will be.
        steps: `[T, B, ...]`.
        env_id: `[B]`. The next unroll with the same id follows on from this one.
        state, last_state: The policy's, before the first step and after the last, `[B, size]`.
    """

    observed: Observed
    steps: Steps
    env_id: np.ndarray
    state: np.ndarray
    last_state: np.ndarray
    truncations: Truncations

    @property
    def acted_on(self) -> Observed:
        """`[T, B, ...]`."""
        return self.observed.at(slice(-1))


def _joined(each: Sequence[Truncations]) -> Truncations:
    flat = ((x.step, x.column, x.state, *x.observed.arrays) for x in each)
    step, column, state, *observed = map(np.concatenate, zip(*flat, strict=True))
    return Truncations(step, column, Observed.of(observed), state)


def columns(unroll: Unroll, start: int, stop: int) -> Unroll:
    """Those from `start` up to `stop`, as views."""
    cut, these = unroll.truncations, slice(start, stop)
    inside = (start <= cut.column) & (cut.column < stop)
    return Unroll(
        unroll.observed.at((slice(None), these)),
        unroll.steps.at((slice(None), these)),
        unroll.env_id[these],
        unroll.state[these],
        unroll.last_state[these],
        Truncations(
            cut.step[inside], cut.column[inside] - start, cut.observed.at(inside), cut.state[inside]
        ),
    )


class Batcher:
    """Copies unrolls side by side, into batches of `size` that own their arrays.

    Args:
        size: The unrolls of a batch.
        by_unroll: Whether the learner takes whole unrolls as its rows. Each one's observations then
            lie together in memory, so that it need not copy them again.

    Attributes:
        batches: Those that are full, oldest first.
    """

    def __init__(self, size: int, by_unroll: bool = False) -> None:
        self._size, self._by_unroll, self._filled = size, by_unroll, 0
        self._arrays: list[np.ndarray] = []
        self._by_column: list[tuple[np.ndarray, ...]] = []
        self._truncations: list[Truncations] = []
        self.batches: collections.deque[Unroll] = collections.deque()

    def _empty_like(self, x: np.ndarray) -> np.ndarray:
        if self._by_unroll:
            return aligned_empty((self._size, len(x), *x.shape[2:]), x.dtype).swapaxes(0, 1)
        return aligned_empty((len(x), self._size, *x.shape[2:]), x.dtype)

    def add(self, unroll: Unroll) -> None:
        start, width = 0, len(unroll.env_id)
        while start < width:
            stop = min(width, start + self._size - self._filled)
            self._copy(unroll if stop - start == width else columns(unroll, start, stop))
            start = stop

    def _copy(self, unroll: Unroll) -> None:
        given, cut, first = (
            (*unroll.observed.arrays, *unroll.steps),
            unroll.truncations,
            self._filled,
        )
        self._arrays = self._arrays or list(map(self._empty_like, given))
        self._filled += len(unroll.env_id)
        for array, x in zip(self._arrays, given, strict=True):
            array[:, first : self._filled] = x
        self._by_column.append((unroll.env_id, unroll.state, unroll.last_state))
        self._truncations.append(cut._replace(column=cut.column + first))
        if self._filled == self._size:
            count = len(unroll.observed.arrays)
            observed, steps = Observed.of(self._arrays[:count]), Steps(*self._arrays[count:])
            env_id, state, last_state = map(np.concatenate, zip(*self._by_column, strict=True))
            cut = _joined(self._truncations)
            self.batches.append(Unroll(observed, steps, env_id, state, last_state, cut))
            self._arrays, self._by_column, self._truncations, self._filled = [], [], [], 0


class Recorder:
    """The learner's side of one actor's buffer. It keeps the policy's state for its environments.

    The state is opaque here. It is zeros at the start of each episode.

    Args:
        buffer: Of an actor that has just started.
        state_size: The floats of state for one environment.
        first_id: The `env_id` of its first environment.
        batcher: Takes its unrolls.

    Attributes:
        step: The index in the unroll of the step to act on next.
        state: The state to act with, `[environments, state_size]`.
    """

    def __init__(
        self, buffer: UnrollBuffer, state_size: int, first_id: int, batcher: Batcher
    ) -> None:
        self._buffer, self._batcher, self.step = buffer, batcher, 0
        self._length, width = buffer.steps.reward.shape
        self._env_id = first_id + np.arange(width)
        self.state = self._first_state = np.zeros((width, state_size), np.float32)
        self._truncations = [self._truncations_of(np.zeros(0, int))]

    @property
    def observed(self) -> Observed:
        """What to act on next."""
        return self._buffer.observed_at(self.step)

    def acted(
        self, actions: np.ndarray, parameters: np.ndarray, state: np.ndarray, version: int
    ) -> None:
        steps, t = self._buffer.steps, self.step
        steps.action[t], steps.parameters[t], steps.version[t] = actions, parameters, version
        self.state = state

    def _truncations_of(self, rows: np.ndarray) -> Truncations:
        step = np.full(len(rows), self.step)
        return Truncations(step, rows, self._buffer.final.at(rows), self.state[rows])

    def record(self) -> bool:
        """Takes in what the actor wrote for the actions. True if that completes an unroll."""
        buffer, step = self._buffer, self._buffer.step_at(self.step)
        if len(rows := step.truncated.nonzero()[0]):
            self._truncations.append(self._truncations_of(rows[~step.terminated[rows]]))
        if self.state.size:
            self.state = np.where(step.ended[:, None], 0, self.state)
        self.step += 1
        if self.step < self._length:
            return False
        states, cuts = (self._first_state, self.state), _joined(self._truncations)
        self._batcher.add(Unroll(buffer.observed, buffer.steps, self._env_id, *states, cuts))
        buffer.rewind(self._length)
        self.step, self._first_state = 0, self.state
        del self._truncations[1:]
        return True
