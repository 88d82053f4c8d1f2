"""An actor: several environments, stepped with flat actions."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from seed_dist._src.actors import returned
from seed_dist._src.actors.environments import EnvSpec, FlatEnv, Probe
from seed_dist._src.actors.sources import EnvSource
from seed_dist._src.spaces import specs, values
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

    Args:
        config: What to step.
        made: A probe, whose environment serves as the first.
    """

    def __init__(self, config: ActorConfig, made: Probe | None = None) -> None:
        self._config, self._envs = config, list[FlatEnv]()
        with contextlib.ExitStack() as closing:
            for _ in range(config.num_envs):
                self._envs.append(FlatEnv(config.source, config.spec, config.layout, made))
                closing.callback(self._envs[-1].close)
            self._closing = closing.pop_all()
        self._return = self._discounted = np.zeros(config.num_envs)
        leaves = specs.leaves(config.spec.observation)
        self._observes_choices = any(type(leaf) is specs.Integers for _, leaf in leaves)

    def _checked(self, observations: np.ndarray) -> np.ndarray:
        if self._observes_choices:
            returned.check_choices(self._config.spec.observation, observations)
        return observations

    def _mask(self) -> np.ndarray:
        return np.array([env.mask for env in self._envs])

    def reset(self, seed: int | None) -> Step:
        self._return = self._discounted = np.zeros(len(self._envs))
        seeds = [None if seed is None else seed + i for i in range(len(self._envs))]
        observation = np.array(list(map(FlatEnv.reset, self._envs, seeds)))
        return Step(self._checked(observation), self._mask(), None)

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
            self._checked(last[~terminated])  # Nothing reads what follows a termination.
            observation = last.copy()
            for i in np.flatnonzero(ended).tolist():
                observation[i] = self._envs[i].reset()
            self._return, self._discounted = np.where(ended, 0, [total, discounted])
        outcome = Outcome(last, reward, terminated, truncated, total, discounted)
        return Step(self._checked(observation), self._mask(), outcome)

    def close(self) -> None:
        """Closes every environment, even if one raises."""
        self._closing.close()
