"""Heads that depend on earlier choices, against enumeration."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from scipy import special, stats

import seed_dist
from tests.helpers import box, close, f32, for_space, value_and_gradient

D = for_space(spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Discrete(2)))
ORDER = [("b",), ("a",)]
# The logits of b, then of a after each b.
TABLE, OTHER = f32([[0.5, 0, 1, -np.inf, 0, 0, 2, -1], [0, 1, 0, -np.inf, 1, 1, 0, 0]])
ROWS = 20_000


def policy(table, rows=()):
    def parameters_fn(path, earlier):
        if path == ("b",):
            assert not earlier
            return tf.broadcast_to(table[:2], [*rows, 2])
        assert earlier["b",].dtype == tf.int64
        return tf.gather(tf.reshape(table[2:], [2, 3]), earlier["b",])

    return parameters_fn


def joint(table):
    """`[b, a]`."""
    table = np.float64(table)
    return special.softmax(table[:2])[:, None] * special.softmax(table[2:].reshape(2, 3), -1)


def test_samples_scores_and_estimates(call):
    def step(table, other):
        actions, old = D.sample_autoregressive(policy(table, [ROWS]), [1, 2], order=ORDER)
        again, new = (
            D.autoregressive_parameters(policy(x), actions, order=ORDER) for x in (table, other)
        )
        return actions, old, again, D.evaluate_actions(new, actions, old), D.entropy(old)

    actions, used, again, scores, entropy = call(step, TABLE, OTHER)
    np.testing.assert_array_equal(used, again)
    p, q, (a, b) = joint(TABLE), joint(OTHER), np.int64(actions).T
    counts = np.bincount(3 * b + a - 1, minlength=6).reshape(2, 3)
    assert stats.chisquare(counts[p > 0], ROWS * p[p > 0]).pvalue > 1e-3
    close([scores.log_prob, scores.log_ratio], np.log([q[b, a - 1], q[b, a - 1] / p[b, a - 1]]))
    exact = stats.entropy(p.ravel()), stats.entropy(p.ravel(), q.ravel())
    for estimates, value in zip((entropy, scores.kl), exact, strict=True):
        assert abs(np.mean(estimates) - value) < 4 * stats.sem(estimates)
    eager, _ = D.sample_autoregressive(policy(TABLE, [ROWS]), [1, 2], order=ORDER)
    np.testing.assert_array_equal(actions, eager)


def test_greedy_choices_and_the_gradient_of_stored_ones():
    actions, _ = D.sample_autoregressive(policy(OTHER), order=ORDER, greedy=True)
    close(actions, [1, 1])

    def log_prob(table):
        return D.log_prob(D.autoregressive_parameters(policy(table), actions, order=ORDER), actions)

    steps = 1e-6 * np.eye(8)
    slopes = [np.log(joint(OTHER + x)[1, 0] / joint(OTHER - x)[1, 0]) / 2e-6 for x in steps]
    close(value_and_gradient(log_prob, OTHER)[1], slopes)


@pytest.mark.parametrize("seed", [None, [1, 2]])
def test_each_head_has_noise_of_its_own_and_the_first_sets_the_batch(seed):
    own = seed_dist.ParametricDistribution(2, lambda p: tfp.distributions.Normal(p[..., 0], 1.0))
    d = seed_dist.joint_distribution([*[for_space(box(-np.inf, np.inf))] * 2, own, own])
    tf.random.set_seed(0)
    actions, _ = d.sample_autoregressive(lambda _, x: tf.zeros(2 if x else [ROWS, 2]), seed)
    close(np.corrcoef(np.transpose(actions)), np.eye(4), 0.03)
    with pytest.raises(ValueError, match=r"head \(1,\) must broadcast to the first head's batch"):
        d.sample_autoregressive(lambda _, x: tf.zeros([ROWS, 2] if x else 2), seed)


def test_a_space_of_one_head_keeps_its_shape():
    d = for_space(spaces.MultiDiscrete([[2], [2]]))
    actions, parameters = d.sample_autoregressive(lambda *_: [[0, -np.inf, -np.inf, 0]])
    np.testing.assert_array_equal(actions, np.int64([[[0], [1]]]), strict=True)
    assert parameters.shape == [1, 4]


def test_an_unknown_batch_and_autograph_in_the_callers_function():
    def act(x):
        def parameters_fn(path, earlier):
            if path == ("a",):
                return x
            if tf.reduce_all(earlier["a",] == 3):
                return tf.constant([0.0, 9])
            return tf.constant([9.0, 0])

        return D.sample_autoregressive(parameters_fn, greedy=True)[0]

    close(tf.function(act, [tf.TensorSpec([None, 3])])(f32([[0, 0, 1]] * 2)), [[3, 1]] * 2)


@pytest.mark.parametrize(
    ("parameters", "order", "message"),
    [
        (tf.zeros(3), ["a", "b"], "order must list each of"),
        (tf.zeros(3), [("a",)], "order must list each of"),
        (tf.zeros(3), [*ORDER, ("a",)], "order must list each of"),
        (tf.zeros(3), None, r"head \('b',\) must have shape \[..., 2\]"),
        (None, None, "returned None"),
    ],
    ids=range(5),
)
def test_mistakes(parameters, order, message):
    with pytest.raises(ValueError, match=message):
        D.sample_autoregressive(lambda *_: parameters, order=order)
    with pytest.raises(ValueError, match=message):
        D.autoregressive_parameters(lambda *_: parameters, [1.0, 0], order=order)
