"""Where EnvPool and ale-py's vector environment depart from Gymnasium's `VectorEnv`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from seed_dist._learners.environments import wrappers
from seed_dist._learners.errors import RunError

# In a step's info: the game's own rewards, where the simulator gives clipped ones.
UNCLIPPED_KEY = "unclipped_reward"
_ENVPOOL = "envpool.python.envpool.EnvPoolMixin"
_ALE = "ale_py.vector_env.AtariVectorEnv"


def adapted(env: Any) -> Any:
    """The environment, with an adapter around any such simulator inside its wrappers."""
    if isinstance(env, gymnasium.vector.VectorWrapper):
        env.env = adapted(env.env)
    elif wrappers.is_a(env, _ENVPOOL):
        return _EnvPool(env)
    elif wrappers.is_a(env, _ALE) and env.spec and env.spec.kwargs.get("reward_clipping", True):
        env.close()
        return _ClippedAle(gymnasium.make_vec(env.spec, reward_clipping=False))
    return env


def check_synchronous(simulator: Any) -> None:
    """Refuses one whose step gives whichever of its environments are ready."""
    can_be_asynchronous = isinstance(simulator, _EnvPool) or wrappers.is_a(simulator, _ALE)
    if can_be_asynchronous and simulator.batch_size != simulator.num_envs:
        raise RunError(
            f"The simulator steps {simulator.batch_size} of its {simulator.num_envs} environments "
            "at a time. Leave its batch_size out. With --num_actors=2, one vector steps while the "
            "other's actions are chosen."
        )


class _ClippedAle(gymnasium.vector.VectorWrapper):
    """Clips rewards as ale-py would have, and keeps the game's own, which that does not."""

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        info[UNCLIPPED_KEY] = reward
        return observation, np.clip(reward, -1, 1), terminated, truncated, info


class _EnvPool(gymnasium.vector.VectorEnv):
    """A pool takes its seed when it is built, so a reset with a seed builds it again."""

    def __init__(self, pool: Any) -> None:
        self._pool, self._config = pool, pool.config
        self.num_envs, self.batch_size = self._config["num_envs"], self._config["batch_size"]
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.observation_space = batch_space(pool.observation_space, self.num_envs)
        self.action_space = batch_space(pool.action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            old, spec_class = self._pool, type(self._pool.spec)
            config = self._config | {"seed": seed % 2**30, "env_seed": []}
            old.close()
            self._pool = type(old)(spec_class(spec_class.gen_config(**config)))
            vars(self._pool).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
        return self._pool.reset(options=options)

    def step(self, actions: Any) -> Any:
        *result, info = self._pool.step(actions)
        if self._config.get("reward_clip"):
            info[UNCLIPPED_KEY] = info["reward"]
        return *result, info

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        self._pool.close()
