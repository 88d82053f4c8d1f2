"""Evaluating a policy on an environment that a user names, makes or holds."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from seed_dist._learners.environments import making
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.episodes import EvaluationSettings, check_suits
from seed_dist._learners.runs.video import Video
from seed_dist._learners.user_code import UserFunction

if TYPE_CHECKING:
    from seed_dist._learners.runs.frozen_policy import FrozenPolicy


def is_instance(env: Any) -> bool:
    """Whether it is an environment itself, and no id, class or function."""
    return hasattr(env, "step") and not isinstance(env, type)


def environment_flags(env: Any) -> dict[str, Any]:
    """`env_name` and `env_factory`, for an id or a function."""
    if isinstance(env, str):
        return {"env_name": env, "env_factory": None}
    if callable(env):
        return {"env_name": None, "env_factory": UserFunction.of(env, "env_factory")}
    raise RunError(
        f"`env` must be an id, or a function that makes a new environment, but got {env!r}. "
        "Each of --num_envs needs its own, as `lambda: gymnasium.make(...)` gives."
    )


def evaluate(
    get_policy: Callable[[], "FrozenPolicy"],
    trained_on: EnvSpec,
    environment: EnvironmentSettings,
    settings: EvaluationSettings,
) -> dict[str, Any]:
    """Checks the environment, and only then gets the policy, which may be slow to load."""
    video = Video(settings.video) if settings.video else None
    environment = making.for_rendering(environment) if video else environment
    with contextlib.ExitStack() as stack:
        probe = Probe(environment, settings.seed, settings.width)
        stack.callback(probe.close)
        check_suits(trained_on, probe)

        from seed_dist._learners.runs import evaluation

        frozen = get_policy()
        actor = evaluation.actor_for(frozen, environment, probe)
        stack.callback(actor.close)
        repeats = environment.num_action_repeats
        watch = stack.enter_context(video.recording(repeats)) if video else None
        return evaluation.run_episodes(frozen, actor, settings, watch)
