"""Where a learner's batches come from: its own actors, and those of the other workers."""

import contextlib

import numpy as np

from seed_dist._src.actors import collector
from seed_dist._src.actors.actor import ActorConfig
from seed_dist._src.actors.collector import Unroll
from seed_dist._src.actors.environments import EnvSpec, Probe
from seed_dist._src.actors.pools import LocalPool, Pool
from seed_dist._src.actors.ray_pool import RayPool
from seed_dist._src.errors import RunError
from seed_dist._src.runs.settings import Settings
from seed_dist._src.spaces.layout import Layout
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.interruption import Interruption


def _share(total: int, parts: int, flag: str, among: str) -> int:
    """An equal share of a flag's total."""
    if total % parts:
        raise RunError(f"{flag}={total} must divide evenly among {parts} {among}.")
    return total // parts


class Experience:
    """Making one checks that workers and actors can share the work evenly, and starts nothing."""

    def __init__(self, settings: Settings, cluster: Cluster, interruption: Interruption) -> None:
        self._settings, self._cluster, self._interruption = settings, cluster, interruption
        self._num_envs = _share(settings.agent.num_envs, cluster.workers, "--num_envs", "workers")
        self._num_actors = _share(
            settings.job.num_actors, cluster.workers, "--num_actors", "workers"
        )
        self._unrolls = _share(
            settings.agent.unrolls_per_update, cluster.workers, "--batch_size", "workers"
        )
        _share(settings.agent.num_envs, settings.job.num_actors or 1, "--num_envs", "actors")

    def make_pool(self, spec: EnvSpec, layout: Layout, made: Probe | None) -> Pool:
        """A lone environment in this process is that of `made`. Otherwise that one is closed."""
        settings = self._settings
        num_envs = self._num_envs // (self._num_actors or 1)
        config = ActorConfig(
            settings.environment.source, spec, layout, num_envs, settings.agent.discounting
        )
        if made and (self._num_actors or num_envs > 1):
            made.close()
        if not self._num_actors:
            return LocalPool(config, made)
        return RayPool(
            config, self._num_actors, settings.job.ray_address, settings.job.actor_timeout_secs
        )

    def batches(
        self, pool: Pool, inference: collector.InferFn, rng: np.random.Generator
    ) -> collector.Batches:
        """The job's batches, until it is interrupted."""
        settings, stop = self._settings, self._interruption.stop_collecting
        source = collector.Collector(
            pool,
            inference,
            rng,
            stop,
            unroll_length=settings.agent.unroll_length,
            batch_size=self._unrolls,
            inference_batch_size=settings.job.inference_batch_size or self._num_envs,
            max_failures=settings.job.max_actor_failures,
        )
        unrolls = source.__iter__()
        if settings.agent.batches_ahead and self._num_actors:
            unrolls = collector.in_background(source, stop, settings.agent.batches_ahead)
        with contextlib.closing(unrolls):
            for unroll in unrolls:
                interrupted = np.array(self._interruption.requested.is_set())
                shares = self._cluster.exchange([interrupted, *unroll])
                if any(arrays[0] for arrays in shares):
                    return
                yield collector.join([Unroll(*arrays[1:]) for arrays in shares])
