"""Making one environment, or one vector, to read its spaces and where its masks come from."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from seed_dist._learners.environments import (
    action_masks,
    making,
    observations,
    stacking,
    validation,
    wrappers,
)
from seed_dist._learners.environments.env_spec import MASK_KEY, EnvSpec, observation_spec
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import reading


class Probe:
    """Some environments can start only once, so an actor may take this one.

    Args:
        settings: How to make it.
        seed: For the reset that shows whether `info` has masks, and which fields are bytes.
        width: How many environments `--vector_env` makes.

    Attributes:
        spec: What it has read.
        width: How many environments a vector has; None for a single one.
    """

    def __init__(self, settings: EnvironmentSettings, seed: int = 0, width: int = 1) -> None:
        self._env = making.make(settings, width)
        self._resets: dict[int | None, Any] = {}
        self.width = int(self._env.num_envs) if wrappers.is_vector(self._env) else None
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            try:
                space, action_space = wrappers.single_spaces(self._env)
                observation = observation_spec(space, settings.observation_keys)
                if settings.frame_stack > 1:
                    observation, space = stacking.stacked_space(
                        space, observation, settings.frame_stack
                    )
                spec = EnvSpec(observation, reading.read_space(action_space), None)
                spec.to_json()  # Now, and not at the first checkpoint.
            except ValueError as error:
                raise RunError(str(error)) from None
            first, info = self._reset(seed)
            self.spec = dataclasses.replace(
                spec,
                mask_source=self._mask_source(info),
                dtypes=observations.dtypes_of(observation, space, first),
                stacked=settings.frame_stack > 1,
            )
            on_error.pop_all()

    def _reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        try:
            self._resets[seed] = result = self._env.reset(seed=seed)
        except Exception as error:
            hint = " For a gym environment, pass --env_api=gym." if "seed" in str(error) else ""
            raise RunError(f"The environment's reset failed: {error!r}.{hint}") from None
        return validation.of_reset(result)

    def _mask_source(self, info: Mapping[str, Any]) -> str | None:
        space, _ = wrappers.single_spaces(self._env)
        if reading.space_kind(space) == "Dict" and MASK_KEY in space.spaces:
            return "observation"
        if MASK_KEY in info:
            return "info"
        return "method" if action_masks.method_of(self._env) else None

    def say_if_repeats_multiply(self, repeats: int) -> None:
        """SEED RL's Atari has no skip but --num_action_repeats. Gymnasium's has its own."""
        if repeats > 1 and (skip := wrappers.atari_skip(self._env)) > 1:
            logging.getLogger("seed_dist").warning(
                "The environment holds each action for %d frames by itself, so with "
                "--num_action_repeats=%d one lasts %d. Leave the flag out for %d.",
                *(skip, repeats, skip * repeats, skip),
            )

    def take(self) -> tuple[Any, dict[int | None, Any]] | None:
        """The environment, and what its reset gave, by seed. None once it is taken or closed."""
        env, self._env = self._env, None
        return None if env is None else (env, self._resets)

    def close(self) -> None:
        if taken := self.take():
            taken[0].close()
