"""The agent that a run's settings describe, and its policy with fixed weights."""

import dataclasses
import functools
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.registry import make_agent
from seed_dist._src.backends import devices
from seed_dist._src.networks import fingerprints
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.programs import Programs
from seed_dist._src.networks.stepping import CompiledStep
from seed_dist._src.networks.torsos import Torso, make_torso
from seed_dist._src.runs.progress import Progress
from seed_dist._src.runs.settings import Settings


def agent_for(spec: EnvSpec, settings: Settings, torso: Torso | None = None) -> Agent:
    """With `torso`, if it is given, in place of the one that the settings name."""
    torso = torso or make_torso(spec, settings.network, settings.run.seed)
    network, action, learning = settings.network, settings.action, settings.agent

    def structure() -> Hashable:
        own_model = fingerprints.graph_digest(policy) if network.network_factory else None
        any_factory = dataclasses.replace(network, network_factory=None)
        return json.dumps([spec.to_json(), action]), any_factory, own_model, learning.structure

    policy = Policy(spec, network, action, torso, learning.DETACHES_POLICY, Programs(structure))
    return make_agent(policy, learning)


class Player:
    """Compiles a policy's step once, for any weights. It is float32, however it was trained."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._trained, self.settings, self.encoder = policy, settings, policy.encoder

    @functools.cached_property
    def policy(self) -> Policy:
        if not self.settings.network.mixed_precision:
            return self._trained
        return agent_for(self._trained.spec, self.settings.replaced(mixed_precision=False)).policy

    @functools.cached_property
    def step(self) -> CompiledStep:
        policy = self.policy

        def act(flat_weights: tf.Tensor, *rest: Any) -> tuple[tf.Tensor, tf.Tensor]:
            return policy.act(policy.layout.unpack(flat_weights), *rest)

        device = devices.accelerator()
        return policy.programs.get(("act", device), lambda: CompiledStep(act, policy, device))


class FrozenPolicy(NamedTuple):
    """A policy with its flat weights and its normaliser as they were at one time."""

    player: Player
    weights: tf.Tensor
    scaling: Scaling

    @classmethod
    def of(cls, player: Player, progress: Progress) -> "FrozenPolicy":
        scaling = player.encoder.scaling(progress.normalizers.observations)
        weights = tf.convert_to_tensor(progress.state.weights)
        return cls(player, weights, Scaling(*map(tf.constant, scaling)))

    @property
    def policy(self) -> Policy:
        return self.player.policy

    def first_state(self, greedy: bool) -> np.ndarray:
        """For one episode: the memory of any LSTM, and for samples any noise that gSDE keeps."""
        noise = 0 if greedy else self.policy.chooser.noise_size
        return np.zeros((1, self.policy.trunk.memory_size + noise), np.float32)

    def act(
        self,
        rows: np.ndarray,
        mask: np.ndarray,
        state: np.ndarray,
        rng: np.random.Generator | None,
    ) -> list[np.ndarray]:
        """The actions, which are greedy without `rng`, and the next state.

        Args:
            rows: Observations, `[rows, packing.width]`.
            mask: Flat, `[rows, param_size]`; or `[rows, 0]`.
            state: From the call before, or `first_state`.
            rng: For a sample.
        """
        key = None if rng is None else rng.integers(2**62, size=2)
        return self.player.step(self.weights, self.scaling, rows, mask, state, key)
