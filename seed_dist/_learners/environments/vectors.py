"""A Gymnasium `VectorEnv` as one batch, in any of its autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import optree
from gymnasium.vector import AutoresetMode

from seed_dist._learners.environments import validation, wrappers
from seed_dist._learners.environments.boundary import Environments, OpenEnv
from seed_dist._learners.environments.buffers import ActorConfig, Steps
from seed_dist._learners.environments.observations import Observed, Tree
from seed_dist._learners.environments.simulators import UNCLIPPED_KEY
from seed_dist._learners.errors import BadEnvironment

Info = Mapping[str, Any]


def _autoreset_mode(env: Any) -> AutoresetMode:
    """An attribute comes first, since instances with other modes may share one `metadata`."""
    attributes = (getattr(layer, "autoreset_mode", None) for layer in wrappers.layers(env))
    mode = next(filter(None, attributes), None) or env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    except ValueError:
        raise BadEnvironment(
            f"The vector's autoreset_mode is {mode!r}. Use one of gymnasium.vector.AutoresetMode."
        ) from None


class Vector(Environments):
    """Works on whole arrays, but where the vector gives Python objects, one for each row."""

    def __init__(self, config: ActorConfig, tree: Tree, opened: OpenEnv) -> None:
        super().__init__(config, tree)
        self._opened, self._masks, self._width = opened, opened.masks, config.num_envs
        if opened.env.num_envs != self._width:
            raise BadEnvironment(
                f"The function gave a vector of {self._width} environments, and then one of "
                f"{opened.env.num_envs}. Each must have the same width."
            )
        self._mode = _autoreset_mode(opened.env)
        self.resets_late = self._mode is AutoresetMode.NEXT_STEP
        self._all_rows = np.arange(self._width)
        self._resetting = np.zeros(self._width, bool)  # Where the next step is no transition.

    def _write(self, observed: Observed, observation: Any, rows: Any = slice(None)) -> None:
        fields = self._arrays(observation, (self._width,), isinstance(rows, slice))
        for array, field in zip(observed.observation, fields, strict=True):
            array[rows] = field[rows]

    def _write_masks(self, observed: Observed, observation: Any, info: Info, rows: Any) -> None:
        if self._masks.source and len(rows):
            observed.mask[rows] = self._masks.of_rows(observation, info, rows, self._width)

    def reset(self, seed: int | None, first: Observed) -> None:
        observation, info = self._opened.reset(seed)
        self._resetting[:] = False
        self._write(first, observation)
        self._write_masks(first, observation, info, self._all_rows)

    def step(self, actions: Any, step: Steps, following: Observed, final: Observed) -> np.ndarray:
        result = validation.of_vector_step(self._opened.env.step(actions), self._width)
        observation, reward, terminated, truncated, info = result
        self._masks.check_info(info)
        is_transition = np.logical_not(self._resetting, out=step.is_transition)
        step.reward[:] = np.where(is_transition, reward, 0)
        np.logical_and(terminated, is_transition, out=step.terminated)
        np.logical_and(truncated, is_transition, out=step.truncated)
        reported = step.reward
        if UNCLIPPED_KEY in info:
            reported = np.where(is_transition, info[UNCLIPPED_KEY], 0)

        ended, has_restarted = step.ends_episode, self._mode is AutoresetMode.SAME_STEP
        self._write(following, observation)
        if self._masks.source:
            playing = self._all_rows if has_restarted else np.flatnonzero(~ended)
            self._write_masks(following, observation, info, playing)
        if len(rows := np.flatnonzero(ended)):
            last_info = info.get("final_info", info) if has_restarted else info
            for i, key in enumerate(self._config.info_keys):
                step.info[rows, i] = validation.episode_figures(key, last_info, rows)
            if len(cut := rows[~step.terminated[rows]]):
                write = self._write_final_obs if has_restarted else self._write_last
                write(final, observation, info, cut)
            if self._mode is AutoresetMode.DISABLED:
                self._restart(ended, following)
        if self.resets_late:
            self._resetting = ended
        return reported

    def _write_last(self, final: Observed, observation: Any, info: Info, rows: np.ndarray) -> None:
        """The last observations, where they come with the flags."""
        self._write(final, observation, rows)
        self._write_last_masks(final, observation, info, rows)

    def _write_last_masks(self, final: Observed, observation: Any, info: Info, rows: Any) -> None:
        if masks := self._masks.source and self._masks:
            arguments = observation, info, rows, self._width
            final.mask[rows] = masks.or_everything(masks.of_rows, *arguments)

    def _write_final_obs(self, final: Observed, _: Any, info: Info, rows: np.ndarray) -> None:
        """The last observations under SAME_STEP: an object for each row, or a batch."""
        last, source = info.get("final_obs"), self._masks.source
        if last is None:
            raise BadEnvironment(
                "The vector resets within the step that ends an episode, so it must give that "
                "episode's last observation as info['final_obs'] when it truncates one."
            )
        if isinstance(last, list) or getattr(last, "dtype", None) == np.dtype(object):
            for row in rows:
                fields = self._arrays(last[row], (), False)
                for array, field in zip(final.observation, fields, strict=True):
                    array[row] = field
                if source == "observation":
                    final.mask[row] = self._masks.or_everything(self._masks.of_one, last[row], {})
        else:
            # The other rows may hold anything.
            indices = np.where(np.isin(self._all_rows, rows), self._all_rows, rows[0])
            last = optree.tree_map(lambda x: np.asarray(x)[indices], last)
            self._write(final, last, rows)
            if source == "observation":
                self._write_last_masks(final, last, {}, rows)
        if source == "info":
            self._write_last_masks(final, None, info.get("final_info", {}), rows)
        elif source == "method":  # It speaks of the new episode by now.
            final.mask[rows] = True

    def _restart(self, ended: np.ndarray, following: Observed) -> None:
        result = self._opened.env.reset(options={"reset_mask": ended.copy()})
        (observation, info), rows = validation.of_reset(result), np.flatnonzero(ended)
        self._write(following, observation, rows)
        self._write_masks(following, observation, info, rows)
