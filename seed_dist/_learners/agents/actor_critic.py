"""What PPO and V-trace share: a state-value network, and learning from each unroll once."""

import math

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents import batches
from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.batches import Batch, Collected, LearnerInterface, Metrics
from seed_dist._learners.agents.extra_loss import Step
from seed_dist._learners.agents.settings import ActorCriticSettings
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.networks.built_in import add_mlp
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.policy_and_critic import Features
from seed_dist._learners.networks.policy_heads import Mask
from seed_dist._learners.networks.weights import Weights
from seed_dist._src.for_learners.tensors import Evaluation, clip

_HUGE_KL = 1e20  # Sums of it are still finite.


class ActorCritic(Agent):
    settings: ActorCriticSettings
    critic_name = "value"

    def __init__(self, policy: Policy, settings: ActorCriticSettings) -> None:
        super().__init__(policy, settings)
        width, activation = self.networks.critic_width, policy.settings.activation
        self._value = add_mlp(self.weight_layout, "value", width, (), activation, outputs=1)

    def as_rows(self, x: np.ndarray) -> np.ndarray:
        """`[T, B, ...]` as the rows of a batch: whole unrolls, or single steps."""
        if self.learns_by_unroll:
            return x.swapaxes(0, 1)
        return x.reshape(x.shape[0] * x.shape[1], 1, *x.shape[2:])

    def rows_of(self, unroll: Unroll) -> Batch:
        steps, (observation, mask), size = unroll.steps, unroll.acted_on, self.networks.memory_size
        arrays = {"observation": observation, "mask": mask, "ended": steps.ended}
        arrays |= {"action": steps.action, "parameters": steps.parameters}
        rows = tf.nest.map_structure(self.as_rows, arrays)
        return rows | ({"memory": unroll.state[:, :size]} if size else {})

    def step_weights(self, learner: LearnerInterface, collected: Collected) -> np.ndarray:
        """`[T, B]`, as a batch's `weight`."""
        is_transition = collected.unroll.steps.is_transition
        steps = learner.workers * is_transition.size
        return is_transition * np.float32(steps / collected.transitions)

    def value(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        """`[rows]`, from the critic's features."""
        return self._value(weights, [features])[:, 0]

    def greedy_value(self, weights: Weights, features: Features, mask: Mask) -> tf.Tensor:
        return self.value(weights, features.critic)

    def predict(self, weights: Weights, steps: Batch) -> Step:
        """What the networks make of `as_steps`."""
        features, action = self.features(weights, steps), steps["action"]
        parameters = self.policy.head.parameters(weights, features.policy, steps["mask"], action)
        value = self.value(weights, features.critic)
        return Step(steps["observation"], features.trunk, parameters, action, value)

    def _values_of_rows(self, flat_weights: tf.Tensor, scaling: Scaling, rows: Batch) -> Batch:
        weights = self.weight_layout.unpack(flat_weights)
        inputs = self.policy.encoder(scaling, rows["observation"])
        features = self.networks.features(weights, inputs, rows["memory"])
        return {"value": self.value(weights, features.critic)}

    def values_of(
        self, learner: LearnerInterface, observation: Observation, state: np.ndarray
    ) -> np.ndarray:
        """`[rows]`, for observations with the policy's state before each. Each size compiles."""
        rows = {"observation": observation, "memory": state[:, : self.networks.memory_size]}
        shards = learner.apply(self._values_of_rows, learner.send(rows))
        return batches.fetch(shards, "value", len(state))

    def bootstrap(self, learner: LearnerInterface, unroll: Unroll) -> np.ndarray:
        """`[T, B]`: the value of each truncated episode's last observation, and 0 elsewhere.

        They go to the devices B at a time, so that this compiles once.
        """
        cut, values = unroll.truncations, np.zeros(unroll.steps.reward.shape, np.float32)
        count, size = len(cut.step), len(unroll.state)
        for start in range(0, count, size):
            rows = np.minimum(np.arange(start, start + size), count - 1)
            values[cut.step[rows], cut.column[rows]] = self.values_of(
                learner, cut.observed.at(rows).observation, cut.state[rows]
            )
        return values

    def kl(self, evaluation: Evaluation) -> tf.Tensor:
        """KL(behaviour ‖ policy), `[rows]`. A mixture has only a loose bound, so it is estimated.

        That estimate, ratio − 1 − log ratio, is unbiased and never negative (Schulman 2020).
        """
        if not self.policy.has_mixture:
            return evaluation.kl
        log_ratio = clip(evaluation.log_ratio, -_HUGE_KL, math.log(_HUGE_KL))
        return tf.math.expm1(log_ratio) - log_ratio

    def total_loss(
        self,
        weights: Weights,
        predicted: Step,
        evaluation: Evaluation,
        policy_loss: tf.Tensor,
        targets: tf.Tensor,
    ) -> tuple[tf.Tensor, Metrics]:
        """Each step's policy loss with the value, entropy and KL terms, each at its cost.

        Args:
            weights: By name.
            predicted: For the steps.
            evaluation: Of their actions, each field `[rows]`.
            policy_loss: `[rows]`.
            targets: `[rows]`, for their values.
        """
        value_loss = tf.square(predicted.value - targets)
        entropy_loss, metrics = self.entropy_loss(weights, predicted.parameters, evaluation.entropy)
        loss = policy_loss + self.settings.baseline_cost * value_loss + entropy_loss
        if self.uses("kl_cost"):
            metrics["kl"] = self.kl(evaluation)
            loss += self.settings.kl_cost * evaluation.kl
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}
        return self.with_extra_loss(loss, metrics, predicted)


def explained_variance(values: tf.Tensor, targets: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """1 − Var(targets − values) / Var(targets), over the steps by their `weight`. All are flat."""
    both, share = tf.stack([targets - values, targets]), weight / tf.reduce_sum(weight)
    deviations = both - tf.reduce_sum(share * both, 1, keepdims=True)
    unexplained, total = tf.unstack(tf.reduce_sum(share * tf.square(deviations), 1))
    return 1 - unexplained / total
