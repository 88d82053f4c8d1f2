"""Uniform and distinct samples, the uniform mix, Dreamer's gradient, and generators as seeds."""

import itertools

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from tests.helpers import box, close, f32, finite, for_space, modes, no_native_kernel
from tests.helpers import value_and_gradient as with_gradient
from tests.library.families import DIRICHLET, SEED

tfd = tfp.distributions
INF, ROWS, UNLIKELY = np.inf, 20_000, 1e-4
CHOICE = for_space(spaces.Discrete(4, start=-1))


@no_native_kernel
def test_uniform_samples(call):
    either = spaces.OneOf((spaces.Discrete(2), box(0, 5)))
    parts = spaces.MultiDiscrete([3, 2], start=[-1, 4]), spaces.MultiBinary(1), box([0, 3], [4, 3])
    d = for_space(spaces.Tuple((*parts, box(0, 1, (3,)), either)), {(3,): DIRICHLET})
    actions, log_density = call(lambda seed: d.sample_uniform([2, ROWS // 2], seed), SEED)
    assert (actions.shape, actions.dtype) == ((2, ROWS // 2, 11), tf.float32)
    a, log_density = actions.numpy().reshape(ROWS, -1), np.ravel(log_density)
    combinations, counts = np.unique(a[:, [0, 1, 2, 8]], axis=0, return_counts=True)
    assert combinations.tolist() == [
        *map(list, itertools.product([-1, 0, 1], [4, 5], *[[0, 1]] * 2))
    ]
    assert scipy.stats.chisquare(counts).pvalue > UNLIKELY
    laws = [
        (a[:, 3], scipy.stats.uniform(0, 4)),
        (a[:, 7], scipy.stats.beta(1, 2)),
        (a[a[:, 8] == 1, 10], scipy.stats.uniform(0, 5)),
    ]
    assert all(scipy.stats.kstest(x, law.cdf).pvalue > UNLIKELY for x, law in laws)
    assert (a[:, 4] == 3).all()
    close(a[:, 5:8].sum(-1), np.ones(ROWS), 2e-7)
    of_simplex = scipy.stats.dirichlet.logpdf([0.2, 0.3, 0.5], [1, 1, 1])
    close(log_density, of_simplex - np.log(3 * 2 * 2 * 4 * 2 * np.where(a[:, 8], 5, 2)))


def test_uniform_samples_of_one_head_and_of_what_has_none():
    actions, log_density = for_space(box(-2, 2, (2, 3))).sample_uniform(5)
    assert actions.shape == (5, 2, 3)
    close(log_density, [-6 * np.log(4)] * 5)
    assert CHOICE.sample_uniform(())[0].dtype == tf.int64
    with pytest.raises(ValueError, match=r"needs finite bounds.*path \('speed',\)"):
        for_space(spaces.Dict(speed=box(0, INF))).sample_uniform([2])
    with pytest.raises(NotImplementedError, match="create_dist"):
        seed_dist.ParametricDistribution(2, tfd.Categorical).sample_uniform([2])


@no_native_kernel
def test_distinct_samples_follow_plackett_luce(call):
    logits = f32([1, -INF, 0, -0.5])
    drawn = call(lambda p: CHOICE.sample_distinct(p, 5, SEED), np.tile(logits, (ROWS, 1)))
    assert (drawn.shape, drawn.dtype) == ((5, ROWS), tf.int64)
    assert (drawn[2:].numpy() == drawn[2].numpy()).all()
    orders, counts = np.unique(drawn[:3].numpy().T + 1, axis=0, return_counts=True)
    assert list(map(tuple, orders)) == list(itertools.permutations([0, 2, 3]))
    weights = np.exp(np.float64(logits))[orders]
    exact = np.prod(weights / np.cumsum(weights[:, ::-1], 1)[:, ::-1], 1)
    assert scipy.stats.chisquare(counts, ROWS * exact).pvalue > UNLIKELY


def test_distinct_samples_at_the_edges():
    logits = f32([[-INF] * 4, [-1e9, 0, -1e9, -1e9], [0, 3e4, -1e4, 1e4], [np.nan, 0, 0, 0]])
    drawn = CHOICE.sample_distinct(logits, 3).numpy().T + 1
    assert drawn.tolist() == [[0, 0, 0], [1, 1, 1], [1, 3, 0], [0, 0, 0]]
    nested = for_space(spaces.Dict(move=spaces.Discrete(4)))
    any_batch = tf.function(lambda p: nested.sample_distinct(p, 2), [tf.TensorSpec([None, 1, 4])])
    assert any_batch.get_concrete_function().output_shapes.as_list() == [2, None, 1, 1]
    close(any_batch(logits[2:3, None]), [[[[1]]], [[[3]]]])
    own = seed_dist.ParametricDistribution(4, lambda p: tfd.Categorical(-p))
    assert own.sample_distinct(logits[2], 2).numpy().tolist() == [2, 0]


@pytest.mark.parametrize(
    ("space", "k", "message"),
    [
        (spaces.Discrete(2), 0, "k must be an integer from 1"),
        (spaces.Discrete(2), 1.5, "k must be an integer from 1"),
        (spaces.MultiDiscrete([1, 1]), 1, "needs one categorical choice"),
        (box(), 1, "categorical heads only"),
    ],
)
def test_distinct_samples_refuse(space, k, message):
    with pytest.raises(ValueError, match=message):
        for_space(space).sample_distinct(tf.zeros([2]), k)


MIXED = for_space(spaces.Tuple((spaces.MultiDiscrete([4, 3]), spaces.MultiBinary(2), box())))
PARAMETERS = f32([[2, -INF, 0, -1e9, 30, 0, -200, -3, INF, 0.5, -1]] * 3)


def mixed_probs(p, share):
    """Of `MIXED`, whose choices 1 and 3 are masked, and whose last bit is forced."""
    p, share = np.float64(p), np.float64(share)[:, None]
    first, second = (scipy.special.softmax(x, -1) for x in (p[:, :4], p[:, 4:7]))
    own = np.hstack([first, second, scipy.special.expit(p[:, 7:9])])
    return (1 - share) * own + share * [0.5, 0, 0.5, 0, 1 / 3, 1 / 3, 1 / 3, 0.5, 1]


@no_native_kernel
def test_a_uniform_mix_and_its_gradient(call):
    shares, weights = f32([0, 0.01, 1]), f32(np.random.default_rng(0).normal(size=9))

    def probs(p):
        heads = MIXED.head_parameters(MIXED.mix_uniform(p, shares))
        return weights * tf.concat([heads[(0,)]["probs"], heads[(1,)]["probs"]], -1)

    def step(p):
        return MIXED.mix_uniform(p, shares), *with_gradient(probs, p)

    mixed, found, gradient = call(step, PARAMETERS)
    close(found, weights * mixed_probs(PARAMETERS, shares), 1e-6)
    close(mixed[:, 9:], PARAMETERS[:, 9:], 0)
    close(mixed[0, 6], -230)  # A rare choice is not forbidden.
    steps = 1e-5 * np.eye(11)[:, None]
    up, down = ([mixed_probs(PARAMETERS + s * h, shares) @ weights for h in steps] for s in (1, -1))
    close(gradient, np.subtract(up, down).T / 2e-5, 1e-5)


def test_a_uniform_mix_at_the_edges():
    mixed = CHOICE.mix_uniform(f32([[-INF] * 4, [np.nan, 0, 0, 0]]), 0.5)
    close(mixed, [[-INF] * 4, [np.nan] * 4])
    assert finite(with_gradient(lambda x: CHOICE.mix_uniform([0.0, -200, 0, 0], x), 0.0)[1])
    with pytest.raises(ValueError, match="share must be from 0 to 1"):
        CHOICE.mix_uniform(tf.zeros(4), 1.5)


def test_straight_through_probabilities(call):
    weights = f32(np.random.default_rng(0).normal(size=10))

    def relaxed(p):
        return weights * MIXED.relaxed_sample(p, seed=SEED, estimator="probs")

    value, gradient = call(lambda p: with_gradient(relaxed, p), PARAMETERS)
    close(value, weights * MIXED.normalize(MIXED.sample(PARAMETERS, SEED)))
    steps, none = 1e-5 * np.eye(11)[:9, None], np.zeros(3)
    up, down = (
        [mixed_probs(PARAMETERS + s * h, none) @ weights[:9] for h in steps] for s in (1, -1)
    )
    close(gradient[:, :9], np.subtract(up, down).T / 2e-5, 1e-5)


def test_the_probabilities_themselves_and_an_unknown_estimator():
    soft = CHOICE.relaxed_sample([0.0, 1, 2, 3], 2.0, straight_through=False, estimator="probs")
    close(soft, scipy.special.softmax([0, 0.5, 1, 1.5]))
    with pytest.raises(ValueError, match="'gumbel' or 'probs', but got 'reinforce'"):
        CHOICE.relaxed_sample(tf.zeros(4), estimator="reinforce")


GENERATORS = [keras.random.SeedGenerator, tf.random.Generator.from_seed]


@modes("eager", "graph", pytest.param("xla", marks=pytest.mark.slow))
@pytest.mark.parametrize("make", GENERATORS, ids=["Keras", "TensorFlow"])
def test_a_generator_gives_fresh_noise_that_its_seed_repeats(call, make):
    d = for_space(box(-INF, INF))
    own = seed_dist.ParametricDistribution(2, lambda p: tfd.Normal(p[..., :1], 1.0))
    first, again, p = make(7), make(7), np.zeros((500, 2), np.float32)
    noise = [*call(lambda p: (d.sample(p, first), d.sample(p, first)), p), d(p).sample(seed=first)]
    close(noise, [d.sample(p, again) for _ in noise])
    noise += [own.sample(p, first), d.relaxed_sample(p, seed=first)]
    assert np.abs(np.corrcoef(np.squeeze(noise)) - np.eye(5)).max() < 0.2


@pytest.mark.parametrize("make", GENERATORS, ids=["Keras", "TensorFlow"])
def test_replicas_that_share_a_generator_draw_their_own_noise(make):
    strategy, d = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), for_space(box())
    with strategy.scope():
        generator = make(7)
    step = tf.function(lambda: strategy.run(lambda: d.sample(tf.zeros([4, 2]), generator)))
    assert len(np.unique([strategy.experimental_local_results(step()) for _ in range(2)])) == 16
