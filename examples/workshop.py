"""A small environment with a mixed, masked action.

    seed-dist train --flagfile=configs/ppo_workshop.flags --logdir=runs/workshop

Each step brings an order. The agent picks one of the free tools, sets three switches and turns
a dial from 0 to 10. Each of the three parts earns up to 1, so an episode earns up to 30.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Workshop(gymnasium.Env):
    def __init__(self):
        self.action_space = spaces.Dict(
            tool=spaces.Discrete(4), switches=spaces.MultiBinary(3), dial=spaces.Box(0, 10, (1,))
        )
        self.observation_space = spaces.Dict(
            tool=spaces.Discrete(4),
            switches=spaces.MultiBinary(3),
            dial=spaces.Box(0, 10, (1,)),
            action_mask=spaces.Dict(tool=spaces.MultiBinary(4)),
        )

    def _next_order(self):
        random = self.np_random
        tool, free = random.integers(4), random.integers(2, size=4, dtype=np.int8)
        free[tool] = 1
        self._order = {
            "tool": tool,
            "switches": random.integers(2, size=3, dtype=np.int8),
            "dial": random.uniform(1, 9, 1).astype(np.float32),
            "action_mask": {"tool": free},
        }
        return self._order

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._next_order(), {}

    def step(self, action):
        order = self._order
        if action not in self.action_space or not order["action_mask"]["tool"][action["tool"]]:
            raise ValueError(f"{action} is not allowed.")
        reward = (
            float(action["tool"] == order["tool"])
            + np.mean(action["switches"] == order["switches"])
            + max(0.0, 1 - abs(action["dial"][0] - order["dial"][0]) / 5)
        )
        self._steps += 1
        return self._next_order(), float(reward), self._steps == 10, False, {}
