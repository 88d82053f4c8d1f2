"""A policy with the trunk that its critics read, as training runs them."""

from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.trunks import Trunk
from seed_dist._learners.networks.weights import WeightLayout, Weights
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import zero_unless


class Features(NamedTuple):
    """For each step, `[rows, ...]`.

    Attributes:
        trunk: What the policy's torso and LSTM give.
        policy, critic: What the policy's head takes, and what the critics do.
        memory: After the step.
    """

    trunk: tf.Tensor
    policy: tf.Tensor
    critic: tf.Tensor
    memory: tf.Tensor


class PolicyAndCritic:
    """The critics share the policy's trunk under `--share_torso`, and else have their own.

    Args:
        policy: It stays as it is.
        weight_layout: The agent's, to which any such trunk is added.
        name: What the names of that trunk's weights start with.
        has_layers: Whether the critics have hidden layers, and so need no plain MLP before them.

    Attributes:
        critic_width: Of the critics' features.
        memory_size: The floats that the policy's LSTM carries, and then that of any other trunk.
        state_size: Those, and then the floats of the head's noise.
    """

    def __init__(
        self, policy: Policy, weight_layout: WeightLayout, name: str, has_layers: bool
    ) -> None:
        self.policy, self.weight_layout, settings = policy, weight_layout, policy.settings
        self._trunk: Trunk | None = None  # The critics then take the encoder's output.
        if settings.share_torso:
            self._trunk = policy.trunk
        elif not (has_layers and settings.is_mlp and not settings.lstm_size):
            self._trunk = Trunk(weight_layout, name, policy.torso, settings.lstm_size)
        trunk, observation = self._trunk, policy.spec.observation
        self.critic_width = trunk.width if trunk else specs.feature_size(observation)
        self.memory_size = policy.trunk.memory_size * (1 if settings.share_torso else 2)
        self.state_size = self.memory_size + policy.head.noise_size

    def features(
        self, weights: Weights, inputs: Any, memory: tf.Tensor, ended: tf.Tensor | None = None
    ) -> Features:
        """The arguments are those of a `Trunk`, with a memory `[B, memory_size]`."""
        policy, size = self.policy, self.policy.trunk.memory_size
        features, next_memory = policy.trunk(weights, inputs, memory[:, :size], ended)
        if self._trunk is policy.trunk:
            critic = features
        elif self._trunk is None:
            (critic,) = inputs
        else:
            critic, critic_memory = self._trunk(weights, inputs, memory[:, size:], ended)
            next_memory = tf.concat([next_memory, critic_memory], -1) if size else next_memory
        return Features(features, policy.head_inputs(weights, features), critic, next_memory)

    def penalties(self, weights: Weights, inputs: Any) -> list[tf.Tensor]:
        """The scalars that a user's torso adds to the loss, for each trunk that has one."""
        if not self.policy.settings.network_factory:
            return []
        trunks = dict.fromkeys(filter(None, (self.policy.trunk, self._trunk)))
        return [x for trunk in trunks for x in trunk.torso.penalties(weights, inputs)]

    def explore(
        self,
        weights: Weights,
        scaling: Scaling,
        observation: Observation,
        mask: tf.Tensor,
        state: tf.Tensor,
        key: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step of training's environments: actions, their parameters, and the next state.

        The arguments are those of `Policy.act`, with a state `[rows, state_size]`.
        """
        size, inputs = self.memory_size, self.policy.encoder(scaling, observation)
        features = self.features(weights, inputs, state[:, :size])
        actions, parameters, noise = self.policy.head.explore(
            weights, features.policy, mask, key, state[:, size:]
        )
        # One bad observation spoils one update, and not the rest of its episode.
        memory = zero_unless(tf.math.is_finite(features.memory), features.memory)
        return actions, parameters, tf.concat([memory, noise], -1)
