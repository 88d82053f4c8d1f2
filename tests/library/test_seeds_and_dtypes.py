import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from absl import flags
from gymnasium import spaces

import seed_dist
from tests.helpers import (
    box,
    close,
    config,
    every_mode,
    f32,
    for_space,
    given_std,
    value_and_gradient,
)

pytestmark = pytest.mark.compiles

D = for_space(spaces.Tuple((box(), spaces.Discrete(50))))
P = np.zeros((2000, D.param_size), np.float32)


@every_mode
def test_a_stateless_seed_gives_the_same_actions_everywhere(call):
    expected = D.sample(P, [3, -4])
    close(call(D.sample, P, tf.constant([3, -4], tf.int64)), expected)
    for other in ([3, 4], [-4, 3], [4, -4]):
        assert not np.allclose(D.sample(P, other), expected)


@pytest.mark.parametrize("seed", [None, 7])
@every_mode
def test_stateful_seeds_give_fresh_noise(call, seed):
    first, second = call(lambda p: (D.sample(p, seed), D.sample(p, seed)), P)
    assert not np.allclose(first, second)


def test_two_draws_under_xla_differ_even_if_tensorflows_own_do_not(monkeypatch):
    monkeypatch.setattr(tf.random, "uniform", lambda *_: tf.constant([3, 4]))
    d = for_space(box(-np.inf, np.inf))
    draw = tf.function(lambda p: (d.sample(p), d.sample(p)), jit_compile=True, autograph=False)
    first, second = (x[:, 0] for x in draw(tf.zeros([2000, 2])))
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / 2000**0.5


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function], ids=["eager", "graph"])
def test_set_seed_repeats_a_sequence(wrap, seed):
    def sequence(global_seed):
        tf.random.set_seed(global_seed)
        sample = wrap(lambda: D.sample(P, seed))
        return np.array([sample(), sample()])

    first, again, other = map(sequence, (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert not np.allclose(first[0], first[1])


@pytest.mark.parametrize(("seed", "same"), [(None, False), (7, False), ([1, 2], True)])
def test_replicas(seed, same):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    tf.random.set_seed(1)
    results = tf.function(lambda: strategy.run(lambda: D.sample(P, seed)))()
    assert np.allclose(*strategy.experimental_local_results(results)) == same


def test_heads_draw_independent_noise(kernels):
    d = for_space(spaces.Tuple((box(), box(), spaces.Discrete(50))))
    correlations = np.corrcoef(d.sample(tf.zeros([len(P), 54]), [1, 2]).numpy().T) - np.eye(3)
    assert np.abs(correlations).max() < 4 / len(P) ** 0.5


@pytest.mark.parametrize(
    ("loc", "std"), [(0.3, 0.5), (-2, 0.5), (3, 0.2), (-50, 1), (0, 9), (400, 20), (0, 1e4)]
)
def test_truncated_samples_in_every_regime(loc, std):
    samples = for_space(box(), given_std("truncated")).sample(f32([[loc, std]] * 20_000), [1, 2])
    exact = scipy.stats.truncnorm((-1 - loc) / std, (1 - loc) / std, loc, std)
    assert scipy.stats.kstest(np.float64(samples[:, 0]), exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize("raw", [(-20, -20), (3, -1), (500, 2), (1e5, 3e5)])
def test_beta_samples_and_their_gradients(raw, uncompiled):
    d, p = for_space(box(0, 1), config("beta")), f32([raw] * 20_000)
    samples, gradient = value_and_gradient(lambda p: d.sample(p, [1, 2]), p)
    a, b = 1 + np.logaddexp(0, raw)
    assert scipy.stats.kstest(np.float64(samples[:, 0]), scipy.stats.beta(a, b).cdf).pvalue > 1e-3
    slopes = np.array([b, -a]) / (a + b) ** 2 * scipy.special.expit(raw)
    np.testing.assert_allclose(np.mean(gradient, 0, np.float64), slopes, rtol=0.03)


def test_sample_and_log_prob_is_log_prob_of_the_sample(call):
    p = f32(4 * np.random.default_rng(0).normal(size=(50, D.param_size)))
    together = call(
        lambda p: value_and_gradient(lambda p: D.sample_and_log_prob(p, [1, 2])[1], p), p
    )
    apart = call(lambda p: value_and_gradient(lambda p: D.log_prob(p, D.sample(p, [1, 2])), p), p)
    close(together[0], apart[0])
    close(together[1], apart[1], 1e-3)


@pytest.mark.parametrize(
    ("dtype", "quick_kernels"),
    [
        *itertools.product([tf.float16, tf.bfloat16, tf.float32], ["native", "plain"]),
        (tf.float64, "plain"),
    ],
    indirect=["quick_kernels"],
)
def test_dtypes(dtype, quick_kernels):
    computing = tf.float64 if dtype == tf.float64 else tf.float32
    d, p = for_space(box(), config()), tf.constant([[0, 0], [10, 0]], dtype)
    log_prob, gradient = value_and_gradient(lambda p: d.log_prob(p, tf.ones([1], dtype)), p)
    close(log_prob, [-2.627079, 6.907755])
    assert gradient.dtype == dtype
    results = log_prob, d.sample(p), d.mode(p), d.entropy(p), d.kl_divergence(p, p), d(p).sample()
    assert {x.dtype for x in results} == {d(p).dtype} == {computing}
    assert D.sample(tf.zeros(D.param_size, dtype)).dtype == tf.float32
    assert for_space(spaces.MultiBinary(2)).sample(p).dtype == tf.int8


def test_flags_build_the_config():
    values = flags.FlagValues()
    seed_dist.define_flags(values)
    values(["program"])
    assert seed_dist.config_from_flags(values) == seed_dist.continuous_action_config()
    values(["program", "--action_postprocessor=censored", "--action_min_gaussian_std=0.1"])
    assert seed_dist.config_from_flags(values) == config("censored", action_min_gaussian_std=0.1)


@pytest.mark.parametrize("seed", [None, 7])
def test_loops_and_separate_functions_draw_their_own_noise(seed):
    d, p = for_space(spaces.Discrete(32)), tf.zeros([40, 32])

    def around_a_loop():
        first = d.sample(p, seed)
        start = 0, tf.zeros_like(first)
        return first, tf.while_loop(
            lambda i, _: i < 1, lambda i, _: (i + 1, d.sample(p, seed)), start
        )[1]

    def draws():
        tf.random.set_seed(7)
        apart = [tf.function(lambda: d.sample(p, seed))() for _ in range(2)]
        return np.array([*apart, *tf.function(around_a_loop)(), d.sample(p, seed)])

    first, again = draws(), draws()
    assert len(np.unique(first, axis=0)) == 5
    assert np.array_equal(first, again)
