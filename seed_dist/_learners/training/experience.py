"""Where a learner's batches come from: its own actors. Each worker has its share of them."""

import threading
from collections.abc import Callable, Generator

import numpy as np

from seed_dist._learners.agents.batches import Shards
from seed_dist._learners.environments.buffers import ActorConfig
from seed_dist._learners.environments.collector import Acting, Collector, Failures, in_background
from seed_dist._learners.environments.pools import LocalPool, Pool
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.ray_pool import RayPool
from seed_dist._learners.environments.unrolls import Batcher, Unroll
from seed_dist._learners.environments.validation import SUCCESS_KEY
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.settings.combined import Settings


def _share(total: int, parts: int, flag: str, among: str) -> int:
    """An equal share of a flag's total."""
    if total % parts:
        raise RunError(f"{flag}={total} must divide evenly among {parts} {among}.")
    return total // parts


class Experience:
    """Making one checks that workers and actors can share the work evenly, and starts nothing."""

    def __init__(self, settings: Settings, workers: int, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        self.failures = Failures(settings.job.max_actor_failures)
        self._num_envs = _share(settings.agent.num_envs, workers, "--num_envs", "workers")
        self._num_actors = _share(settings.job.num_actors, workers, "--num_actors", "workers")
        self._unrolls = _share(
            settings.agent.unrolls_per_update, workers, "--batch_size", "workers"
        )
        _share(settings.agent.num_envs, settings.job.num_actors or 1, "--num_envs", "actors")

    def make_pool(self, policy: Policy, probe: Probe | None) -> Pool:
        """An actor in this process takes the environment of `probe`, if that is all it needs."""
        settings = self._settings
        config = ActorConfig(
            settings.environment,
            policy.spec,
            policy.action_layout,
            policy.action_dtype,
            self._num_envs // (self._num_actors or 1),
            settings.agent.unroll_length,
            (SUCCESS_KEY, *settings.run.info_keys),
            checks_precision=not policy.spec.began_before_format_3,
        )
        if probe and (self._num_actors or config.num_envs != (probe.width or 1)):
            probe.close()
        if not self._num_actors:
            return LocalPool(config, probe)
        return RayPool(
            config, self._num_actors, settings.job.ray_address, settings.job.actor_timeout_secs
        )

    def collector(
        self, pool: Pool, inference: Acting, rng: np.random.Generator, by_unroll: bool
    ) -> Collector:
        """Starts the actors. By default they take turns in halves: one steps, one is inferred."""
        half = max(1, pool.size // 2) * pool.config.num_envs
        return Collector(
            pool,
            inference,
            rng,
            self._stop,
            batcher=Batcher(self._unrolls, by_unroll),
            inference_batch_size=self._settings.job.inference_batch_size or half,
            failures=self.failures,
        )

    def batches(
        self, source: Collector, send: Callable[[Unroll], Shards]
    ) -> Generator[tuple[Unroll, Shards], None, None]:
        """Each batch, with its rows on the replicas. Where actors run ahead, so does sending."""
        batches, ahead = ((x, send(x)) for x in source), self._settings.agent.batches_ahead
        return in_background(batches, self._stop, ahead) if ahead and self._num_actors else batches
