"""The bytes that an update moves: to each replica, and between two workers on loopback.

The second reads Linux's counters, so run it where nothing else uses loopback.
"""

import collections
import json
import os
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import psutil
import tensorflow as tf

import seed_dist
from benchmarks.envs import Noise
from seed_dist._learners.training.replicas import Replicas

_ENVS, _STEPS, _UPDATES = 8, 32, 10
_FLAGS = {
    "num_envs": _ENVS,
    "unroll_length": _STEPS,
    "lstm_size": 32,
    "log_frames": 1,
    "total_environment_frames": (1 + _UPDATES) * _ENVS * _STEPS,
}


def pooled(space):
    """A network with the same weights for any size of picture."""
    layers = keras.layers
    convolve = layers.Conv2D(16, 4, 4, activation="relu")
    return keras.Sequential([layers.Rescaling(1 / 255), convolve, layers.GlobalAvgPool2D()])


def bytes_an_update(count, side, **flags):
    """How far `count()` moves in each update after the first."""
    counts = []
    seed_dist.train(
        lambda: Noise(side),
        network=pooled,
        callback=lambda *_: counts.append(np.array(count())),
        **_FLAGS,
        **flags,
    )
    return (counts[-1] - counts[0]) / _UPDATES


def to_replicas(agent):
    sent, place = collections.Counter(), Replicas.place

    def counting(self, each):
        for replica, arrays in enumerate(each):
            sent[replica] += sum(x.nbytes for x in tf.nest.flatten(arrays))
        return place(self, each)

    with mock.patch.object(Replicas, "place", counting):
        found = bytes_an_update(lambda: [sent[0], sent[1]], 84, agent=agent, **_own(agent)).max()
    # A step's picture, action, parameters, reward and end; an unroll's memory.
    own = _ENVS // 2 * (_STEPS * (84 * 84 * 4 + 4 + 6 * 4 + 4 + 1) + 2 * 32 * 4)
    print(f"{agent}: {found:,.0f} bytes to a replica, {found / own:.3f}× its own rows", flush=True)


def _own(agent):
    return {"cpu_devices": 2} | ({"num_minibatches": 4} if agent == "ppo" else {})


def worker(side):
    def loopback():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    print(bytes_an_update(loopback, int(side), agent="vtrace"))


def between_workers(side):
    cluster, workers = {"worker": ["127.0.0.1:23456", "127.0.0.1:23457"]}, []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, "-m", "benchmarks.traffic", str(side)]
        environment = {**os.environ, "TF_CONFIG": config}
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
    found = [float(each.communicate()[0].splitlines()[-1]) for each in workers]
    print(f"Pictures of {side} × {side} × 4: {found[0]:,.0f} bytes between workers", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        worker(*sys.argv[1:])
    else:
        for name in ("ppo", "vtrace"):
            to_replicas(name)
        for size in (16, 128):
            between_workers(size)
