"""The agent that a run's settings describe, and its policy with fixed weights."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.registry import make_agent
from seed_dist._src.backends import devices
from seed_dist._src.networks.encoders import Observed, Scaling
from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.stepping import CompiledStep
from seed_dist._src.networks.torsos import Torso, make_torso
from seed_dist._src.runs.progress import Progress
from seed_dist._src.runs.settings import Settings


def agent_for(spec: EnvSpec, settings: Settings, torso: Torso | None = None) -> Agent:
    """With `torso`, if it is given, in place of the one that the settings name."""
    torso = torso or make_torso(spec, settings.network, settings.run.seed)
    policy = Policy(spec, settings.network, settings.action, torso, settings.agent.DETACHES_POLICY)
    return make_agent(policy, settings.agent)


class Player:
    """Compiles a policy's step once, for any weights. It is float32, however it was trained."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._trained, self.settings = policy, settings

    @functools.cached_property
    def policy(self) -> Policy:
        if not self.settings.network.mixed_precision:
            return self._trained
        return agent_for(self._trained.spec, self.settings.replaced(mixed_precision=False)).policy

    @functools.cached_property
    def step(self) -> CompiledStep:
        def act(
            weights: tf.Tensor, scaling: Scaling, observed: Observed, *rest: Any
        ) -> tuple[tf.Tensor, tf.Tensor]:
            return self.policy.act(self.policy.layout.unpack(weights), scaling, observed, *rest)

        return CompiledStep(act, self.policy, devices.accelerator())


class FrozenPolicy(NamedTuple):
    """A policy with its flat weights and its normaliser as they were at one time."""

    player: Player
    weights: tf.Tensor
    scaling: Scaling

    @classmethod
    def of(cls, player: Player, progress: Progress) -> "FrozenPolicy":
        scaling = Scaling(*map(tf.constant, Scaling.of(progress.observations)))
        return cls(player, tf.convert_to_tensor(progress.state.weights), scaling)

    @property
    def policy(self) -> Policy:
        return self.player.policy

    def first_memory(self) -> np.ndarray:
        return np.zeros((1, self.policy.trunk.memory_size), np.float32)

    def act(
        self,
        rows: np.ndarray,
        mask: np.ndarray,
        memory: np.ndarray,
        rng: np.random.Generator | None,
    ) -> list[np.ndarray]:
        """The actions, which are greedy without `rng`, and the next memory.

        Args:
            rows: Observations, `[rows, packing.width]`.
            mask: Flat, `[rows, param_size]`; or `[rows, 0]`.
            memory: `[rows, memory_size]`.
            rng: For a sample.
        """
        key = None if rng is None else rng.integers(2**62, size=2)
        return self.player.step(self.weights, self.scaling, rows, mask, memory, key)
