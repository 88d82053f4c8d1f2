"""What `kl`, `clip_fraction`, `explained_variance` and `gradient_norm` cost a PPO run.

Short runs with and without them take turns in one process. The cost is the median difference in the
time of learning and logging, as a share of a whole run's time. Compiling is left out.
"""

import contextlib
import tempfile
import types
from unittest import mock

import numpy as np
import tensorflow as tf

import seed_dist
from seed_dist._learners.agents.ppo.agent import Ppo
from seed_dist._learners.networks import programs
from seed_dist._learners.training import update

RUNS = {"ppo_cartpole": 6_000, "ppo_pendulum": 10_000, "ppo_cartpole_vector": 50_000}
_PAIRS = 25
_PROGRAMS = {True: {}, False: {}}


def _plain_loss(*arguments, loss=Ppo.loss):
    total, metrics = loss(*arguments)
    return total, {name: x for name, x in metrics.items() if name not in ("kl", "clip_fraction")}


@contextlib.contextmanager
def without_metrics():
    without_norm = types.SimpleNamespace(**vars(tf) | {"norm": lambda _: 0.0})
    with (
        mock.patch.multiple(Ppo, loss=_plain_loss, batch_metrics=lambda *_: {}),
        mock.patch.object(update, "tf", without_norm),
    ):
        yield


def seconds(config, has_metrics):
    """Outside the environments and inference; and in all."""
    lines = []
    with (
        tempfile.TemporaryDirectory() as logdir,
        mock.patch.object(programs, "_KEPT", _PROGRAMS[has_metrics]),
        contextlib.nullcontext() if has_metrics else without_metrics(),
    ):
        flags = {"total_environment_frames": RUNS[config], "logdir": logdir, "quiet": True}
        note = lambda line, _: lines.append(line)  # noqa: E731
        seed_dist.train(None, flagfile=f"configs/{config}.flags", callback=note, **flags)
    assert ("clip_fraction" in lines[-1]) == has_metrics
    collecting = sum(line["time/actors"] + line["time/inference"] for line in lines)
    return lines[-1]["seconds"] - collecting, lines[-1]["seconds"]


if __name__ == "__main__":
    for name in RUNS:
        pairs = np.array([[seconds(name, x) for x in (True, False)] for _ in range(1 + _PAIRS)])[1:]
        costs = 100 * (pairs[:, 0, 0] - pairs[:, 1, 0]) / pairs[:, 1, 1]
        low, median, high = np.percentile(costs, [25, 50, 75])
        print(f"{name}: {median:.1f}%, with quartiles of {low:.1f} and {high:.1f}.", flush=True)
