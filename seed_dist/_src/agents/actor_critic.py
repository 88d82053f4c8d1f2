"""What PPO and V-trace share: a state-value network, and learning from each unroll once."""

import math

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.unrolls import Unroll
from seed_dist._src.agents import batches
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.batches import Batch, Learner, Metrics
from seed_dist._src.agents.settings import AgentSettings
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.weights import Weights
from seed_dist._src.numerics.arrays import clip
from seed_dist._src.parametric.base import Evaluation

_HUGE_KL = 1e20  # Sums of it are still finite.


class ActorCritic(Agent):
    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        super().__init__(policy, settings)
        self._value = policy.add_mlp("value", policy.add_critic_trunk("value"), (), 1)

    def as_rows(self, x: np.ndarray) -> np.ndarray:
        """`[T, B, ...]` as the rows of a batch."""
        return x.swapaxes(0, 1)

    def rows_of(self, unroll: Unroll) -> Batch:
        steps, size = unroll.steps, self.policy.memory_size
        names = "mask", "action", "parameters", "ended"
        rows: Batch = {name: self.as_rows(getattr(steps, name)) for name in names}
        rows["observation"] = self.policy.encoder.split(self.as_rows(steps.observation))
        return rows | ({"memory": unroll.state[:, :size]} if size else {})

    def predict(self, weights: Weights, steps: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """The parameters `[rows * T, param_size]` and values `[rows * T]` of `as_steps`."""
        features = self.features(weights, steps)
        parameters = self.policy.chooser.parameters(
            weights, features.policy, steps["mask"], steps["action"]
        )
        return parameters, self._value(weights, [features.critic])[:, 0]

    def _values_of_ends(self, flat_weights: tf.Tensor, scaling: Scaling, ends: Batch) -> Batch:
        weights = self.policy.layout.unpack(flat_weights)
        inputs = self.policy.encoder(scaling, ends["observation"])
        features = self.policy.features(weights, inputs, ends["memory"])
        return {"value": self._value(weights, [features.critic])[:, 0]}

    def bootstrap(self, learner: Learner, unroll: Unroll) -> np.ndarray:
        """`[T, B]`: the value of what followed each of the unroll's `ends`, and 0 elsewhere.

        They go to the devices B at a time, so that this compiles once.
        """
        ends, values = unroll.ends, np.zeros(unroll.steps.reward.shape, np.float32)
        count, size = len(ends.step), len(unroll.state)
        for start in range(0, count, size):
            own = np.minimum(np.arange(start, start + size), count - 1)
            observation = self.policy.encoder.split(ends.observation[own])
            rows = {
                "observation": observation,
                "memory": ends.state[own, : self.policy.memory_size],
            }
            found = learner.apply(self._values_of_ends, learner.send(rows))
            values[ends.step[own], ends.column[own]] = batches.fetch(found, "value", size)
        return values

    def _kl(self, evaluation: Evaluation) -> tf.Tensor:
        """For each row. A mixture has only a loose bound, so its KL is estimated from the samples.

        That estimate, ratio − 1 − log ratio, is unbiased and never negative (Schulman 2020).
        """
        if not self.policy.has_mixture:
            return evaluation.kl
        log_ratio = clip(evaluation.log_ratio, -_HUGE_KL, math.log(_HUGE_KL))
        return tf.math.expm1(log_ratio) - log_ratio

    def total_loss(
        self,
        weights: Weights,
        parameters: tf.Tensor,
        evaluation: Evaluation,
        policy_loss: tf.Tensor,
        value_errors: tf.Tensor,
    ) -> tuple[tf.Tensor, Metrics]:
        """The policy's loss with the value, entropy and KL terms, each at its cost.

        Args:
            weights: By name.
            parameters: The policy's, `[rows, param_size]`.
            evaluation: Of the batch's actions, each field `[rows]`.
            policy_loss: A scalar.
            value_errors: `[rows]`, each value less its target.
        """
        value_loss = tf.reduce_mean(tf.square(value_errors))
        entropy_loss, metrics = self.entropy_loss(weights, parameters, evaluation.entropy)
        loss = policy_loss + self.settings.baseline_cost * value_loss + entropy_loss
        if self.uses("kl_cost") or self.kl_limit is not None:
            metrics["kl"] = tf.reduce_mean(self._kl(evaluation))
        if self.uses("kl_cost"):
            loss += self.settings.kl_cost * tf.reduce_mean(evaluation.kl)
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}
