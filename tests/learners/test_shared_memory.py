"""Actors behind shared memory and a relay, as threads and processes with no Ray."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import UnrollBuffer, aligned_empty
from seed_dist._learners.environments.pools import LocalPool
from seed_dist._learners.environments.relay import Relay
from seed_dist._learners.environments.shared_memory import ActorServer, Host
from seed_dist._src.backends import hooks
from tests import envs
from tests.learners.rig import batches_from, config_for, environment, probe
from tests.running import wait_for


def config_of(env, num_envs=1, length=7):
    settings = environment(env_factory=env)
    return config_for(settings, probe(settings), num_envs, length)


@contextlib.contextmanager
def serving(host, key, config, seed=5):
    server = ActorServer()
    host.attach(key, server.address)
    thread = threading.Thread(target=server.serve, args=(config, seed), daemon=True)
    thread.start()
    yield
    assert not os.path.exists(server.address)
    host.detach(key)
    thread.join()
    server.close()


def answer_of(host):
    results = []
    wait_for(lambda: results.extend(host.poll()) or results)
    return results[0][1]


def test_shared_memory_and_a_relay_give_what_an_actor_in_this_process_does():
    config, actions = config_of(envs.MixedCounter), np.random.default_rng(0).random((7, 4))
    local = Actor(config, expected := UnrollBuffer(config))
    local.reset(5)
    for t, action in enumerate(actions):
        expected.steps.action[t] = action
        local.step(t)
    with contextlib.closing(Host(config, 60)) as host, serving(host, 3, config):
        shared = answer_of(host)
        for t, action in enumerate(actions):
            shared.steps.action[t] = action
            host.send(3, t)
            assert answer_of(host) is shared
    relay, copied = Relay(config, 60), UnrollBuffer(config)
    with serving(relay, 3, config):
        for t, sent in [(0, {}), *((t, {3: action}) for t, action in enumerate(actions))]:
            while not (answers := relay.exchange(sent)):
                sent = {}
            answers[3].write_to(copied, t)
    for buffer in (shared, copied):
        np.testing.assert_equal(buffer.observed.arrays, expected.observed.arrays)
        np.testing.assert_equal(buffer.steps.outcomes[:-1], expected.steps.outcomes[:-1])
        assert buffer.final.observation[0] == 3


def test_an_actor_that_hangs_is_reported_and_one_that_answered_long_ago_is_not():
    class HangsAtItsSecondStep(envs.Counter):
        def step(self, action):
            if self.t:
                reported.wait()
            return super().step(action)

    reported = threading.Event()
    config = config_of(HangsAtItsSecondStep)
    with contextlib.closing(Host(config, 0.2)) as host:
        server = ActorServer()
        host.attach(0, server.address)

        def serve():
            with contextlib.suppress(BrokenPipeError):
                server.serve(config, 0)

        threading.Thread(target=serve, daemon=True).start()
        buffer = answer_of(host)
        host.send(0, 0)
        time.sleep(0.5)  # As an update would take.
        assert answer_of(host) is buffer
        host.send(0, 1)
        assert "no answer within --actor_timeout_secs=0.2" in str(answer_of(host))
        reported.set()


class DiesWhileItWrites(envs.Counter):
    """The second of an actor's two kills their process, when the first has written its step."""

    def reset(self, *, seed=None, options=None):
        self.is_second = getattr(self, "is_second", seed == 1)
        return super().reset()

    def step(self, action):
        if self.is_second and self.total == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


def test_a_step_that_is_half_written_is_never_reported():
    config, server = config_of(DiesWhileItWrites, 2), ActorServer()
    with contextlib.closing(Host(config, 60)) as host:
        host.attach(0, server.address)
        process = multiprocessing.get_context("fork").Process(target=server.serve, args=(config, 0))
        process.start()
        buffer = answer_of(host)
        host.send(0, 0)
        assert answer_of(host) is buffer
        host.send(0, 1)
        process.join()
        assert buffer.observed.observation[0][2].tolist() == [[2], [0]]
        assert host.poll() == host.poll() == []


class InTurns:
    """A pool of actors in this process, of which each poll steps the one that waited longest."""

    def __init__(self, config, size):
        self.config, self.size, self.queue = config, size, []
        self.pools = [LocalPool(config) for _ in range(size)]

    def start(self, index, seed):
        self.pools[index].start(0, seed)
        self.queue.append(index)

    def send(self, index, step):
        self.pools[index].send(0, step)
        self.queue.append(index)

    def poll(self):
        index = self.queue.pop(0)
        return [(index, self.pools[index].poll()[0][1])]


@pytest.mark.parametrize(("size", "batch"), [(4, 8), (3, 3), (9, 5)])
def test_actors_share_inference_calls_of_one_size_and_each_gets_its_own_actions(size, batch):
    class Echo:
        state_size = 1

        def __call__(self, observed, state):
            (cue,) = observed.observation
            calls.append((len(cue), len(pool.queue)))
            return cue.copy(), np.tile(state, 2), cue.copy(), 0

    calls, pool = [], InTurns(config_of(envs.Aim, 2, 3), 4)
    source = batches_from(pool, Echo(), batch, size)
    batches = [x for _, x in zip(range(8), source, strict=False)]
    assert {rows for rows, _ in calls} == {size}
    if size == 4:  # Two actors step while two are inferred.
        assert {stepping for _, stepping in calls[4:]} == {2}
    for unroll in batches:
        assert unroll.steps.reward.shape == (3, batch)
        assert np.array_equal(unroll.steps.action, unroll.acted_on.observation[0])
        assert not unroll.steps.reward.any()
    assert {env_id for x in batches for env_id in x.env_id} == set(range(8))


def test_tensorflow_reads_an_aligned_array_in_place():
    array = aligned_empty((1000,), np.uint8)
    array[:] = 0
    view, copy = hooks.tensor_view(array), hooks.tensor(array)
    array[:] = 7
    assert (int(tf.reduce_min(view)), int(tf.reduce_max(copy))) == (7, 0)
