"""A run from its start to its end: what it opens, restores, saves and closes."""

import contextlib

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec, Probe
from seed_dist._src.agents.optimizer import State
from seed_dist._src.backends import dispatch
from seed_dist._src.networks import stored_models, torsos, user_layers
from seed_dist._src.runs import mistakes, restoring, store
from seed_dist._src.runs.checkpoints import Checkpoint
from seed_dist._src.runs.logdir import Launch, Logdir
from seed_dist._src.runs.models import FrozenPolicy, Player, agent_for
from seed_dist._src.runs.progress import Progress
from seed_dist._src.runs.settings import MODEL_FLAGS, SCALE_FLAGS, Settings
from seed_dist._src.training import guard
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.evaluator import Evaluator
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

    def __init__(self, settings: Settings, spec: EnvSpec, launch: Launch) -> None:
        self._settings, self._spec = settings, spec
        self._cluster = cluster = Cluster(settings.job)
        self._is_chief = cluster.worker == 0
        self._logdir = Logdir(settings, spec, launch) if self._is_chief and launch.logdir else None
        resumed, self._start = self._logdir and self._logdir.checkpoint, None
        if launch.init_checkpoint and self._is_chief and not resumed:
            self._start = store.require(launch.init_checkpoint, "init_checkpoint")
        if self._is_chief:
            mistakes.check(settings, spec, resumed.settings if resumed else None)
        self.interruption = Interruption(cluster.workers)
        self._experience = Experience(settings, cluster.workers, self.interruption.stop_collecting)
        cluster.connect()
        dispatch.load_kernels()  # Now, so that a build or its failure comes before the run.
        with cluster.reporting_lost_peers():
            is_new = not self._follow(resumed or self._start)
        torso = torsos.make_torso(self._spec, self._settings.network, settings.run.seed)
        if settings.network.network_factory and is_new:
            user_layers.check_layers(torso.model, torsos.trial_inputs(torso.encoder))
        self._settings = settings = self._settings.with_scales(
            {"normalize_observations": torso.encoder.normalizes, "normalize_rewards": True}
        )
        self._agent = agent_for(self._spec, settings, torso)
        cluster.fit_to(self._agent.rows_per_step)
        self._learner = Learner(self._agent, cluster)
        self._player = Player(self._agent.policy, settings)
        self.progress, config = self._first_progress(), None
        if settings.network.network_factory:
            user_layers.warn_of_idle_noise(torso.model)
            if self._logdir:
                stored_models.warn_unless_it_loads(config := stored_models.to_config(torso.model))
        if self._logdir:
            self._logdir.describe(settings, self._spec, config)

    def _follow(self, stored: Checkpoint | None) -> bool:
        """Whether the chief has a checkpoint. If so, all read and scale inputs as that does."""
        reading = stored and {
            "spec": stored.spec.to_json(),
            "flags": {name: stored.settings.flags[name] for name in SCALE_FLAGS},
        }
        if chiefs := self._cluster.from_chief(reading):
            self._spec = self._spec.as_read_by(EnvSpec.from_json(chiefs["spec"]))
            self._settings = self._settings.with_scales(chiefs["flags"])
        return bool(chiefs)

    def frozen(self) -> FrozenPolicy:
        return FrozenPolicy.of(self._player, self.progress)

    def run(self, made: Probe | None = None, callback: Callback | None = None) -> None:
        """Trains to the end or to a signal. `made` is the environment that gave the spec."""
        try:
            with self._cluster.reporting_lost_peers(), contextlib.ExitStack() as stack:
                self._run(made, callback, stack)
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from None
        except tf.errors.OpError as error:
            user_layers.blame(self._agent.policy.torso.model, error)
            raise

    def _run(
        self, made: Probe | None, callback: Callback | None, stack: contextlib.ExitStack
    ) -> None:
        settings, evaluator = self._settings, None
        stack.callback(self.interruption.release_signals)
        layout = self._agent.distribution._layout
        pool = self._experience.make_pool(self._spec, layout, made)
        stack.callback(pool.close)
        if settings.run.eval_frames and self._is_chief:
            evaluator = Evaluator(settings, self.frozen(), self._experience.failures)
            stack.callback(evaluator.close)
        if self._logdir and stack.enter_context(self._logdir.locked()):
            self.progress = self._first_progress()
        self._start = None  # To free its arrays.
        self.interruption.catch_signals()  # After Ray has set its own handlers.
        stack.callback(self.interruption.release_signals)  # So that one can end a slow closing.
        chiefs = self._cluster.exchange(self.progress.learned_arrays())[0]
        self.progress = self.progress.with_arrays(chiefs)
        last_line = self._logdir.begin(self.progress.to_arrays()) if self._logdir else {}
        if self.progress.frames < settings.run.total_environment_frames:
            job = Job(settings, self._cluster, self.interruption, self._logdir, evaluator, callback)
            loop = Loop(job, self._agent, self._learner, self._player, self.progress)
            loop.run(self._experience, pool, last_line)
        if self.progress.frames >= settings.run.total_environment_frames:
            guard.check_trained(self.progress)

    def _first_progress(self) -> Progress:
        """That of the logdir; or a new run's, with the weights of any --init_checkpoint."""
        settings, agent = self._settings, self._agent
        given = agent.policy.torso if settings.network.network_factory else None
        weights = agent.policy.layout.initial(np.random.default_rng(settings.run.seed))
        fresh = Progress.starting(agent, weights)
        if self._logdir and self._logdir.checkpoint:
            return restoring.restored(self._logdir.checkpoint, fresh, given)
        if not (start := self._start):
            return fresh
        # Two factories may have any names: restoring compares what they make.
        both_own = given and start.settings.network.network_factory
        flags = [x for x in MODEL_FLAGS if not (both_own and x == "network_factory")]
        name = f"--init_checkpoint={settings.run.init_checkpoint!r}"
        start.check_matches(settings, self._spec, flags, name)
        saved = restoring.restored(start, fresh, given)
        fresh.state = State.initial(saved.state.weights, agent.has_target)
        fresh.normalizers = saved.normalizers
        return fresh
