"""Where a learner's batches come from: its own actors, and those of the other workers."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import numpy as np

from seed_dist._src.actors import collector
from seed_dist._src.actors.actor import ActorConfig
from seed_dist._src.actors.collector import Unroll
from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.actors.pools import LocalPool, Pool
from seed_dist._src.actors.ray_pool import RayPool
from seed_dist._src.learners.cluster import Cluster
from seed_dist._src.learners.settings import Settings, share
from seed_dist._src.spaces.layout import Layout


class Experience:
    """Making one checks that workers and actors can share the work evenly, and starts nothing."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings, self._cluster = settings, cluster
        self._num_envs = share(settings.num_envs, cluster.workers, "--num_envs", "workers")
        self._num_actors = share(settings.num_actors, cluster.workers, "--num_actors", "workers")
        self._unrolls = share(
            settings.unrolls_per_update, cluster.workers, "--batch_size", "workers"
        )
        share(settings.num_envs, settings.num_actors or 1, "--num_envs", "actors")
        self._interrupted, self._stop_collecting = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM end the run between updates. A second one acts as usual."""

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def interrupt(*_: object) -> None:
            restore()
            self._interrupted.set()
            if self._cluster.workers == 1:  # Workers must stop together, at their next exchange.
                self._stop_collecting.set()

        previous = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            restore()

    def make_pool(self, spec: EnvSpec, layout: Layout) -> Pool:
        settings = self._settings
        num_envs = self._num_envs // (self._num_actors or 1)
        config = ActorConfig(settings.env_source, spec, layout, num_envs, settings.discounting)
        if not self._num_actors:
            return LocalPool(config)
        return RayPool(config, self._num_actors, settings.ray_address, settings.actor_timeout_secs)

    def batches(
        self, pool: Pool, inference: collector.Inference, rng: np.random.Generator
    ) -> collector.Batches:
        """The job's batches, until it is interrupted."""
        settings = self._settings
        source = collector.Collector(
            pool,
            inference,
            rng,
            self._stop_collecting,
            unroll_length=settings.unroll_length,
            batch_size=self._unrolls,
            inference_batch_size=settings.inference_batch_size or self._num_envs,
            max_failures=settings.max_actor_failures,
        )
        unrolls = source.__iter__()
        if settings.agent == "vtrace" and self._num_actors:
            unrolls = collector.in_background(source, self._stop_collecting, settings.queue_size)
        with contextlib.closing(unrolls):
            for unroll in unrolls:
                shares = self._cluster.exchange([np.array(self._interrupted.is_set()), *unroll])
                if any(arrays[0] for arrays in shares):
                    return
                yield collector.join([Unroll(*arrays[1:]) for arrays in shares])
