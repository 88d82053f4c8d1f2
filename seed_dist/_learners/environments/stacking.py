"""Stacks of the latest observations, laid out as Gymnasium's `FrameStackObservation` has them."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np

from seed_dist._learners.environments import observations
from seed_dist._learners.environments.observations import Observation, Tree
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


class Stacker:
    """Keeps the latest frames of each environment. An episode's first frame fills its stack.

    Args:
        frame: The part of one observation that the policy sees.
        stack: The tree of `stacked_space`.
        count: The frames of a stack.
        num_envs: The rows of each array.

    Attributes:
        frame_tree: That of one frame.
    """

    def __init__(self, frame: specs.Spec, stack: Tree, count: int, num_envs: int) -> None:
        dtypes = {field.path: field.dtype for field in stack.fields}
        paths = [field.path for field in observations.fields_of(frame)]
        self.frame_tree = Tree(frame, [dtypes.get(path, "float32") for path in paths])
        self._history = self.frame_tree.zeros(num_envs, count)
        # For each field of the stack, the frame's field and which frames. Gymnasium makes a stack
        # of a OneOf a Tuple, with one field for each frame.
        self._sources = [
            (paths.index(x.path), slice(None))
            if x.path in paths
            else (paths.index(x.path[:-1]), x.path[-1])
            for x in stack.fields
        ]

    def _pushed(self, frames: Observation, rows: Any) -> Observation:
        each = zip(self._history, frames, strict=True)
        return tuple(np.concatenate([old[rows, 1:], new[rows, None]], 1) for old, new in each)

    def _write(self, history: Observation, stacks: Observation, rows: Any) -> None:
        for stack, (field, which) in zip(stacks, self._sources, strict=True):
            stack[rows] = history[field][:, which].reshape(len(history[field]), stack.shape[1])

    def write_last(self, frames: Observation, rows: np.ndarray, stacks: Observation) -> None:
        """Writes the stacks that these rows' episodes end with. It comes before `advance`."""
        self._write(self._pushed(frames, rows), stacks, rows)

    def advance(self, frames: Observation, is_first: np.ndarray, stacks: Observation) -> None:
        """Adds a frame for every environment, and writes their stacks."""
        self._history = self._pushed(frames, slice(None))
        for history, frame in zip(self._history, frames, strict=True):
            history[is_first] = frame[is_first, None]
        self._write(self._history, stacks, slice(None))
