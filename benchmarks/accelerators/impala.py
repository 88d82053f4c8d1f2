"""A whole V-trace update and an inference call, for the IMPALA torso and an LSTM on Atari."""

import contextlib
import functools

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training.update import Update, UpdateInputs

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
    with contextlib.closing(Probe(settings.environment)) as probe:
        return agent_for(probe.spec, settings)


def _arguments(step):
    """The weights, with the optimiser's state for a learner; and a batch."""
    policy, rng = _agent().policy, np.random.default_rng(0)
    shape = (_UNROLLS, _LENGTH) if step == "learner" else (_INFERENCE_ROWS,)
    weights = _agent().weight_layout.initial(rng)
    observed = (_UNROLLS, _LENGTH + 1) if step == "learner" else shape
    pictures = rng.integers(256, size=(*observed, policy.spec.observation.size), dtype=np.uint8)
    batch = {
        "observation": (pictures,),
        "mask": np.zeros((*shape, 0), bool),
        "memory": np.zeros((shape[0], _agent().networks.memory_size), np.float32),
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
        "weight": np.ones(shape, np.float32),
    }


def _update(state, batch, key):
    numbers = tf.constant(list(_agent().settings.numbers.values()))
    update_inputs = UpdateInputs(_NO_SCALING, batch, tf.range(_UNROLLS)[None], key, numbers)
    state, summary = Update(_agent(), "GPU:0").on_one_device(state, update_inputs)
    return *(x for x in state if x.shape != [0]), *summary


def _infer(weights, batch, key):
    networks, rest = _agent().networks, (batch["observation"], batch["mask"], batch["memory"])
    return networks.explore(networks.weight_layout.unpack(weights), _NO_SCALING, *rest, key)


def inputs(step):
    return list(map(np.asarray, tf.nest.flatten(_arguments(step))))


def flat_step(step):
    """A function of `inputs` and a seed."""
    structure, function = _arguments(step), _update if step == "learner" else _infer

    def flat(*tensors):
        arguments = tf.nest.pack_sequence_as(structure, tensors[:-1])
        return function(*arguments, tf.cast(tensors[-1], tf.int64))

    return flat
