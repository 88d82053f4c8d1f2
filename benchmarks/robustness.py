"""Learning with default settings, in other units, past outliers, and from awkward inputs.

    python -m benchmarks.robustness [REGEX]

Each score is that of 100 greedy episodes, for each of three seeds. Most tasks are `Sign`, where
chance scores 5 and the best is 10.
"""

import argparse
import contextlib
import functools
import io
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from gymnasium import spaces

import seed_dist
from tests.envs import Sign

SEEDS = (1, 2, 3)
FRAMES = {"ppo": 10_240, "vtrace": 40_960, "sac": 5_120}


class Spiked(Sign):
    """At its step number `at`, the first environment of a run has one wild value."""

    made = 0

    def __init__(self, at, observation=None, reward=None):
        super().__init__()
        self.at, self.wild = at, (observation, reward)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.total == self.at and not Spiked.made:
            Spiked.made += 1
            observation[0], reward = self.wild[0] or observation[0], self.wild[1] or reward
        return observation, reward, *rest


class Rescaled(Sign):
    """After 200 steps, observations and rewards are 10,000 times as large, for good."""

    def step(self, action):
        self.unit = self.reward_unit = 1e4 if self.total >= 200 else 1.0
        return super().step(action)


class Lottery(Sign):
    """The right choice pays 1,000 once in 100 steps, and the wrong one always pays 1."""

    def step(self, action):
        observation, is_right, *rest = super().step(action)
        return observation, 1000.0 * (self.np_random.random() < 0.01) if is_right else 1.0, *rest


class Bytes(Sign):
    """A picture of 4 × 4 bytes, whose brightness is `x[0]`."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (4, 4), np.uint8)

    def shown(self):
        return np.full((4, 4), 128 + 127 * self.x[0], np.uint8)


class ColourAndDepth(Sign):
    """A red or a green picture of 6 × 6, beside depth noise up to 65,535."""

    def __init__(self, by_key=False):
        super().__init__()
        high = np.resize(np.float32([255, 255, 255, 65_535]), (6, 6, 4))
        colour, depth = spaces.Box(0, 255, (6, 6, 3), np.uint8), spaces.Box(0, np.inf, (6, 6))
        self.by_key = by_key
        self.observation_space = (
            spaces.Dict(colour=colour, depth=depth) if by_key else spaces.Box(0, high)
        )

    def shown(self):
        colour = np.zeros((6, 6, 3), np.uint8)
        colour[..., int(self.x[0] > 0)] = 255
        depth = np.float32(self.np_random.uniform(0, 65_535, (6, 6)))
        return {"colour": colour, "depth": depth} if self.by_key else np.dstack([colour, depth])


def pretrained(space):
    """Frozen, and made for inputs around 50."""
    layer = keras.layers.Dense(3, "tanh", trainable=False)
    model = keras.Sequential([keras.Input((3,)), layer])
    layer.set_weights([np.eye(3), np.full(3, -50.0)])
    return model


class Task(NamedTuple):
    """Trained on `env`, and scored on `scored_on`, or else on that too."""

    env: Callable
    scored_on: Callable | None = None
    network: str | Callable = "mlp"
    length: int = 1  # In multiples of `FRAMES`.
    goal: float = 8.5


def sign(**units):
    return functools.partial(Sign, **units)


TASKS = {
    "plain": Task(Sign),
    "observation of 1e4, early": Task(functools.partial(Spiked, 5, observation=1e4), Sign),
    "observation of 1e4, later": Task(functools.partial(Spiked, 303, observation=1e4), Sign),
    "reward of -1e9, early": Task(functools.partial(Spiked, 5, reward=-1e9), Sign),
    "reward of -1e9, later": Task(functools.partial(Spiked, 303, reward=-1e9), Sign),
    "lasting change of scale": Task(Rescaled, sign(unit=1e4)),
    "rare large reward": Task(Lottery, Sign, length=8, goal=7.5),
    "observations in ±1e-7": Task(sign(unit=1e-7)),
    "rewards of 1e-9": Task(sign(reward_unit=1e-9), Sign),
    "observations in 99 to 101": Task(sign(offset=100.0)),
    "bytes, with the MLP": Task(Bytes),
    "frozen torso": Task(sign(offset=50.0, unit=10.0), network=pretrained),
    "colour and depth, one Box": Task(ColourAndDepth, network="small_conv", goal=9.9),
    "colour and depth, by key": Task(
        functools.partial(ColourAndDepth, True), network="small_conv", goal=9.9
    ),
}


def score(task, agent, seed):
    Spiked.made, frames = 0, task.length * FRAMES[agent]
    with contextlib.redirect_stderr(io.StringIO()):
        policy = seed_dist.train(
            task.env, network=task.network, agent=agent, seed=seed, total_environment_frames=frames
        )
        return policy.evaluate(task.scored_on or task.env, 100)["mean_return"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="A regex over 'task: agent'.")
    only, missed = parser.parse_args().only, []
    for name, task in TASKS.items():
        for agent in (x for x in FRAMES if re.search(only, f"{name}: {x}")):
            scores = [score(task, agent, seed) for seed in SEEDS]
            print(f"{name}: {agent}", *(f"{x:.2f}" for x in scores), flush=True)
            missed += [f"{name}: {agent}"] if min(scores) <= task.goal else []
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
