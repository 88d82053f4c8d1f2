"""Sampling controls, several samples a row, relaxed samples, and Gymnasium's masks."""

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from hypothesis import strategies as st
from scipy import special, stats

import seed_dist
from tests.helpers import (
    box,
    close,
    config,
    f32,
    finite,
    for_space,
    given_std,
    no_native_kernel,
    value_and_gradient,
)

tfd = tfp.distributions
INF = np.inf
THREE = for_space(spaces.Discrete(3))
GAME = for_space(
    spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(2), box(-INF, INF)])
)
CONTROLS = {"temper": 0.5, "top_k": 2, "top_p": 0.7, "epsilon_greedy": 0.2}


def probs(logits):
    return special.softmax(np.float64(logits), -1)


@no_native_kernel
@pytest.mark.parametrize(
    ("method", "logits", "setting", "expected"),
    [
        ("temper", [0, 1, 2], 0.5, [0.015876, 0.117310, 0.866813]),
        ("top_k", [0, 1, 2], 2, [0, 0.268941, 0.731059]),
        ("top_p", np.log([0.2, 0.5, 0.3]), 0.8, [0, 0.625, 0.375]),
        ("epsilon_greedy", [1, -INF, 2], 0.2, [0.1, 0, 0.9]),
    ],
    ids=CONTROLS,
)
def test_known_values(call, method, logits, setting, expected):
    close(probs(call(getattr(THREE, method), f32(logits), setting)), expected, 1e-6)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    st.lists(st.sampled_from([-INF, -200, -1, 0, 0, 0.5, 3]), min_size=7, max_size=7),
    st.integers(0, 5),
    st.sampled_from([0, 0.1, 0.55, 0.97, 1]),
)
def test_each_element_against_plain_python(logits, k, share):
    given = f32([*logits, 0.3, -2, 5, 6])
    found = [GAME.top_k(given, k), GAME.top_p(given, share), GAME.epsilon_greedy(given, share)]
    for at in (slice(0, 3), slice(3, 7)):
        own, allowed = given[at], np.isfinite(given[at])
        if not allowed.any():
            assert all(np.isneginf(x[at]).all() for x in found)
            continue
        best_first = np.argsort(-own, kind="stable")
        needed = 1 + np.sum(np.cumsum(probs(own)[best_first]) < share) if share < 1 else len(own)
        for actual, count in zip(found, (max(k, 1), needed), strict=False):
            kept = np.isin(np.arange(len(own)), best_first[:count])
            np.testing.assert_array_equal(actual[at], np.where(kept, own, -INF))
        greedy = np.arange(len(own)) == best_first[0]
        close(probs(found[2][at]), (1 - share) * greedy + share * allowed / allowed.sum(), 1e-6)
    np.testing.assert_array_equal([x[7:] for x in found[:2]], [given[7:]] * 2)
    close(special.expit(found[2][7:9]), [1 - share / 2, share / 2], 1e-6)
    np.testing.assert_array_equal(found[2][9:], given[9:])


def test_epsilon_greedy_explores_far_q_values_and_keeps_additive_masks_and_forced_bits():
    close(probs(THREE.epsilon_greedy([-1e9, -5e3, 4e3], 0.5)), [0, 0.25, 0.75])
    bits = for_space(spaces.MultiBinary(2))
    close(bits.epsilon_greedy([INF, -INF], 0.5), [INF, -INF])


@pytest.mark.parametrize("std_fn", ["softplus", "safe_exp"])
def test_temper_on_continuous_heads(std_fn, uncompiled):
    families = "tanh", "beta", "full_tanh"
    options = {"action_gaussian_std_fn": std_fn, "action_min_gaussian_std": 0.1}
    configs = {(i,): config(name, **options) for i, name in enumerate(families)}
    configs[(3,)] = config(action_components=2, **options)
    d = for_space(spaces.Tuple([box(shape=(2,))] * 4), configs)
    p, t = f32(np.random.default_rng(0).normal(size=(3, d.param_size))), f32([4, 0.5, 1e-6])
    before, after = (list(d.head_parameters(x).values()) for x in (p, d.temper(p, t)))
    root = np.sqrt(t)[:, None]
    close(after[0]["std"], np.maximum(before[0]["std"] * root, 0.1))
    for name in ("alpha", "beta"):
        close(after[1][name] - 1, (before[1][name] - 1) / t[:, None])
    close(after[2]["scale_tril"][:2], (before[2]["scale_tril"] * root[..., None])[:2])
    close(after[3]["std"], np.maximum(before[3]["std"] * root[..., None], 0.1))
    close(after[3]["weights"], probs(np.log(before[3]["weights"]) / t[:, None]))
    for i in (0, 2, 3):
        np.testing.assert_array_equal(after[i]["loc"], before[i]["loc"])


