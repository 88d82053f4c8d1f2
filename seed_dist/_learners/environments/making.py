"""Making a user's environment, with Gymnasium's interface whichever library it is written for."""

import contextlib
import copy
import dataclasses
import inspect
import io
import warnings
from typing import Any

import gymnasium

from seed_dist._learners import user_code
from seed_dist._learners.environments import wrappers
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.flag_values import check_not_hidden

# The modules that register some well-known ids, by how those ids start.
_REGISTRARS = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


def make(settings: EnvironmentSettings) -> Any:
    """The environment in its wrappers. `FlatEnv` adds action repeats and the frame stack."""
    check_not_hidden(vars(settings))
    user_code.search_in(settings.directory)
    env = _make_bare(settings)
    for wrapper in settings.env_wrappers:
        env = _checked(wrapper.call(env), wrapper.name)
    if settings.env_api == "gym" or wrappers.is_a(env, "gym.core.Env"):
        env = wrappers.OldGym(env)
    return env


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


def _make_bare(settings: EnvironmentSettings) -> Any:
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
    return _make_registered(library, name, arguments | limits)


def _checked(env: Any, maker: str) -> Any:
    if not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
        raise RunError(f"{maker!r} must return an environment, but gave {env!r}.")
    if hasattr(env, "single_action_space"):
        raise RunError(f"{maker!r} must return one environment, not a vector of them.")
    return env


def _make_registered(library: Any, name: str, arguments: dict[str, Any]) -> Any:
    try:
        # gym has had the checker since 0.24, and would hand this to an older environment.
        if "disable_env_checker" in inspect.signature(library.make).parameters:
            arguments = {"disable_env_checker": True, **arguments}
        with warnings.catch_warnings(record=True):  # That a newer version exists.
            return library.make(name, **arguments)
    except (library.error.Error, ImportError, TypeError) as error:
        hint = ""
        if isinstance(error, library.error.UnregisteredEnv) and ":" not in name:
            known = (module for start, module in _REGISTRARS.items() if name.startswith(start))
            form = f"{next(known, 'MODULE')}:{name}"
            hint = f" If importing a module registers it, give --env_name={form}."
        cause = str(error).partition(" was raised from ")[0]  # Gymnasium adds all the arguments.
        raise RunError(f"Cannot make the environment {name!r}: {cause}{hint}") from None
