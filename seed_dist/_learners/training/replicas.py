"""This process's devices: putting arrays on them, and running a function on each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.batches import Batch, Shards
from seed_dist._src.for_learners.tensors import called_directly, devices, tensor_view


class Replicas:
    """A value on the replicas is a list, with one nest of tensors on each device.

    Attributes:
        devices: Their names. With no strategy and no GPU, that of the host is None.
        total: How many the whole job has.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None) -> None:
        self._strategy = strategy
        self.devices = strategy.extended.worker_devices if strategy else (devices.accelerator(),)
        self.total = strategy.num_replicas_in_sync if strategy else 1

    def __len__(self) -> int:
        return len(self.devices)

    def place(self, each: Sequence[Any]) -> list[Any]:
        """A nest of arrays for each replica, as tensors on its device. All data goes this way.

        The host's tensors may share the arrays' memory, so those must not change afterwards.
        """

        def placed(arrays: Any, device: str | None) -> Any:
            with devices.on(device):
                return tf.nest.map_structure(tf.constant if device else tensor_view, arrays)

        return list(map(placed, each, self.devices))

    def copies(self, arrays: Any) -> list[Any]:
        return self.place([arrays] * len(self))

    def send(self, batch: Batch) -> Shards:
        """Splits the rows into equal shards. Pads the last shard by repeating the first rows."""

        if len(self) == 1:
            return self.place([batch])

        def shard(index: int) -> Batch:
            def rows(x: np.ndarray) -> np.ndarray:
                size = -(-len(x) // len(self))
                start, stop = index * size, (index + 1) * size
                return x[start:stop] if stop <= len(x) else x[np.arange(start, stop) % len(x)]

            return tf.nest.map_structure(rows, batch)

        return self.place(list(map(shard, range(len(self)))))

    def on_each(self, function: Callable[..., Any]) -> Callable[..., list[Any]]:
        """`function` of one replica's tensors, as one of values on the replicas.

        With no strategy it must be a `tf.function`.
        """
        strategy = self._strategy
        if strategy is None:
            direct = called_directly(function)
            return lambda *values: [direct(*(local for (local,) in values))]

        # Given a `tf.function` itself, a strategy would compile all replicas for the first device.
        def on_one_replica(*local: Any) -> Any:
            return function(*local)

        # A TPU names a scope after this function, so it cannot be a lambda.
        @tf.function(autograph=False)
        def run(values: tuple[Any, ...]) -> Any:
            return strategy.run(on_one_replica, values)

        def call(*values: list[Any]) -> list[Any]:
            distributed = strategy.experimental_distribute_values_from_function(
                lambda at: tuple(x[at.replica_id_in_sync_group % len(self)] for x in values)
            )
            return list(strategy.experimental_local_results(run(distributed)))

        return call
