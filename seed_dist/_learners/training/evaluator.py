"""The greedy evaluations of a training run, in an environment of their own."""

import contextlib
import dataclasses
import threading

from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.collector import Failures
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.runs import evaluation
from seed_dist._learners.runs.episodes import EvaluationSettings
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.settings.combined import Settings

_NAME = "The evaluation environment"


class Evaluator:
    """An environment that raises is replaced, as an actor is, and the evaluation starts again.

    Args:
        settings: The run's.
        policy: Any of the run's policies, for its spaces.
        failures: Those of the run's environments.
    """

    def __init__(self, settings: Settings, policy: FrozenPolicy, failures: Failures) -> None:
        self._environment, self._failures = settings.environment, failures
        if arguments := settings.run.eval_env_kwargs:
            self._environment = dataclasses.replace(self._environment, env_kwargs=arguments)
        self._settings = EvaluationSettings(settings.run.eval_episodes, settings.run.seed)
        self._actor: Actor | None = self._new_actor(policy)

    def _new_actor(self, policy: FrozenPolicy) -> Actor:
        probe = Probe(self._environment, self._settings.seed, self._settings.width)
        with contextlib.closing(probe):
            return evaluation.actor_for(policy, self._environment, probe)

    def mean_return(self, policy: FrozenPolicy, stop: threading.Event) -> float | None:
        """Always of the same episodes, so that checkpoints compare fairly. None after `stop`."""
        while not stop.is_set():
            try:
                self._actor = actor = self._actor or self._new_actor(policy)
                summary = evaluation.run_episodes(policy, actor, self._settings, None, True, stop)
            except Exception as error:
                if not stop.is_set():
                    self._failures.add(_NAME, error)
                    self.close()
            else:
                self._failures.recovered(_NAME)
                return summary["mean_return"]
        return None

    def close(self) -> None:
        actor, self._actor = self._actor, None
        if actor:
            with contextlib.suppress(Exception):  # It may be closing because it is broken.
                actor.close()
