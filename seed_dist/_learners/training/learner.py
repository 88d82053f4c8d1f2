"""The weights and the optimiser's state, which live on the replicas, and their updates."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.batches import Batch, Shards, UpdateData
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.training.cluster import Cluster
from seed_dist._learners.training.replicas import Replicas
from seed_dist._learners.training.update import Summary, Update, UpdateInputs
from seed_dist._src.for_learners.tensors import devices, network_function

_REPLICA_STRIDE = 2**32  # Keys of one update count up from its own, by step and by replica.


class Learner:
    """Holds the weights and Adam's state on each replica, and applies updates.

    `start` must come first. `LearnerInterface` documents the methods that agents call.

    Attributes:
        device: That of the first replica; None for the host.
        states, scalings: One on each replica, all equal.
    """

    def __init__(self, agent: Agent, cluster: Cluster) -> None:
        self._agent, self._cluster = agent, cluster
        self._replicas = replicas = Replicas(cluster.strategy)
        if agent.rows_per_step % replicas.total:
            raise RunError(
                f"A step takes {agent.rows_per_step} rows, which {replicas.total} replicas "
                "cannot share evenly. Change --batch_size, or PPO's --num_minibatches."
            )
        self.replicas, self.workers = len(replicas), cluster.workers
        self.device = replicas.devices[0]
        self._place = self.device, cluster.strategy
        self._update = agent.policy.programs.get(
            ("update", self._place), lambda: Update(agent, self.device)
        )
        self._whole_update = replicas.on_each(self._update.on_one_device)
        self._first_carry = replicas.on_each(self._update.start)
        self._one_step = replicas.on_each(self._update.replicated_step)
        self._compiled: dict[Any, Callable[..., Shards]] = {}

    def start(self, state: State, scaling: Scaling, version: int) -> None:
        """From arrays."""
        self.states: list[State] = self._replicas.copies(state)
        self.version = version
        self.normalize_by(scaling)

    def normalize_by(self, scaling: Scaling) -> None:
        self.scalings: list[Scaling] = self._replicas.copies(scaling)

    def send(self, batch: Batch) -> Shards:
        return self._replicas.send(batch)

    def apply(self, function: Callable[[tf.Tensor, Scaling, Batch], Batch], data: Shards) -> Shards:
        if function not in self._compiled:
            policy = self._agent.policy
            compiled = policy.programs.get(
                (function.__name__, self._place),
                lambda: network_function(function, policy.torso.convolves, self.device),
            )
            self._compiled[function] = self._replicas.on_each(compiled)
        return self._compiled[function]([x.weights for x in self.states], self.scalings, data)

    def pooled(self, moments: RunningMoments) -> RunningMoments:
        return functools.reduce(RunningMoments.merged, self._cluster.exchange(moments))

    def update(
        self, data: UpdateData, key: int, learning_rate: float, **numbers: float
    ) -> dict[str, float] | None:
        """Takes an update's steps, and gives their mean metrics; or drops it, and gives None.

        It is dropped if its loss, the weights or Adam's state would not be finite.

        Args:
            data: From the agent's `prepare`.
            key: The seed of its noise.
            learning_rate, numbers: Float flags, as their schedules have them now.
        """
        first = self._cluster.worker * self.replicas
        by_name = self._agent.settings.numbers | {"learning_rate": learning_rate, **numbers}
        values = np.array(list(by_name.values()), np.float32)
        small = self._replicas.place(
            [
                (schedule.astype(np.int32), np.array([key, (first + i) * _REPLICA_STRIDE]), values)
                for i, schedule in enumerate(data.schedule)
            ]
        )
        each = zip(self.scalings, data.shards, small, strict=True)
        inputs = [UpdateInputs(scaling, shard, *rest) for scaling, shard, rest in each]
        states, (finite, means) = self._run(inputs)
        if not finite:
            return None
        self.states, self.version = states, self.version + 1
        metrics = dict(zip(self._update.metric_names, means.numpy().tolist(), strict=True))
        return metrics | {"learning_rate": learning_rate}

    def _run(self, inputs: list[UpdateInputs]) -> tuple[list[State], Summary]:
        if self._cluster.strategy is None:
            state, summary = self._whole_update(self.states, inputs)[0]
            return [state], summary
        carries = self._first_carry(self.states, inputs)
        for _ in range(len(inputs[0].schedule)):
            carries = self._one_step(carries, inputs)
            if self._update.may_stop and carries[0].stopped:
                break
        with devices.on(self.device):
            return [carry.state for carry in carries], self._update.summary(
                carries[0], inputs[0].data
            )
