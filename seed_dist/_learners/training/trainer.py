"""A run from its start to its end: what it opens, restores, saves and closes."""

import contextlib
import functools

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.networks import stored_models, torsos, user_layers
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.runs import restoring, store
from seed_dist._learners.runs.building import agent_for, policy_for
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.logdir import Launch, Logdir
from seed_dist._learners.runs.progress import Progress
from seed_dist._learners.settings import mistakes
from seed_dist._learners.settings.combined import MODEL_FLAGS, SCALE_FLAGS, Settings
from seed_dist._learners.training import guard
from seed_dist._learners.training.cluster import Cluster
from seed_dist._learners.training.evaluator import Evaluator
from seed_dist._learners.training.experience import Experience
from seed_dist._learners.training.interruption import Interruption
from seed_dist._learners.training.learner import Learner
from seed_dist._learners.training.loop import Callback, Loop, RunContext
from seed_dist._src.for_learners.tensors import load_kernels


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
        resumed, self._init_checkpoint = self._logdir and self._logdir.checkpoint, None
        if launch.init_checkpoint and self._is_chief and not resumed:
            self._init_checkpoint = store.require(launch.init_checkpoint, "init_checkpoint")
        if self._is_chief:
            mistakes.check(settings, spec, resumed.settings if resumed else None)
        self.interruption = Interruption(cluster.workers)
        self._experience = Experience(settings, cluster.workers, self.interruption.stop_collecting)
        cluster.connect()
        load_kernels()  # Now, so that a build or its failure comes before the run.
        with cluster.reporting_lost_peers():
            is_new = not self._adopt_reading_of(resumed or self._init_checkpoint)
        torso = torsos.make_torso(self._spec, self._settings.network, settings.run.seed)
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

    def _adopt_reading_of(self, stored: Checkpoint | None) -> bool:
        """Whether the chief has a checkpoint. If so, all read and scale inputs as that does."""
        reading = stored and {
            "spec": stored.spec.to_json(),
            "flags": {name: stored.settings.flags[name] for name in SCALE_FLAGS},
        }
        if of_chief := self._cluster.from_chief(reading):
            self._spec = self._spec.as_read_by(EnvSpec.from_json(of_chief["spec"]))
            self._settings = self._settings.with_scales(of_chief["flags"])
        return bool(of_chief)

    @functools.cached_property
    def _float32_policy(self) -> Policy:
        if not self._settings.network.mixed_precision:
            return self._agent.policy
        return policy_for(self._spec, self._settings.replaced(mixed_precision=False))

    def frozen(self) -> FrozenPolicy:
        """The policy as it is now."""
        weights, moments = self.progress.state.weights, self.progress.normalizers.observations
        return FrozenPolicy(self._float32_policy, self._settings, weights, moments)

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
        self._init_checkpoint = None  # To free its arrays.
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
        if not (start := self._init_checkpoint):
            return fresh
        # Two factories may have any names: restoring compares what they make.
        both_users = settings.network.network_factory and start.settings.network.network_factory
        flags = [x for x in MODEL_FLAGS if not (both_users and x == "network_factory")]
        name = f"--init_checkpoint={settings.run.init_checkpoint!r}"
        start.check_matches(settings, self._spec, flags, name)
        saved = restoring.restored(start, fresh, agent.policy)
        fresh.state = State.initial(saved.state.weights, agent.has_target)
        fresh.normalizers = saved.normalizers
        return fresh
