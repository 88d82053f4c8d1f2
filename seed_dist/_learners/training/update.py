"""The gradient steps of one update, as pure functions of what one replica holds."""

from typing import NamedTuple

import tensorflow as tf

from seed_dist._learners.agents import batches
from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.batches import Batch
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._src.for_learners.tensors import network_function, own_function

# All that the host reads of an update: whether it is finite, and the mean of each metric.
Summary = tuple[tf.Tensor, tf.Tensor]


class UpdateInputs(NamedTuple):
    """What stays the same through an update.

    Attributes:
        scaling: The normaliser of observations.
        data: The replica's shard.
        schedule: Which of its rows each step takes, `[steps, rows]`.
        key: The stateless seed of the first step. Later ones count up from it.
        numbers: The values of the agent's `settings.numbers`, as their schedules have them now.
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
        sums: Over those, of each of the agent's metrics and then of the gradient's norm.
        stopped: Whether the agent has ended the update.
    """

    state: State
    steps: tf.Tensor
    sums: tf.Tensor
    stopped: tf.Tensor


class Update:
    """The compiled functions of an agent's update, for a replica on `device`.

    Attributes:
        metric_names: Those of a `Summary`, with `loss` first. Tracing finds them.
        may_stop: Whether the agent can end an update early. Tracing finds that too.
    """

    def __init__(self, agent: Agent, device: str | None) -> None:
        self._agent, self.metric_names, self.may_stop = agent, list[str](), False
        self._step_metric_names = list[str]()
        convolves = agent.policy.torso.convolves
        self._compiled_gradient = network_function(self._gradient, convolves, device)
        self._compiled_apply = own_function(self._apply)
        self.on_one_device = network_function(self._all_steps, convolves, device)
        self.summary = own_function(self._summary)

    def _gradient(
        self, state: State, step: tf.Tensor, inputs: UpdateInputs
    ) -> tuple[tf.Tensor, tf.Tensor]:
        batch = inputs.data
        if inputs.schedule.shape[1] < batch["ended"].shape[0]:  # All the rows need no copy.
            batch = batches.take(batch, tf.gather(inputs.schedule, step))
        key = inputs.key + tf.constant([0, 1], tf.int64) * step
        gradient, metrics = self._agent.with_numbers(inputs.numbers).gradients(
            state.weights, state.target, inputs.scaling, batch, key
        )
        self._step_metric_names = list(metrics)
        return gradient, tf.stack(list(metrics.values()))

    def _apply(
        self, carry: Carry, gradient: tf.Tensor, metrics: tf.Tensor, numbers: tf.Tensor
    ) -> Carry:
        by_name = dict(zip(self._step_metric_names, tf.unstack(metrics), strict=True))
        state, stop = self._agent.with_numbers(numbers).step(carry.state, gradient, by_name)
        self.may_stop = stop is not None
        stopped = carry.stopped if stop is None else stop
        sums = carry.sums + tf.concat([metrics, [tf.norm(self._agent.of_networks(gradient))]], 0)
        return Carry(state, carry.steps + 1, sums, stopped)

    def start(self, state: State, inputs: UpdateInputs) -> Carry:
        """The first carry. It traces the gradient, which the steps then share, for its metrics."""
        step = tf.zeros([], tf.int64)
        _, metrics = self._compiled_gradient.get_concrete_function(
            state, step, inputs
        ).output_shapes
        return Carry(state, step, tf.zeros(metrics[0] + 1), tf.constant(False))

    def replicated_step(self, carry: Carry, inputs: UpdateInputs) -> Carry:
        """One step, by the mean gradient of all the job's replicas. They all end up the same."""
        gradient, metrics = self._compiled_gradient(carry.state, carry.steps, inputs)
        joined = tf.concat([gradient, metrics], 0)
        mean = tf.distribute.get_replica_context().all_reduce("MEAN", joined)
        gradient, metrics = tf.split(mean, [gradient.shape[0], metrics.shape[0]])
        return self._compiled_apply(carry, gradient, metrics, inputs.numbers)

    def _all_steps(self, state: State, inputs: UpdateInputs) -> tuple[State, Summary]:
        """With the `summary`, which saves a small update a call of its own."""

        def continues(carry: Carry) -> tf.Tensor:
            return (carry.steps < inputs.schedule.shape[0]) & ~carry.stopped

        def step(carry: Carry) -> list[Carry]:
            gradient, metrics = self._compiled_gradient(carry.state, carry.steps, inputs)
            return [self._compiled_apply(carry, gradient, metrics, inputs.numbers)]

        (carry,) = tf.while_loop(
            continues, step, [self.start(state, inputs)], parallel_iterations=1
        )
        return carry.state, self.summary(carry, inputs.data)

    def _summary(self, carry: Carry, data: Batch) -> Summary:
        of_batch = self._agent.batch_metrics(data)
        self.metric_names = [*self._step_metric_names, "gradient_norm", *of_batch]
        means = tf.unstack(carry.sums / tf.cast(carry.steps, tf.float32))
        finite = [tf.reduce_all(tf.math.is_finite(x)) for x in (*carry.state, carry.sums[0])]
        return tf.reduce_all(finite), tf.stack([*means, *of_batch.values()])