def test_a_temperature_of_zero_is_greedy_by_row(call):
    logits = np.tile(f32([0, 1, 3, 2]), (200, 1))
    four = for_space(spaces.Discrete(4))
    actions = call(lambda x, t: four.sample(four.temper(x, t), [1, 2]), logits, f32([0, 9] * 100))
    assert (set(actions.numpy()[::2]), set(actions.numpy()[1::2])) == ({2}, {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("logits", "temperature", "expected"),
    [
        ([-1e9, 1, 2], 100, [0, 0.15, 0.85]),
        ([-1e9, 1, 2], 0, [0, 0.15, 0.85]),
        ([0, 1, 2], 1e-8, [0.1, 0.1, 0.8]),
        ([-INF, 5e3, 1], 1e-8, [0, 0.85, 0.15]),
    ],
)
def test_a_temperature_neither_lifts_a_mask_nor_makes_one(logits, temperature, expected, kernels):
    explored = THREE.epsilon_greedy(THREE.temper(f32(logits), temperature), 0.3)
    close(tf.nn.softmax(explored), expected)


def test_a_cold_policy_keeps_its_order_and_its_bits_can_still_flip(uncompiled):
    assert np.isfinite(THREE.top_k(THREE.temper([1.0, 0, 2], 0), 2)).tolist() == [True, False, True]
    bits = for_space(spaces.MultiBinary(3))
    explored = bits.epsilon_greedy(bits.temper([-1.0, 2, INF], 1e-9), 0.2)
    close(tf.sigmoid(explored), [0.1, 0.9, 1])


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([3, 2, 2])], ids=str)
def test_a_mask_with_no_choice_in_common_with_the_logits_is_a_bad_mask(space, call):
    d = for_space(space)
    best = d.top_k(np.tile(np.arange(d.param_size, dtype="f"), (3, 1)), 1).numpy()
    best[2, :3], mask = -INF, np.ones((3, d.param_size), bool)
    mask[1, :3] = False  # A padded step is idle, by its mask or by its logits.
    close(call(d.apply_mask, best, mask), np.where(mask, best, -INF))
    mask[0, 2] = False
    if call.in_xla:
        assert np.isnan(call(d.apply_mask, best, mask)).all(-1).tolist() == [True, False, False]
    else:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="before top_k"):
            call(d.apply_mask, best, mask)


def test_a_tiny_temperature_is_greedy(uncompiled):
    assert THREE.sample(THREE.temper([[1, 2, -1e9], [-3, -2, -1]], 1e-30)).numpy().tolist() == [
        1,
        2,
    ]
    close(THREE.entropy(THREE.temper([1.0, 2, 3], 1e-30)), 0)


@pytest.mark.compiles
def test_a_graph_of_unknown_rank():
    @tf.function(input_signature=[tf.TensorSpec(None), tf.TensorSpec(None, tf.int8)])
    def step(p, bits):
        masked = GAME.apply_mask(p, (None, bits, None))
        acting = GAME.epsilon_greedy(GAME.top_k(GAME.temper(masked, 0.5), 2), 0.0)
        return GAME.relaxed_sample(acting)[..., :9]

    p = f32([[[0, 2, 1, 4, 3, 2, 1, 5, 5, 0, 0]]])
    close(step(p, np.int8([0, 2])), [[[0, 1, 0, 1, 0, 0, 0, 0, 1]]])


