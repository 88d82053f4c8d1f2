"""Making a user's environment, with Gymnasium's interface whichever library it is written for."""

import contextlib
import copy
import dataclasses
import inspect
import io
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium

from seed_dist._learners import user_code
from seed_dist._learners.environments import simulators, wrappers
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import check_not_hidden

# The modules that register some well-known ids, by how those ids start.
_REGISTRARS = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


def make(settings: EnvironmentSettings, width: int = 1) -> Any:
    """An environment or a vector of them, in its wrappers. Actors add repeats and the frame stack.

    Args:
        settings: How to make it.
        width: How many environments `--vector_env` makes. A function chooses for itself.
    """
    check_not_hidden(vars(settings))
    user_code.search_in(settings.directory)
    env = simulators.adapted(_make_bare(settings, width))
    for wrapper in settings.env_wrappers:
        env = _checked(wrapper.call(env), wrapper.name)
    if wrappers.is_vector(env):
        with contextlib.ExitStack() as on_error:
            on_error.callback(env.close)
            _check_vector(settings, env)
            on_error.pop_all()
    elif settings.env_api == "gym" or wrappers.is_a(env, "gym.core.Env"):
        env = wrappers.OldGym(env)
    return env


def _check_vector(settings: EnvironmentSettings, env: Any) -> None:
    """Refuses what would need one row of a vector to step, or to start again, by itself."""
    for flag, is_set in (
        ("num_action_repeats", settings.num_action_repeats > 1),
        ("max_episode_steps", settings.max_episode_steps and not settings.vector_env),
        ("env_api", settings.env_api == "gym"),
    ):
        if is_set:
            raise RunError(
                f"--{flag}={getattr(settings, flag)} cannot apply to a vector environment, whose "
                "rows step together. Set that in the environment itself."
            )
    simulators.check_synchronous(wrappers.innermost(env))


def unapplied_time_limit(settings: EnvironmentSettings) -> int | None:
    """The limit that `make` may have left to its caller. Gymnasium applies that of an id."""
    return settings.max_episode_steps if settings.env_factory or settings.env_api == "gym" else None


def for_rendering(settings: EnvironmentSettings) -> EnvironmentSettings:
    """With `render_mode='rgb_array'`, unless a factory cannot take that."""
    if settings.env_factory:
        user_code.search_in(settings.directory)
        if "render_mode" not in inspect.signature(settings.env_factory.load()).parameters:
            return settings
    arguments = {**(settings.env_kwargs or {}), "render_mode": "rgb_array"}
    return dataclasses.replace(settings, env_kwargs=arguments)


def _make_bare(settings: EnvironmentSettings, width: int) -> Any:
    arguments = copy.deepcopy(settings.env_kwargs or {})  # The environment may change them.
    if settings.env_api == "gym":
        with contextlib.redirect_stderr(io.StringIO()):  # gym prints a notice on import.
            import gym
    if factory := settings.env_factory:
        return _checked(factory.call(**arguments), factory.name)
    library = gym if settings.env_api == "gym" else gymnasium
    name, limit = settings.env_name or "", settings.max_episode_steps
    if limit and "max_episode_steps" not in inspect.signature(library.make).parameters:
        env = _make_registered(library, name, arguments)  # As gym 0.17 must.
        return env.env if wrappers.is_a(env, "gym.wrappers.time_limit.TimeLimit") else env
    limits = {"max_episode_steps": limit} if limit else {}
    if settings.vector_env:
        return _make_vector(name, width, arguments | limits)
    return _make_registered(library, name, arguments | limits)


def _checked(env: Any, maker: str) -> Any:
    if not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
        raise RunError(f"{maker!r} must return an environment, but gave {env!r}.")
    if hasattr(env, "step_async") and not isinstance(env, gymnasium.vector.VectorEnv):
        raise RunError(
            f"{maker!r} gave a {type(env).__name__}, which is no vector of Gymnasium's. Return one "
            "environment, or a gymnasium.vector.VectorEnv."
        )
    return env


def _make_registered(library: Any, name: str, arguments: dict[str, Any]) -> Any:
    # gym has had the checker since 0.24, and would hand this to an older environment.
    if "disable_env_checker" in inspect.signature(library.make).parameters:
        arguments = {"disable_env_checker": True, **arguments}
    with _making(library, name):
        return library.make(name, **arguments)


def _make_vector(name: str, width: int, arguments: dict[str, Any]) -> Any:
    if "num_envs" in arguments:
        raise RunError("With --vector_env, give --num_envs as a flag, and not in --env_kwargs.")
    with _making(gymnasium, name, " --vector_env needs a vector entry point that takes its flags."):
        return gymnasium.make_vec(name, width, "vector_entry_point", **arguments)


@contextlib.contextmanager
def _making(library: Any, name: str, hint: str = "") -> Iterator[None]:
    try:
        with warnings.catch_warnings(record=True):  # That a newer version exists.
            yield
    except (library.error.Error, ImportError, TypeError) as error:
        if isinstance(error, library.error.UnregisteredEnv) and ":" not in name:
            known = (module for start, module in _REGISTRARS.items() if name.startswith(start))
            form = f"{next(known, 'MODULE')}:{name}"
            hint = f" If importing a module registers it, give --env_name={form}."
        cause = str(error).partition(" was raised from ")[0]  # Gymnasium adds all the arguments.
        raise RunError(f"Cannot make the environment {name!r}: {cause}{hint}") from None
