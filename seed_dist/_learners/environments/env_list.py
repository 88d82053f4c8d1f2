"""A list of single environments, as one batch."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seed_dist._learners.environments import making, validation
from seed_dist._learners.environments.boundary import Environments, OpenEnv
from seed_dist._learners.environments.buffers import ActorConfig, Steps
from seed_dist._learners.environments.observations import Observed, Tree
from seed_dist._src.for_learners import masks, values


class _Single:
    """One environment, with its action repeats and any time limit that it lacks.

    Attributes:
        mask: The current one, flat; None without masks.
    """

    def __init__(self, opened: OpenEnv, config: ActorConfig) -> None:
        self._opened, self._masks, self._layout = opened, opened.masks, config.action_layout
        self._repeats, self._steps = config.settings.num_action_repeats, 0
        self._limit = making.unapplied_time_limit(config.settings)
        self.mask: Any = None

    def reset(self, seed: int | None = None) -> Any:
        (observation, info), self._steps = self._opened.reset(seed), 0
        if self._masks.source:
            self.mask = self._masks.of_one(observation, info)
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        """Repeats the action, unless the episode ends or the mask comes to forbid it."""
        total, reader = 0.0, self._masks
        for left in range(self._repeats - 1, -1, -1):
            result = self._opened.env.step(copy.deepcopy(action) if left else action)
            observation, reward, terminated, truncated, info = validation.of_step(result)
            total, self._steps = total + reward, self._steps + 1
            truncated = truncated or self._steps == self._limit
            if reader.source and truncated and not terminated:
                self.mask = reader.or_everything(reader.of_one, observation, info)
            elif reader.source and not terminated:
                self.mask = reader.of_one(observation, info)
            if not left or terminated or truncated or self._forbids(action):
                break
        if info:
            reader.check_info(info)
        return observation, total, terminated, truncated, info

    def _forbids(self, action: Any) -> bool:
        return self.mask is not None and not masks.allows(
            self._layout, self.mask, values.flatten(self._layout.spec, action, float)
        )


class EnvList(Environments):
    """An environment whose episode ends is reset within that step, so every step is a transition.

    Gymnasium's `SyncVectorEnv` can do the same, but takes longer than CartPole itself.
    """

    def __init__(self, config: ActorConfig, tree: Tree, opened: Sequence[OpenEnv]) -> None:
        super().__init__(config, tree)
        self._envs = [_Single(each, config) for each in opened]

    def _write(self, observed: Observed, row: int, observation: Any) -> None:
        for i, field in enumerate(self._arrays(observation, (), row == 0)):
            observed.observation[i][row] = field
        if (mask := self._envs[row].mask) is not None:
            observed.mask[row] = mask

    def reset(self, seed: int | None, first: Observed) -> None:
        for row, env in enumerate(self._envs):
            self._write(first, row, env.reset(None if seed is None else seed + row))

    def step(self, actions: Any, step: Steps, following: Observed, final: Observed) -> np.ndarray:
        step.is_transition[:], step.terminated[:], step.truncated[:] = True, False, False
        for row, action in enumerate(values.unbatch(self._config.action_layout.spec, actions)):
            env = self._envs[row]
            observation, step.reward[row], terminated, truncated, info = env.step(action)
            if terminated or truncated:
                step.terminated[row], step.truncated[row] = terminated, truncated
                if not terminated:
                    self._write(final, row, observation)
                keys = self._config.info_keys
                step.info[row] = [validation.episode_figure(key, info.get(key)) for key in keys]
                observation = env.reset()
            self._write(following, row, observation)
        return step.reward
