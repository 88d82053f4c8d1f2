"""A policy with its weights and its normaliser as they were at one time."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.networks.compiled_step import CompiledStep
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners.tensors import devices


class FrozenPolicy:
    """The one way from weights to a policy that acts. Evaluation, `act` and exports all take it.

    Args:
        policy: The network, in float32 however it was trained.
        settings: The run's.
        weights: Flat. Those of an agent will do, since the policy's come first.
        observations: The normaliser's moments.
    """

    def __init__(
        self, policy: Policy, settings: Settings, weights: Any, observations: RunningMoments
    ) -> None:
        self.policy, self.settings = policy, settings
        self.weights = tf.constant(np.asarray(weights)[: policy.weight_layout.size])
        self.scaling = Scaling(*map(tf.constant, policy.encoder.scaling(observations)))

    @functools.cached_property
    def _step(self) -> CompiledStep:
        """It is compiled once for any weights."""
        policy, device = self.policy, devices.accelerator()
        return policy.programs.get(
            ("act", device), lambda: CompiledStep(policy.act, policy.weight_layout, policy, device)
        )

    def first_state(self, rows: int, greedy: bool) -> np.ndarray:
        """For so many episodes: the memory of any LSTM, and for samples any noise of gSDE's."""
        noise = 0 if greedy else self.policy.head.noise_size
        return np.zeros((rows, self.policy.trunk.memory_size + noise), np.float32)

    def act(
        self, observed: Observed, state: np.ndarray, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """The actions, which are greedy without `rng`, and the next state.

        Args:
            observed: With one batch axis.
            state: From the call before, or `first_state`.
            rng: For a sample.
        """
        key = None if rng is None else rng.integers(2**62, size=2)
        return self._step(self.weights, self.scaling, *observed, state, key)
