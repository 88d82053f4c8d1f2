"""Episodes of a trained policy."""

import dataclasses
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from seed_dist._learners.environments.actor import Actor, ActorConfig
from seed_dist._learners.environments.env_spec import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.episodes import EvaluationSettings
from seed_dist._learners.runs.frozen_policy import FrozenPolicy
from seed_dist._learners.runs.progress_bar import progress_bar

_QUIET_SECONDS = 2  # An evaluation that is over by then shows no progress.


def actor_for(frozen: FrozenPolicy, environment: EnvironmentSettings, probe: Probe) -> Actor:
    """One environment, that of `probe`, whose observations are packed as the policy takes them."""
    spec = dataclasses.replace(frozen.policy.spec, mask_source=probe.spec.mask_source)
    return Actor(ActorConfig(environment, spec, frozen.policy.action_layout, 1), probe)


def run_episodes(
    frozen: FrozenPolicy,
    actor: Actor,
    settings: EvaluationSettings,
    watch: Callable[[Any], None] | None = None,
    quiet: bool = False,
    stop: threading.Event | None = None,
) -> dict[str, Any]:
    """The mean and std of the returns, how many episodes ran, and how many of them were cut.

    Args:
        frozen: The policy.
        actor: From `actor_for`.
        settings: What to run.
        watch: Called with the environment before each action of the first episode.
        quiet: Whether to show no progress.
        stop: Once it is set, this raises InterruptedError.
    """
    returns: list[float] = []
    steps = cut = 0
    rng = np.random.default_rng(settings.seed) if settings.stochastic else None
    # With no least count between redraws, a long episode shows its steps.
    pace = {"miniters": 0, "smoothing": 0, "delay": _QUIET_SECONDS}
    with progress_bar(total=settings.episodes, unit="episode", disable=quiet, **pace) as bar:
        step = actor.reset(settings.seed)
        state = first_state = frozen.first_state(greedy=rng is None)
        while len(returns) < settings.episodes:
            if stop and stop.is_set():
                raise InterruptedError
            if not np.isfinite(frozen.policy.spec.packing.numbers(step.observation)).all():
                raise RunError(f"An observation is not finite in episode {len(returns) + 1}.")
            if watch and not returns:
                watch(actor.envs[0].env)
            actions, state = frozen.act(step.observation, step.mask, state, rng)
            step = actor.step(actions)
            assert step.outcome is not None
            steps, ended = steps + 1, step.outcome.terminated[0] or step.outcome.truncated[0]
            if ended or steps == settings.max_steps:
                returns.append(float(step.outcome.episode_return[0]))
                steps, cut, state = 0, cut + (not ended), first_state
                step = step if ended else actor.reset(None)
            if not quiet:
                bar.set_postfix_str(f"step {steps}", refresh=False)
                bar.update(len(returns) - bar.n)
    if not np.isfinite(returns).all():
        raise RunError(f"A reward is not finite: the returns are {returns}.")
    if cut:
        logging.getLogger("seed_dist").warning(
            "%d of %d episodes were cut at --max_steps=%d.", cut, len(returns), settings.max_steps
        )
    return {
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "episodes": len(returns),
        "cut_episodes": cut,
    }
