"""What the training loop asks of an agent, and the entropy terms that all agents have."""

import abc
import copy
import dataclasses
import math
from typing import Any, Self

import tensorflow as tf

from seed_dist._learners.agents import batches, extra_loss, optimizer
from seed_dist._learners.agents.batches import (
    Batch,
    Collected,
    LearnerInterface,
    Metrics,
    UpdateData,
    merge_leading_axes,
)
from seed_dist._learners.agents.optimizer import State, clip_by_norm
from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.agents.settings import AgentSettings
from seed_dist._learners.environments.observations import Observation
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.networks.encoders import NestedEncoder, Scaling
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.policy_and_critic import Features, PolicyAndCritic
from seed_dist._learners.networks.policy_heads import Mask
from seed_dist._learners.networks.weights import WeightLayout, Weights

_SMALLEST_TUNED_COST = 1e-3  # Where tuning starts from an entropy cost of 0.
# The state after a gradient step; and whether the update ends there, if it ever may.
Stepped = tuple[State, tf.Tensor | None]


class Agent(abc.ABC):
    """Turns unrolls into batches, a batch into a gradient, and that into the next weights.

    The learner averages gradients over the replicas, and drops an update that is not finite.

    In a compiled update its `settings.numbers` are tensors, so that a sweep compiles once. Ask
    `uses`, and never a number itself, whether a term is there.
    """

    # What the weights of a trunk that only the critics read are named, and whether those have
    # hidden layers of their own. See `PolicyAndCritic`.
    critic_name: str
    critic_has_layers = False
    # Whether it keeps a trailing average of the weights, as `State.target`.
    has_target = False
    # Whether the `rows_of` an unroll are its columns, each with all its steps.
    learns_by_unroll = False

    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        self.policy, self.settings, self.distribution = policy, settings, policy.distribution
        self._number_names = tuple(settings.numbers)
        self.weight_layout = layout = WeightLayout(policy.weight_layout)
        self._cost_index = layout.size
        layout.add("log_entropy_cost", (), math.log(settings.entropy_cost or _SMALLEST_TUNED_COST))
        self.networks = PolicyAndCritic(policy, layout, self.critic_name, self.critic_has_layers)

    def uses(self, flag: str) -> bool:
        """Whether the agent has this float flag, and it is neither unset nor 0."""
        return flag in self._number_names

    def with_numbers(self, numbers: tf.Tensor) -> Self:
        """A copy whose `settings.numbers` are the entries of this vector."""
        agent, tensors = copy.copy(self), zip(self._number_names, tf.unstack(numbers), strict=True)
        agent.settings = dataclasses.replace(self.settings, **dict(tensors))
        return agent

    @property
    def target_entropy(self) -> Any:
        """None if the entropy cost is not tuned."""
        return self.settings.target_entropy

    @property
    @abc.abstractmethod
    def rows_per_step(self) -> int:
        """How many rows of the data one gradient step takes, over all replicas."""

    def make_replay(self, workers: int) -> Replay | None:
        """An empty replay buffer for one of so many workers, if the agent learns from one."""
        return None

    def rows_of(self, unroll: Unroll) -> Batch:
        """The part of its data that needs no weights, and so can go to the replicas early."""
        return {}

    @abc.abstractmethod
    def prepare(self, learner: LearnerInterface, collected: Collected) -> UpdateData | None:
        """The next update. None means that there is nothing to learn from yet.

        The learner has the normaliser that chose the unroll's actions.
        """

    @abc.abstractmethod
    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """Each step's loss, `[rows]`; and metrics. The mean of each is taken over the transitions.

        Args:
            weights: By name, as `weight_layout` has them.
            target: Their trailing average; empty unless it `has_target`.
            steps: Some rows of the data that `prepare` gave, through `as_steps`.
            key: A stateless seed, new for each step and replica.
        """

    def batch_metrics(self, data: Batch) -> Metrics:
        """Scalars to log that need a replica's whole shard, and no weights."""
        return {}

    def as_steps(self, scaling: Scaling, batch: Batch) -> Batch:
        """The batch as `[rows * T, ...]`, with the torso's `inputs` beside observations.

        `memory` and `ended` keep their shapes.
        """
        steps = {"memory": tf.zeros([batch["ended"].shape[0], 0])}
        for name, x in batch.items():
            whole = name in ("memory", "ended")
            steps[name] = x if whole else tf.nest.map_structure(merge_leading_axes, x)
            if name.endswith("observation"):
                inputs = self.policy.encoder(scaling, steps[name])
                steps[name.replace("observation", "inputs")] = inputs
        return steps

    def features(self, weights: Weights, steps: Batch) -> Features:
        return self.networks.features(weights, steps["inputs"], steps["memory"], steps["ended"])

    def with_extra_loss(
        self, loss: tf.Tensor, metrics: Metrics, step: extra_loss.Step
    ) -> tuple[tf.Tensor, Metrics]:
        """A `loss` and its metrics, with the user's terms. `step` has a flat observation."""
        if not self.settings.extra_loss:
            return loss, metrics
        unscaled = NestedEncoder(self.policy.spec, normalizes=False)
        step = step._replace(observation=unscaled(unscaled.scaling(), step.observation))
        terms = extra_loss.terms(self.settings.extra_loss, step)
        return sum(terms.values(), loss), metrics | terms

    @abc.abstractmethod
    def greedy_value(self, weights: Weights, features: Features, mask: Mask) -> tf.Tensor:
        """What the critics expect of each row, `[rows]`, in the rewards that they learn from."""

    def act(
        self,
        weights: Weights,
        scaling: Scaling,
        observation: Observation,
        mask: Mask,
        memory: tf.Tensor,
        noise: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """As `Policy.act`, with no seed and with the critics' memory too; and then the value."""
        features = self.networks.features(
            weights, self.policy.encoder(scaling, observation), memory
        )
        chosen = self.policy.head.choose(weights, features.policy, mask, noise)
        return *chosen, features.memory, self.greedy_value(weights, features, mask)

    def gradients(
        self, weights: tf.Tensor, target: tf.Tensor, scaling: Scaling, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The gradient of the mean `loss` by the flat weights, and mean metrics. It is pure."""
        unpack, steps = self.weight_layout.unpack, self.as_steps(scaling, batch)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            named = unpack(weights)
            loss, metrics = self.loss(named, unpack(target) if self.has_target else {}, steps, key)
            loss = batches.mean(loss, steps["weight"])
            loss = sum(self.networks.penalties(named, steps["inputs"]), loss)
        means = {name: batches.mean(x, steps["weight"]) for name, x in metrics.items()}
        return tape.gradient(loss, weights), {"loss": loss, **means}

    def step(self, state: State, gradient: tf.Tensor, metrics: Metrics) -> Stepped:
        """One step of the optimiser.

        Args:
            state: Before the step.
            gradient, metrics: From `gradients`, averaged over the replicas.
        """
        settings, rate = self.settings, self.settings.learning_rate
        if self.target_entropy is not None:
            cost_rate = rate * settings.entropy_cost_adjustment_speed
            rate = tf.where(self._is_cost(gradient), cost_rate, rate)
        decay = None
        if self.uses("weight_decay"):
            decay = tf.where(self.weight_layout.is_kernel(), settings.weight_decay, 0.0)
        stepped = optimizer.adam(
            state,
            self.clipped(gradient),
            rate,
            settings.adam_beta_1,
            settings.adam_epsilon,
            self.weight_layout.constrained,
            decay,
        )
        return stepped, None

    def _is_cost(self, flat: tf.Tensor) -> tf.Tensor:
        """True at the place of `log_entropy_cost` in a vector like the flat weights."""
        return tf.range(flat.shape[0]) == self._cost_index

    def of_networks(self, gradient: tf.Tensor) -> tf.Tensor:
        """The flat gradient, with 0 for a tuned cost."""
        if self.target_entropy is None:
            return gradient
        return tf.where(self._is_cost(gradient), 0.0, gradient)

    def clipped(self, gradient: tf.Tensor) -> tf.Tensor:
        """The flat gradient within its norm. That of a tuned cost is left out, and left alone."""
        others = clip_by_norm(self.of_networks(gradient), self.settings.max_gradient_norm)
        if self.target_entropy is None:
            return others
        return tf.where(self._is_cost(gradient), gradient, others)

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
        """Minus each step's entropy bonus, with the term that tunes its cost.

        That term lowers the cost while the entropy is above its target, and raises it below
        (Haarnoja et al. 2018).

        Args:
            weights: They hold `log_entropy_cost`.
            parameters: The policy's, `[rows, param_size]`.
            entropies: Theirs in the environment's units, `[rows]`, if they are at hand.
            target: In place of `target_entropy`, for this batch.
        """
        if self.target_entropy is None and not self.uses("entropy_cost"):
            return tf.zeros([]), {}
        entropy = self.policy.entropy_on_unit_bounds(parameters, entropies)
        cost = self.entropy_cost(weights)
        loss = -cost * entropy
        if self.target_entropy is not None:
            excess = entropy - (self.target_entropy if target is None else target)
            loss += weights["log_entropy_cost"] * tf.stop_gradient(excess)
        return loss, {"entropy_cost": cost}
