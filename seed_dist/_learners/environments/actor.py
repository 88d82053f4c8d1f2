"""An actor: several environments, stepped with flat actions."""

import contextlib
import dataclasses
from typing import NamedTuple

import numpy as np

from seed_dist._learners.environments import validation
from seed_dist._learners.environments.boundary import FlatEnv
from seed_dist._learners.environments.env_spec import EnvSpec, Probe
from seed_dist._learners.environments.precision import PrecisionCheck
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._src.for_learners import Layout, specs, values


class Outcome(NamedTuple):
    """What followed an action, for each environment."""

    reward: np.ndarray  # Clipped, if the config says so.
    terminated: np.ndarray
    truncated: np.ndarray
    episode_return: np.ndarray  # The sum of the episode's rewards so far, unclipped.
    episode_length: np.ndarray  # The episode's actions so far.
    success: np.ndarray  # `info["is_success"]` at an episode's end; otherwise NaN.


class Truncations(NamedTuple):
    """The last observations of the episodes that a time limit ended, and whose they are."""

    rows: np.ndarray
    observation: np.ndarray
    mask: np.ndarray


class ActorStep(NamedTuple):
    """The observations to act on next. `outcome` is None straight after the actor starts."""

    observation: np.ndarray
    mask: np.ndarray
    outcome: Outcome | None
    truncations: Truncations | None = None


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    settings: EnvironmentSettings
    spec: EnvSpec
    action_layout: Layout
    num_envs: int
    checks_precision: bool = False


class Actor:
    """An environment whose episode ends is reset within that step, so every step is a transition.

    Gymnasium's vector environment can do the same, but takes longer than CartPole itself.

    Args:
        config: What to step.
        probe: A probe, whose environment serves as the first.
    """

    def __init__(self, config: ActorConfig, probe: Probe | None = None) -> None:
        self._config, self.envs = config, list[FlatEnv]()
        with contextlib.ExitStack() as closing:
            for _ in range(config.num_envs):
                self.envs.append(FlatEnv(config.settings, config.spec, config.action_layout, probe))
                closing.callback(self.envs[-1].close)
            self._closing = closing.pop_all()
        if config.checks_precision:
            self.envs[0].precision = PrecisionCheck(config.spec.packing)
        self._return = self._length = np.zeros(config.num_envs)
        self._no_verdicts, self._packing = np.full(config.num_envs, np.nan), config.spec.packing
        leaves = specs.leaves(config.spec.observation)
        self._observes_choices = any(type(leaf) is specs.Integers for _, leaf in leaves)

    def _checked(self, observations: np.ndarray) -> np.ndarray:
        if self._observes_choices:
            validation.check_choices(
                self._packing.numbers_spec, self._packing.numbers(observations)
            )
        return observations

    def _mask(self) -> np.ndarray:
        return np.array([env.mask for env in self.envs])

    def reset(self, seed: int | None) -> ActorStep:
        self._return = self._length = np.zeros(len(self.envs))
        seeds = [None if seed is None else seed + i for i in range(len(self.envs))]
        observation = np.array(list(map(FlatEnv.reset, self.envs, seeds)))
        return ActorStep(self._checked(observation), self._mask(), None)

    def step(self, actions: np.ndarray) -> ActorStep:
        config, count = self._config, len(self.envs)
        observation = np.empty((count, self._packing.width), self._packing.dtype)
        reward, (terminated, truncated) = np.empty(count), np.empty((2, count), bool)
        space = config.action_layout.spec
        for i, action in enumerate(values.unbatch(space, values.to_env(space, actions))):
            observation[i], reward[i], terminated[i], truncated[i] = self.envs[i].step(action)
        self._return = total = self._return + reward
        if most := config.settings.max_abs_reward:
            reward = np.clip(reward, -most, most)
        self._length = length = self._length + 1
        ended, success, truncations = terminated | truncated, self._no_verdicts, None
        if ended.any():
            rows = np.flatnonzero(truncated & ~terminated)  # Nothing reads after a termination.
            if len(rows):
                truncations = Truncations(
                    rows, self._checked(observation[rows]), self._mask()[rows]
                )
            success = success.copy()
            for i in np.flatnonzero(ended).tolist():
                success[i] = validation.success(self.envs[i].info)
                observation[i] = self.envs[i].reset()
            self._return, self._length = np.where(ended, 0, [total, length])
        outcome = Outcome(reward, terminated, truncated, total, length, success)
        return ActorStep(self._checked(observation), self._mask(), outcome, truncations)

    def close(self) -> None:
        """Closes every environment, even if one raises."""
        self._closing.close()
