"""The learner's devices and worker processes, through `tf.distribute`."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterator
from typing import Any, TypeVar
from unittest import mock

import numpy as np
import tensorflow as tf

from seed_dist._learners.errors import RunError
from seed_dist._learners.settings import tf_config
from seed_dist._learners.settings.combined import JobSettings
from seed_dist._src.for_learners.tensors import devices

_Nest = TypeVar("_Nest")
_LOG = logging.getLogger("seed_dist")
_TPUS: dict[str, tf.distribute.Strategy] = {}  # The one that this process has, by its name.


class Cluster:
    """Which worker this is. Worker 0 is the chief. With one device there is no strategy."""

    def __init__(self, settings: JobSettings) -> None:
        self._settings, (self.worker, self.workers) = settings, tf_config.place_of(settings)
        name = settings.strategy
        if name in ("auto", "multi_worker"):
            name = "multi_worker" if self.workers > 1 else "auto"
        gpus = tf.config.list_physical_devices("GPU")
        if name == "auto":
            name = "mirrored" if len(gpus) > 1 or settings.cpu_devices > 1 else "one_device"
        if name != "tpu" and not gpus and devices.has_local_tpu():
            _LOG.warning(
                "This host has a TPU, but the run will train on its CPU. Pass --strategy=tpu."
            )
        self.name = name
        self.strategy: tf.distribute.Strategy | None = None

    def connect(self) -> None:
        """With several workers, it waits for them."""
        devices.grow_gpu_memory_on_demand()
        if (count := self._settings.cpu_devices) > 1:
            with _at_startup(f"--cpu_devices={count}"):
                cpu = tf.config.list_physical_devices("CPU")[0]
                split = [tf.config.LogicalDeviceConfiguration()] * count
                tf.config.set_logical_device_configuration(cpu, split)
        if self.name == "mirrored":
            self.strategy = _mirrored(_local_devices())
        elif self.name == "multi_worker":
            with _at_startup("--strategy='multi_worker'"):
                self.strategy = tf.distribute.MultiWorkerMirroredStrategy()
        elif self.name == "tpu":
            self.strategy = _tpu(self._settings.tpu_name)

    def fit_to(self, rows: int) -> None:
        """Under `auto`, keeps as many of this host's devices as share a step's rows evenly."""
        is_open = (self._settings.strategy, self.name) == ("auto", "mirrored")
        if not (is_open and rows % len(found := _local_devices())):
            return
        count = max(n for n in range(1, len(found)) if not rows % n)
        _LOG.warning(
            "Using %d of %d devices, since all of them cannot share the %d rows of a step evenly. "
            "To use more, change --batch_size, or PPO's --num_minibatches.",
            *(count, len(found), rows),
        )
        self.strategy = _mirrored(found[:count]) if count > 1 else None

    def exchange(self, arrays: _Nest) -> list[_Nest]:
        """Every worker's nest of arrays, on each of them. All must call it, with equal shapes."""
        if self.strategy is None or self.workers == 1:
            return [arrays]
        local = list(map(np.asarray, tf.nest.flatten(arrays)))
        table = np.zeros((self.workers, sum(x.size for x in local)))
        table[self.worker] = np.concatenate([x.ravel() for x in local])
        first = self.worker * self.strategy.num_replicas_in_sync // self.workers
        tables = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(
                table if context.replica_id_in_sync_group == first else np.zeros_like(table)
            )
        )
        ends = np.cumsum([x.size for x in local])[:-1]

        def nested(row: np.ndarray) -> _Nest:
            pieces = zip(np.split(row, ends), local, strict=True)
            flat = [piece.reshape(x.shape).astype(x.dtype) for piece, x in pieces]
            return tf.nest.pack_sequence_as(arrays, flat)

        return list(map(nested, self.strategy.reduce("SUM", tables, axis=None).numpy()))

    def from_chief(self, data: Any) -> Any:
        """The chief's JSON data, on every worker. All must call it."""
        text = np.frombuffer(json.dumps(data).encode(), np.uint8)
        size = int(self.exchange(np.array(text.size))[0])
        return json.loads(self.exchange(np.resize(text, size))[0].tobytes())

    @contextlib.contextmanager
    def reporting_lost_peers(self) -> Iterator[None]:
        """TensorFlow aborts every exchange once a worker is gone, with any of these errors."""
        errors = tf.errors
        try:
            yield
        except (errors.UnavailableError, errors.CancelledError, errors.AbortedError) as error:
            if self.workers == 1:
                raise
            raise RunError(
                f"Worker {self.worker} has lost another worker, and stops. Start them all again to "
                f"resume from the chief's checkpoint. {error.message:.300}"
            ) from None


def _local_devices() -> tuple[str, ...]:
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tuple(device.name for device in found)


@functools.cache
def _mirrored(names: tuple[str, ...]) -> tf.distribute.Strategy:
    """Each strategy numbers its all-reduces from one start, and two in a process then collide.

    So runs on the same devices share one, whose numbers are far from those of any other.
    """

    class Mirrored(tf.distribute.MirroredStrategy):
        _collective_key_base = 2**20 * len(names)

    with mock.patch.dict(os.environ, TF_CONFIG="{}"):  # It would fail on an empty one.
        return Mirrored(list(names))


@contextlib.contextmanager
def _at_startup(flag: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(f"{flag} must come before any other use of TensorFlow: {error}.") from None


def _tpu(name: str) -> tf.distribute.Strategy:
    """Connects once in a process: initialising a TPU again would erase earlier runs' weights."""
    if name in _TPUS:
        return _TPUS[name]
    if _TPUS:
        raise RunError(
            f"This process uses the TPU {next(iter(_TPUS))!r}. --tpu_name={name!r} needs another."
        )
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        raise RunError(f"Cannot reach --tpu_name={name!r}: {error}") from None
    return _TPUS.setdefault(name, tf.distribute.TPUStrategy(resolver))
