"""The boundary with a user's environments. What crosses it is checked, and copied into arrays.

An actor steps one batch of environments: a vector, or a list of single ones behind the same
interface. Frame stacks lie on this side, so no array of an environment's is held.
"""

import abc
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_dist._learners.environments import making, validation, wrappers
from seed_dist._learners.environments.action_masks import MaskReader
from seed_dist._learners.environments.buffers import ActorConfig, Steps
from seed_dist._learners.environments.observations import Observation, Observed, Tree
from seed_dist._learners.environments.precision import PrecisionCheck
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.errors import BadEnvironment, RunError

# Who steps each environment of this process, by the `id` of what is inside all its wrappers.
_STEPPED_BY: "weakref.WeakValueDictionary[int, OpenEnv]" = weakref.WeakValueDictionary()


class OpenEnv:
    """An environment or a vector that nothing else steps: that of `probe`, or else a new one.

    Attributes:
        env: The environment itself.
        masks: Reads its masks.
    """

    def __init__(self, config: ActorConfig, probe: Probe | None) -> None:
        taken = probe and probe.take()
        self.env, self._resets = taken or (making.make(config.settings, config.num_envs), {})
        self._identity = id(wrappers.innermost(self.env))
        if _STEPPED_BY.setdefault(self._identity, self) is not self:
            raise BadEnvironment(
                f"The environment's function gives the same {type(self.env).__name__} again, and "
                "two actors, or training and evaluation, would step it. Make a new one in each "
                "call, as `lambda: gymnasium.make(...)` does."
            )
        self.masks = MaskReader(config.action_layout, config.spec.mask_source, self.env)

    def reset(self, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        """The observation and the info. A probe's reset with the same seed is not repeated."""
        done, self._resets = self._resets, {}
        return validation.of_reset(done[seed] if seed in done else self.env.reset(seed=seed))

    def close(self) -> None:
        _STEPPED_BY.pop(self._identity, None)
        self.env.close()


class Environments(abc.ABC):
    """A batch of `config.num_envs` environments, which writes arrays `[num_envs, ...]`.

    Args:
        config: The actor's.
        tree: That of one frame, before any stack.

    Attributes:
        resets_late: Whether an environment spends the step after an episode's end on its reset.
    """

    resets_late = False

    def __init__(self, config: ActorConfig, tree: Tree) -> None:
        self._config, self._tree, spec = config, tree, config.spec
        self._picks_keys = (
            config.settings.observation_keys or spec.mask_source == "observation" or spec.stacked
        )
        self._precision = PrecisionCheck(tree) if config.checks_precision else None

    def _arrays(self, observation: Any, batch: tuple[int, ...], is_first_env: bool) -> Observation:
        """As `Tree.arrays`. The precision of the first environment's observations is watched."""
        seen = self._config.spec.seen(observation) if self._picks_keys else observation
        try:
            arrays = self._tree.arrays(seen, batch)
        except ValueError as error:
            raise RunError(f"The observation does not fit the observation_space. {error}") from None
        if is_first_env and self._precision and not self._precision.is_done:
            self._precision.add(seen)
        return arrays

    @abc.abstractmethod
    def reset(self, seed: int | None, first: Observed) -> None:
        """Starts an episode in every environment, and writes what they show."""

    @abc.abstractmethod
    def step(self, actions: Any, step: Steps, following: Observed, final: Observed) -> np.ndarray:
        """Takes one action in each environment, and starts a new episode where one ends.

        Args:
            actions: A batch, nested as a `VectorEnv` takes it.
            step: Gets `reward`, `terminated`, `truncated`, `is_transition` and `info`.
            following: Gets what to act on next. Where a reset is still to come, it may be anything.
            final: Gets the last of each episode that is truncated, and does not terminate.

        Returns:
            The rewards that returns are reported in, which a simulator may clip for learning.
        """
