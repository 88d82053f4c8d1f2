"""What the training loop asks of an agent, and the losses that agents share."""

import abc
import math

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.agents.optimizer import clip_by_norm
from seed_dist._src.agents.settings import AgentSettings
from seed_dist._src.backends.compiling import own_function
from seed_dist._src.networks.mlp import Weights
from seed_dist._src.networks.normalizers import RunningMoments, scale_rewards
from seed_dist._src.networks.policy import Policy, Scaling
from seed_dist._src.parametric.base import Evaluation

Batch = dict[str, tf.Tensor]
Metrics = dict[str, tf.Tensor]

_SMALLEST_TUNED_COST = 1e-3  # Where tuning starts from an entropy cost of 0.


class Agent(abc.ABC):
    """Turns unrolls into batches, and a batch into gradients. The loop does the rest."""

    # How far a trailing average of the weights moves at each step. With 0 there is none.
    target_step = 0.0

    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        self.policy, self.settings, self.distribution = policy, settings, policy.distribution
        self.target_entropy = settings.target_entropy
        start = math.log(settings.entropy_cost or _SMALLEST_TUNED_COST)
        self._cost_index = policy.layout.size
        policy.layout.add("log_entropy_cost", (), start)
        self._encode = own_function(policy.encode)

    @property
    @abc.abstractmethod
    def rows_per_step(self) -> int:
        """How many rows of the data one gradient step takes, over all replicas."""

    @abc.abstractmethod
    def prepare(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        return_moments: RunningMoments | None,
        unroll: Unroll,
        rng: np.random.Generator,
    ) -> tuple[Batch, np.ndarray] | None:
        """Data with rows on its first axis, and the rows of each step, `[steps, rows_per_step]`.

        Statistics over the batch are taken here, before it is split among replicas. None means
        that there is nothing to learn from yet.

        Args:
            weights: The flat vector.
            scaling: The observation normaliser that chose the unroll's actions.
            return_moments: For `scale_rewards`; None if rewards are not to be scaled.
            unroll: Arrays `[T, B, ...]`, with the environment's own rewards.
            rng: For shuffling and replay. It is the same on every worker.
        """

    @abc.abstractmethod
    def loss(
        self, weights: Weights, target: Weights, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The scalar to minimise, a mean over the batch's rows, and scalars to log.

        Args:
            weights: By name, as `policy.layout` has them.
            target: Their trailing average; empty unless there is a `target_step`.
            batch: Some rows of the data that `prepare` gave.
            key: A stateless seed, new for each step and replica.
        """

    def gradients(
        self, weights: tf.Tensor, target: tf.Tensor, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The gradient of `loss` by the flat weights, and its metrics. A pure function."""
        unpack = self.policy.layout.unpack
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss, metrics = self.loss(
                unpack(weights), unpack(target) if self.target_step else {}, batch, key
            )
        return tape.gradient(loss, weights), {"loss": loss, **metrics}

    def clipped(self, gradient: tf.Tensor) -> tf.Tensor:
        """The flat gradient within its norm. That of a tuned cost is left out, and left alone."""
        if self.target_entropy is None:
            return clip_by_norm(gradient, self.settings.max_gradient_norm)
        is_cost = tf.range(gradient.shape[0]) == self._cost_index
        others = clip_by_norm(tf.where(is_cost, 0.0, gradient), self.settings.max_gradient_norm)
        return tf.where(is_cost, gradient, others)

    def with_inputs(self, scaling: Scaling, data: Batch) -> Batch:
        """The data with the networks' `inputs` and `next_inputs` in place of observations."""
        data = dict(data)
        for prefix in ("", "next_"):
            data[f"{prefix}inputs"] = self._encode(scaling, data.pop(f"{prefix}observation"))
        return data

    def entropy_cost(self, weights: Weights) -> tf.Tensor:
        if self.target_entropy is None:
            return tf.constant(self.settings.entropy_cost, tf.float32)
        return tf.stop_gradient(tf.exp(weights["log_entropy_cost"]))

    def entropy_loss(
        self, weights: Weights, parameters: tf.Tensor, entropies: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, Metrics]:
        """Minus the entropy bonus, with the term that tunes its cost (Haarnoja et al. 2018).

        That term lowers the cost while the entropy is above its target, and raises it below.

        Args:
            weights: They hold `log_entropy_cost`.
            parameters: The policy's, `[rows, param_size]`.
            entropies: Theirs in the environment's units, `[rows]`, if they are at hand.
        """
        if self.target_entropy is None and not self.settings.entropy_cost:
            return tf.zeros([]), {}
        entropy = tf.reduce_mean(self.policy.entropy_on_unit_bounds(parameters, entropies))
        cost = self.entropy_cost(weights)
        loss = -cost * entropy
        if self.target_entropy is not None:
            loss += weights["log_entropy_cost"] * tf.stop_gradient(entropy - self.target_entropy)
        return loss, {"entropy_cost": cost}


class ActorCritic(Agent):
    """An agent with a state-value network, which learns from each unroll once."""

    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        super().__init__(policy, settings)
        self._value_network = policy.add_network("value", 1)

    def value(self, weights: Weights, inputs: tf.Tensor) -> tf.Tensor:
        """`[rows]` from `[rows, features]`."""
        return self._value_network(weights, inputs)[:, 0]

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
        if self.settings.kl_cost:
            metrics["kl"] = tf.reduce_mean(evaluation.kl)
            loss += self.settings.kl_cost * metrics["kl"]
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}


def tensors(unroll: Unroll, return_moments: RunningMoments | None) -> Batch:
    """The fields that losses read, with the rewards scaled."""
    unroll = unroll._replace(reward=scale_rewards(return_moments, unroll.reward))
    fields = "observation mask action parameters next_observation reward terminated truncated"
    return {name: tf.constant(getattr(unroll, name)) for name in fields.split()}


def merge_leading_axes(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]])
