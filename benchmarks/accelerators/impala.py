"""A whole V-trace update and an inference call, for the IMPALA torso and an LSTM on Atari."""

import contextlib
import functools

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import Probe
from seed_dist._src.agents.optimizer import State
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.runs.models import agent_for
from seed_dist._src.runs.settings import Settings
from seed_dist._src.training.steps import Plan, Steps

NAME = "IMPALA and LSTM"
_UNROLLS, _LENGTH, _INFERENCE_ROWS = 32, 20, 64
_FLAGS = {
    "env_factory": "benchmarks.envs:Noise",
    "env_kwargs": '{"side": 84}',
    "agent": "vtrace",
    "network": "impala",
    "lstm_size": 256,
}
_NO_SCALING = Scaling(*np.zeros((2, 0), np.float32))


@functools.cache
def _agent():
    settings = Settings.from_flags(_FLAGS)
    with contextlib.closing(Probe(settings.environment.source)) as made:
        return agent_for(made.spec, settings)


def _arguments(step):
    """The weights, with the optimiser's state for a learner; and a batch."""
    policy, rng = _agent().policy, np.random.default_rng(0)
    shape = (_UNROLLS, _LENGTH) if step == "learner" else (_INFERENCE_ROWS,)
    weights = policy.layout.initial(rng)
    rows = rng.integers(256, size=(*shape, policy.spec.packing.width), dtype=np.uint8)
    batch = {
        "observation": policy.encoder.split(rows),
        "mask": np.zeros((*shape, 0), bool),
        "memory": np.zeros((shape[0], policy.memory_size), np.float32),
    }
    if step == "actor":
        return weights, batch
    reward, bootstrap = rng.standard_normal((2, *shape), np.float32)
    return State.initial(weights, False), batch | {
        "action": rng.integers(6, size=shape),
        "parameters": np.zeros((*shape, 6), np.float32),
        "ended": rng.random(shape) < 0.01,
        "reward": reward,
        "bootstrap": bootstrap,
    }


def _update(state, batch, key):
    numbers = tf.constant(list(_agent().settings.numbers.values()))
    plan = Plan(_NO_SCALING, batch, tf.range(_UNROLLS)[None], key, numbers)
    state, summary = Steps(_agent(), "GPU:0").all_on_one_device(state, plan)
    return *(x for x in state if x.shape != [0]), *summary


def _infer(weights, batch, key):
    policy, rest = _agent().policy, (batch["observation"], batch["mask"], batch["memory"])
    return policy.explore(policy.layout.unpack(weights), _NO_SCALING, *rest, key)


def inputs(step):
    return list(map(np.asarray, tf.nest.flatten(_arguments(step))))


def flat_step(step):
    """A function of `inputs` and a seed."""
    structure, function = _arguments(step), _update if step == "learner" else _infer

    def flat(*tensors):
        arguments = tf.nest.pack_sequence_as(structure, tensors[:-1])
        return function(*arguments, tf.cast(tensors[-1], tf.int64))

    return flat
