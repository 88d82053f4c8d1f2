"""Reading an environment's spaces, and giving every environment the same flat interface."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seed_dist._src.actors import observations, returned
from seed_dist._src.actors.sources import EnvSource
from seed_dist._src.actors.wrappers import layers
from seed_dist._src.errors import RunError
from seed_dist._src.spaces import reading, specs, stored
from seed_dist._src.spaces.layout import Layout
from seed_dist._src.spaces.masks import flat_mask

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
    """

    observation: specs.Spec
    action: specs.Spec
    mask_source: str | None
    dtypes: tuple[str, ...] = ()
    stacked: bool = False

    @functools.cached_property
    def packing(self) -> observations.Packing:
        return observations.Packing(self.observation, self.dtypes)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": stored.to_json(self.observation),
            "action": stored.to_json(self.action),
            "mask_source": self.mask_source,
            "dtypes": list(self.dtypes),
            "stacked": self.stacked,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "EnvSpec":
        spaces = stored.from_json(data["observation"]), stored.from_json(data["action"])
        dtypes = tuple(np.dtype(name).name for name in data["dtypes"])
        return cls(*spaces, data["mask_source"], dtypes, data["stacked"])

    def suits_weights_of(self, saved: "EnvSpec") -> bool:
        """Whether the spaces and masks are the same. A saved run may predate `action_masks()`."""
        if (saved.mask_source, self.mask_source) == (None, "method"):
            saved = dataclasses.replace(saved, mask_source="method")
        own, theirs = self.to_json(), saved.to_json()
        return all(own[key] == theirs[key] for key in ("observation", "action", "mask_source"))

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


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks`, as sb3-contrib finds it: that of the outermost layer which has one."""
    return next(filter(callable, (getattr(x, "action_masks", None) for x in layers(env))), None)


def _observation_spec(space: Any, wanted: tuple[str, ...]) -> specs.Spec:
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
        source: How to make it.
        seed: For the reset that shows whether `info` has masks, and which fields are bytes.
    """

    def __init__(self, source: EnvSource, seed: int = 0) -> None:
        self._env = source.make()
        self._resets: dict[int | None, Any] = {}
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            try:
                space = self._env.observation_space
                observation = _observation_spec(space, source.observation_keys)
                spec = EnvSpec(observation, reading.read_space(self._env.action_space), None)
                spec.to_json()  # Now, and not at the first checkpoint.
            except ValueError as error:
                raise RunError(str(error)) from None
            first, info = self._reset(seed)
            self.spec = dataclasses.replace(
                spec,
                mask_source=self._mask_source(info),
                dtypes=observations.dtypes_of(observation, space, first),
                stacked=source.frame_stack > 1,
            )
            on_error.pop_all()

    def _reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        try:
            self._resets[seed] = result = self._env.reset(seed=seed)
        except Exception as error:
            hint = " For a gym environment, pass --env_api=gym." if "seed" in str(error) else ""
            raise RunError(f"The environment's reset failed: {error!r}.{hint}") from None
        return returned.of_reset(result)

    def _mask_source(self, info: Mapping[str, Any]) -> str | None:
        space = self._env.observation_space
        if reading.space_kind(space) == "Dict" and MASK_KEY in space.spaces:
            return "observation"
        if MASK_KEY in info:
            return "info"
        return "method" if _mask_method(self._env) else None

    def take(self) -> tuple[Any, dict[int | None, Any]] | None:
        """The environment, and what its reset gave, by seed. None once it is taken or closed."""
        env, self._env = self._env, None
        return None if env is None else (env, self._resets)

    def close(self) -> None:
        if taken := self.take():
            taken[0].close()


class FlatEnv:
    """Observations as the rows of `spec.packing`.

    It steps the environment of `made` if that is still there, and else one of its own.

    Attributes:
        env: The environment itself.
        mask: The current mask, flat.
        info: What the last step gave.
    """

    def __init__(
        self, source: EnvSource, spec: EnvSpec, layout: Layout, made: Probe | None = None
    ) -> None:
        self.env, self._resets = (made and made.take()) or (source.make(), {})
        self._spec, self._layout, self._mask_method = spec, layout, _mask_method(self.env)
        self._picks_keys = bool(source.observation_keys) or spec.mask_source == "observation"
        self._pack, self.mask = spec.packing.pack, np.zeros(0, bool)
        self.info: Mapping[str, Any] = {}

    def _method_mask(self) -> Any:
        assert self._mask_method is not None
        mask = self._mask_method()
        with contextlib.suppress(ValueError):  # A ragged one follows the space.
            flat = np.ravel(mask)
            if flat.dtype.kind in "biuf" and (flat == 1).all() and not self._layout.logits.any():
                return None  # sb3-contrib has two entries for each bit.
            return flat if flat.size == self._layout.param_size and flat.dtype != object else mask
        return mask

    def _read_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        source = self._spec.mask_source
        if source == "method":
            field, mask = "action_masks()", self._method_mask()
        else:
            field = f"{source}[{MASK_KEY!r}]"
            mask = info.get(MASK_KEY) if source == "info" else self._spec.mask_in(observation)
        try:
            self.mask = flat_mask(self._layout, mask)
        except ValueError as error:
            raise RunError(f"The environment's {field} is not a mask for it. {error}") from None

    def _read_last_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        """An episode's last observation need not have a mask. Then it allows everything."""
        try:
            self._read_mask(observation, info)
        except Exception:
            self.mask = np.ones_like(self.mask)

    def _row(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        if MASK_KEY in info and self._spec.mask_source in (None, "method"):
            raise RunError(f"step gives info[{MASK_KEY!r}], so reset must give it too.")
        try:
            return self._pack(self._spec.seen(observation) if self._picks_keys else observation)
        except ValueError as error:
            raise RunError(f"The observation does not fit the observation_space. {error}") from None

    def reset(self, seed: int | None = None) -> np.ndarray:
        done, self._resets = self._resets, {}
        result = done[seed] if seed in done else self.env.reset(seed=seed)
        observation, info = returned.of_reset(result)
        if self._spec.mask_source:
            self._read_mask(observation, info)
        return self._row(observation, info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        observation, reward, terminated, truncated, info = returned.of_step(self.env.step(action))
        if self._spec.mask_source and not terminated:
            (self._read_last_mask if truncated else self._read_mask)(observation, info)
        self.info = info
        return self._row(observation, info), reward, terminated, truncated

    def close(self) -> None:
        self.env.close()
