"""An actor: several environments, stepped with flat actions."""

import dataclasses
from typing import NamedTuple

import numpy as np

from seed_dist._src.actors.environments import EnvSource, EnvSpec, FlatEnv
from seed_dist._src.spaces import values
from seed_dist._src.spaces.layout import Layout


class Outcome(NamedTuple):
    """What followed an action, for each environment."""

    next_observation: np.ndarray  # The episode's own last one, if it ended.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode_return: np.ndarray  # The sum of the episode's rewards so far.
    discounted_return: np.ndarray  # Their running discounted sum, for scaling rewards.


class Step(NamedTuple):
    """What to act on next. `outcome` is None straight after the actor starts."""

    observation: np.ndarray
    mask: np.ndarray
    outcome: Outcome | None


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    source: EnvSource
    spec: EnvSpec
    layout: Layout
    num_envs: int
    discounting: float


class Actor:
    """An environment whose episode ends is reset within that step, so every step is a transition.

    Gymnasium's vector environment can do the same, but takes longer than CartPole itself.
    """

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._envs = [
            FlatEnv(config.source, config.spec, config.layout) for _ in range(config.num_envs)
        ]
        self._return = self._discounted = np.zeros(config.num_envs)

    def _mask(self) -> np.ndarray:
        return np.array([env.mask for env in self._envs])

    def reset(self, seed: int) -> Step:
        self._return = self._discounted = np.zeros(len(self._envs))
        observation = np.array([env.reset(seed + i) for i, env in enumerate(self._envs)])
        return Step(observation, self._mask(), None)

    def step(self, actions: np.ndarray) -> Step:
        spec, count = self._config.spec, len(self._envs)
        observation = last = np.empty((count, spec.observation.size), np.float32)
        reward, (terminated, truncated) = np.empty(count), np.empty((2, count), bool)
        env_actions = values.unbatch(spec.action, values.to_env(spec.action, actions))
        for i, action in enumerate(env_actions):
            last[i], reward[i], terminated[i], truncated[i] = self._envs[i].step(action)
        self._return = total = self._return + reward
        self._discounted = discounted = self._config.discounting * self._discounted + reward
        ended = terminated | truncated
        if ended.any():
            observation = last.copy()
            for i in np.flatnonzero(ended).tolist():
                observation[i] = self._envs[i].reset()
            self._return, self._discounted = np.where(ended, 0, [total, discounted])
        outcome = Outcome(last, reward, terminated, truncated, total, discounted)
        return Step(observation, self._mask(), outcome)

    def close(self) -> None:
        for env in self._envs:
            env.close()
