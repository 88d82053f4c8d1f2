"""Stretches of experience, in which each observation is held once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_dist._learners.environments.actor import ActorStep


class Bootstraps(NamedTuple):
    """Bootstrap observations, for truncated steps and the unroll's last step.

    A step at which the episode terminated has none. Each array has one row for each.

    Attributes:
        step, column: Where that step is in the unroll.
        observation, mask: What the environment gave for its action.
        state: The policy's, after that action.
    """

    step: np.ndarray
    column: np.ndarray
    observation: np.ndarray
    mask: np.ndarray
    state: np.ndarray


class Unroll(NamedTuple):
    """T steps of B environments.

    Attributes:
        steps: Arrays `[T, B, ...]`.
        state: The policy's before the first step, `[B, state_size]`.
    """

    steps: "Transitions"
    state: np.ndarray
    bootstraps: Bootstraps


class Transitions(NamedTuple):
    """The fields from `reward` on are those of `Outcome`."""

    observation: np.ndarray
    mask: np.ndarray
    action: np.ndarray
    parameters: np.ndarray
    version: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode_return: np.ndarray
    episode_length: np.ndarray
    success: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


def _concatenated(groups: Sequence[Any], axis: int = 0) -> Any:
    return type(groups[0])(*(np.concatenate(x, axis) for x in zip(*groups, strict=True)))


def join(unrolls: Sequence[Unroll]) -> Unroll:
    """Side by side."""
    if len(unrolls) == 1:
        return unrolls[0]
    steps, states, bootstraps = zip(*unrolls, strict=True)
    firsts = np.cumsum([0, *map(len, states[:-1])])
    moved = [
        x._replace(column=x.column + first) for x, first in zip(bootstraps, firsts, strict=True)
    ]
    return Unroll(_concatenated(steps, 1), np.concatenate(states), _concatenated(moved))


def columns(unroll: Unroll, start: int, stop: int) -> Unroll:
    """Those from `start` up to `stop`."""
    if (start, stop) == (0, len(unroll.state)):
        return unroll
    inside = (start <= unroll.bootstraps.column) & (unroll.bootstraps.column < stop)
    bootstraps = Bootstraps(*(x[inside] for x in unroll.bootstraps))
    return Unroll(
        Transitions(*(x[:, start:stop] for x in unroll.steps)),
        unroll.state[start:stop],
        bootstraps._replace(column=bootstraps.column - start),
    )


class Recorder:
    """Builds the unrolls of one actor, and keeps the policy's state for its environments.

    The state is opaque here. It is zeros at the start of each episode.

    Args:
        first: What the actor gave when it started.
        state_size: The floats of state for one environment.
        length: The steps of an unroll.

    Attributes:
        step: What to act on next.
        state: The state to act with, `[environments, state_size]`.
    """

    def __init__(self, first: ActorStep, state_size: int, length: int) -> None:
        self.step, self._length = first, length
        self.state = self._first_state = np.zeros((len(first.mask), state_size), np.float32)
        self._rows: list[tuple[Any, ...]] = []
        self._bootstraps: list[Bootstraps] = []

    def acted(
        self, actions: np.ndarray, parameters: np.ndarray, state: np.ndarray, version: int
    ) -> None:
        self._acted = self.step.observation, self.step.mask, actions, parameters, version
        self.state = state

    def _add_bootstraps(self, rows: np.ndarray, observation: np.ndarray, mask: np.ndarray) -> None:
        step = np.full(len(rows), len(self._rows) - 1)
        self._bootstraps.append(Bootstraps(step, rows, observation, mask, self.state[rows]))

    def record(self, step: ActorStep) -> Unroll | None:
        """Takes what followed the actions, and gives the unroll if that completes one."""
        assert step.outcome is not None
        self.step, outcome = step, step.outcome
        self._rows.append(self._acted + outcome)
        if step.truncations is not None:
            self._add_bootstraps(*step.truncations)
        if self.state.size:
            self.state = np.where((outcome.terminated | outcome.truncated)[:, None], 0, self.state)
        if len(self._rows) < self._length:
            return None
        going = np.flatnonzero(~(outcome.terminated | outcome.truncated))
        self._add_bootstraps(going, step.observation[going], step.mask[going])
        steps = Transitions(*map(np.array, zip(*self._rows, strict=True)))
        steps = steps._replace(version=np.broadcast_to(steps.version[:, None], steps.reward.shape))
        unroll = Unroll(steps, self._first_state, _concatenated(self._bootstraps))
        self._rows, self._bootstraps, self._first_state = [], [], self.state
        return unroll
