"""Runs an agent's gradient steps, on one device or over replicas."""

import numpy as np
import tensorflow as tf

from seed_dist._src.agents import optimizer
from seed_dist._src.agents.base import Agent, Batch, Metrics
from seed_dist._src.agents.optimizer import State
from seed_dist._src.backends.compiling import own_function
from seed_dist._src.errors import RunError

_REPLICA_STRIDE = 2**32  # Keys of one update count up from its own, by step and by replica.


class Updater:
    """With one device all steps of an update are one compiled loop."""

    def __init__(self, agent: Agent, strategy: tf.distribute.Strategy | None) -> None:
        self._agent, self._strategy = agent, strategy
        self._replicas = strategy.num_replicas_in_sync if strategy else 1
        if agent.rows_per_step % self._replicas:
            raise RunError(
                f"A step takes {agent.rows_per_step} rows, which {self._replicas} replicas "
                "cannot share evenly. Change --batch_size, or PPO's --num_minibatches."
            )
        self._own_gradients = own_function(self._gradients_of_rows)
        self._apply = own_function(self._clip_and_apply)
        self._loop = own_function(self._all_steps)
        self.gradients = tf.function(self._reduced_gradients, autograph=False)

    def update(
        self, state: State, data: Batch, schedule: np.ndarray, key: int, learning_rate: float
    ) -> tuple[State, dict[str, float]] | None:
        """The state after every step of the schedule, and mean metrics. None if not finite."""
        rows, rate = tf.constant(schedule, tf.int32), tf.constant(learning_rate, tf.float32)
        first_key = tf.constant([key, 0], tf.int64)
        if self._strategy is None:
            state, history = self._loop(state, data, rows, first_key, rate)
        else:
            steps = []
            for i in range(len(schedule)):
                gradient, metrics = self.gradients(state, data, rows[i], _advance(first_key, i))
                state = self._apply(state, gradient, rate)
                steps.append(metrics)
            history = tf.nest.map_structure(lambda *values: np.array(values), *steps)
        if not all(np.isfinite(x).all() for x in (*state, *history.values())):
            return None
        return state, {name: float(np.mean(x, dtype=float)) for name, x in history.items()}

    def _gradients_of_rows(
        self, state: State, data: Batch, rows: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        batch = {name: tf.gather(x, rows) for name, x in data.items()}
        return self._agent.gradients(state.weights, state.target, batch, key)

    def _reduced_gradients(
        self, state: State, data: Batch, rows: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The gradient of the mean loss over `rows`, of which each replica takes a share."""
        strategy = self._strategy or tf.distribute.get_strategy()

        def on_replica() -> tuple[tf.Tensor, Metrics]:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            own_rows = tf.gather(tf.reshape(rows, [self._replicas, -1]), replica)
            own_key = _advance(key, tf.cast(replica, tf.int64) * _REPLICA_STRIDE)
            return self._own_gradients(state, data, own_rows, own_key)

        results = strategy.run(on_replica)
        return tf.nest.map_structure(lambda x: strategy.reduce("MEAN", x, axis=None), results)

    def _clip_and_apply(self, state: State, gradient: tf.Tensor, rate: tf.Tensor) -> State:
        return optimizer.apply(state, self._agent.clipped(gradient), rate, self._agent.target_step)

    def _all_steps(
        self, state: State, data: Batch, schedule: tf.Tensor, key: tf.Tensor, rate: tf.Tensor
    ) -> tuple[State, Metrics]:
        count = schedule.shape[0]
        traced = self._own_gradients.get_concrete_function(state, data, schedule[0], key)

        def step(i: tf.Tensor, state: State, means: Metrics) -> tuple[tf.Tensor, State, Metrics]:
            gradient, metrics = self._own_gradients(state, data, schedule[i], _advance(key, i))
            means = {name: means[name] + metrics[name] / count for name in means}
            return i + 1, self._clip_and_apply(state, gradient, rate), means

        zeros = {name: tf.zeros([]) for name in traced.structured_outputs[1]}
        _, state, means = tf.while_loop(lambda i, *_: i < count, step, (0, state, zeros))
        return state, means


def _advance(key: tf.Tensor, by: tf.Tensor | int) -> tf.Tensor:
    return key + tf.constant([0, 1], tf.int64) * tf.cast(by, tf.int64)
