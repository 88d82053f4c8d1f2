"""The arrays of one actor's unroll, which the actor and the learner both write in place."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.environments.validation import SUCCESS_KEY
from seed_dist._src.for_learners import Layout

_ALIGNMENT = 64  # TensorFlow reads an array in place only if it starts at a multiple of this.
_KEPT_VIEWS = 2**12


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    """What one actor steps, and the shapes of what it writes.

    Attributes:
        action_layout, action_dtype: Those of the policy's flat actions.
        num_envs: The actor's own.
        info_keys: What to keep of an episode's last info. The first is always `is_success`.
        checks_precision: Whether to refuse an observation whose changes float32 loses.
    """

    settings: EnvironmentSettings
    spec: EnvSpec
    action_layout: Layout
    action_dtype: str
    num_envs: int
    unroll_length: int = 1
    info_keys: tuple[str, ...] = (SUCCESS_KEY,)
    checks_precision: bool = False


class Steps(NamedTuple):
    """Arrays `[T, environments, ...]`. The learner writes the first three, and the actor the rest.

    Attributes:
        action, parameters: The flat action, and the masked parameters that it was drawn from.
        version: How many updates the weights that chose it had had.
        reward: Clipped, if the settings say so.
        is_transition: False where a vector spent the step on a reset, and ignored its action. Such
            a step has no reward, ends no episode, and repeats the observation before it.
        episode_return, episode_length: The episode's unclipped rewards and its actions, so far.
        info: Where an episode ends, the figure of each of the config's `info_keys`, or NaN.
    """

    action: np.ndarray
    parameters: np.ndarray
    version: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    is_transition: np.ndarray
    episode_return: np.ndarray
    episode_length: np.ndarray
    info: np.ndarray

    @property
    def ends_episode(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def ended(self) -> np.ndarray:
        """Where the next step does not follow on, so that no memory and no trace crosses."""
        return self.ends_episode | ~self.is_transition

    @property
    def outcomes(self) -> tuple[np.ndarray, ...]:
        """The arrays that the actor writes."""
        return self[3:]

    def at(self, index: Any) -> "Steps":
        return Steps(*[x[index] for x in self])


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As `np.empty`, for an array that TensorFlow can read with no copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _private_memory(size: int) -> np.ndarray:
    return aligned_empty((size,), np.uint8)


class UnrollBuffer:
    """The action of step t is chosen for `observed[t]`, and leads to `observed[t + 1]`.

    Args:
        config: The actor's.
        memory: Gives so many bytes to hold the arrays, which another process may share.

    Attributes:
        observed: `[T + 1, environments, ...]`. After an episode's end comes the next one's start.
        steps: `[T, environments, ...]`.
        final: `[environments, ...]`, the last of each episode that the latest step truncated.
        observed_at, step_at: From an index of time to `observed` and `steps` there.
    """

    def __init__(self, config: ActorConfig, memory: Callable[[int], Any] = _private_memory) -> None:
        length, layout = config.unroll_length, config.action_layout
        observed: list[tuple[tuple[int, ...], Any]] = [
            *(((field.spec.size,), field.storage) for field in config.spec.tree.fields),
            ((layout.param_size if config.spec.mask_source else 0,), bool),
        ]
        steps: dict[str, tuple[tuple[int, ...], Any]] = {
            "action": (layout.spec.shape, config.action_dtype),
            "parameters": ((layout.param_size,), np.float32),
            "version": ((), np.int64),
            **dict.fromkeys(("reward", "episode_return", "episode_length"), ((), np.float64)),
            **dict.fromkeys(("terminated", "truncated", "is_transition"), ((), bool)),
            "info": ((len(config.info_keys),), np.float64),
        }
        groups = ((length + 1,), observed), ((), observed), ((length,), steps.values())
        entries = [
            ((*times, config.num_envs, *shape), np.dtype(dtype))
            for times, group in groups
            for shape, dtype in group
        ]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in entries]
        *starts, end = itertools.accumulate((x + -x % _ALIGNMENT for x in sizes), initial=0)
        block, count = memory(end), len(observed)
        arrays = [np.ndarray(*entry, block, x) for entry, x in zip(entries, starts, strict=True)]
        self.observed, self.final = Observed.of(arrays[:count]), Observed.of(arrays[count:][:count])
        self.steps = Steps(**dict(zip(steps, arrays[2 * count :], strict=True)))
        # Making these views takes longer than a small environment's step.
        self.observed_at = functools.lru_cache(_KEPT_VIEWS)(self.observed.at)
        self.step_at = functools.lru_cache(_KEPT_VIEWS)(self.steps.at)

    def rewind(self, steps: int) -> None:
        """Starts the next unroll from what so many steps have led to."""
        self.observed.put(0, self.observed_at(steps))
