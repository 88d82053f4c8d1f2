"""Reading an environment's spaces, and where its masks come from."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seed_dist._learners.environments import making, observations, stacking, validation
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.environments.wrappers import atari_skip, layers
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import reading, specs, stored

MASK_KEY = "action_mask"


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What a policy must know of an environment.

    Attributes:
        observation: The part of the observation space that the policy sees.
        action: The action space.
        mask_source: 'observation', 'info', 'method' for `action_masks()`, or None without masks.
        dtypes: Of the observation's fields; empty if all are to be float32.
        stacked: Whether each field starts with an axis of frames, from `--frame_stack`.
        began_before_format_3: Whether the run reads observations as it did then. A picture's axes
            are guessed from its shape, its channels share one range, and no precision is checked.
    """

    observation: specs.Spec
    action: specs.Spec
    mask_source: str | None
    dtypes: tuple[str, ...] = ()
    stacked: bool = False
    began_before_format_3: bool = False

    @functools.cached_property
    def packing(self) -> observations.Packing:
        return observations.Packing(self.observation, self.dtypes)

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        spaces = {name: stored.to_json(fields[name]) for name in ("observation", "action")}
        return fields | spaces | {"dtypes": list(self.dtypes)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "EnvSpec":
        spaces = stored.from_json(data["observation"]), stored.from_json(data["action"])
        dtypes = tuple(np.dtype(name).name for name in data["dtypes"])
        return cls(
            *spaces, data["mask_source"], dtypes, data["stacked"], data["began_before_format_3"]
        )

    def difference_from(self, saved: "EnvSpec") -> str | None:
        """Where the spaces or masks differ from those of a saved run; None if its weights suit."""
        # It may have had a stack of choices as quantities, or predate `action_masks()`.
        observation = saved.observation
        if saved.stacked:
            observation = stacking.with_choices(observation, self.observation)
        masks = saved.mask_source, self.mask_source
        if masks[0] != masks[1] and masks != (None, "method"):
            return f"its masks came from {masks[0] or 'nowhere'}, and not {masks[1] or 'nowhere'}"
        return stored.difference(observation, self.observation, "observation") or (
            stored.difference(saved.action, self.action, "action")
        )

    def as_read_by(self, saved: "EnvSpec") -> "EnvSpec":
        """With its observations as the weights of a saved run take them."""
        if self.difference_from(saved):
            return self
        spec = dataclasses.replace(self, began_before_format_3=saved.began_before_format_3)
        if self.stacked:
            return dataclasses.replace(spec, observation=saved.observation, dtypes=saved.dtypes)
        return spec

    def seen(self, observation: Any) -> Any:
        """Of a Dict observation, only the keys that the policy sees."""
        if isinstance(self.observation, specs.Dict) and isinstance(observation, Mapping):
            return {k: observation[k] for k in self.observation.keys if k in observation}
        return observation

    def mask_in(self, observation: Any) -> Any:
        """The mask that an observation holds. Of a stack, that is the newest frame's."""
        mask = observation[MASK_KEY]
        return _newest(mask) if self.stacked else mask


def _newest(frames: Any) -> Any:
    if isinstance(frames, Mapping):
        return {key: _newest(part) for key, part in frames.items()}
    return tuple(map(_newest, frames)) if isinstance(frames, tuple) else frames[-1]


def mask_method_of(env: Any) -> Callable[[], Any] | None:
    """`action_masks`, as sb3-contrib finds it: that of the outermost layer which has one."""
    return next(filter(callable, (getattr(x, "action_masks", None) for x in layers(env))), None)


def observation_spec(space: Any, wanted: tuple[str, ...]) -> specs.Spec:
    """Of a Dict, the keys that are `wanted`; by default, all but the mask."""
    if reading.space_kind(space) != "Dict":
        if wanted:
            raise RunError(f"--observation_keys needs a Dict observation, but it is {space}.")
        return reading.read_space(space, observation=True)
    names = list(map(str, space.spaces))
    if unknown := [name for name in wanted if name not in names]:
        raise RunError(f"--observation_keys names {unknown[0]!r}, but the keys are {names}.")
    wanted = wanted or tuple(name for name in names if name != MASK_KEY) or (MASK_KEY,)
    parts = {}
    for key in (key for key in space.spaces if str(key) in wanted):
        try:
            parts[key] = reading.read_space(space.spaces[key], (key,), observation=True)
        except ValueError as error:
            others = ",".join(name for name in wanted if name != str(key))
            raise RunError(f"{error} Leave it out with --observation_keys={others}.") from None
    if not parts:
        raise RunError("The Dict observation is empty.")
    return specs.Dict(tuple(parts), tuple(parts.values()))


class Probe:
    """One environment, made to read its `spec`. Some can start only once, so an actor may take it.

    Args:
        settings: How to make it.
        seed: For the reset that shows whether `info` has masks, and which fields are bytes.
    """

    def __init__(self, settings: EnvironmentSettings, seed: int = 0) -> None:
        self._env = making.make(settings)
        self._resets: dict[int | None, Any] = {}
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            try:
                space = self._env.observation_space
                observation = observation_spec(space, settings.observation_keys)
                if settings.frame_stack > 1:
                    observation, space = stacking.stacked_space(
                        space, observation, settings.frame_stack
                    )
                spec = EnvSpec(observation, reading.read_space(self._env.action_space), None)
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
        space = self._env.observation_space
        if reading.space_kind(space) == "Dict" and MASK_KEY in space.spaces:
            return "observation"
        if MASK_KEY in info:
            return "info"
        return "method" if mask_method_of(self._env) else None

    def say_if_repeats_multiply(self, repeats: int) -> None:
        """SEED RL's Atari has no skip but --num_action_repeats. Gymnasium's has its own."""
        if repeats > 1 and (skip := atari_skip(self._env)) > 1:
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
