"""PPO's targets, minibatches and loss."""

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents import batches, returns
from seed_dist._learners.agents.actor_critic import ActorCritic, explained_variance
from seed_dist._learners.agents.base import Stepped
from seed_dist._learners.agents.batches import (
    Batch,
    Collected,
    LearnerInterface,
    Metrics,
    UpdateData,
)
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.agents.ppo.settings import PpoSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.weights import Weights
from seed_dist._src.for_learners.tensors import called_directly, clip, own_function, tensor_view

_EXPONENTIAL_RANGE = 3.0
_FINITE_RANGE = 1e20


def clipped_surrogate(log_ratios: tf.Tensor, advantages: tf.Tensor, clip_range: float) -> tf.Tensor:
    """PPO's loss for each sample, with a finite and useful gradient at any log-ratio.

    Past a log-ratio of ±3 the exponential goes on as its tangent. The exponential itself would
    overflow, and a clamp would remove the gradient that leads back.

    Args:
        log_ratios: `[rows]`, log π − log π_behaviour of the actions taken.
        advantages: `[rows]`.
        clip_range: How far a ratio may leave 1 and still be rewarded for it.

    Returns:
        `[rows]`, to be minimised.
    """
    log_ratios = clip(log_ratios, -_FINITE_RANGE, _FINITE_RANGE)
    anchor = tf.stop_gradient(clip(log_ratios, -_EXPONENTIAL_RANGE, _EXPONENTIAL_RANGE))
    ratios = tf.exp(anchor) * (1 + (log_ratios - anchor))
    clipped = clip(ratios, 1 - clip_range, 1 + clip_range)
    return -tf.minimum(ratios * advantages, clipped * advantages)


class Ppo(ActorCritic):
    """Several passes over each batch. A row of its data is one step, or with memory an unroll."""

    settings: PpoSettings

    def __init__(self, policy: Policy, settings: PpoSettings) -> None:
        super().__init__(policy, settings)
        self.learns_by_unroll = bool(self.networks.memory_size)
        self._rows = settings.unrolls_per_update * (
            1 if self.learns_by_unroll else settings.unroll_length
        )
        if settings.num_minibatches > self._rows:
            rows = "unrolls, which --lstm_size keeps whole," if self.learns_by_unroll else "steps"
            raise RunError(
                f"--num_minibatches={settings.num_minibatches} is more than the {self._rows} "
                f"{rows} in a batch."
            )

    @property
    def rows_per_step(self) -> int:
        return self._rows // self.settings.num_minibatches

    def _score(self, flat_weights: tf.Tensor, scaling: Scaling, shard: Batch) -> Batch:
        """Each step's `value`; and its `parameters`, recomputed if these weights chose its action.

        Inference has other shapes, and so may round differently. This takes the rows a minibatch
        at a time, as learning will, so that a ratio starts at 1 in any precision.
        """
        weights, (count, length) = self.weight_layout.unpack(flat_weights), shard["ended"].shape
        size = count // self.settings.num_minibatches
        minibatches = np.arange(count + -count % size).reshape(-1, size) % count

        def score(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            predicted = self.predict(weights, self.as_steps(scaling, batches.take(shard, rows)))
            return predicted.parameters, predicted.value

        dtypes = tf.float32, tf.float32
        results = tf.map_fn(
            score, tf.constant(minibatches), parallel_iterations=1, fn_output_signature=dtypes
        )
        parameters, values = (tf.reshape(x, [-1, length, *x.shape[2:]])[:count] for x in results)
        parameters = tf.where(shard["fresh"][..., None], parameters, shard["parameters"])
        return {"value": values, "parameters": parameters}

    def prepare(self, learner: LearnerInterface, collected: Collected) -> UpdateData:
        unroll, _, shards, scale_rewards, rng, _ = collected
        steps, settings = unroll.steps, self.settings
        fresh = self.as_rows(steps.version == learner.version)
        scored = learner.apply(self._score, batches.merged(shards, learner.send({"fresh": fresh})))
        values = batches.fetch(scored, "value", len(fresh))
        values = values.T if self.learns_by_unroll else values.reshape(steps.reward.shape)
        last = self.values_of(learner, unroll.observed.at(-1).observation, unroll.last_state)
        # GAE (Schulman et al. 2016) is V-trace with every ratio at 1.
        vtrace = self.policy.programs.get(
            "vtrace", lambda: called_directly(own_function(returns.vtrace))
        )
        rewards = scale_rewards(steps.reward).astype(np.float32)
        arrays = rewards, np.vstack([values, last]), self.bootstrap(learner, unroll), steps.ended
        factors = (np.array(x, np.float32) for x in (settings.discounting, settings.lambda_))
        targets = vtrace(*map(tensor_view, (np.zeros_like(rewards), *arrays, *factors)))[0].numpy()
        with np.errstate(all="ignore"):  # The guard reports what is not finite.
            advantages = targets - values
            moments = learner.pooled(RunningMoments.of(advantages[steps.is_transition]))
            advantages = (advantages - moments.mean) / (moments.std + 1e-8)
        by_step = {"target": targets, "advantage": advantages.astype(np.float32)}
        by_step["weight"] = self.step_weights(learner, collected)
        target_shards = learner.send({name: self.as_rows(x) for name, x in by_step.items()})

        shard_rows = len(shards[0]["ended"])
        size = self.rows_per_step // (learner.replicas * learner.workers)
        orders = [
            rng.permutation(shard_rows)[: size * settings.num_minibatches]
            for _ in range(learner.replicas * settings.epochs)
        ]
        schedule = np.reshape(orders, (learner.replicas, -1, size))
        return UpdateData(batches.merged(shards, scored, target_shards), schedule)

    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The clipped surrogate, with the terms of `total_loss`.

        Each step has a `mask`, an `action`, the behaviour's `parameters`, an `advantage`, and a
        `target` for its value.
        """
        predicted, clip_range = self.predict(weights, steps), self.settings.clip_range
        scores = self.distribution.evaluate_actions(
            predicted.parameters, steps["action"], steps["parameters"]
        )
        surrogate = clipped_surrogate(scores.log_ratio, steps["advantage"], clip_range)
        loss, metrics = self.total_loss(weights, predicted, scores, surrogate, steps["target"])
        metrics["kl"] = self.kl(scores)
        metrics["clip_fraction"] = tf.abs(tf.exp(scores.log_ratio) - 1) > clip_range
        return loss, metrics

    def batch_metrics(self, data: Batch) -> Metrics:
        """The explained variance is that of the values before the update, as is usual for PPO."""
        flat = (tf.reshape(data[name], [-1]) for name in ("value", "target", "weight"))
        return {"explained_variance": explained_variance(*flat)}

    def step(self, state: State, gradient: tf.Tensor, metrics: Metrics) -> Stepped:
        """A minibatch whose KL is above `target_kl` takes no step, and ends the update."""
        stepped, _ = super().step(state, gradient, metrics)
        if not self.uses("target_kl"):
            return stepped, None
        stop = metrics["kl"] > self.settings.target_kl
        return State(*(tf.where(stop, *pair) for pair in zip(state, stepped, strict=True))), stop
