"""What the training loop asks of an agent, and the entropy terms that all agents have."""

import abc
import copy
import dataclasses
import math
from typing import Any, Self

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.unrolls import Unroll
from seed_dist._src.agents.batches import (
    Batch,
    Learner,
    Metrics,
    RewardScale,
    Shares,
    Work,
    merge_leading_axes,
)
from seed_dist._src.agents.optimizer import clip_by_norm
from seed_dist._src.agents.replay import Replay
from seed_dist._src.agents.settings import AgentSettings
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.networks.policy import Features, Policy
from seed_dist._src.networks.weights import Weights

# Every figure that a loss may report.
METRICS = "loss", "policy_loss", "value_loss", "entropy_cost", "kl"
_SMALLEST_TUNED_COST = 1e-3  # Where tuning starts from an entropy cost of 0.


class Agent(abc.ABC):
    """Turns unrolls into batches, and a batch into gradients. The loop does the rest.

    In a compiled update its `settings.numbers` are tensors, so that a sweep compiles once. Ask
    `uses`, and never a number itself, whether a term is there.
    """

    # Whether it keeps a trailing average of the weights, which moves `target_step` at each step.
    has_target = False

    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        self.policy, self.settings, self.distribution = policy, settings, policy.distribution
        self._number_names = tuple(settings.numbers)
        start = math.log(settings.entropy_cost or _SMALLEST_TUNED_COST)
        self._cost_index = policy.layout.size
        policy.layout.add("log_entropy_cost", (), start)

    def uses(self, flag: str) -> bool:
        """Whether the agent has this float flag, and it is neither unset nor 0."""
        return flag in self._number_names

    def with_numbers(self, numbers: tf.Tensor) -> Self:
        """A copy whose `settings.numbers` are the entries of this vector."""
        agent, tensors = copy.copy(self), zip(self._number_names, tf.unstack(numbers), strict=True)
        agent.settings = dataclasses.replace(self.settings, **dict(tensors))
        return agent

    @property
    def target_step(self) -> Any:
        return 0.0

    @property
    def kl_limit(self) -> Any:
        """An update ends before a step whose `kl` is above this. None for no limit."""
        return None

    @property
    def target_entropy(self) -> Any:
        """None if the entropy cost is not tuned."""
        return self.settings.target_entropy

    @property
    @abc.abstractmethod
    def rows_per_step(self) -> int:
        """How many rows of the data one gradient step takes, over all replicas."""

    def replay(self, workers: int) -> Replay | None:
        """This worker's replay buffer, if the agent learns from one."""
        return None

    def drop_replay(self) -> None:
        """At a run's end, since compiled functions may keep the agent alive."""
        return

    def rows_of(self, unroll: Unroll) -> Batch:
        """What can go to the replicas while the batch before is still being learned from."""
        return {}

    @abc.abstractmethod
    def prepare(
        self,
        learner: Learner,
        unroll: Unroll,
        sent: Shares,
        scale_rewards: RewardScale,
        rng: np.random.Generator,
    ) -> Work | None:
        """The next update. None means that there is nothing to learn from yet.

        Args:
            learner: The weights, with the normaliser that chose the unroll's actions.
            unroll: This worker's, with the environment's own rewards.
            sent: Its `rows_of`, on the replicas.
            scale_rewards: By the normaliser as it is now.
            rng: For shuffling and replay. Every worker must draw as much from it.
        """

    @abc.abstractmethod
    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The scalar to minimise, a mean over the steps, and scalars to log.

        Args:
            weights: By name, as `policy.layout` has them.
            target: Their trailing average; empty unless it `has_target`.
            steps: Some rows of the data that `prepare` gave, through `as_steps`.
            key: A stateless seed, new for each step and replica.
        """

    def as_steps(self, scaling: Scaling, batch: Batch) -> Batch:
        """The batch as `[rows * T, ...]`, with the torso's `inputs` in place of observations.

        `memory` and `ended` keep their shapes.
        """
        steps = {"memory": tf.zeros([batch["ended"].shape[0], 0])}
        for name, x in batch.items():
            whole = name in ("memory", "ended")
            steps[name] = x if whole else tf.nest.map_structure(merge_leading_axes, x)
            if name.endswith("observation"):
                inputs = self.policy.encoder(scaling, steps.pop(name))
                steps[name.replace("observation", "inputs")] = inputs
        return steps

    def features(self, weights: Weights, steps: Batch) -> Features:
        return self.policy.features(weights, steps["inputs"], steps["memory"], steps["ended"])

    def gradients(
        self, weights: tf.Tensor, target: tf.Tensor, scaling: Scaling, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The gradient of `loss` by the flat weights, and its metrics. A pure function."""
        unpack, steps = self.policy.layout.unpack, self.as_steps(scaling, batch)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            named = unpack(weights)
            loss, metrics = self.loss(named, unpack(target) if self.has_target else {}, steps, key)
            loss = sum(self.policy.penalties(named, steps["inputs"]), loss)
        return tape.gradient(loss, weights), {"loss": loss, **metrics}

    def clipped(self, gradient: tf.Tensor) -> tf.Tensor:
        """The flat gradient within its norm. That of a tuned cost is left out, and left alone."""
        if self.target_entropy is None:
            return clip_by_norm(gradient, self.settings.max_gradient_norm)
        is_cost = tf.range(gradient.shape[0]) == self._cost_index
        others = clip_by_norm(tf.where(is_cost, 0.0, gradient), self.settings.max_gradient_norm)
        return tf.where(is_cost, gradient, others)

    def entropy_cost(self, weights: Weights) -> tf.Tensor:
        if self.target_entropy is None:
            return tf.convert_to_tensor(self.settings.entropy_cost, tf.float32)
        return tf.stop_gradient(tf.exp(weights["log_entropy_cost"]))

    def entropy_loss(
        self,
        weights: Weights,
        parameters: tf.Tensor,
        entropies: tf.Tensor | None = None,
        target: tf.Tensor | float | None = None,
    ) -> tuple[tf.Tensor, Metrics]:
        """Minus the entropy bonus, with the term that tunes its cost (Haarnoja et al. 2018).

        That term lowers the cost while the entropy is above its target, and raises it below.

        Args:
            weights: They hold `log_entropy_cost`.
            parameters: The policy's, `[rows, param_size]`.
            entropies: Theirs in the environment's units, `[rows]`, if they are at hand.
            target: In place of `target_entropy`, for this batch.
        """
        if self.target_entropy is None and not self.uses("entropy_cost"):
            return tf.zeros([]), {}
        entropy = tf.reduce_mean(self.policy.entropy_on_unit_bounds(parameters, entropies))
        cost = self.entropy_cost(weights)
        loss = -cost * entropy
        if self.target_entropy is not None:
            excess = entropy - (self.target_entropy if target is None else target)
            loss += weights["log_entropy_cost"] * tf.stop_gradient(excess)
        return loss, {"entropy_cost": cost}
