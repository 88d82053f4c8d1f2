"""The gradient steps of an update, as pure functions of what one replica holds."""

from typing import NamedTuple

import tensorflow as tf

from seed_dist._src.agents import batches, optimizer
from seed_dist._src.agents.base import METRICS, Agent
from seed_dist._src.agents.batches import Batch
from seed_dist._src.agents.optimizer import State
from seed_dist._src.backends.compiling import network_function, own_function
from seed_dist._src.networks.encoders import Scaling

# All that the host reads of an update: whether everything is finite, and the means of `METRICS`.
Summary = tuple[tf.Tensor, tf.Tensor]


class Plan(NamedTuple):
    """What stays the same through an update.

    Attributes:
        data: The replica's own rows.
        schedule: Which of them each step takes, `[steps, rows]`.
        key: The stateless seed of its first step. Later ones count up from it.
        numbers: The values of the agent's `settings.numbers`, with the learning rate as it is now.
    """

    scaling: Scaling
    data: Batch
    schedule: tf.Tensor
    key: tf.Tensor
    numbers: tf.Tensor


class Carry(NamedTuple):
    """What each step hands to the next.

    Attributes:
        steps: How many have been tried, as int64, which TensorFlow leaves on the device.
        sums: Of each of `METRICS`, over those.
        stopped: Whether the last one was dropped, for a KL above the agent's limit.
    """

    state: State
    steps: tf.Tensor
    sums: tf.Tensor
    stopped: tf.Tensor


class Steps:
    """For a replica on `device`.

    Attributes:
        reported: Which of `METRICS` the loss gives, once a step has been traced.
    """

    def __init__(self, agent: Agent, device: str | None) -> None:
        self._agent, self.reported = agent, set[str]()
        convolves = agent.policy.torso.convolves
        self._compiled_gradient = network_function(self._gradient, convolves, device)
        self._compiled_apply = own_function(self._apply)
        self.all_on_one_device = network_function(self._all, convolves, device)
        self.summary = own_function(self._summary)

    def _gradient(self, carry: Carry, plan: Plan) -> tuple[tf.Tensor, tf.Tensor]:
        batch, state = batches.take(plan.data, tf.gather(plan.schedule, carry.steps)), carry.state
        key = plan.key + tf.constant([0, 1], tf.int64) * carry.steps
        gradient, metrics = self._agent.with_numbers(plan.numbers).gradients(
            state.weights, state.target, plan.scaling, batch, key
        )
        self.reported.update(metrics)
        return gradient, tf.stack([metrics.get(name, 0.0) for name in METRICS])

    def _apply(
        self, carry: Carry, gradient: tf.Tensor, figures: tf.Tensor, numbers: tf.Tensor
    ) -> Carry:
        agent, stopped = self._agent.with_numbers(numbers), carry.stopped
        state = optimizer.apply(
            carry.state,
            agent.clipped(gradient),
            agent.settings.learning_rate,
            agent.target_step,
            agent.policy.layout.constrained,
        )
        if agent.kl_limit is not None:
            stopped = figures[METRICS.index("kl")] > agent.kl_limit
            state = State(
                *(tf.where(stopped, *pair) for pair in zip(carry.state, state, strict=True))
            )
        return Carry(state, carry.steps + 1, carry.sums + figures, stopped)

    def start(self, state: State) -> Carry:
        return Carry(state, tf.zeros([], tf.int64), tf.zeros(len(METRICS)), tf.constant(False))

    def replicated(self, carry: Carry, plan: Plan) -> Carry:
        """One step, by the mean gradient of all the job's replicas. They all end up the same."""
        gradient, figures = self._compiled_gradient(carry, plan)
        both = tf.distribute.get_replica_context().all_reduce(
            "MEAN", tf.concat([gradient, figures], 0)
        )
        gradient, figures = tf.split(both, [gradient.shape[0], len(METRICS)])
        return self._compiled_apply(carry, gradient, figures, plan.numbers)

    def _all(self, state: State, plan: Plan) -> tuple[State, Summary]:
        """With the `summary`, which saves a small update a call of its own."""

        def goes_on(carry: Carry) -> tf.Tensor:
            return (carry.steps < plan.schedule.shape[0]) & ~carry.stopped

        def step(carry: Carry) -> list[Carry]:
            return [self._compiled_apply(carry, *self._gradient(carry, plan), plan.numbers)]

        (carry,) = tf.while_loop(goes_on, step, [self.start(state)], parallel_iterations=1)
        return carry.state, self.summary(carry)

    def _summary(self, carry: Carry) -> Summary:
        finite = [tf.reduce_all(tf.math.is_finite(x)) for x in (*carry.state, carry.sums)]
        return tf.reduce_all(finite), carry.sums / tf.cast(carry.steps, tf.float32)
