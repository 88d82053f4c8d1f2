"""An agent, a learner and a collector, wired as a run wires them, for tests to drive by hand."""

import contextlib
import threading

import numpy as np

from seed_dist._learners import flag_values
from seed_dist._learners.agents.batches import Collected
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.environments import collector, unrolls
from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.pools import LocalPool
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.settings.run import JobSettings
from seed_dist._learners.training.cluster import Cluster
from seed_dist._learners.training.inference import Inference
from seed_dist._learners.training.learner import Learner
from seed_dist._src.for_learners.tensors import layout_of
from tests.helpers import f32, for_space

SMALL = {"num_envs": 2, "unroll_length": 6, "hidden_sizes": (8,), "num_minibatches": 1, "epochs": 1}
PICTURES_AND_MEMORY = {"env": "Screen", "network": "small_conv", "lstm_size": 4, "spread": 0.1}


def batches_from(pool, policy, batch_size, inference_batch_size):
    """What a scripted policy collects from the pool. An actor's first failure is an error."""
    return collector.Collector(
        pool,
        policy,
        np.random.default_rng(0),
        threading.Event(),
        batcher=unrolls.Batcher(batch_size),
        inference_batch_size=inference_batch_size,
        failures=collector.Failures(1),
    )


def environment(settings=None, **flags):
    """An environment's settings: those given, with some flags in place of their own."""
    return flag_values.section(EnvironmentSettings, (vars(settings) if settings else {}) | flags)


def probe(settings):
    with contextlib.closing(Probe(settings)) as opened:
        return opened.spec


def config_for(settings, spec, num_envs=1, unroll_length=1):
    d = for_space(spec.action)
    actions = layout_of(d), d.action_spec.dtype.name
    return ActorConfig(settings, spec, *actions, num_envs, unroll_length)


def stepped_by_hand(settings, actions, seed=5):
    """An actor's buffer after it has taken `actions[t]` in each environment of a probe."""
    opened = Probe(settings)
    config = config_for(settings, opened.spec, opened.width or 1, len(actions))
    with contextlib.closing(Actor(config, UnrollBuffer(config), opened)) as actor:
        actor.reset(seed)
        for t, action in enumerate(actions):
            actor.buffer.steps.action[t] = action
            actor.step(t)
    return actor.buffer


def cluster_of(strategy):
    cluster = Cluster(JobSettings(strategy=strategy))
    cluster.connect()
    return cluster


class Rig:
    """On one of the test environments, with normal weights of the std `spread`."""

    def __init__(self, env="Counter", pool=LocalPool, spread=1.0, **flags):
        settings = Settings.from_flags(
            {"env_factory": env if callable(env) else f"tests.envs:{env}", **SMALL, **flags}
        )
        source, self.rng = settings.environment, np.random.default_rng(0)
        self.agent = agent_for(probe(source), settings)
        self.policy = policy = self.agent.policy
        layout = self.agent.weight_layout
        self.weights = f32(spread * self.rng.normal(size=layout.initial(self.rng).size))
        self.named = layout.unpack(self.weights)
        self.replay = self.agent.make_replay(1)
        self.scaling = policy.encoder.scaling()
        self.learner = self.learner_on(cluster_of("one_device"))
        inference, count = Inference(self.agent.networks, None, self.rng), settings.agent.num_envs
        inference.publish(self.learner.states[0].weights, self.learner.scalings[0], 0)
        self.stop, actions = threading.Event(), (policy.action_layout, policy.action_dtype)
        self.collector = collector.Collector(
            pool(ActorConfig(source, policy.spec, *actions, count, settings.agent.unroll_length)),
            inference,
            self.rng,
            self.stop,
            batcher=unrolls.Batcher(count, self.agent.learns_by_unroll),
            inference_batch_size=3,
            failures=collector.Failures(3),
        )

    def learner_on(self, cluster, scale=1.0):
        """With any other scale of the weights, it is one update ahead of the collector."""
        learner = Learner(self.agent, cluster)
        state = State.initial(scale * self.weights, self.agent.has_target)
        learner.start(state, self.scaling, int(scale != 1))
        return learner

    def unroll(self):
        return next(iter(self.collector))

    def work(self, unroll, learner=None, scale_rewards=np.asarray):
        learner = learner or self.learner
        sent = learner.send(self.agent.rows_of(unroll))
        transitions = learner.workers * int(unroll.steps.is_transition.sum())
        return self.agent.prepare(
            learner, Collected(unroll, transitions, sent, scale_rewards, self.rng, self.replay)
        )

    def prepared(self):
        """The next unroll, and its data as a loss takes it."""
        unroll = self.unroll()
        return unroll, self.agent.as_steps(self.scaling, self.work(unroll).shards[0])


def gradient_of(learner, work):
    """Adam's first momentum is a tenth of it."""
    assert learner.update(work, 1, 1e-3) is not None
    return 10 * np.array([state.momentum for state in learner.states])


def gradient_gap(cluster, agent, **flags):
    """The largest difference between the gradient on any of the cluster's replicas and on one."""
    rig = Rig(agent=agent, kl_cost=0.1, target_entropy=0.0, max_gradient_norm=1e9, **flags)
    _, unroll = rig.unroll(), rig.unroll()  # The second starts within an episode.
    size = 2 // cluster.workers
    own = unrolls.columns(unroll, cluster.worker * size, (cluster.worker + 1) * size)
    alone, replicated = (rig.learner_on(x, 0.9) for x in (cluster_of("one_device"), cluster))
    one = gradient_of(alone, rig.work(unroll, alone))
    many = gradient_of(replicated, rig.work(own, replicated))
    for name, block in rig.agent.weight_layout.named(one[0]).items():
        assert np.abs(block).max() > 1e-4, name
    return float(np.abs(one - many).max())


def pool_that_fails_once(at_poll):
    """A `LocalPool` class whose first actor reports an error at that poll, counting from 1."""

    class FailsOnce(LocalPool):
        polls = 0

        def poll(self):
            self.polls += 1
            return [(0, OSError("once"))] if self.polls == at_poll else super().poll()

    return FailsOnce
