"""Two tasks that need memory. Train on them with `configs/*_hidden.flags` and `*_recall.flags`."""

import gymnasium
import numpy as np
from gymnasium import spaces


def hide_velocities(env):
    """CartPole with only the cart's position and the pole's angle."""
    space = env.observation_space
    positions = spaces.Box(space.low[::2], space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[::2], positions)


class Recall(gymnasium.Env):
    """The first picture has one bright corner of four. Three blank ones follow.

    Naming that corner at the last step earns 1, so chance gives 0.25.
    """

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._corner, self._steps = self.np_random.integers(4), 0
        top, left = 4 * np.array(divmod(self._corner, 2))
        picture = np.zeros((8, 8, 1), np.uint8)
        picture[top : top + 4, left : left + 4] = 255
        return picture, {}

    def step(self, action):
        self._steps += 1
        ended = self._steps == 4
        right = bool(ended and action == self._corner)
        return np.zeros((8, 8, 1), np.uint8), float(right), ended, False, {"is_success": right}
