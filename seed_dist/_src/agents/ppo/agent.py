"""PPO's targets, minibatches and loss."""

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.agents import returns
from seed_dist._src.agents.base import ActorCritic, Batch, Metrics, merge_leading_axes, tensors
from seed_dist._src.agents.ppo.settings import PpoSettings
from seed_dist._src.backends.compiling import own_function
from seed_dist._src.errors import RunError
from seed_dist._src.networks.mlp import Weights
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.policy import Policy, Scaling
from seed_dist._src.numerics.arrays import clip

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
    """Several passes over each batch. A row of its data is one step."""

    settings: PpoSettings

    def __init__(self, policy: Policy, settings: PpoSettings) -> None:
        super().__init__(policy, settings)
        self._samples = settings.unroll_length * settings.unrolls_per_update
        if settings.num_minibatches > self._samples:
            raise RunError(
                f"--num_minibatches={settings.num_minibatches} is more than the "
                f"{self._samples} steps in a batch."
            )
        self._targets = own_function(self.targets)

    @property
    def rows_per_step(self) -> int:
        return self._samples // self.settings.num_minibatches

    def targets(self, flat_weights: tf.Tensor, scaling: Scaling, steps: Batch) -> Batch:
        """Network inputs, value targets and standardised advantages, `[T * B, ...]`."""
        weights, shape = self.policy.layout.unpack(flat_weights), steps["reward"].shape
        steps = self.with_inputs(scaling, steps)
        inputs, next_inputs = (merge_leading_axes(steps[k]) for k in ("inputs", "next_inputs"))
        targets, advantages = returns.gae(
            steps["reward"],
            tf.reshape(self.value(weights, inputs), shape),
            tf.reshape(self.value(weights, next_inputs), shape),
            steps["terminated"],
            steps["truncated"],
            self.settings.discounting,
            self.settings.lambda_,
        )
        advantages -= tf.reduce_mean(advantages)
        advantages /= tf.math.reduce_std(advantages) + 1e-8
        return {
            "inputs": inputs,
            "target": merge_leading_axes(targets),
            "advantage": merge_leading_axes(advantages),
        }

    def prepare(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        return_moments: RunningMoments | None,
        unroll: Unroll,
        rng: np.random.Generator,
    ) -> tuple[Batch, np.ndarray]:
        steps = tensors(unroll, return_moments)
        data = {
            name: merge_leading_axes(steps.pop(name)) for name in ("mask", "action", "parameters")
        }
        data.update(self._targets(weights, scaling, steps))
        used = self.rows_per_step * self.settings.num_minibatches
        orders = [rng.permutation(self._samples)[:used] for _ in range(self.settings.epochs)]
        return data, np.reshape(orders, (-1, self.rows_per_step))

    def loss(
        self, weights: Weights, target: Weights, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The clipped surrogate, with the terms of `total_loss`.

        The batch has `inputs` `[rows, features]`; `mask` and the behaviour's `parameters`,
        `[rows, param_size]`; `action`; and `advantage` and the value's `target`, `[rows]`.
        """
        parameters = self.policy.parameters(weights, batch["inputs"], batch["mask"])
        scores = self.distribution.evaluate_actions(
            parameters, batch["action"], batch["parameters"]
        )
        surrogate = clipped_surrogate(
            scores.log_ratio, batch["advantage"], self.settings.clip_range
        )
        value_errors = self.value(weights, batch["inputs"]) - batch["target"]
        return self.total_loss(weights, parameters, scores, tf.reduce_mean(surrogate), value_errors)