def test_gradients_are_finite_under_masks_and_reach_the_temperature():
    logits, t = tf.constant([1, -INF, 2]), tf.constant(0.5)
    with tf.GradientTape() as tape:
        tape.watch([logits, t])
        log_prob = THREE.log_prob(THREE.temper(logits, t), 2)
    by_logits, by_t = tape.gradient(log_prob, [logits, t])
    other = special.expit(-2)
    close(by_logits, [-2 * other, 0, 2 * other])
    close(by_t, -4 * other)
    _, by_epsilon = value_and_gradient(
        lambda e: THREE.log_prob(THREE.epsilon_greedy(logits, e), 2), f32([0.2, 1, 0])
    )
    close(by_epsilon[:2], [-0.5 / 0.9, -1])
    assert finite(by_epsilon)


@pytest.mark.parametrize("method", CONTROLS)
@pytest.mark.compiles
def test_a_schedule_compiles_once_and_a_nan_stays_in_its_row(method):
    step, setting = tf.function(getattr(GAME, method), jit_compile=True), CONTROLS[method]
    p = f32(np.random.default_rng(0).normal(size=(3, GAME.param_size)))
    p[1, 1] = np.nan
    for value in (setting, setting / 2):
        result = step(p, tf.constant([value] * 3, tf.float32))
        close(result, getattr(GAME, method)(p, value))
        assert np.isnan(result).any(-1).tolist() == [False, True, False]
    assert np.isnan(step(p, tf.constant([1.0, 1, -1]))[2]).all()
    assert step.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("method", "setting", "message"),
    [
        ("temper", -1, "temperature must be finite and at least 0, but got -1"),
        ("temper", INF, "temperature must be finite"),
        ("top_k", -1, "k must be a whole number"),
        ("top_k", 1.5, "k must be a whole number"),
        ("top_p", 90, "p must be from 0 to 1, but got 90"),
        ("epsilon_greedy", np.nan, "epsilon must be from 0 to 1"),
        ("relaxed_sample", -1, "temperature must be"),
    ],
)
def test_bad_settings(method, setting, message):
    control = getattr(THREE, method)
    with pytest.raises(ValueError, match=message):
        control(tf.zeros(3), setting)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message.split(",")[0]):
        tf.function(control)(tf.zeros(3), tf.constant(float(setting)))
    with pytest.raises(ValueError, match="Drop the last axis"):
        control(tf.zeros([2, 3]), tf.ones([2, 1]))


def test_what_a_users_function_hides_is_refused():
    own = seed_dist.ParametricDistribution(3, tfd.Categorical)
    for d in (own, seed_dist.joint_distribution([own, THREE])):
        for method in (*CONTROLS, "relaxed_sample"):
            with pytest.raises(NotImplementedError, match=f"{method} .*create_dist"):
                getattr(d, method)(tf.zeros(d.param_size), 1)
    d = for_space(spaces.Tuple([spaces.Discrete(2), box()]), given_std())
    with pytest.raises(NotImplementedError, match="cannot invert"):
        d.temper(tf.ones(4), 2.0)
    close(d.top_k([1.0, 2, 3, 4], 1), [-INF, 2, 3, 4])


def test_several_samples_a_row(call):
    logits = f32([[0, 1, 2], [2, -INF, 0]])
    actions, log_prob = call(
        lambda p: THREE.sample_and_log_prob(p, [1, 2], sample_shape=(40, 500)), logits
    )
    assert actions.shape == log_prob.shape == [40, 500, 2]
    close(np.mean(np.eye(3)[actions], (0, 1)), probs(logits), 0.015)
    close(log_prob, special.log_softmax(logits, -1)[[0, 1], actions])


def test_forms_of_sample_shape():
    own = seed_dist.ParametricDistribution(3, tfd.Categorical)
    for d in (THREE, own):
        shapes = [
            d.sample(tf.zeros([2, 3]), sample_shape=x).shape for x in (4, [0], tf.ones(1, tf.int64))
        ]
        assert shapes == [[4, 2], [0, 2], [1, 2]]
    for bad in (-1, 2.5, [[1]]):
        with pytest.raises(ValueError, match="sample_shape must be sizes"):
            THREE.sample(tf.zeros(3), sample_shape=bad)


