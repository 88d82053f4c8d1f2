"""Stacks of the latest observations, laid out as Gymnasium's `FrameStackObservation` has them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from seed_dist._learners.environments import observations
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import reading, specs


def stacked_space(space: Any, frame: specs.Spec, count: int) -> tuple[specs.Spec, Any]:
    """The spec and the space of `count` observations, of which the policy sees the part `frame`."""
    if not isinstance(space, gymnasium.Space):
        raise RunError(
            "--frame_stack needs Gymnasium's spaces. For old gym, stack frames with a wrapper of "
            "--env_wrappers."
        )
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(frame, specs.Dict):
        seen: Any = [(key, space.spaces[key]) for key in frame.keys]  # type: ignore[index]
        space = gymnasium.spaces.Dict(seen)
    space = gymnasium.vector.utils.batch_space(space, count)
    return with_choices(reading.read_space(space, observation=True), frame), space


def with_choices(stack: specs.Spec, like: specs.Spec) -> specs.Spec:
    """The stack's spec, with choices where `like` has them. Gymnasium makes them a Box."""
    if isinstance(stack, specs.Floats) and type(like) is specs.Integers:
        low, high = (x.reshape(stack.shape) for x in (stack.low, stack.high))
        return specs.integers(stack.shape, like.dtype, low, high - low + 1)
    if isinstance(stack, specs.Composite) and type(like) is type(stack):
        others = dict(zip(like.keys, like.parts, strict=True))
        parts = (with_choices(x, others.get(key, x)) for key, x, _ in specs.slots(stack))
        return dataclasses.replace(stack, parts=tuple(parts))
    return stack


def stacked(frame: specs.Spec, frames: Sequence[Any]) -> Any:
    """One observation from several of the spec `frame`, oldest first."""
    by_field = zip(*(observations.field_values(frame, x) for x in frames), strict=True)
    each = zip(observations.fields_of(frame), by_field, strict=True)
    stacks = (x if isinstance(field.spec, specs.OneOf) else np.array(x) for field, x in each)
    return observations.nested(frame, stacks)
