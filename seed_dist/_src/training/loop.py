"""The one training loop: read a batch, guard, update, report and save."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm.contrib.logging import logging_redirect_tqdm

from seed_dist._src.actors.pools import Pool
from seed_dist._src.actors.unrolls import Unroll
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.batches import Shares
from seed_dist._src.errors import RunError
from seed_dist._src.networks.normalizers import Normalizers
from seed_dist._src.runs.logdir import Logdir
from seed_dist._src.runs.models import FrozenPolicy, Player
from seed_dist._src.runs.progress import RECENT, Progress
from seed_dist._src.runs.progress_bar import progress_bar
from seed_dist._src.runs.settings import Settings
from seed_dist._src.training import guard
from seed_dist._src.training.cluster import Cluster
from seed_dist._src.training.evaluator import Evaluator
from seed_dist._src.training.experience import Experience
from seed_dist._src.training.inference import Inference
from seed_dist._src.training.interruption import Interruption
from seed_dist._src.training.learner import Learner
from seed_dist._src.training.measuring import BatchStatistics
from seed_dist._src.training.replay_keeper import ReplayKeeper
from seed_dist._src.training.reporting import Reporter
from seed_dist._src.training.tally import Tally

# Called with each line of metrics. True ends the run.
Callback = Callable[[dict[str, Any], FrozenPolicy], Any]


class Job(NamedTuple):
    """What surrounds the loop. Only the chief has a `logdir`, or an `evaluator`."""

    settings: Settings
    cluster: Cluster
    interruption: Interruption
    logdir: Logdir | None
    evaluator: Evaluator | None
    callback: Callback | None


class Loop:
    """Advances `progress`, which is whole between updates.

    Workers pool their gradients and statistics. So all of them hold the same weights and
    normalisers, and take the same decisions.
    """

    def __init__(
        self, job: Job, agent: Agent, learner: Learner, player: Player, progress: Progress
    ) -> None:
        self._job, self._agent, self._learner, self._player = job, agent, learner, player
        self._settings, self._progress = job.settings, progress
        self._guard = guard.Guard(job.settings.run.max_bad_updates, bool(job.logdir))
        start = job.settings.run.seed, progress.frames
        self._shared_rng = np.random.default_rng([*start, 0, 1])
        self._own_rng = np.random.default_rng([*start, job.cluster.worker, 2])
        self._inference = Inference(agent.policy, learner.device, self._own_rng)
        self._encoder = encoder = agent.policy.encoder
        learning = job.settings.agent
        self._statistics_of = BatchStatistics(
            encoder, learning.discounting if learning.normalize_rewards else None
        )
        scaling = encoder.scaling(progress.normalizers.observations)
        learner.start(progress.state, scaling, progress.updates)
        self._publish()
        self._keeper, workers = None, job.cluster.workers
        if (replay := agent.replay(workers)) is not None:
            # Only the chief has a logdir, and all workers must refill for equally long.
            path = job.logdir.replay if job.logdir and workers == 1 else None
            self._keeper = ReplayKeeper(replay, path, self._own_steps(), workers)

    def _own_steps(self) -> int:
        repeats = self._settings.environment.num_action_repeats
        return self._progress.frames // (repeats * self._job.cluster.workers)

    def _publish(self) -> None:
        learner, progress = self._learner, self._progress
        progress.state, progress.updates = learner.states[0], learner.version
        self._inference.publish(progress.state.weights, learner.scalings[0], learner.version)

    def run(self, experience: Experience, pool: Pool, last_line: dict[str, Any]) -> None:
        """Trains, and saves however that ends. `last_line` is of the metrics so far."""
        is_between_updates = True
        try:
            self.train(experience, pool, last_line)
        except BaseException as error:
            # Any other error may have come halfway through a write to the replay buffer.
            is_between_updates = isinstance(error, RunError)
            raise
        finally:
            if self._job.logdir:
                self._job.logdir.save(self._progress.to_arrays())
            if self._keeper and is_between_updates:
                self._keeper.save(self._own_steps())
            self._agent.drop_replay()

    def train(self, experience: Experience, pool: Pool, last_line: dict[str, Any]) -> None:
        job, run, progress = self._job, self._settings.run, self._progress
        total, last_save = run.total_environment_frames, time.monotonic()
        origin, first_frames = last_save - progress.seconds, progress.frames
        source = experience.collector(pool, self._inference, self._own_rng)
        batches = experience.batches(source, lambda x: self._learner.send(self._agent.rows_of(x)))
        reporter = Reporter(self._agent.policy, progress, source.seconds, last_line)
        earlier_failures = last_line.get("actor_failures") or 0
        bar = progress_bar(
            total=total,
            initial=progress.frames,
            unit="frame",
            postfix="compiling",
            disable=job.cluster.worker > 0,
        )
        with bar, logging_redirect_tqdm(), contextlib.closing(batches):
            for unroll, sent in batches:
                with reporter.timing("update"):
                    tally, cause = self._tally(unroll)
                    if tally.interrupted:
                        return
                    if not cause and self._keeper and self._keeper.refills_with(unroll):
                        self._guard.passed()
                        continue
                    figures = self._skip(cause) if cause else self._learn(unroll, sent, tally)
                before = progress.frames
                self._count(unroll, tally)
                reporter.add(tally)
                if before == first_frames:
                    bar.set_postfix_str("", refresh=False)
                bar.update(min(progress.frames, total) - bar.n)

                done, every = progress.frames >= total, run.eval_frames
                judged = every and (done or progress.frames // every > before // every)
                if judged and job.evaluator:
                    with reporter.timing("evaluation"):
                        figures |= self._evaluate(job.evaluator)
                figures["actor_failures"] = earlier_failures + experience.failures.count
                progress.seconds = time.monotonic() - origin
                if done or judged or progress.frames >= reporter.frames + run.log_frames:
                    line = reporter.line(unroll.steps.parameters, figures)
                    bar.set_postfix(episode_return=line["episode_return"], refresh=False)
                    self._report(line)
                if done or job.interruption.stop_collecting.is_set():
                    return
                if job.logdir and time.monotonic() - last_save >= run.save_checkpoint_secs:
                    job.logdir.save(progress.to_arrays())
                    if self._keeper:
                        self._keeper.save_if_half_is_new(self._own_steps())
                    last_save = time.monotonic()

    def _tally(self, unroll: Unroll) -> tuple[Tally, str | None]:
        """That of all workers, and why their batch is bad, if it is."""
        job, cause = self._job, guard.bad_input(self._encoder.packing, unroll)
        if cause:
            statistics = Normalizers.empty(self._encoder.measured_size)
        else:
            statistics = self._statistics_of(unroll.steps, self._progress.normalizers)
        flags = job.interruption.requested.is_set(), bool(cause)
        own = Tally.of(unroll.steps, self._learner.version, statistics, *flags)
        each = job.cluster.exchange(own)
        if not cause and (bad := [i for i, tally in enumerate(each) if tally.is_bad]):
            cause = f"an observation or a reward is not finite. Worker {bad[0]} says which."
        return Tally.pooled(each), cause

    def _learn(self, unroll: Unroll, sent: Shares, tally: Tally) -> dict[str, float]:
        """One update. Weights and normalisers change only if all of it is finite."""
        settings, progress, learner = self._settings, self._progress, self._learner
        normalizers = progress.normalizers.merged(tally.statistics)
        scaling = self._encoder.scaling(normalizers.observations)
        scale_rewards = (
            normalizers.scaled_rewards if settings.agent.normalize_rewards else np.asarray
        )
        # The normaliser that chose the actions also scores them, so a ratio starts at 1. But a
        # run's first actions came from a policy that all but ignores its raw inputs.
        if not progress.normalizers.observations.weight and self._encoder.normalizes:
            learner.normalize_by(scaling)
        figures: dict[str, float] | None = {}
        if work := self._agent.prepare(learner, unroll, sent, scale_rewards, self._shared_rng):
            done = progress.frames / settings.run.total_environment_frames
            key = int(self._shared_rng.integers(2**62))
            figures = learner.update(work, key, settings.agent.learning_rate_at(done))
        if figures is None:
            return self._skip(guard.bad_update(self._agent.distribution, unroll))
        self._guard.passed()
        progress.normalizers = normalizers
        if self._encoder.normalizes:
            learner.normalize_by(scaling)
        self._publish()
        return figures

    def _skip(self, cause: str) -> dict[str, float]:
        self._progress.skipped_updates += 1
        self._guard.skipped(self._progress, cause)
        return {}

    def _count(self, unroll: Unroll, tally: Tally) -> None:
        progress, repeats = self._progress, self._settings.environment.num_action_repeats
        progress.frames += unroll.steps.reward.size * self._job.cluster.workers * repeats
        progress.episodes += int(tally.means["episode_return"].weight)
        ended = tally.recent_returns[~np.isnan(tally.recent_returns)]
        progress.recent_returns = np.concatenate([progress.recent_returns, ended])[-RECENT:]

    def _evaluate(self, evaluator: Evaluator) -> dict[str, float]:
        policy = FrozenPolicy.of(self._player, self._progress)
        result = evaluator.mean_return(policy, self._job.interruption.requested)
        if result is None:
            return {}
        if self._job.logdir:
            self._job.logdir.save_if_best(self._progress.to_arrays(), result)
        return {"eval_return": result}

    def _report(self, line: dict[str, Any]) -> None:
        job = self._job
        if job.logdir:
            job.logdir.log(line)
        answer = job.callback and job.callback(line, FrozenPolicy.of(self._player, self._progress))
        if isinstance(answer, bool | np.bool_) and answer:  # Not the count that `write` returns.
            job.interruption.request()
