"""Environments under Gymnasium's interface, whatever they were written for."""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from seed_dist._src.for_learners import reading


def is_a(env: Any, *classes: str) -> bool:
    """`isinstance`, without importing gym."""
    return any(f"{c.__module__}.{c.__name__}" in classes for c in type(env).__mro__)


def is_vector(env: Any) -> bool:
    return hasattr(env, "single_action_space")


def single_spaces(env: Any) -> tuple[Any, Any]:
    """The observation space and the action space of one environment, also of a vector."""
    if is_vector(env):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def layers(env: Any) -> Iterator[Any]:
    """The environment, and then each one that it wraps."""
    yield env
    wrapper = gymnasium.Wrapper | gymnasium.vector.VectorWrapper | OldGym
    if isinstance(env, wrapper) or is_a(env, "gym.core.Wrapper"):
        yield from layers(env.env)


def innermost(env: Any) -> Any:
    """What is inside all of its wrappers."""
    *_, inner = layers(env)
    return getattr(inner, "unwrapped", inner)


def atari_skip(env: Any) -> int:
    """For how many of the console's frames, at least, an Atari environment holds each action."""
    skip = (getattr(getattr(innermost(env), "spec", None), "kwargs", None) or {}).get("frameskip")
    preprocessing = [x for x in layers(env) if type(x).__name__ == "AtariPreprocessing"]
    return int(np.min(skip or 1)) * math.prod(x.frame_skip for x in preprocessing)


class OldGym(gymnasium.Env[Any, Any]):
    """A gym environment, from before or after gym 0.26 changed `reset` and `step`."""

    def __init__(self, env: Any) -> None:
        self.env, self.metadata = env, getattr(env, "metadata", {})
        self.action_space, self.observation_space = env.action_space, env.observation_space
        # An old wrapper takes any argument, and hands it to an environment that takes none.
        inner = [*layers(env), innermost(env)]
        self._takes_seed = all(map(_takes_seed, inner))
        for layer in inner:
            if is_a(layer, "gym.wrappers.env_checker.PassiveEnvChecker"):  # It fails on NumPy 2.
                layer.checked_reset = layer.checked_step = True

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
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


def _takes_seed(env: Any) -> bool:
    arguments = inspect.signature(env.reset).parameters.values()
    return any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in arguments)
