"""Stable-Baselines3 on Gymnasium's vector CartPole. The argument is torch's threads.

It learns from the steps that only reset, and they count as its frames. It normalises nothing.
"""

import sys
import time

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.vector_peers import ENVS, LENGTH, MINIBATCHES

_FRAMES = 80 * ENVS * LENGTH


class FromVector(VecEnv):
    """The least that its PPO needs."""

    def __init__(self):
        self._env = env = gymnasium.make_vec("CartPole-v1", ENVS)
        self._infos = [{}] * ENVS
        super().__init__(ENVS, env.single_observation_space, env.single_action_space)

    def reset(self):
        return self._env.reset()[0]

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observation, reward, terminated, truncated, _ = self._env.step(self._actions)
        return observation, reward, terminated | truncated, self._infos

    def get_attr(self, name, indices=None):
        return [None] * ENVS

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * ENVS

    close = env_method = set_attr = None


def main(threads):
    torch.set_num_threads(int(threads))
    torch.distributions.Distribution.set_default_validate_args(False)
    model = PPO(
        "MlpPolicy",
        FromVector(),
        n_steps=LENGTH,
        batch_size=ENVS * LENGTH // MINIBATCHES,
        n_epochs=1,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        device="cpu",
    ).learn(ENVS * LENGTH)
    start = time.perf_counter()
    print(model.learn(_FRAMES).num_timesteps / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
