"""V-trace's batches and loss."""

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents import batches, returns
from seed_dist._learners.agents.actor_critic import ActorCritic, explained_variance
from seed_dist._learners.agents.batches import (
    Batch,
    Collected,
    LearnerInterface,
    Metrics,
    UpdateData,
)
from seed_dist._learners.agents.extra_loss import Step
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.networks.weights import Weights


class VTrace(ActorCritic):
    """One gradient step a batch. A row of its data is a whole unroll, with T + 1 observations."""

    learns_by_unroll = True

    @property
    def rows_per_step(self) -> int:
        return self.settings.unrolls_per_update

    def rows_of(self, unroll: Unroll) -> Batch:
        observation = tuple(map(self.as_rows, unroll.observed.observation))
        return super().rows_of(unroll) | {"observation": observation}

    def prepare(self, learner: LearnerInterface, collected: Collected) -> UpdateData:
        unroll = collected.unroll
        by_step = {
            "reward": collected.scale_rewards(unroll.steps.reward).astype(np.float32),
            "bootstrap": self.bootstrap(learner, unroll),
            "weight": self.step_weights(learner, collected),
        }
        sent = learner.send({name: self.as_rows(x) for name, x in by_step.items()})
        schedule = np.tile(
            np.arange(len(unroll.state) // learner.replicas), (learner.replicas, 1, 1)
        )
        return UpdateData(batches.merged(collected.shards, sent), schedule)

    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The policy gradient with V-trace's advantages, and the terms of `total_loss`.

        Each step has a `mask`, an `action`, the behaviour's `parameters`, a `reward` and a
        `bootstrap`. Targets and advantages carry no gradient.
        """

        count, length = steps["ended"].shape

        def time_major(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(tf.stop_gradient(x), [count, -1]))

        def acted_on(x: tf.Tensor) -> tf.Tensor:
            """Of `[count * (length + 1), ...]`, all but the last of each unroll."""
            by_unroll = tf.reshape(x, [count, length + 1, *x.shape[1:]])
            return batches.merge_leading_axes(by_unroll[:, :-1])

        ended = tf.pad(steps["ended"], [[0, 0], [0, 1]])
        features = self.features(weights, steps | {"ended": ended})
        values = self.value(weights, features.critic)
        parameters = self.policy.head.parameters(
            weights, acted_on(features.policy), steps["mask"], steps["action"]
        )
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
        observation = tuple(map(acted_on, steps["observation"]))
        predicted = Step(
            observation, acted_on(features.trunk), parameters, steps["action"], acted_on(values)
        )
        policy_loss = -advantages * scores.log_prob
        loss, metrics = self.total_loss(weights, predicted, scores, policy_loss, targets)
        metrics["explained_variance"] = explained_variance(
            predicted.value, targets, steps["weight"]
        )
        return loss, metrics
