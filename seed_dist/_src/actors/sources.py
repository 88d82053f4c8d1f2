"""Making a user's environment, with Gymnasium's interface whichever library it is written for."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from seed_dist._src.errors import RunError
from seed_dist._src.spaces import reading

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
        directory: Where the factory's module may be.
    """

    name: str | None
    factory: str | None
    api: str = "gymnasium"
    observation_keys: tuple[str, ...] = ()
    directory: str = dataclasses.field(default_factory=os.getcwd)

    @property
    def code(self) -> str | None:
        """What `make` imports or calls, beyond the library's own registry."""
        module, imports, _ = (self.name or "").partition(":")
        return self.factory or (module if imports else None)

    def make(self) -> Any:
        if self.directory not in sys.path:
            sys.path.append(self.directory)
        if self.api == "gym":
            with contextlib.redirect_stderr(io.StringIO()):  # gym prints a notice on import.
                import gym
        if self.factory:
            env = _load_factory(self.factory)()
        else:
            env = _make_registered(gym if self.api == "gym" else gymnasium, self.name or "")
        if not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
            raise RunError(f"{self.factory!r} must return an environment, but gave {env!r}.")
        if hasattr(env, "single_action_space"):
            raise RunError(f"{self.factory!r} must return one environment, not a vector of them.")
        return _OldGym(env) if self.api == "gym" or _is_a(env, "gym.core.Env") else env


def _load_factory(text: str) -> Any:
    module, _, name = text.partition(":")
    if not (module and name):
        raise RunError(f"--env_factory must be module:function, but got {text!r}.")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise RunError(f"Cannot load --env_factory={text!r}: {error}") from None


def _make_registered(library: Any, name: str) -> Any:
    try:
        # gym has had the checker since 0.24, and would hand this to an older environment.
        checks = "disable_env_checker" in inspect.signature(library.make).parameters
        with warnings.catch_warnings(record=True):  # That a newer version exists.
            return library.make(name, **{"disable_env_checker": True} if checks else {})
    except (library.error.Error, ImportError) as error:
        hint = ""
        if isinstance(error, library.error.UnregisteredEnv) and ":" not in name:
            known = (module for start, module in _REGISTRARS.items() if name.startswith(start))
            form = f"{next(known, 'MODULE')}:{name}"
            hint = f" If importing a module registers it, give --env_name={form}."
        raise RunError(f"Cannot make the environment {name!r}: {error}{hint}") from None


def _is_a(env: Any, *classes: str) -> bool:
    """`isinstance`, without importing gym."""
    return any(f"{c.__module__}.{c.__name__}" in classes for c in type(env).__mro__)


def layers(env: Any) -> Iterator[Any]:
    """The environment, and then each one that it wraps."""
    yield env
    if isinstance(env, gymnasium.Wrapper | _OldGym) or _is_a(env, "gym.core.Wrapper"):
        yield from layers(env.env)


class _OldGym:
    """A gym environment, from before or after gym 0.26 changed `reset` and `step`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.action_space, self.observation_space = env.action_space, env.observation_space
        # An old wrapper takes any argument, and hands it to an environment that takes none.
        inner = [*layers(env), getattr(env, "unwrapped", env)]
        self._takes_seed = all(map(_takes_seed, inner))
        for layer in inner:
            if _is_a(layer, "gym.wrappers.env_checker.PassiveEnvChecker"):  # It fails on NumPy 2.
                layer.checked_reset = layer.checked_step = True

    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any] | None]:
        if self._takes_seed:
            result = self.env.reset(**({} if seed is None else {"seed": seed}))
        else:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed)
            result = self.env.reset()
        pair = isinstance(result, tuple) and len(result) == 2
        has_info = pair and isinstance(result[1], dict | None)
        if has_info and reading.space_kind(self.observation_space) == "Tuple":
            has_info = isinstance(result[0], tuple)  # Or the pair is itself the observation.
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 4):
            return result
        observation, reward, done, info = result
        truncated = bool(done and isinstance(info, Mapping) and info.get("TimeLimit.truncated"))
        return observation, reward, done and not truncated, truncated, info

    def close(self) -> None:
        self.env.close()


def _takes_seed(env: Any) -> bool:
    arguments = inspect.signature(env.reset).parameters.values()
    return any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in arguments)
