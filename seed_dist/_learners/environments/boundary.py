"""The one boundary with a user's environment. What crosses it is copied and checked here.

Action repeats and frame stacks lie on this side of it, so no array of the environment's is held.
"""

import collections
import contextlib
import copy
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_dist._learners.environments import making, stacking, validation, wrappers
from seed_dist._learners.environments.env_spec import (
    MASK_KEY,
    EnvSpec,
    Probe,
    mask_method_of,
    observation_spec,
)
from seed_dist._learners.environments.precision import PrecisionCheck
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import BadEnvironment, RunError
from seed_dist._src.for_learners import Layout, masks, values

# Who steps each environment of this process, by the `id` of what is inside all its wrappers.
_STEPPED_BY: "weakref.WeakValueDictionary[int, FlatEnv]" = weakref.WeakValueDictionary()


class FlatEnv:
    """An environment whose observations are the rows of `spec.packing`.

    It takes over the environment of `probe` if that is still open, and else makes one.

    Attributes:
        env: The environment itself.
        mask: The current mask, flat.
        info: What the last step gave.
        precision: What its first observations must pass, if anything.
    """

    precision: PrecisionCheck | None = None

    def __init__(
        self,
        settings: EnvironmentSettings,
        spec: EnvSpec,
        action_layout: Layout,
        probe: Probe | None = None,
    ) -> None:
        self.env, self._resets = (probe and probe.take()) or (making.make(settings), {})
        self._identity = id(wrappers.innermost(self.env))
        if _STEPPED_BY.setdefault(self._identity, self) is not self:
            raise BadEnvironment(
                f"The environment's function gives the same {type(self.env).__name__} again, and "
                "two actors, or training and evaluation, would step it. Make a new one in each "
                "call, as `lambda: gymnasium.make(...)` does."
            )
        self._spec, self._action_layout = spec, action_layout
        self._mask_method = mask_method_of(self.env)
        self._picks_keys = (
            settings.observation_keys or spec.mask_source == "observation" or spec.stacked
        )
        self._pack, self.mask = spec.packing.pack, np.zeros(0, bool)
        self.info: Mapping[str, Any] = {}
        self._repeats, self._steps = settings.num_action_repeats, 0
        self._limit = making.unapplied_time_limit(settings)
        self._frames: collections.deque[Any] = collections.deque(maxlen=settings.frame_stack)
        if spec.stacked:
            self._frame_spec = observation_spec(
                self.env.observation_space, settings.observation_keys
            )

    def _method_mask(self) -> Any:
        assert self._mask_method is not None
        mask = self._mask_method()
        with contextlib.suppress(ValueError):  # A ragged one follows the space.
            flat = np.ravel(mask)
            if (
                flat.dtype.kind in "biuf"
                and (flat == 1).all()
                and not self._action_layout.logits.any()
            ):
                return None  # sb3-contrib has two entries for each bit.
            return (
                flat
                if flat.size == self._action_layout.param_size and flat.dtype != object
                else mask
            )
        return mask

    def _read_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        source = self._spec.mask_source
        if source == "method":
            field, mask = "action_masks()", self._method_mask()
        else:
            field = f"{source}[{MASK_KEY!r}]"
            mask = info.get(MASK_KEY) if source == "info" else observation[MASK_KEY]
        try:
            self.mask = masks.flat_mask(self._action_layout, mask)
        except ValueError as error:
            raise RunError(f"The environment's {field} is not a mask for it. {error}") from None

    def _read_last_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        """An episode's last observation need not have a mask. Then it allows everything."""
        try:
            self._read_mask(observation, info)
        except Exception:
            self.mask = np.ones_like(self.mask)

    def _row(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray:
        """An episode's first frame fills the whole stack."""
        if MASK_KEY in info and self._spec.mask_source in (None, "method"):
            raise RunError(f"step gives info[{MASK_KEY!r}], so reset must give it too.")
        seen = self._spec.seen(observation) if self._picks_keys else observation
        try:
            if self._spec.stacked:
                count = 1 if self._frames else self._frames.maxlen or 1
                self._frames.extend([copy.deepcopy(seen)] * count)
                seen = stacking.stacked(self._frame_spec, self._frames)
            row = self._pack(seen)
        except ValueError as error:
            raise RunError(f"The observation does not fit the observation_space. {error}") from None
        if self.precision and not self.precision.is_done:
            self.precision.add(seen)
        return row

    def reset(self, seed: int | None = None) -> np.ndarray:
        done, self._resets, self._steps = self._resets, {}, 0
        self._frames.clear()
        result = done[seed] if seed in done else self.env.reset(seed=seed)
        observation, info = validation.of_reset(result)
        if self._spec.mask_source:
            self._read_mask(observation, info)
        return self._row(observation, info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        """Repeats the action, unless the episode ends or the mask comes to forbid it."""
        total = 0.0
        for left in range(self._repeats - 1, -1, -1):
            result = self.env.step(copy.deepcopy(action) if left else action)
            observation, reward, terminated, truncated, info = validation.of_step(result)
            total, self._steps = total + reward, self._steps + 1
            truncated = truncated or self._steps == self._limit
            if self._spec.mask_source and not terminated:
                (self._read_last_mask if truncated else self._read_mask)(observation, info)
            if not left or terminated or truncated or self._forbids(action):
                break
        self.info = info
        return self._row(observation, info), total, terminated, truncated

    def _forbids(self, action: Any) -> bool:
        if not self._spec.mask_source:
            return False
        return not masks.allows(
            self._action_layout, self.mask, values.flatten(self._spec.action, action, float)
        )

    def close(self) -> None:
        _STEPPED_BY.pop(self._identity, None)
        self.env.close()
