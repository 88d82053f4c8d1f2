"""V-trace's batches and loss."""

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.agents import returns
from seed_dist._src.agents.base import ActorCritic, Batch, Metrics, merge_leading_axes, tensors
from seed_dist._src.networks.mlp import Weights
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.policy import Scaling


class VTrace(ActorCritic):
    """One gradient step a batch. A row of its data is a whole unroll, `[B, T, ...]`."""

    @property
    def rows_per_step(self) -> int:
        return self.settings.unrolls_per_update

    def prepare(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        return_moments: RunningMoments | None,
        unroll: Unroll,
        rng: np.random.Generator,
    ) -> tuple[Batch, np.ndarray]:
        data = tensors(Unroll(*(x.swapaxes(0, 1) for x in unroll)), return_moments)
        return self.with_inputs(scaling, data), np.arange(self.rows_per_step)[None]

    def loss(
        self, weights: Weights, target: Weights, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The policy gradient with V-trace's advantages, and the terms of `total_loss`.

        The batch has `inputs` and `next_inputs`, `[B, T, features]`; `mask` and the behaviour's
        `parameters`, `[B, T, param_size]`; `action`; and `reward`, `terminated` and `truncated`,
        `[B, T]`. Targets and advantages carry no gradient.
        """

        def time_major(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(tf.stop_gradient(x), batch["reward"].shape))

        steps = {name: merge_leading_axes(x) for name, x in batch.items()}
        parameters = self.policy.parameters(weights, steps["inputs"], steps["mask"])
        scores = self.distribution.evaluate_actions(
            parameters, steps["action"], steps["parameters"]
        )
        values = self.value(weights, steps["inputs"])
        next_values = self.value(weights, steps["next_inputs"])
        results = returns.vtrace(
            time_major(scores.log_ratio),
            time_major(steps["reward"]),
            time_major(values),
            time_major(next_values),
            time_major(steps["terminated"]),
            time_major(steps["truncated"]),
            self.settings.discounting,
            self.settings.lambda_,
        )
        targets, advantages = (tf.reshape(tf.transpose(x), [-1]) for x in results)
        policy_loss = -tf.reduce_mean(advantages * scores.log_prob)
        return self.total_loss(weights, parameters, scores, policy_loss, values - targets)