@no_native_kernel
def test_a_straight_through_sample_is_the_sample_with_the_relaxed_gradient(call):
    p = f32(np.random.default_rng(0).normal(size=(50, GAME.param_size)))
    p[:, 1], p[0, 7], weights = -INF, INF, f32(np.arange(10) % 4)

    def both(p, t):
        return [
            value_and_gradient(
                lambda p, hard=hard: (
                    weights * GAME.relaxed_sample(p, t, [1, 2], straight_through=hard)
                ),
                p,
            )
            for hard in (True, False)
        ]

    (hard, by_hard), (soft, by_soft) = call(both, p, 0.7)
    expected = weights * GAME.normalize(GAME.sample(p, [1, 2]))
    np.testing.assert_array_equal(hard[:, :9], expected[:, :9])
    close(hard, expected)
    close(by_hard, by_soft)
    assert not np.any([soft[:, 1], by_soft[:, 1]])

    # The noise is a constant: the Jacobian of softmax(x / t) is (diag(y) − y yᵀ) / t.
    y = GAME.relaxed_sample(p, 0.7, [1, 2], straight_through=False).numpy()
    close(soft, weights * y)
    own, w = y[:, 3:7], weights[3:7]
    close(by_soft[:, 3:7], own * (w - (own * w).sum(-1, keepdims=True)) / 0.7)
    close(by_soft[:, 7:9], weights[7:9] * y[:, 7:9] * (1 - y[:, 7:9]) / 0.7)
    close(by_soft[:, 9], np.full(50, weights[9]))


@no_native_kernel
def test_a_relaxed_sample_of_several_elements_has_a_gradient_in_its_temperature(call):
    d, t = for_space(spaces.MultiDiscrete([3, 3])), np.array([0.5, 0.7])
    p = np.array([[0, 1, 2, 0.5, 0, -1]] * 2)

    def total(t):
        soft = d.relaxed_sample(p, t, [1, 2], straight_through=False)
        return tf.reduce_sum(soft * np.arange(6.0) ** 2, -1)

    slope = (total(t + 1e-6) - total(t - 1e-6)) / 2e-6
    close(call(lambda t: value_and_gradient(total, t)[1], t), slope)


def test_relaxed_samples_have_the_gumbel_softmax_law():
    row, count, rng = (
        f32([0, 1, 2, 0.5, -1, 0, -INF, 1.5, -0.5, 0, 0]),
        20_000,
        np.random.default_rng(0),
    )
    rows = np.tile(row, (count, 1))
    soft = GAME.relaxed_sample(rows, 2.0, [3, 4], straight_through=False).numpy()
    expected = np.hstack(
        [
            probs((row[:3] + rng.gumbel(size=(count, 3))) / 2),
            probs((row[3:7] + rng.gumbel(size=(count, 4))) / 2),
            special.expit((row[7:9] + rng.logistic(size=(count, 2))) / 2),
        ]
    )
    assert stats.ks_2samp(soft[:, :9], expected).pvalue.min() > 1e-3
    assert np.abs(np.corrcoef(soft[:, [0, 3, 7, 8, 9]].T) - np.eye(5)).max() < 0.03
    np.testing.assert_array_equal(soft[:, :3].argmax(-1), GAME.sample(rows, [3, 4])[:, 0])


def test_a_relaxed_one_of_weights_each_branch_by_its_selector(uncompiled):
    d = for_space(spaces.OneOf([spaces.Discrete(2), box(-INF, INF)]), given_std())
    p = f32([[0, 0.3, 5, -5, 7, 1e-6]] * 30)
    soft = d.relaxed_sample(p, seed=[1, 2], straight_through=False).numpy()
    close(soft[:, 2:4].sum(-1), soft[:, 0])
    close(soft[:, 4], 7 * soft[:, 1])
    hard, gradient = value_and_gradient(lambda p: d.relaxed_sample(p, seed=[1, 2])[:, 4], p)
    close(hard, 7 * d.sample(p, [1, 2])[:, 0])
    close(gradient[:, 1], 7 * soft[:, 0] * soft[:, 1])  # Also where that branch was not chosen.


