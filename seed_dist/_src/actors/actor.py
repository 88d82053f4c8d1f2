"""An actor: a vector environment, stepped with flat actions."""

import dataclasses
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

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
    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._flat_envs = [
            FlatEnv(config.source, config.spec, config.layout) for _ in range(config.num_envs)
        ]
        # By default Gymnasium resets on the step after an episode ends, and that step is no
        # transition. Resetting on the same step leaves none to filter out.
        self._envs = SyncVectorEnv(
            [lambda env=env: env for env in self._flat_envs],
            copy=False,
            autoreset_mode=AutoresetMode.SAME_STEP,
        )
        self._no_mask = np.zeros((config.num_envs, 0), bool)
        self._return = self._discounted = np.zeros(config.num_envs)

    def _mask(self) -> np.ndarray:
        if self._config.spec.mask_source is None:
            return self._no_mask
        return np.array([env.mask for env in self._flat_envs])

    def reset(self, seed: int) -> Step:
        self._return = self._discounted = np.zeros(self._config.num_envs)
        return Step(self._envs.reset(seed=seed)[0].copy(), self._mask(), None)

    def step(self, actions: np.ndarray) -> Step:
        env_actions = values.to_env(self._config.spec.action, actions)
        observation, reward, terminated, truncated, info = self._envs.step(env_actions)
        observation = last = observation.copy()
        self._return = total = self._return + reward
        self._discounted = discounted = self._config.discounting * self._discounted + reward
        if info:
            ended, last = info["_final_obs"], observation.copy()
            last[ended] = np.stack(info["final_obs"][ended])
            self._return, self._discounted = (
                np.where(ended, 0, total),
                np.where(ended, 0, discounted),
            )
        outcome = Outcome(last, reward, terminated, truncated, total, discounted)
        return Step(observation, self._mask(), outcome)

    def close(self) -> None:
        self._envs.close()
