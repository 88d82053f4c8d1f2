"""V-trace's batches and loss."""

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents import batches, returns
from seed_dist._learners.agents.actor_critic import ActorCritic
from seed_dist._learners.agents.batches import (
    Batch,
    Collected,
    LearnerInterface,
    Metrics,
    UpdateData,
)
from seed_dist._learners.networks.weights import Weights


class VTrace(ActorCritic):
    """One gradient step a batch. A row of its data is a whole unroll."""

    @property
    def rows_per_step(self) -> int:
        return self.settings.unrolls_per_update

    def prepare(self, learner: LearnerInterface, collected: Collected) -> UpdateData:
        unroll, shards, scale_rewards, *_ = collected
        reward = scale_rewards(unroll.steps.reward).astype(np.float32)
        rewards = {"reward": reward.T, "bootstrap": self.bootstrap(learner, unroll).T}
        schedule = np.tile(np.arange(reward.shape[1] // learner.replicas), (learner.replicas, 1, 1))
        return UpdateData(batches.merged(shards, learner.send(rewards)), schedule)

    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The policy gradient with V-trace's advantages, and the terms of `total_loss`.

        Each step has a `mask`, an `action`, the behaviour's `parameters`, a `reward` and a
        `bootstrap`. Targets and advantages carry no gradient.
        """

        def time_major(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(tf.stop_gradient(x), steps["ended"].shape))

        parameters, values = self.predict(weights, steps)
        scores = self.distribution.evaluate_actions(
            parameters, steps["action"], steps["parameters"]
        )
        results = returns.vtrace(
            time_major(scores.log_ratio),
            time_major(steps["reward"]),
            time_major(values),
            time_major(steps["bootstrap"]),
            time_major(steps["ended"]),
            self.settings.discounting,
            self.settings.lambda_,
        )
        targets, advantages = (tf.reshape(tf.transpose(x), [-1]) for x in results)
        policy_loss = -tf.reduce_mean(advantages * scores.log_prob)
        return self.total_loss(weights, parameters, scores, policy_loss, values - targets)
