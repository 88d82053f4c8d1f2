"""Environments that only cost time or bytes."""

import time

import gymnasium
import numpy as np


class Sleepy(gymnasium.Wrapper):
    """CartPole that sleeps 20 ms a step."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.02)
        return super().step(action)


class Noise(gymnasium.Env):
    """Random pictures, in episodes of 100 steps."""

    action_space = gymnasium.spaces.Discrete(6)

    def __init__(self, side):
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 4), np.uint8)

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self._steps += 1
        return self.observation_space.sample(), float(action == 0), self._steps == 100, False, {}
