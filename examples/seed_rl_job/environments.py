"""Gymnasium's environments, behind the old gym interface that SEED RL's wrappers and actor use."""

import sys
import types

import gym
import gymnasium
import numpy as np


class OldGym(gym.Wrapper):
    """A Gymnasium environment with gym's spaces, a `reset` of one value and a `step` of four."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = as_gym_space(env.observation_space)
        self.action_space = as_gym_space(env.action_space)

    def reset(self):
        return self.env.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, info


def as_gym_space(space):
    if isinstance(space, gymnasium.spaces.Discrete):
        return gym.spaces.Discrete(int(space.n))
    return gym.spaces.Box(space.low, space.high, dtype=space.dtype)


def make(name, **keywords):
    return OldGym(gymnasium.make(name, **keywords))


def make_atari(task, config):
    """Frames of 84 × 84 × 1, as R2D2's network takes them."""
    import ale_py

    gymnasium.register_envs(ale_py)
    env = gymnasium.make(
        f"ALE/{config.game}-v5",
        frameskip=1,
        full_action_space=True,
        repeat_action_probability=0.25 if config.sticky_actions else 0.0,
    )
    env.reset(seed=task)
    return OldGym(
        gymnasium.wrappers.AtariPreprocessing(
            env, config.max_random_noops, config.num_action_repeats, grayscale_newaxis=True
        )
    )


def use_gymnasium():
    """In `mujoco/env.py`, which then takes any id of Gymnasium's."""
    np.bool = np.bool_  # NumPy 1.24 to 1.26 lack it.
    gym.GoalEnv = gym.Env
    gym.spec = lambda name: types.SimpleNamespace(make=lambda **keywords: make(name, **keywords))

    from seed_rl.common import env_wrappers

    rescaled = env_wrappers.UniformBoundActionSpaceWrapper
    env_wrappers.UniformBoundActionSpaceWrapper = lambda env: (
        rescaled(env) if isinstance(env.action_space, gym.spaces.Box) else env  # As CartPole's.
    )


def use_ale():
    """In `atari/env.py`."""
    sys.modules["atari_py"] = types.ModuleType("atari_py")
    from seed_rl.atari import env

    env.create_environment = make_atari
