"""The layouts, short cuts and barriers that make kernels fast change no value and break no tool."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from gymnasium import spaces

from seed_dist._src.backends import choice
from seed_dist._src.numerics.log_cosh import expected_log_2cosh
from tests.helpers import (
    box,
    close,
    config,
    every_mode,
    f32,
    for_space,
    given_std,
    using,
    value_and_gradient,
)
from tests.library import oracles as o

ORACLES = {
    "tanh": o.Tanh,
    "clipped": o.Clipped,
    "censored": o.Censored,
    "truncated": o.Truncated,
    "beta": o.Beta,
}
MANY_ROWS = 300  # Enough for sums to be unrolled.


@pytest.mark.parametrize("family", ORACLES)
@pytest.mark.parametrize("high", [[2, 2, 2], [2, 0, 9]], ids=["flat", "by column"])
def test_elements_keep_their_rows_and_bounds(family, high):
    d, rng = for_space(box([-1] * 3, high), given_std(family)), np.random.default_rng(0)
    p, q = f32(rng.uniform([-1.5] * 3 + [0.3] * 3, 1.5, (2, 2, 6)))
    actions = f32([[-1, -0.4, 1.3], [0.7, high[1], -0.9]])

    def oracle(row):
        row = list(map(mp.mpf, row.tolist()))
        return o.Independent(*(ORACLES[family](row[i], row[3 + i], -1, high[i]) for i in range(3)))

    with choice.uncompiled():  # The same layouts, and conformance covers each under XLA.
        actual = [
            d.log_prob(p, actions),
            d.log_ratio(p, q, actions),
            d.entropy(p),
            d.kl_divergence(p, q),
        ]
        samples = d.sample(np.tile(p, (5000, 1, 1)), [1, 2]).numpy()
    for i, (a, b) in enumerate(zip(map(oracle, p), map(oracle, q), strict=True)):
        log_a, log_b = (x.log_prob(actions[i].tolist()) for x in (a, b))
        close([x[i] for x in actual], [log_a, log_a - log_b, a.entropy(), a.kl(b)])
        error = samples[:, i].mean(0) - np.float64(a.moments(1))
        assert np.all(np.abs(error) < 4 * samples[:, i].std(0) / len(samples) ** 0.5)
    correlations = np.corrcoef(samples.reshape(len(samples), -1).T) - np.eye(6)
    assert np.abs(correlations).max() < 4 / len(samples) ** 0.5


MIXED = for_space(spaces.Tuple((spaces.MultiDiscrete([3, 3]), box(-np.inf, np.inf, (2,)))))


def mixed_inputs(rows):
    rng = np.random.default_rng(0)
    actions = np.hstack([rng.integers(3, size=(rows, 2)), rng.normal(size=(rows, 2))])
    return *f32(rng.normal(size=(2, rows, 10))), f32(actions)


def mixed_loss(p, q, actions):
    return MIXED.log_prob(p, actions) + 2 * MIXED.entropy(p) + 3 * MIXED.kl_divergence(p, q)


def exact_mixed_loss(p, q, actions):
    (log_p, loc_p, std_p), (log_q, loc_q, std_q) = (
        (
            scipy.special.log_softmax(x[:, :6].reshape(-1, 2, 3), -1),
            x[:, 6:8],
            np.logaddexp(0, x[:, 8:]) + 1e-3,
        )
        for x in map(np.float64, (p, q))
    )
    chosen = np.take_along_axis(log_p, actions[:, :2, None].astype(int), -1)[..., 0]
    normal = scipy.stats.norm(loc_p, std_p)
    kl = np.log(std_q / std_p) + (std_p**2 + (loc_p - loc_q) ** 2) / (2 * std_q**2) - 0.5
    discrete = chosen + (np.exp(log_p) * (3 * (log_p - log_q) - 2 * log_p)).sum(-1)
    return (discrete + normal.logpdf(actions[:, 2:]) + 2 * normal.entropy() + 3 * kl).sum(-1)


def slopes(fn, p, h=1e-4):
    """Central differences along each column of p, on a new last axis."""
    return np.stack([(fn(p + step) - fn(p - step)) / (2 * h) for step in h * np.eye(10)], -1)


def exact_mixed_gradient(p, q, actions):
    return slopes(lambda x: exact_mixed_loss(x, q, actions), p)


@every_mode
def test_unrolled_sums_and_their_gradients(call):
    p, q, actions = mixed_inputs(MANY_ROWS)
    value, gradient = call(lambda p: value_and_gradient(lambda x: mixed_loss(x, q, actions), p), p)
    close(value, exact_mixed_loss(p, q, actions))
    close(gradient, exact_mixed_gradient(p, q, actions))


@pytest.mark.slow
def test_second_derivatives_in_float64_under_xla():
    p, q, actions = map(np.float64, mixed_inputs(MANY_ROWS))

    @tf.function(jit_compile=True, autograph=False)
    def curvature(p):
        def slope(x):
            return value_and_gradient(lambda x: mixed_loss(x, q, actions), x)[1] * q

        return value_and_gradient(slope, p)[1]

    exact = slopes(lambda x: (exact_mixed_gradient(x, q, actions) * q).sum(-1), p)
    close(curvature(p), exact)


@pytest.mark.compiles
@using("portable")  # test_native.py has the same for the native kernels.
@pytest.mark.slow
def test_jacobians_forward_mode_and_vectorized_map():
    p, q, actions = mixed_inputs(2)
    x, exact = tf.constant(p), exact_mixed_gradient(p, q, actions)
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = mixed_loss(x, q, actions)
    close(tape.jacobian(value, x), np.eye(2)[:, :, None] * exact)
    with tf.autodiff.ForwardAccumulator(x, tf.constant(q)) as accumulator:
        value = mixed_loss(x, q, actions)
    close(accumulator.jvp(value), (exact * q).sum(-1))
    mapped = tf.vectorized_map(lambda x: mixed_loss(x, q, actions), tf.stack([p, q]))
    close(mapped, [exact_mixed_loss(x, q, actions) for x in (p, q)])


@pytest.mark.slow
@pytest.mark.compiles
def test_a_saved_model_keeps_the_gradients(tmp_path, caplog):
    """Half of the loss is a function that saving traces, and half one that was traced before."""
    p, q, actions = mixed_inputs(2)
    module, signature = tf.Module(), [tf.TensorSpec([2, 10])]
    module.scores = tf.function(
        lambda x: MIXED.log_prob(x, actions) + 2 * MIXED.entropy(x), signature
    )
    module.kl = tf.function(
        lambda x: 3 * MIXED.kl_divergence(x, q), signature
    ).get_concrete_function()
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)

    def slope(x):
        return value_and_gradient(lambda x: loaded.scores(x) + loaded.kl(x), x)[1] * q

    first, curvature = value_and_gradient(slope, p)
    close(first / q, exact_mixed_gradient(p, q, actions))
    close(curvature, slopes(lambda x: (exact_mixed_gradient(x, q, actions) * q).sum(-1), p))
    assert "unsaved custom gradients" not in caplog.text


@pytest.mark.compiles
def test_a_users_greedy_policy_converts_to_tflite():
    d = for_space(spaces.Tuple((spaces.MultiDiscrete([2, 2]), box(0, 2, (2,)))))
    greedy = tf.function(d.mode).get_concrete_function(tf.TensorSpec([1, 8]))
    model = tf.lite.TFLiteConverter.from_concrete_functions([greedy], tf.Module()).convert()
    run = tf.lite.Interpreter(model_content=model).get_signature_runner()
    (action,) = run(parameters=f32([[0, 1, 1, 0, 0.5, -2, 0, 0]])).values()
    close(action, [[1, 0, 1 + np.tanh(0.5), 1 + np.tanh(-2)]])


@pytest.mark.compiles
def test_a_greedy_mixture_converts_to_tflite():
    d = for_space(box(), config(action_components=2))
    greedy = tf.function(d.mode).get_concrete_function(tf.TensorSpec([None, 6]))
    model = tf.lite.TFLiteConverter.from_concrete_functions([greedy], tf.Module()).convert()
    run = tf.lite.Interpreter(model_content=model).get_signature_runner()
    (action,) = run(parameters=f32([[0, 1, 1, 0, -2, 0], [1, 0, 1, 0, -2, 0]])).values()
    close(action, np.tanh([[-2], [1]]))


@pytest.mark.parametrize("count", [33, 151, 4672])  # 151 is prime, so its blocks are padded.
def test_wide_choices_are_sampled_at_their_probabilities(count, kernels):
    logits = f32(np.random.default_rng(0).normal(size=count))
    logits[np.arange(count) % (count // 16) != (count - 1) % (count // 16)] = -np.inf
    samples = for_space(spaces.Discrete(count)).sample(np.tile(logits, (4000, 1)), [1, 2])
    seen, allowed = np.bincount(samples, minlength=count), np.isfinite(logits)
    assert not seen[~allowed].any()
    expected = 4000 * scipy.special.softmax(np.float64(logits[allowed]))
    assert scipy.stats.chisquare(seen[allowed], expected).pvalue > 1e-3


@pytest.mark.parametrize("std", [1e-3, 0.4, 3, 200])
def test_float32_polynomials_of_the_tanh_entropy(std):
    locs = f32([0, -0.01, 0.5, -1.5, 3, -6, 12, 40, -1e3, 1e7])
    loc, spread = tf.constant(locs), tf.fill([len(locs)], float(std))
    with tf.GradientTape() as outer:
        outer.watch(loc)
        with tf.GradientTape() as inner:
            inner.watch([loc, spread])
            value = expected_log_2cosh(loc, spread)
        by_loc, by_std = inner.gradient(value, [loc, spread])

    def mean(f):
        return np.float64([o.Normal(x, std).expect(f) for x in locs.tolist()])

    curvature = mean(lambda x: mp.sech(x) ** 2)
    close(value, mean(lambda x: mp.log(2 * mp.cosh(x))), 4e-6)
    close(by_loc, mean(mp.tanh))
    close(by_std, std * curvature)  # Price's theorem.
    close(outer.gradient(by_loc, loc), curvature, 2e-4)
