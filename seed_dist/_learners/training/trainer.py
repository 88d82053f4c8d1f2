"""A run from its start to its end: what it opens, restores, saves and closes."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.networks import action_configs, stored_models, torsos, user_layers
from seed_dist._learners.runs import fine_tuning, restoring, store
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.logdir import Launch, Logdir
from seed_dist._learners.runs.progress import Progress
from seed_dist._learners.settings import mistakes, size_limits
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training import guard
from seed_dist._learners.training.cluster import Cluster
from seed_dist._learners.training.evaluator import Evaluator
from seed_dist._learners.training.experience import Experience
from seed_dist._learners.training.interruption import Interruption
from seed_dist._learners.training.learner import Learner
from seed_dist._learners.training.loop import Callback, Loop, RunContext
from seed_dist._src.for_learners.tensors import layout_of, load_kernels


class Trainer:
    """Making one checks the settings and changes nothing on disk; `run` trains.

    Attributes:
        progress: As far as the run has got.
        interruption: Which signal ended it, if one did.
    """

    def __init__(self, settings: Settings, spec: EnvSpec, launch: Launch) -> None:
        self._settings, self._spec = settings, spec
        self._cluster = cluster = Cluster(settings.job)
        self._is_chief = cluster.worker == 0
        self._logdir = Logdir(settings, spec, launch) if self._is_chief and launch.logdir else None
        resumed = self._logdir.checkpoint if self._logdir else None
        start = launch.init_checkpoint if self._is_chief and not resumed else None
        start = store.require(start, "init_checkpoint") if isinstance(start, Path) else start
        self.interruption = Interruption(cluster.workers)
        self._experience = Experience(settings, cluster.workers, self.interruption.stop_collecting)
        cluster.connect()
        load_kernels()  # Now, so that a build or its failure comes before the run.
        with cluster.reporting_lost_peers():
            stored = self._adopt(resumed or start, inherits=bool(launch.init_checkpoint))
        settings, is_new = self._settings, not stored
        if self._is_chief:
            self._check(resumed)
        self._start = start and fine_tuning.load(start, settings, spec)
        if stored and settings.network.has_stored_torso:
            torso = torsos.rebuilt(
                self._spec, settings.network, settings.run.seed, stored["network"]
            )
        else:
            torso = torsos.make_torso(self._spec, settings.network, settings.run.seed)
        if settings.network.network_factory and is_new:
            user_layers.check_layers(torso.model, torsos.trial_inputs(torso.encoder))
        self._settings = settings = self._settings.with_scales(
            {"normalize_observations": torso.encoder.normalizes, "normalize_rewards": True}
        )
        self._agent = agent_for(self._spec, settings, torso)
        cluster.fit_to(self._agent.rows_per_step)
        self._learner = Learner(self._agent, cluster)
        self.progress, config = self._first_progress(), None
        if settings.network.network_factory:
            user_layers.warn_of_idle_noise(torso.model)
            if self._logdir:
                stored_models.warn_unless_it_loads(config := stored_models.to_config(torso.model))
        if self._logdir:
            self._logdir.describe(settings, self._spec, config)

    def _adopt(self, stored: Checkpoint | None, inherits: bool) -> dict[str, Any] | None:
        """Has every worker read and scale its inputs as the chief's checkpoint does, if it has one.

        Args:
            stored: That checkpoint, on the chief.
            inherits: Whether the network's flags that are not given are the checkpoint's too.

        Returns:
            Its `spec`, its `flags` and the config of its `network`, as JSON; None without one.
        """
        header = stored and {
            "spec": stored.spec.to_json(),
            "flags": stored.settings.recorded,
            "network": stored.network,
        }
        if of_chief := self._cluster.from_chief(header):
            self._spec = self._spec.as_read_by(EnvSpec.from_json(of_chief["spec"]))
            self._settings = self._settings.with_scales(of_chief["flags"])
            if inherits:
                self._settings = self._settings.inheriting(of_chief["flags"])
                size_limits.check_memory(self._settings, self._spec)
        return of_chief

    def _check(self, resumed: Checkpoint | None) -> None:
        settings, space = self._settings, self._spec.action
        configs = action_configs.by_path(space, settings.action, settings.network.continuous_config)
        layout = layout_of(action_configs.distribution_for(space, configs))
        mistakes.check(settings, layout.spec, resumed.settings if resumed else None)

    @functools.cached_property
    def _float32_agent(self) -> Agent:
        if not self._settings.network.mixed_precision:
            return self._agent
        return agent_for(self._spec, self._settings.replaced(mixed_precision=False))

    def frozen(self) -> FrozenPolicy:
        """The policy as it is now."""
        agent, progress, weights = self._float32_agent, self.progress, self.progress.state.weights
        learned = progress.normalizers, progress.frames, weights
        return FrozenPolicy(agent.policy, self._settings, *learned, lambda: (agent, weights))

    def run(self, probe: Probe | None = None, callback: Callback | None = None) -> None:
        """Trains to the end or to a signal. `probe` is the environment that gave the spec."""
        try:
            with self._cluster.reporting_lost_peers(), contextlib.ExitStack() as stack:
                self._run(probe, callback, stack)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from None
        except tf.errors.OpError as error:
            user_layers.blame(self._agent.policy.torso.model, error)
            raise

    def _run(
        self, probe: Probe | None, callback: Callback | None, stack: contextlib.ExitStack
    ) -> None:
        settings, evaluator = self._settings, None
        stack.callback(self.interruption.release_signals)
        pool = self._experience.make_pool(self._agent.policy, probe)
        stack.callback(pool.close)
        if settings.run.eval_frames and self._is_chief:
            evaluator = Evaluator(settings, self.frozen(), self._experience.failures)
            stack.callback(evaluator.close)
        if self._logdir and stack.enter_context(self._logdir.locked()):
            self.progress = self._first_progress()
        self._start = None  # To free its arrays.
        self.interruption.catch_signals()  # After Ray has set its own handlers.
        stack.callback(self.interruption.release_signals)  # So that one can end a slow closing.
        of_chief = self._cluster.exchange(self.progress.learned_arrays())[0]
        self.progress = self.progress.with_arrays(of_chief)
        last_line = self._logdir.begin(self.progress.to_arrays()) if self._logdir else {}
        if self.progress.frames < settings.run.total_environment_frames:
            parts = self._cluster, self.interruption, self._logdir, evaluator, callback, self.frozen
            loop = Loop(RunContext(settings, *parts), self._agent, self._learner, self.progress)
            loop.run(self._experience, pool, last_line)
        if self.progress.frames >= settings.run.total_environment_frames:
            guard.check_trained(self.progress)

    def _first_progress(self) -> Progress:
        """That of the logdir; or a new run's, with the weights of any --init_checkpoint."""
        settings, agent = self._settings, self._agent
        weights = agent.weight_layout.initial(np.random.default_rng(settings.run.seed))
        fresh = Progress.starting(agent, weights)
        if self._logdir and self._logdir.checkpoint:
            return restoring.restored(self._logdir.checkpoint, fresh, agent.policy)
        if self._start:
            fine_tuning.carry_over(self._start, agent, settings, fresh)
        return fresh
