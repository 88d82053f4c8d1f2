"""The weights and the optimiser's state, which live on the replicas, and their updates."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.agents.base import METRICS, Agent
from seed_dist._src.agents.batches import Batch, Shares, Work
from seed_dist._src.agents.optimizer import State
from seed_dist._src.backends import devices
from seed_dist._src.backends.compiling import network_function
from seed_dist._src.errors import RunError
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.replicas import Replicas
from seed_dist._src.training.steps import Plan, Steps, Summary

_REPLICA_STRIDE = 2**32  # Keys of one update count up from its own, by step and by replica.


class Learner:
    """What `batches.Learner` describes. `start` must come first.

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
        self.replicas, self.workers, self.device = (
            len(replicas),
            cluster.workers,
            replicas.devices[0],
        )
        self._place = self.device, cluster.strategy
        self._steps = agent.policy.programs.get(
            ("steps", self._place), lambda: Steps(agent, self.device)
        )
        self._first_carry = replicas.on_each(self._steps.start)
        self._one_step = replicas.on_each(self._steps.replicated)
        self._compiled: dict[Any, Callable[..., Shares]] = {}

    def start(self, state: State, scaling: Scaling, version: int) -> None:
        """From arrays."""
        self.states: list[State] = self._replicas.copies(state)
        self.version = version
        self.normalize_by(scaling)

    def normalize_by(self, scaling: Scaling) -> None:
        self.scalings: list[Scaling] = self._replicas.copies(scaling)

    def send(self, batch: Batch) -> Shares:
        return self._replicas.send(batch)

    def apply(self, function: Callable[[tf.Tensor, Scaling, Batch], Batch], data: Shares) -> Shares:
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

    def update(self, work: Work, key: int, learning_rate: float) -> dict[str, float] | None:
        """Takes the steps, and gives mean metrics. If any is not finite, none counts: None."""
        first = self._cluster.worker * self.replicas
        by_name = self._agent.settings.numbers | {"learning_rate": learning_rate}
        numbers = np.array(list(by_name.values()), np.float32)
        small = self._replicas.place(
            [
                (schedule.astype(np.int32), np.array([key, (first + i) * _REPLICA_STRIDE]), numbers)
                for i, schedule in enumerate(work.schedule)
            ]
        )
        each = zip(self.scalings, work.data, small, strict=True)
        plans = [Plan(scaling, data, *rest) for scaling, data, rest in each]
        states, (finite, means) = self._run(plans)
        if not finite:
            return None
        self.states, self.version = states, self.version + 1
        figures = zip(METRICS, means.numpy().tolist(), strict=True)
        return {name: value for name, value in figures if name in self._steps.reported}

    def _run(self, plans: list[Plan]) -> tuple[list[State], Summary]:
        if self._cluster.strategy is None:
            state, summary = self._steps.all_on_one_device(self.states[0], plans[0])
            return [state], summary
        carries = self._first_carry(self.states)
        for _ in range(len(plans[0].schedule)):
            carries = self._one_step(carries, plans)
            if self._agent.kl_limit is not None and carries[0].stopped:
                break
        with devices.on(self.device):
            return [carry.state for carry in carries], self._steps.summary(carries[0])
