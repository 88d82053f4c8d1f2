"""The steps to compile: the speed benchmark's workloads and peers, every family, and an agent."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from benchmarks.accelerators import impala
from benchmarks.speed import with_tensorflow as models
from benchmarks.speed import workloads

_BATCHES = {"learner": 3200, "actor": 64}
_SIZE = 17

_for_space = seed_dist.get_parametric_distribution_for_action_space


class Case(NamedTuple):
    """`build()` gives the step, and `inputs()` its arrays but for the seed."""

    name: str
    step: str
    contender: str
    build: Callable
    inputs: Callable


def _box(low=-1.0, high=1.0):
    return spaces.Box(low, high, (_SIZE,))


def _bounded(postprocessor="Tanh", base="normal"):
    return _for_space(
        _box(), seed_dist.ContinuousDistributionConfig(postprocessor=postprocessor, base=base)
    )


# Those that no workload has.
FAMILIES = {
    "MultiDiscrete 2…18": lambda: _for_space(spaces.MultiDiscrete(range(2, 2 + _SIZE))),
    "MultiBinary(17)": lambda: _for_space(spaces.MultiBinary(_SIZE)),
    "OneOf": lambda: _for_space(spaces.OneOf([spaces.Discrete(18), _box()])),
    "Unbounded(17)": lambda: _for_space(_box(-np.inf, np.inf)),
    "One bound(17)": lambda: _for_space(_box(0.0, np.inf)),
    "Constant(17)": lambda: _for_space(_box(1.0, 1.0)),
    "Clipped(17)": lambda: _bounded("ClippedIdentity"),
    "Censored(17)": lambda: _bounded("Censored"),
    "Truncated(17)": lambda: _bounded("Truncated"),
    "Beta(17)": lambda: _bounded(base="beta"),
    "Dirichlet(17)": lambda: _for_space(
        _box(0.0), seed_dist.ContinuousDistributionConfig(base="dirichlet")
    ),
    "Full covariance(17)": lambda: _bounded(base="full_covariance"),
    "Mixture of 5 tanh(17)": lambda: _for_space(
        _box(), seed_dist.ContinuousDistributionConfig(components=5)
    ),
    "Deterministic tanh(17)": lambda: seed_dist.deterministic_tanh_distribution(_SIZE),
}


def _as_loss(learner_step):
    """The step with its four quantities added up for each row, as a loss takes them."""

    def step(*inputs):
        *quantities, gradient = learner_step(*inputs)
        return tf.add_n(quantities), gradient

    return step


def _step(model, step):
    return _as_loss(models.learner_step(model)) if step == "learner" else model.act


def _workload_step(contender, row):
    if contender is not None:
        return _step(contender(row), row.step)
    floor = models.floor_step(row)
    return _as_loss(floor) if row.step == "learner" else floor


def _family_step(contender, family, step):
    return _step(contender(distribution=FAMILIES[family]()), step)


def _family_inputs(family, step):
    distribution, rng = FAMILIES[family](), np.random.default_rng(0)
    shape, no_mask = (_BATCHES[step], distribution.param_size), np.zeros(0, bool)
    new = 0.3 * rng.standard_normal(shape, np.float32)
    if step == "actor":
        return [new, no_mask]
    old = new + 0.03 * rng.standard_normal(shape, np.float32)
    actions = distribution.sample(old, seed=[0, 0]).numpy()
    return [new, old, actions, no_mask]


def cases(with_seed_rl):
    for step, batch in _BATCHES.items():
        ours = {"seed_dist": models.Methods}
        if step == "learner":
            ours["evaluate_actions"] = models.Fused
        peers = {"SEED RL": models.SeedRl} if with_seed_rl else {}
        peers |= {"TFP": models.Stock, "floor": None}
        for name in workloads.MAIN:
            row = workloads.Row(name, step, (40 if name == "Box(921600)" else batch,), False)
            for contender, model in (ours | peers).items():
                build = functools.partial(_workload_step, model, row)
                yield Case(name, step, contender, build, row.inputs)
        for name in FAMILIES:
            for contender, model in ours.items():
                build = functools.partial(_family_step, model, name, step)
                yield Case(
                    name, step, contender, build, functools.partial(_family_inputs, name, step)
                )
        build, inputs = (functools.partial(f, step) for f in (impala.flat_step, impala.inputs))
        yield Case(impala.NAME, step, "seed_dist", build, inputs)
