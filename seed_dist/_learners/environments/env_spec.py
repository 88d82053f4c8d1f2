"""What a policy must know of an environment: its spaces, and where its masks come from."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import optree

from seed_dist._learners.environments import observations, stacking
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
    def tree(self) -> observations.Tree:
        return observations.Tree(self.observation, self.dtypes)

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
        spec = dataclasses.replace(self, began_before_format_3=saved.began_before_format_3)
        if self.stacked and not self.difference_from(saved):
            return dataclasses.replace(spec, observation=saved.observation, dtypes=saved.dtypes)
        return spec

    def without_bounds(self) -> "EnvSpec":
        """For comparing spaces whose Boxes may have other bounds."""
        spaces = {"observation": _unbounded(self.observation), "action": _unbounded(self.action)}
        return dataclasses.replace(self, **spaces)  # type: ignore[arg-type]

    def seen(self, observation: Any) -> Any:
        """Of a Dict observation, only the keys that the policy sees."""
        if isinstance(self.observation, specs.Dict) and isinstance(observation, Mapping):
            return {k: observation[k] for k in self.observation.keys if k in observation}
        return observation

    def mask_in(self, observation: Any, batch_axes: int = 0) -> Any:
        """The mask that an observation holds. Of a stack, that is the newest frame's."""
        mask = observation[MASK_KEY]
        if not self.stacked:
            return mask
        return optree.tree_map(
            lambda x: np.take(x, -1, batch_axes), mask, is_leaf=lambda x: isinstance(x, list)
        )


def _unbounded(spec: specs.Spec) -> specs.Spec:
    if isinstance(spec, specs.Composite):
        return dataclasses.replace(spec, parts=tuple(map(_unbounded, spec.parts)))
    if isinstance(spec, specs.Floats):
        return specs.floats(spec.shape, spec.dtype, -np.inf, np.inf)
    return spec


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
