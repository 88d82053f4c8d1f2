"""Where a learner's batches come from: its own actors. Each worker has its share of them."""

import threading
from collections.abc import Callable, Generator

import numpy as np

from seed_dist._learners.agents.batches import Shards
from seed_dist._learners.environments.actor import ActorConfig
from seed_dist._learners.environments.collector import Acting, Collector, Failures, in_background
from seed_dist._learners.environments.env_spec import EnvSpec, Probe
from seed_dist._learners.environments.pools import LocalPool, Pool
from seed_dist._learners.environments.ray_pool import RayPool
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners import Layout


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

    def make_pool(self, spec: EnvSpec, action_layout: Layout, probe: Probe | None) -> Pool:
        """A lone environment in this process is that of `probe`. Otherwise that one is closed."""
        settings = self._settings
        num_envs = self._num_envs // (self._num_actors or 1)
        checks_precision = not spec.began_before_format_3
        config = ActorConfig(settings.environment, spec, action_layout, num_envs, checks_precision)
        if probe and (self._num_actors or num_envs > 1):
            probe.close()
        if not self._num_actors:
            return LocalPool(config, probe)
        return RayPool(
            config, self._num_actors, settings.job.ray_address, settings.job.actor_timeout_secs
        )

    def collector(self, pool: Pool, inference: Acting, rng: np.random.Generator) -> Collector:
        """Starts the actors."""
        settings = self._settings
        return Collector(
            pool,
            inference,
            rng,
            self._stop,
            unroll_length=settings.agent.unroll_length,
            batch_size=self._unrolls,
            inference_batch_size=settings.job.inference_batch_size or self._num_envs,
            failures=self.failures,
        )

    def batches(
        self, source: Collector, send: Callable[[Unroll], Shards]
    ) -> Generator[tuple[Unroll, Shards], None, None]:
        """Each batch, with its rows on the replicas. Where actors run ahead, so does sending."""
        batches, ahead = ((x, send(x)) for x in source), self._settings.agent.batches_ahead
        return in_background(batches, self._stop, ahead) if ahead and self._num_actors else batches
