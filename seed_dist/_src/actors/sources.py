"""Making a user's environment, with Gymnasium's interface whichever library it is written for."""

import contextlib
import dataclasses
import inspect
import io
import os
import warnings
from typing import Any

import gymnasium

from seed_dist._src import user_code
from seed_dist._src.actors import wrappers
from seed_dist._src.errors import RunError

# The modules that register some well-known ids, by how those ids start.
_REGISTRARS = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """How to make one environment, in any process.

    Attributes:
        name: A registered id; or None, with a `factory`.
        factory: 'module:function'.
        api: 'gymnasium' or 'gym'.
        observation_keys: The keys of a Dict observation that the policy sees; empty for all.
        arguments: Keywords for the id or the factory.
        wrappers: Each a 'module:callable', innermost first.
        max_episode_steps: A time limit; for an id, in place of the registered one.
        action_repeats: How many steps each action lasts.
        frame_stack: How many of the latest observations make one.
        directory: Where the modules may be.
    """

    name: str | None
    factory: str | None
    api: str = "gymnasium"
    observation_keys: tuple[str, ...] = ()
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    max_episode_steps: int | None = None
    action_repeats: int = 1
    frame_stack: int = 1
    directory: str = dataclasses.field(default_factory=os.getcwd)

    @property
    def own_time_limit(self) -> int | None:
        """The limit that `make` may have left to its caller. Gymnasium applies that of an id."""
        return self.max_episode_steps if self.factory or self.api == "gym" else None

    def rendering(self) -> "EnvSource":
        """With `render_mode='rgb_array'`, unless a factory cannot take that."""
        if self.factory:
            user_code.search_in(self.directory)
            maker = user_code.load(self.factory, "env_factory")
            if "render_mode" not in inspect.signature(maker).parameters:
                return self
        return dataclasses.replace(self, arguments={**self.arguments, "render_mode": "rgb_array"})

    def make(self) -> Any:
        """The environment in its wrappers. `FlatEnv` adds the repeats and the stack."""
        user_code.search_in(self.directory)
        env = self._make_bare()
        for name in self.wrappers:
            env = _checked(user_code.call(name, "env_wrappers", env), name)
        if self.api == "gym" or wrappers.is_a(env, "gym.core.Env"):
            env = wrappers.OldGym(env)
        return env

    def _make_bare(self) -> Any:
        if self.api == "gym":
            with contextlib.redirect_stderr(io.StringIO()):  # gym prints a notice on import.
                import gym
        if self.factory:
            return _checked(
                user_code.call(self.factory, "env_factory", **self.arguments), self.factory
            )
        library = gym if self.api == "gym" else gymnasium
        name, limit = self.name or "", self.max_episode_steps
        if limit and "max_episode_steps" not in inspect.signature(library.make).parameters:
            env = _make_registered(library, name, self.arguments)  # As gym 0.17 must.
            return env.env if wrappers.is_a(env, "gym.wrappers.time_limit.TimeLimit") else env
        limits = {"max_episode_steps": limit} if limit else {}
        return _make_registered(library, name, {**self.arguments, **limits})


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
