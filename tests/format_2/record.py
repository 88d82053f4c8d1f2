"""Records what release 11d91cc stored. Run it on that release, never on a later one:

mkdir /tmp/release && git archive 11d91cc | tar -x -C /tmp/release
cp -r tests/format_2 /tmp/release/tests && cd /tmp/release && python -m tests.format_2.record

The run `frozen` is from the oldest supported Keras, since no Keras reads a newer one's config.
"""

import os
import pathlib
import shutil
import tempfile

import gymnasium
import keras
import numpy as np
from gymnasium import spaces

import seed_dist

MODULE = "tests.format_2.record"
SMALL = {"num_envs": 2, "unroll_length": 8, "hidden_sizes": [4], "log_frames": 1}
SMALL |= {"learning_rate": 0.01, "epochs": 2, "num_minibatches": 1}
PENDULUM = {"env_name": "Pendulum-v1"}
RUNS = {
    "lstm": {**PENDULUM, "lstm_size": 3},
    "convolution": {"env_factory": f"{MODULE}:Tiles", "network": "small_conv", "agent": "vtrace"},
    "depth": {"env_factory": f"{MODULE}:Depth", "network": "small_conv"},
    "gsde": {**PENDULUM, "exploration": "gsde"},
    "autoregressive": {
        "env_factory": f"{MODULE}:Tiles",
        "autoregressive": True,
        "action_components": 2,
    },
    "sac": {**PENDULUM, "agent": "sac", "replay_start": 8, "batch_size": 8},
    "stack": {"env_factory": f"{MODULE}:Cells", "frame_stack": 2},
    "frozen": {**PENDULUM, "network_factory": f"{MODULE}:frozen_torso"},
    "subclass": {**PENDULUM, "network_factory": f"{MODULE}:Subclass", "share_torso": False},
}
FRAMES, RESUMED_FRAMES = 64, 96


class Tiles(gymnasium.Env):
    """A picture of 3 × 3 bytes, and episodes of 5 steps."""

    observation_space = spaces.Box(0, 255, (3, 3), np.uint8)
    action_space = spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (1,))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.integers(256, size=(3, 3), dtype=np.uint8), {}

    def step(self, action):
        self.t += 1
        picture = self.np_random.integers(256, size=(3, 3), dtype=np.uint8)
        return picture, float(action[0] * action[1][0]), self.t == 5, False, {}


class Cells(Tiles):
    """The same as choices. In a stack, that release took them for quantities."""

    observation_space = spaces.MultiDiscrete(np.full((3, 3), 256))


class Depth(Tiles):
    """A shape that leaves doubt. That release guessed, and gave all channels one range."""

    observation_space = spaces.Box(0, np.resize(np.float32([9, 99, 9]), (3, 4, 3)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(0, self.observation_space.high), {}

    def step(self, action):
        return self.np_random.uniform(0, self.observation_space.high), *super().step(action)[1:]


def frozen_torso(space, frozen=True):
    """Equal widths, so that weights in the wrong order still fit."""
    statistics = {"moving_mean_initializer": "uniform", "moving_variance_initializer": "ones"}
    return keras.Sequential(
        [
            keras.layers.Dense(3, "tanh", trainable=not frozen),
            keras.layers.BatchNormalization(**statistics),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(3, "tanh"),
        ]
    )


class Subclass(keras.Model):
    """Not registered with Keras. Its config shows neither its layers nor what is frozen."""

    def __init__(self, space):
        super().__init__()
        self.normalization = keras.layers.Normalization()
        self.normalization.adapt(np.float32([[0, 1, 2], [2, 5, 3]]))
        self.first, self.second = keras.layers.Dense(3, "tanh"), keras.layers.Dense(3, "tanh")
        self.first.build((None, 3))
        self.first.kernel.trainable = False

    def call(self, x):
        return self.second(self.first(self.normalization(x)))


def actions_of(policy, name):
    """The flat greedy actions for a fixed series of observations, with any memory carried on."""
    rng, state, actions = np.random.default_rng(0), None, []
    for _ in range(6):
        observation = rng.normal(size=3)
        if "env_factory" in RUNS[name]:
            observation = rng.integers(256, size=(3, 3), dtype=np.uint8)
        if name == "depth":
            observation = rng.uniform(0, Depth.observation_space.high)
        if name == "stack":
            observation = np.stack([observation, observation.T])
        action, state = policy.act(observation, state)
        actions.append(np.hstack(action))
    return np.array(actions)


def record_run(name):
    """A logdir; and beside it its actions, as saved and after two more updates."""
    flags = SMALL | RUNS[name]
    policy = seed_dist.train(None, logdir=name, total_environment_frames=FRAMES, **flags)
    logdir = pathlib.Path(name)
    for path in (*logdir.glob("events.*"), *logdir.glob(".lock"), min(logdir.glob("*/*.npz"))):
        path.unlink()
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(name, pathlib.Path(folder, name))
        later = seed_dist.train(None, logdir=copy, total_environment_frames=RESUMED_FRAMES, **flags)
    np.savez(f"{name}_actions.npz", saved=actions_of(policy, name), later=actions_of(later, name))
    if name == "lstm":
        policy.export("saved_model")
        policy.export("policy.tflite", "tflite")


if __name__ == "__main__":
    os.chdir(pathlib.Path(__file__).parent)
    for run in RUNS:
        record_run(run)
