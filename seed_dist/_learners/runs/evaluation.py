"""Episodes of a trained policy."""

import dataclasses
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.episodes import EvaluationSettings, check_suits
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.progress_bar import progress_bar

_QUIET_SECONDS = 2  # An evaluation that is over by then shows no progress.


def actor_for(frozen: FrozenPolicy, environment: EnvironmentSettings, probe: Probe) -> Actor:
    """The environment or the vector of `probe`, read as the policy takes its observations."""
    policy = frozen.policy
    check_suits(policy.spec, probe)
    spec = dataclasses.replace(policy.spec, mask_source=probe.spec.mask_source)
    actions = policy.action_layout, policy.action_dtype
    config = ActorConfig(environment, spec, *actions, num_envs=probe.width or 1)
    return Actor(config, UnrollBuffer(config), probe)


class _Round:
    """One episode in each of an actor's first `count` environments, from their starts.

    To take episodes as they end, in whichever environment, would favour the short ones.

    Attributes:
        steps: How many have been taken.
        playing: Which environments have yet to end their episode.
        returns, lengths, successes: So far, `[count]`. A success is NaN without a verdict.
    """

    def __init__(self, frozen: FrozenPolicy, actor: Actor, count: int, greedy: bool) -> None:
        self._frozen, self._actor, self.steps = frozen, actor, 0
        self._state = frozen.first_state(actor.config.num_envs, greedy)
        self.playing = np.ones(count, bool)
        self.returns, self.lengths, self.successes = np.full((3, count), np.nan)

    def step(self, rng: np.random.Generator | None) -> None:
        buffer, rows = self._actor.buffer, np.flatnonzero(self.playing)
        observed, step = buffer.observed_at(0), buffer.step_at(0)
        if not self._frozen.policy.spec.tree.is_finite(observed.observation):
            raise RunError(f"An observation is not finite, at step {self.steps} of an episode.")
        step.action[:], self._state = self._frozen.act(observed, self._state, rng)
        self._actor.step(0)
        buffer.rewind(1)
        self.steps += 1
        self.returns[rows], self.lengths[rows] = step.episode_return[rows], self.steps
        ended = rows[step.ends_episode[rows]]
        self.playing[ended], self.successes[ended] = False, step.info[ended, 0]

    @property
    def leads_to_new_episodes(self) -> bool:
        """Whether every environment has just been reset, as a single one has at its end."""
        return not self._actor.resets_late and bool(self._actor.buffer.steps.ends_episode.all())


def run_episodes(
    frozen: FrozenPolicy,
    actor: Actor,
    settings: EvaluationSettings,
    watch: Callable[[Any], None] | None = None,
    quiet: bool = False,
    stop: threading.Event | None = None,
) -> dict[str, Any]:
    """The figures that `TrainedPolicy.evaluate` documents.

    Args:
        frozen: The policy.
        actor: From `actor_for`.
        settings: What to run.
        watch: Called with the environment before each action of the first episode.
        quiet: Whether to show no progress.
        stop: Once it is set, this raises InterruptedError.
    """
    rounds, width = list[_Round](), actor.config.num_envs
    rng = np.random.default_rng(settings.seed) if settings.stochastic else None
    # With no least count between redraws, a long episode shows its steps.
    pace = {"miniters": 0, "smoothing": 0, "delay": _QUIET_SECONDS}
    with progress_bar(total=settings.episodes, unit="episode", disable=quiet, **pace) as bar:
        for done in range(0, settings.episodes, width):
            if not (rounds and rounds[-1].leads_to_new_episodes):
                actor.reset(None if rounds else settings.seed)
            count = min(width, settings.episodes - done)
            rounds.append(latest := _Round(frozen, actor, count, greedy=rng is None))
            while latest.playing.any() and latest.steps < settings.max_steps:
                if stop and stop.is_set():
                    raise InterruptedError
                if watch and not done and latest.playing[0]:
                    watch(actor.first_env)
                latest.step(rng)
                if not quiet:
                    bar.set_postfix_str(f"step {latest.steps}", refresh=False)
                    bar.update(done + count - int(latest.playing.sum()) - bar.n)
            bar.update(done + count - bar.n)
    return _summary(rounds, settings)


def _summary(rounds: list[_Round], settings: EvaluationSettings) -> dict[str, Any]:
    returns = np.concatenate([x.returns for x in rounds]).tolist()
    cut = sum(int(x.playing.sum()) for x in rounds)
    if not np.isfinite(returns).all():
        raise RunError(f"A reward is not finite: the returns are {returns}.")
    if cut:
        logging.getLogger("seed_dist").warning(
            "%d of %d episodes were cut at --max_steps=%d.", cut, len(returns), settings.max_steps
        )
    verdicts = [x for each in rounds for x in each.successes if not np.isnan(x)]
    return {
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "episodes": len(returns),
        "cut_episodes": cut,
        **({"success_rate": float(np.mean(verdicts))} if verdicts else {}),
        "returns": returns,
        "lengths": [int(x) for each in rounds for x in each.lengths],
    }
