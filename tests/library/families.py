"""Every family with its oracle, and the one function of each that its tests share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from tests.helpers import BOUNDED, box, for_space, using
from tests.library import oracles as o

LOW, HIGH = -0.5, 2.5
SEED = [1, 2]
FUSED_ROWS = 1032
DIRICHLET = seed_dist.ContinuousDistributionConfig(base="dirichlet")
CAPPED = seed_dist.ContinuousDistributionConfig(max_gaussian_std=0.9)


@dataclasses.dataclass
class Case:
    distribution: seed_dist.ParametricDistribution
    oracle: Callable
    proper: bool = True


def bounded(name, size=1, components=1):
    config = seed_dist.ContinuousDistributionConfig(
        postprocessor=BOUNDED[name][0], base=BOUNDED[name][1], components=components
    )
    return for_space(box(LOW, HIGH, (size,)), config)


def scalar(kind, *arguments):
    return lambda p: o.Independent(kind(p[0], o.std_of(p[1]), *arguments))


def capped(p):
    return o.Independent(o.Tanh(p[0], o.capped(o.std_of(p[1]), "0.001", "0.9"), LOW, HIGH))


def full(kind, *bounds):
    return lambda p: o.FullCovariance(kind, p, 3, *bounds)


def ragged(p):
    return o.Independent(o.Categorical(p[:3]), o.Categorical(p[3:5]), o.Categorical(p[5:]))


def mixed(p):
    std = [o.std_of(raw) for raw in p[3:]]
    return o.Independent(o.Tanh(p[0], std[0], 0, 4), o.Normal(p[1], std[1]), o.Tanh(p[2], std[2]))


def one_of(p):
    return o.OneOf(p[:2], o.Categorical(p[2:5]), o.Tanh(p[5], o.std_of(p[6])))


FAMILIES = {
    "categorical": Case(
        for_space(spaces.Discrete(4, start=-1)), lambda p: o.Independent(o.Categorical(p, -1))
    ),
    "wide": Case(for_space(spaces.Discrete(150)), lambda p: o.Independent(o.Categorical(p))),
    "ragged": Case(for_space(spaces.MultiDiscrete([3, 2, 4])), ragged),
    "bernoulli": Case(
        for_space(spaces.MultiBinary(2)),
        lambda p: o.Independent(*(o.Categorical([0, x]) for x in p)),
    ),
    "normal": Case(for_space(box(-np.inf, np.inf)), scalar(o.Normal)),
    "above": Case(for_space(box(1, np.inf)), scalar(o.OneBound, 1, 1)),
    "below": Case(for_space(box(-np.inf, -1)), scalar(o.OneBound, -1, -1)),
    "tanh": Case(bounded("tanh"), scalar(o.Tanh, LOW, HIGH)),
    "clipped": Case(bounded("clipped"), scalar(o.Clipped, LOW, HIGH), proper=False),
    "censored": Case(bounded("censored"), scalar(o.Censored, LOW, HIGH)),
    "truncated": Case(bounded("truncated"), scalar(o.Truncated, LOW, HIGH)),
    "beta": Case(bounded("beta"), lambda p: o.Independent(o.Beta(*p, LOW, HIGH))),
    "dirichlet": Case(for_space(box(0, 1, (3,)), DIRICHLET), o.Dirichlet),
    "capped": Case(for_space(box(LOW, HIGH), CAPPED), capped),
    "full": Case(seed_dist.full_covariance_normal_distribution(3), full(o.Normal)),
    "full_tanh": Case(bounded("full_tanh", 3), full(o.Tanh, LOW, HIGH), proper=False),
    "full_clipped": Case(bounded("full_clipped", 3), full(o.Clipped, LOW, HIGH), proper=False),
    "mixed_box": Case(for_space(box([0, -np.inf, -1], [4, np.inf, 1])), mixed),
    "one_of": Case(for_space(spaces.OneOf((spaces.Discrete(3), box()))), one_of),
}


def mixture_of(name, count):
    own = FAMILIES[name]
    size, width = own.distribution.action_spec.shape[0], HIGH - LOW + 2 * (name == "censored")
    most_entropy = np.inf if "clipped" in name else size * np.log(width)
    return Case(
        bounded(name, size, count),
        lambda p: o.Mixture(own.oracle, p, count, most_entropy),
        own.proper,
    )


FAMILIES["tanh_mixture"] = mixture_of("tanh", 3)
FAMILIES["beta_mixture"] = mixture_of("beta", 2)


# The families that the native kernels cover whole, and then also those that they cover in part.
ALL_NATIVE = [
    "categorical",
    "wide",
    "ragged",
    "bernoulli",
    "normal",
    "above",
    "below",
    "tanh",
    "capped",
    "clipped",
    "mixed_box",
]
NATIVE = [*ALL_NATIVE, "one_of", "tanh_mixture"]
RUNS = [(name, "auto") for name in FAMILIES if name not in NATIVE]
RUNS += [(name, kernels) for name in NATIVE for kernels in ("native", "portable")]
# XLA takes seconds for each, so it gets every formula once. The others are made of these.
SAME_FORMULAS = (
    "capped",  # As in `other_terms`.
    "categorical",
    "normal",
    "below",
    "mixed_box",
    "full",
    "full_clipped",
    "beta_mixture",
)
XLA_RUNS = [run for run in RUNS if run[1] == "native" or run[0] not in SAME_FORMULAS]


class Run(NamedTuple):
    """A family, the choice of kernels, and whether they are inside an XLA function."""

    name: str
    kernels: str
    in_xla: bool = False

    def __str__(self):
        return f"{self.name}-{self.kernels}{'-xla' * self.in_xla}"


class _Remembering:
    """An oracle that takes each integral once, for all the dtypes and kernels that ask."""

    def __init__(self, oracle):
        self.oracle, self.log_prob = oracle, oracle.log_prob
        self.entropy, self.moments = map(functools.cache, (oracle.entropy, oracle.moments))
        self.kl = functools.cache(lambda other: oracle.kl(other.oracle))


@functools.cache
def _oracle_at(make, row):
    return _Remembering(make(list(map(mp.mpf, row))))


def oracle_of(case, row):
    return _oracle_at(case.oracle, tuple(map(float, row)))


def exact_log_probs(case, parameters, actions):
    actions = np.asarray(actions, np.float64).reshape(len(parameters), -1).tolist()
    return [oracle_of(case, p).log_prob(a) for p, a in zip(parameters, actions, strict=True)]


class Results(NamedTuple):
    """All have the rows on their first axis."""

    log_prob: np.ndarray
    entropy: np.ndarray
    log_ratio: np.ndarray
    kl: np.ndarray
    by_new: np.ndarray  # The gradient of those four, weighted.
    by_old: np.ndarray
    mode: np.ndarray
    sample: np.ndarray
    sample_log_prob: np.ndarray
    sample_log_prob_by_new: np.ndarray


def everything(d, new, old, actions, weights):
    """`weights` is `[rows, 4]`, for the quantities of `evaluate_actions`."""
    new, old = tf.convert_to_tensor(new), tf.convert_to_tensor(old)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([new, old])
        scores = d.evaluate_actions(new, actions, old)
        sample, own = d.sample_and_log_prob(new, SEED)
    gradients = tape.gradient(list(scores), [new, old], tf.unstack(weights, axis=1))
    return Results(*scores, *gradients, d(new).mode(), sample, own, tape.gradient(own, new))


@functools.cache
def _compiled(name, kernels):
    step = functools.partial(everything, FAMILIES[name].distribution)
    return tf.function(step, jit_compile=True, autograph=False)


def fused(run, new, old=None, actions=None, weights=(1, 1, 1, 1)):
    """`everything` on a `Run`. For XLA, rows are repeated up to one shape, so it compiles once."""
    d, rows = FAMILIES[run.name].distribution, len(new)
    assert rows <= FUSED_ROWS
    actions = _zero_actions(d, rows) if actions is None else actions
    given, size = (new, new if old is None else old, actions, np.float32([weights])), rows
    if run.in_xla:
        size = FUSED_ROWS
    tensors = [tf.constant(np.resize(x, (size, *np.shape(x)[1:]))) for x in given]
    with using(run.kernels):
        results = _compiled(*run[:2])(*tensors) if run.in_xla else everything(d, *tensors)
    return Results(*(x.numpy()[:rows] for x in results))


def scores(run, new, old=None, actions=None):
    """The first four of `fused`. Outside XLA, it computes no more."""
    if run.in_xla:
        return fused(run, new, old, actions)
    d = FAMILIES[run.name].distribution
    actions = _zero_actions(d, len(new)) if actions is None else actions
    with using(run.kernels):
        results = d.evaluate_actions(new, actions, new if old is None else old)
    return tf.nest.map_structure(np.asarray, results)


def _zero_actions(d, rows):
    return np.zeros((rows, *d.action_spec.shape), d.action_spec.dtype.as_numpy_dtype)


def other_terms(p):
    """From `[rows, 8]`, the terms of other algorithms than PPO, V-trace and SAC."""
    choice, free = for_space(spaces.Discrete(8)), for_space(box(-2, 2, (4,)), CAPPED)
    scores = free.evaluate_actions(
        p, p[:, :4] / 9, old_log_prob={(): p[:, 4:]}, reference=-p, per_element=True
    )
    return {
        "log_ratio": scores.log_ratio[()],
        "reference_kl": scores.reference_kl[()],
        "cross_entropy": choice.cross_entropy(p, tf.abs(p)),
        "mixed": choice.mix_uniform(p, 0.1),
        "parameters": free.parameters_from({(): {"loc": p[:, :4], "std": [0.1, 0.4, 0.6, 0.8]}}),
        "actions": free.denormalize(p[:, :4]),
        "distinct": choice.sample_distinct(p, 3, [1, 2]),
        "uniform": free.sample_uniform(tf.shape(p)[:1], [1, 2])[0],
    }
