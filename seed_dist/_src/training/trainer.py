"""The one training loop: read unrolls, guard, update, log and save."""

import contextlib
import math
import time

import numpy as np
import tensorflow as tf
import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.actors.environments import EnvSpec, Probe
from seed_dist._src.actors.pools import Pool
from seed_dist._src.agents.optimizer import State
from seed_dist._src.backends import choice
from seed_dist._src.networks.normalizers import RunningMoments
from seed_dist._src.networks.policy import Scaling
from seed_dist._src.runs import checkpoints
from seed_dist._src.runs.logdir import Logdir
from seed_dist._src.runs.models import agent_for
from seed_dist._src.runs.progress import Progress
from seed_dist._src.runs.settings import MODEL_FLAGS, Settings
from seed_dist._src.training import guard
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.experience import Experience
from seed_dist._src.training.head_metrics import HeadMetrics
from seed_dist._src.training.inference import Inference
from seed_dist._src.training.interruption import Interruption
from seed_dist._src.training.updater import Updater


class Trainer:
    """Making one checks the settings and changes nothing on disk; `run` trains.

    Workers pool their unrolls before each update. So all of them hold the same weights and
    statistics, and take the same decisions.
    """

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        self._settings, self._spec = settings, spec
        self._cluster = cluster = Cluster(settings.job)
        self._logdir = Logdir(settings, spec) if cluster.worker == 0 else None
        self._interruption = Interruption(cluster.workers)
        self._experience = Experience(settings, cluster, self._interruption)
        cluster.connect()
        choice.use_native()  # Now, so that a build or its failure comes before the run.
        self._agent = agent_for(spec, settings)
        self._updater = Updater(self._agent, cluster.strategy)
        self._head_metrics = HeadMetrics(self._agent.distribution)
        self._guard = guard.Guard(settings.run.max_bad_updates)
        self._progress = self._fresh_progress()

    def run(self, made: Probe | None = None) -> Progress:
        """Trains to the end or to a signal. `made` is the environment that gave the spec."""
        try:
            return self._run(made)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from None

    def _run(self, made: Probe | None) -> Progress:
        with contextlib.ExitStack() as stack:
            pool = self._experience.make_pool(self._spec, self._agent.distribution._layout, made)
            stack.callback(pool.close)
            if self._logdir:
                stack.enter_context(self._logdir.locked())
            # After Ray has set its own handlers.
            stack.enter_context(self._interruption.catching_signals())
            self._restore()
            if self._progress.frames < self._settings.run.total_environment_frames:
                try:
                    self._train(pool)
                finally:
                    self._save()
        return self._progress

    def _fresh_progress(self) -> Progress:
        settings = self._settings
        weights = tf.constant(
            self._agent.policy.layout.initial(np.random.default_rng(settings.run.seed))
        )
        observations = RunningMoments.empty((self._spec.observation.size,))
        returns = RunningMoments.empty()
        has_target = bool(self._agent.target_step)
        fresh = Progress(State.initial(weights, has_target), observations, returns)
        if not settings.run.init_checkpoint or not self._logdir or self._logdir.checkpoint:
            return fresh
        start = checkpoints.require(settings.run.init_checkpoint, "init_checkpoint")
        name = f"--init_checkpoint={settings.run.init_checkpoint!r}"
        start.check_matches(settings, self._spec, MODEL_FLAGS, name)
        saved = Progress.from_arrays(start.arrays_like(fresh.shapes()))
        return Progress(
            State.initial(saved.state.weights, has_target), saved.observations, saved.returns
        )

    def _restore(self) -> None:
        """Every worker takes the chief's progress."""
        arrays, logdir = self._progress.to_arrays(), self._logdir
        if logdir and logdir.checkpoint:
            arrays, logdir.checkpoint = logdir.checkpoint.arrays_like(self._progress.shapes()), None
        elif logdir:
            logdir.save(arrays)  # From now on the logdir says whose it is.
        chief_arrays = self._cluster.exchange(list(arrays.values()))[0]
        self._progress = Progress.from_arrays(dict(zip(arrays, chief_arrays, strict=True)))
        if logdir:
            logdir.begin(self._progress.frames)

    def _save(self) -> None:
        if self._logdir:
            self._logdir.save(self._progress.to_arrays())

    def _train(self, pool: Pool) -> None:
        settings, progress = self._settings, self._progress
        total = settings.run.total_environment_frames
        shared_rng = np.random.default_rng([settings.run.seed, progress.frames, 0, 1])
        own_rng = np.random.default_rng(
            [settings.run.seed, progress.frames, self._cluster.worker, 2]
        )
        inference = Inference(self._agent.policy, own_rng)
        inference.publish(
            progress.state.weights, Scaling.of(progress.observations), progress.updates
        )

        last_save = time.monotonic()
        origin, logged_frames = last_save - progress.seconds, progress.frames
        ended: list[float] = []
        episode_return = progress.mean_return()
        bar = tqdm.tqdm(
            total=total,
            initial=progress.frames,
            unit="frame",
            mininterval=1,
            disable=not self._logdir,
        )
        batches = self._experience.batches(pool, inference, own_rng)
        with bar, logging_redirect_tqdm(), contextlib.closing(batches):
            for unroll in batches:
                lag = progress.updates - unroll.version.mean()
                losses = self._learn(unroll, shared_rng)
                scaling = Scaling.of(progress.observations)
                inference.publish(progress.state.weights, scaling, progress.updates)
                ended.extend(progress.count(unroll))
                progress.seconds = time.monotonic() - origin
                bar.update(min(progress.frames, total) - bar.n)

                if progress.frames >= min(logged_frames + settings.run.log_frames, total):
                    episode_return = float(np.mean(ended)) if ended else episode_return
                    ended, logged_frames = [], progress.frames
                    self._log(
                        unroll, {"episode_return": episode_return, "policy_lag": lag, **losses}
                    )
                    bar.set_postfix(episode_return=episode_return, refresh=False)
                if progress.frames >= total:
                    return
                if time.monotonic() - last_save >= settings.run.save_checkpoint_secs:
                    self._save()
                    last_save = time.monotonic()

    def _learn(self, unroll: Unroll, rng: np.random.Generator) -> dict[str, float]:
        """One update. Weights and normalisers change only if all of it is finite."""
        settings, progress = self._settings, self._progress
        if cause := guard.bad_input(unroll):
            return self._skip(cause)
        discounted, returns = unroll.discounted_return, None
        if settings.agent.normalize_rewards:
            returns = progress.returns.including(discounted[np.isfinite(discounted)])
        # The normaliser that chose the actions also scores them, so a ratio starts at 1.
        scaling, losses = Scaling.of(progress.observations), dict[str, float]()
        if work := self._agent.prepare(progress.state.weights, scaling, returns, unroll, rng):
            rate = settings.agent.learning_rate
            if settings.agent.anneal_learning_rate:
                rate *= 1 - progress.frames / settings.run.total_environment_frames
            result = self._updater.update(progress.state, *work, int(rng.integers(2**62)), rate)
            if result is None:
                return self._skip(guard.bad_update(self._agent.distribution, unroll))
            progress.state, losses = result
            progress.updates += 1
        self._guard.passed()
        progress.returns = returns or progress.returns
        if settings.network.normalize_observations:
            progress.observations = progress.observations.including(unroll.observation)
        return losses

    def _skip(self, cause: str) -> dict[str, float]:
        self._progress.skipped_updates += 1
        self._guard.skipped(self._progress.frames, cause)
        return {}

    def _log(self, unroll: Unroll, figures: dict[str, float | None]) -> None:
        if not self._logdir:
            return
        progress = self._progress
        counters = ("frames", "seconds", "updates", "skipped_updates", "episodes")
        metrics = {
            **{name: getattr(progress, name) for name in counters},
            **figures,
            "episode_return_100": progress.mean_return(),
            **self._head_metrics(unroll.parameters),
        }
        self._logdir.log(
            {k: x if x is None or math.isfinite(x) else None for k, x in metrics.items()}
        )
