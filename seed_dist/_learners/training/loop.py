"""The one training loop: read a batch, guard, update, report and save."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm.contrib.logging import logging_redirect_tqdm

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.agents.batches import Collected, Shards
from seed_dist._learners.environments.pools import Pool
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.normalizers import Normalizers
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.logdir import Logdir
from seed_dist._learners.runs.progress import RECENT, Progress
from seed_dist._learners.runs.progress_bar import progress_bar
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training import guard
from seed_dist._learners.training.batch_statistics import BatchStatistics
from seed_dist._learners.training.batch_summary import BatchSummary, names_of_means
from seed_dist._learners.training.cluster import Cluster
from seed_dist._learners.training.evaluator import Evaluator
from seed_dist._learners.training.experience import Experience
from seed_dist._learners.training.inference import Inference
from seed_dist._learners.training.interruption import Interruption
from seed_dist._learners.training.learner import Learner
from seed_dist._learners.training.replay_keeper import ReplayKeeper
from seed_dist._learners.training.reporting import Reporter, added_metrics

# Called with each line of metrics. True ends the run.
Callback = Callable[[dict[str, Any], FrozenPolicy], Any]


class RunContext(NamedTuple):
    """What surrounds the loop. Only the chief has a `logdir`, or an `evaluator`."""

    settings: Settings
    cluster: Cluster
    interruption: Interruption
    logdir: Logdir | None
    evaluator: Evaluator | None
    callback: Callback | None
    freeze: Callable[[], FrozenPolicy]  # Gives the policy as it is now.


class Loop:
    """Advances `progress`, which is whole between updates.

    Workers pool their gradients and statistics. So all of them hold the same weights and
    normalisers, and take the same decisions.
    """

    def __init__(
        self, context: RunContext, agent: Agent, learner: Learner, progress: Progress
    ) -> None:
        self._context, self._agent, self._learner = context, agent, learner
        self._settings, self._progress = context.settings, progress
        self._guard = guard.Guard(context.settings.run.max_bad_updates, bool(context.logdir))
        start = context.settings.run.seed, progress.frames
        self._shared_rng = np.random.default_rng([*start, 0, 1])
        self._worker_rng = np.random.default_rng([*start, context.cluster.worker, 2])
        self._inference = Inference(agent.networks, learner.device, self._worker_rng)
        self._encoder = encoder = agent.policy.encoder
        learning = context.settings.agent
        self._statistics_of = BatchStatistics(
            encoder, learning.discounting if learning.normalize_rewards else None
        )
        scaling = encoder.scaling(progress.normalizers.observations)
        learner.start(progress.state, scaling, progress.updates)
        self._publish()
        self._names_of_means = names_of_means(context.settings.run.info_keys)
        self._keeper, workers = None, context.cluster.workers
        self._replay = replay = agent.make_replay(workers)
        if replay is not None:
            # Only the chief has a logdir, and all workers must refill for equally long.
            path = context.logdir.replay if context.logdir and workers == 1 else None
            self._keeper = ReplayKeeper(replay, path, self._worker_steps(), workers)

    def _worker_steps(self) -> int:
        repeats = self._settings.environment.num_action_repeats
        return self._progress.frames // (repeats * self._context.cluster.workers)

    def _send(self, unroll: Unroll) -> Shards:
        return self._learner.send(self._agent.rows_of(unroll))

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
            if self._context.logdir:
                self._context.logdir.save(self._progress.to_arrays())
            if self._keeper and is_between_updates:
                self._keeper.save(self._worker_steps())

    def train(self, experience: Experience, pool: Pool, last_line: dict[str, Any]) -> None:
        context, run, progress = self._context, self._settings.run, self._progress
        total, last_save = run.total_environment_frames, time.monotonic()
        origin, first_frames = last_save - progress.seconds, progress.frames
        collector = experience.collector(
            pool, self._inference, self._worker_rng, self._agent.learns_by_unroll
        )
        batches = experience.batches(collector, self._send)
        reporter = Reporter(
            self._agent.policy, progress, collector.seconds, last_line, self._names_of_means
        )
        earlier_failures = last_line.get("actor_failures") or 0
        bar = progress_bar(
            total=total,
            initial=progress.frames,
            unit="frame",
            postfix="compiling",
            disable=run.quiet or context.cluster.worker > 0,
        )
        with bar, logging_redirect_tqdm(), contextlib.closing(batches):
            for unroll, shards in batches:
                with reporter.timing("update"):
                    summary, cause = self._summarize(unroll)
                    if summary.interrupted:
                        return
                    if not summary.transitions:  # Every step was a reset.
                        continue
                    if (
                        not cause
                        and self._keeper
                        and self._keeper.refills_with(unroll, summary.transitions)
                    ):
                        self._guard.passed()
                        continue
                    metrics = self._skip(cause) if cause else self._learn(unroll, shards, summary)
                before = progress.frames
                self._count(summary)
                reporter.add(summary)
                if before == first_frames:
                    bar.set_postfix_str("", refresh=False)
                bar.update(min(progress.frames, total) - bar.n)

                done, every = progress.frames >= total, run.eval_frames
                evaluates = every and (done or progress.frames // every > before // every)
                if evaluates and context.evaluator:
                    with reporter.timing("evaluation"):
                        metrics |= self._evaluate(context.evaluator)
                metrics["actor_failures"] = earlier_failures + experience.failures.count
                progress.seconds = time.monotonic() - origin
                if done or evaluates or progress.frames >= reporter.frames + run.log_frames:
                    line = reporter.line(unroll.steps.parameters, metrics)
                    bar.set_postfix(episode_return=line["episode_return"], refresh=False)
                    self._report(line)
                if done or context.interruption.stop_collecting.is_set():
                    return
                if context.logdir and time.monotonic() - last_save >= run.save_checkpoint_secs:
                    context.logdir.save(progress.to_arrays())
                    if self._keeper:
                        self._keeper.save_if_half_is_new(self._worker_steps())
                    last_save = time.monotonic()

    def _summarize(self, unroll: Unroll) -> tuple[BatchSummary, str | None]:
        """The summary of all workers' batches, and why they cannot be learned from, if so."""
        context, cause = self._context, guard.bad_input(unroll)
        if cause:
            statistics = Normalizers.empty(self._encoder.measured_size)
        else:
            statistics = self._statistics_of(unroll, self._progress.normalizers)
        flags = context.interruption.requested.is_set(), bool(cause)
        local = BatchSummary.of(
            unroll.steps, self._names_of_means, self._learner.version, statistics, *flags
        )
        summaries = context.cluster.exchange(local)
        if not cause and (bad := [i for i, summary in enumerate(summaries) if summary.is_bad]):
            cause = f"an observation or a reward is not finite. Worker {bad[0]} says which."
        return BatchSummary.pooled(summaries), cause

    def _learn(self, unroll: Unroll, shards: Shards, summary: BatchSummary) -> dict[str, float]:
        """One update. Weights and normalisers change only if all of it is finite."""
        settings, progress, learner = self._settings, self._progress, self._learner
        normalizers = progress.normalizers.merged(summary.statistics)
        scaling = self._encoder.scaling(normalizers.observations)
        scale_rewards = (
            normalizers.scaled_rewards if settings.agent.normalize_rewards else np.asarray
        )
        # The normaliser that chose the actions also scores them, so a ratio starts at 1. But a
        # run's first actions came from a policy that all but ignores its raw inputs.
        if not progress.normalizers.observations.weight and self._encoder.normalizes:
            learner.normalize_by(scaling)
        metrics: dict[str, float] | None = {}
        collected = Collected(
            unroll, summary.transitions, shards, scale_rewards, self._shared_rng, self._replay
        )
        if data := self._agent.prepare(learner, collected):
            done = progress.frames / settings.run.total_environment_frames
            key = int(self._shared_rng.integers(2**62))
            metrics = learner.update(data, key, **settings.agent.scheduled(done))
        if metrics is None:
            return self._skip(guard.bad_update(self._agent.distribution, unroll))
        self._guard.passed()
        progress.normalizers = normalizers
        if self._encoder.normalizes:
            learner.normalize_by(scaling)
        self._publish()
        return metrics

    def _skip(self, cause: str) -> dict[str, float]:
        self._progress.skipped_updates += 1
        self._guard.skipped(self._progress, cause)
        return {}

    def _count(self, summary: BatchSummary) -> None:
        progress, repeats = self._progress, self._settings.environment.num_action_repeats
        progress.frames += summary.transitions * repeats
        progress.episodes += int(summary.means["episode_return"].weight)
        ended = summary.recent_returns[~np.isnan(summary.recent_returns)]
        progress.recent_returns = np.concatenate([progress.recent_returns, ended])[-RECENT:]

    def _evaluate(self, evaluator: Evaluator) -> dict[str, float]:
        policy = self._context.freeze()
        result = evaluator.mean_return(policy, self._context.interruption.requested)
        if result is None:
            return {}
        if self._context.logdir:
            self._context.logdir.save_if_best(self._progress.to_arrays(), result)
        return {"eval_return": result}

    def _report(self, line: dict[str, Any]) -> None:
        """Logs the line with what the callback adds to it, or without if that raises."""
        context, copy = self._context, dict(line)
        try:
            answer = context.callback and context.callback(copy, context.freeze())
            line = line | added_metrics(line, copy)
        finally:
            if context.logdir:
                context.logdir.log(line)
        if isinstance(answer, bool | np.bool_) and answer:  # Not the count that `write` returns.
            context.interruption.request()
