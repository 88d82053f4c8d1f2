"""Many runs in one process: what they share, and that the process does not grow."""

import gc
import pathlib
import sys
import threading
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import seed_dist
from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.networks import programs
from seed_dist._src.backends import xla_cache
from tests import envs
from tests.running import TINY, saved, vector

NUMBERS = {
    "ppo": {"clip_range": 0.05, "target_kl": 0.03, "kl_cost": 0.1, "lambda_": 0.5},
    "vtrace": {"entropy_cost": 0.1, "lambda_": 0.5, "baseline_cost": 0.3},
    "sac": {"polyak": 0.1, "target_entropy": 0.1},
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


def mappings():
    """Those that hold code. Others come and go with the allocator."""
    return pathlib.Path("/proc/self/maps").read_text().count(" r-xp ")


def train(agent="vtrace", **flags):
    small = {"replay_start": 8, "batch_size": 8} if agent == "sac" else {}
    flags = TINY | small | {"agent": agent, "total_environment_frames": 48} | flags
    return seed_dist.train(envs.Sign, **flags)


@linux
@pytest.mark.parametrize("agent", NUMBERS)
@pytest.mark.slow
@pytest.mark.compiles
def test_a_run_with_other_numbers_compiles_nothing_and_takes_its_own(agent, tmp_path, own_programs):
    numbers = NUMBERS[agent] | {"learning_rate": 0.01, "discounting": 0.4, "max_gradient_norm": 0.1}
    train(agent, logdir=tmp_path / "alone", **numbers)
    programs.forget()
    train(agent, **{name: 2 * x for name, x in numbers.items()}, seed=1).evaluate(envs.Sign, 1)
    before = mappings()
    train(agent, logdir=tmp_path / "second", **numbers).evaluate(envs.Sign, 1)
    assert mappings() == before
    assert np.array_equal(*(vector(saved(tmp_path / name)) for name in ("alone", "second")))


def test_a_users_network_is_shared_only_if_its_code_computes_the_same(tmp_path, own_programs):
    def weights(name, factor, cost=1e-3):
        def network(space):
            dense = keras.layers.Dense(4, bias_regularizer=keras.regularizers.L1(cost))
            return keras.Sequential([dense, keras.layers.Lambda(lambda x: factor * x)])

        train(network=network, logdir=tmp_path / name)
        return vector(saved(tmp_path / name))

    first = weights("first", 2.0)
    assert np.array_equal(weights("again", 2.0), first)
    assert len(programs._KEPT) == 1
    assert not np.array_equal(weights("scaled", 3.0), first)
    assert not np.array_equal(weights("penalised", 2.0, 9.0), first)


def test_no_replay_buffer_outlives_its_run():
    before = sum(isinstance(x, Replay) for x in gc.get_objects())
    policy = train("sac", hidden_sizes=[7])
    gc.collect()
    assert sum(isinstance(x, Replay) for x in gc.get_objects()) <= before
    assert policy.act(np.zeros(3))[0] in (0, 1)


@linux
@pytest.mark.slow
@pytest.mark.compiles
def test_runs_that_share_nothing_free_what_they_compiled(monkeypatch, own_programs):
    monkeypatch.setattr(programs, "MOST_KEPT", 1)
    first = train(hidden_sizes=[3])
    expected, counts = first.evaluate(envs.Sign, 2), []
    for width in (4, 5, 6):
        train(hidden_sizes=[width])
        counts.append(mappings())
    assert counts[2] <= counts[0] + 5  # Each would add a hundred.
    assert first.evaluate(envs.Sign, 2) == expected


def test_nothing_is_freed_under_another_thread(monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "DestroyResourceOp", freeing := mock.Mock())
    inside, done = threading.Event(), threading.Event()

    def wait(_):
        inside.set()
        return done.wait()

    thread = threading.Thread(target=tf.nest.map_structure, args=(wait, [0]))
    thread.start()
    inside.wait()
    try:
        assert not xla_cache.release()
    finally:
        done.set()
        thread.join()
    assert not freeing.called
    assert xla_cache.release() and freeing.called