def test_a_joint_with_a_users_reparameterised_part_is_relaxed():
    own = seed_dist.ParametricDistribution(1, lambda p: tfd.Normal(p[..., 0], 1e-6))
    d = seed_dist.joint_distribution([THREE, own])
    relaxed, gradient = value_and_gradient(d.relaxed_sample, f32([-INF, 0, -INF, 4]))
    close(relaxed, [0, 1, 0, 4])
    close(gradient, [0, 0, 0, 1])


def test_a_mask_forces_bits(call):
    d = for_space(spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiBinary(4)))

    def step(p, a, b):
        masked = d.apply_mask(p, {"a": a, "b": b})
        actions, log_prob = d.sample_and_log_prob(masked, [1, 2], sample_shape=200)
        entropy = value_and_gradient(lambda p: d.entropy(d.apply_mask(p, {"a": a, "b": b})), p)
        return actions, log_prob, entropy, d.kl_divergence(masked, masked)

    actions, log_prob, (entropy, gradient), kl = call(step, tf.zeros(7), [1, 0, 1], [2, 0, 1, 2])
    close(entropy, 2.079442)
    close(log_prob, [-2.079442] * 200)
    assert [set(x) for x in actions.numpy().T] == [{0, 2}, {0, 1}, {0}, {1}, {0, 1}]
    assert finite(gradient)
    assert kl == 0


def test_a_forced_bit_is_healthy_and_a_flat_mask_leaves_bits_alone():
    forced = GAME.apply_mask(tf.zeros(11), (None, [1, 0], None))
    assert GAME.diagnose(forced, GAME.sample(forced)) == []
    (finding,) = GAME.diagnose(forced, [0, 0, 0, 0, 0])
    assert (finding.head, finding.cause) == ((1,), "masked_action")
    assert not np.any(GAME.apply_mask(tf.zeros(11), np.zeros(11, np.int8))[7:])


@no_native_kernel
def test_the_mask_of_a_space_that_is_one_multi_binary(call):
    row, grid = for_space(spaces.MultiBinary(2)), for_space(spaces.MultiBinary([2, 1]))
    ones, p = np.int8([1, 1]), f32([3, 4])
    close(call(row.apply_mask, p, ones), p)  # A flat mask, as in the first release.
    close(call(row.apply_mask, p, np.int8([[1, 1], [2, 0]])), [[INF, INF], [3, -INF]])
    close(call(lambda p, m: row.apply_mask(p, row.mask_from_gymnasium(m)), p, ones), [INF, INF])
    close(call(grid.apply_mask, p, ones[:, None]), [INF, INF])


def i8(*values):
    return np.int8(values)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=2), i8(0, 1, 1)),
        (spaces.Discrete(3, start=2), i8(0, 0, 0)),
        (spaces.MultiBinary([2, 2]), i8([0, 2], [1, 2])),
        (spaces.MultiDiscrete([[2], [3]]), ((i8(0, 1),), (i8(1, 0, 1),))),
        (spaces.Tuple([spaces.MultiBinary(2)]), (i8(1, 0),)),
        (spaces.OneOf([spaces.Discrete(2)] * 2), (i8(0, 1), i8(1, 0))),
        (
            spaces.Dict(a=spaces.OneOf([spaces.MultiBinary(1), spaces.Discrete(2)]), b=box(1, 1)),
            {"a": (i8(1), None), "b": None},
        ),
        (spaces.Discrete(2), None),
    ],
    ids=range(8),
)
def test_gymnasiums_masks_allow_what_its_own_sampler_draws(space, mask, uncompiled):
    d = for_space(space)
    space.seed(0)
    theirs = [d.from_env(space.sample(mask=mask)) for _ in range(200)]
    masked = d.apply_mask(tf.zeros(d.param_size), d.mask_from_gymnasium(mask))
    ours = d.sample(masked, [1, 2], sample_shape=200)
    np.testing.assert_array_equal(np.unique(ours, axis=0), np.unique(theirs, axis=0))
