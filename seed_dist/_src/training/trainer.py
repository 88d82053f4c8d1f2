"""A run from its start to its end: what it opens, restores, saves and closes."""

import contextlib

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec, Probe
from seed_dist._src.backends import dispatch
from seed_dist._src.networks import user_models
from seed_dist._src.runs import checkpoints, evaluation
from seed_dist._src.runs.logdir import Logdir
from seed_dist._src.runs.models import FrozenPolicy, Player, agent_for
from seed_dist._src.runs.progress import Progress
from seed_dist._src.runs.settings import MODEL_FLAGS, Settings
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.experience import Experience
from seed_dist._src.training.interruption import Interruption
from seed_dist._src.training.learner import Learner
from seed_dist._src.training.loop import Callback, Job, Loop


class Trainer:
    """Making one checks the settings and changes nothing on disk; `run` trains.

    Attributes:
        progress: As far as the run has got.
        interruption: Which signal ended it, if one did.
    """

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        self._settings, self._spec = settings, spec
        self._cluster = cluster = Cluster(settings.job)
        self._is_chief = cluster.worker == 0
        self._logdir = Logdir(settings, spec) if self._is_chief and settings.run.logdir else None
        self.interruption = Interruption(cluster.workers)
        self._experience = Experience(settings, cluster.workers, self.interruption.stop_collecting)
        cluster.connect()
        dispatch.load_kernels()  # Now, so that a build or its failure comes before the run.
        self._agent = agent_for(spec, settings)
        self._learner = Learner(self._agent, cluster)
        self._player = Player(self._agent.policy, settings)
        self.progress = self._fresh_progress()
        if settings.network.network_factory:
            user_models.warn_of_idle_layers(self._agent.policy.torso.model)
            if self._logdir:
                self._logdir.network = user_models.to_config(self._agent.policy.torso.model)

    def frozen(self) -> FrozenPolicy:
        return FrozenPolicy.of(self._player, self.progress)

    def run(self, made: Probe | None = None, callback: Callback | None = None) -> None:
        """Trains to the end or to a signal. `made` is the environment that gave the spec."""
        try:
            with self._cluster.reporting_lost_peers(), contextlib.ExitStack() as stack:
                self._run(made, callback, stack)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from None

    def _run(
        self, made: Probe | None, callback: Callback | None, stack: contextlib.ExitStack
    ) -> None:
        settings, judge = self._settings, None
        stack.callback(self.interruption.release_signals)
        pool = self._experience.make_pool(self._spec, self._agent.distribution._layout, made)
        stack.callback(pool.close)
        if settings.run.eval_frames and self._is_chief:
            source = settings.environment.source
            judge = evaluation.actor_for(self.frozen(), source, Probe(source))
            stack.callback(judge.close)
        if self._logdir:
            stack.enter_context(self._logdir.locked())
        self.interruption.catch_signals()  # After Ray has set its own handlers.
        stack.callback(self.interruption.release_signals)  # So that one can end a slow closing.
        self._restore()
        if self.progress.frames < settings.run.total_environment_frames:
            job = Job(settings, self._cluster, self.interruption, self._logdir, judge, callback)
            try:
                loop = Loop(job, self._agent, self._learner, self._player, self.progress)
                loop.train(self._experience, pool)
            finally:
                if self._logdir:
                    self._logdir.save(self.progress.to_arrays())

    def _fresh_progress(self) -> Progress:
        settings, agent = self._settings, self._agent
        weights = agent.policy.layout.initial(np.random.default_rng(settings.run.seed))
        fresh, resumes = Progress.starting(agent, weights), self._logdir and self._logdir.checkpoint
        if not settings.run.init_checkpoint or not self._is_chief or resumes:
            return fresh
        start = checkpoints.require(settings.run.init_checkpoint, "init_checkpoint")
        name = f"--init_checkpoint={settings.run.init_checkpoint!r}"
        start.check_matches(settings, self._spec, MODEL_FLAGS, name)
        saved = fresh.with_arrays(start.arrays_like(fresh.shapes()))
        fresh = Progress.starting(agent, saved.state.weights)
        fresh.observations, fresh.returns = saved.observations, saved.returns
        return fresh

    def _restore(self) -> None:
        """Every worker takes the chief's progress."""
        arrays, logdir = self.progress.to_arrays(), self._logdir
        if logdir and logdir.checkpoint:
            arrays, logdir.checkpoint = logdir.checkpoint.arrays_like(self.progress.shapes()), None
        elif logdir:
            logdir.save(arrays)  # From now on the logdir says whose it is.
        self.progress = self.progress.with_arrays(self._cluster.exchange(arrays)[0])
        if logdir:
            logdir.begin(self.progress.frames)
