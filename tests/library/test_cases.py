"""Small inputs that break other libraries, with values from 30-digit arithmetic."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from seed_dist._src.backends.target import Target
from tests.helpers import (
    box,
    close,
    config,
    f32,
    finite,
    for_space,
    given_std,
    modes,
    no_native_kernel,
    untraced,
    value_and_gradient,
)

INF = np.inf


def at_zero(space, family="tanh"):
    d = for_space(space, config(family))
    return d, np.zeros(d.param_size, np.float32)


def test_saturated_tanh_action(call):
    d = for_space(box(), given_std())
    x = f32([[0, 1, 1], [0, 1, 1.0000001], [10, 1, 1], [10, 1, -1]])  # The loc, std and action.
    log_prob, gradient = call(
        lambda x: value_and_gradient(lambda x: d.log_prob(x[:, :2], x[:, 2:]), x), x
    )
    close(log_prob, [-2.627079, -2.627079, 6.907755, -91.863826])
    assert finite(gradient)
    assert np.all(gradient[:, 0] * x[:, 2] > 0)
    assert not np.any(gradient[:, 2])


def test_log_ratio_in_a_million_dimensions(kernels):
    d, rng, size = for_space(box(0, 1, (921_600,)), config()), np.random.default_rng(0), 921_600
    old = f32(np.concatenate([rng.normal(size=(2, size)), np.full((2, size), -0.3)], -1))
    actions = d.sample(old, [1, 2]).numpy()
    assert not np.any(d.log_ratio(old, old, actions))
    new = old + f32(1e-4) * f32(
        np.concatenate([rng.normal(size=(2, size)), np.ones((2, size))], -1)
    )

    y = 2 * np.float64(actions) - 1
    side = np.sign(y) * ((actions >= f32(0.9995)) | (actions <= f32(0.0005)))

    def exact(p):
        std = np.logaddexp(0, np.float64(p[:, size:]) + np.log(np.expm1(0.999))) + 1e-3
        z = (np.arctanh(np.where(side, 0.999 * side, y)) - p[:, :size]) / std
        return np.where(side, scipy.special.log_ndtr(-side * z), -z * z / 2 - np.log(std)).sum(-1)

    np.testing.assert_allclose(d.log_ratio(new, old, actions), exact(new) - exact(old), atol=1e-3)


@pytest.mark.parametrize("batch", [(1,), ()])
@no_native_kernel
def test_full_covariance_batch_shapes(call, batch):
    d = seed_dist.full_covariance_normal_distribution(3, tf.identity)
    p = f32([0.2025, -0.0714, 0.1417, 0.6, 0.6, 0.6, 0, 0, 0]).reshape(*batch, 9)
    close(call(d.log_prob, p, f32([[0.4416, -0.7422, 0.0073]])), [-1.953790])


ONE_OF = spaces.OneOf((spaces.Discrete(3), box(-INF, INF)))


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.MultiDiscrete([10] * 4), [[1, 2, 3, 4]], [-9.210340]),
        (spaces.Discrete(4, start=-2), -2, -1.386294),
        (box([-1, 3], [1, 3]), [0.0, 3.0], -0.918939),
        (box(-INF, INF), [0.0], -0.918939),
        (box(-np.finfo(np.float32).max, np.finfo(np.float32).max), [0.0], -0.918939),
        (box(-4, 4), [0.0], -2.305233),
        (box(-2, 2, dtype=np.int32), [2], -1.609438),
        (spaces.Tuple((spaces.Discrete(3), box(-INF, INF, (2,)))), [1.0, 0.0, 0.0], -2.936489),
        (ONE_OF, [0.0, 2.0, 0.0], -1.791759),
        (ONE_OF, [1.0, 0.0, 0.0], -1.612086),
    ],
    ids=str,
)
@untraced
def test_log_prob_at_zero(call, space, action, expected):
    d, zero = at_zero(space)
    close(
        call(d.log_prob, np.zeros((*np.shape(expected), len(zero)), np.float32), action), expected
    )
    assert d.to_env(d.sample(zero)) in space


@untraced
def test_one_of_entropy(call):
    d, zero = at_zero(ONE_OF)
    close(call(d.entropy, zero), 1.951923)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Discrete(4, start=-2), [-2, -1, 0, 1]),
        (box(-2, 2, dtype=np.int32), [-2, -1, 0, 1, 2]),
        (box([3], [3]), [3]),
    ],
    ids=str,
)
@untraced
def test_samples_cover_the_space(call, space, values):
    d, zero = at_zero(space)
    samples = call(d.sample, np.tile(zero, (500, 1))).numpy()
    assert samples.dtype == space.dtype
    assert np.unique(samples).tolist() == values


@untraced
def test_a_constant_element_beside_a_free_one(call):
    d, zero = at_zero(box([-1, 3], [1, 3]))
    assert np.all(call(d.sample, np.tile(zero + 5, (9, 1)))[:, 1] == 3)
    close(call(d.entropy, zero), 0.669804)


def test_a_masked_logit(call):
    d = for_space(spaces.Discrete(3))
    for fn, expected in ((d.entropy, 0.582203), (lambda p: d.log_prob(p, 2), -0.313262)):
        value, gradient = call(lambda p, fn=fn: value_and_gradient(fn, p), f32([1, -INF, 2]))
        close(value, expected)
        assert finite(gradient)


@untraced
def test_masks_of_a_multi_discrete(call):
    d, zero = at_zero(spaces.MultiDiscrete([2, 3]))
    log_prob = call(
        lambda p, a, b: d.log_prob(d.apply_mask(p, (a, b)), [0, 2]), zero, [1, 0], [1, 1, 1]
    )
    close(log_prob, -1.098612)


def test_a_dict_keeps_its_own_order():
    d = for_space(spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))]))
    assert [(path, h.param_slice) for path, h in d.heads.items()] == [
        (("z",), slice(0, 2)),
        (("a",), slice(2, 5)),
    ]
    assert d.from_env({"a": 2, "z": 1}).tolist() == d.from_env({"z": 1, "a": 2}).tolist() == [1, 2]
    assert d.to_env(d.mode(f32([0, 1, 0, 0, 1]))) == {"z": 1, "a": 2}


@untraced
def test_tanh_entropy_and_mode(call):
    d = for_space(box(), given_std())
    entropy, gradient = call(
        lambda p: value_and_gradient(d.entropy, p), f32([[0, 1], [0, 3], [12, 0.5]])
    )
    close(entropy, [0.669804, -1.095745, -21.887914])
    close(gradient[2, 0], -2)
    close(call(d.mode, f32([0.3, 1])), [0.291313])


@untraced
def test_tanh_scores_its_own_sample_at_extreme_parameters(call):
    d = for_space(box(), config())
    results = call(
        lambda p: value_and_gradient(lambda p: d.log_prob(p, d.sample(p)), p), f32([1e7, -20])
    )
    assert finite(*results)


@untraced
def test_kl_of_nearly_equal_logits(call):
    d = for_space(spaces.Discrete(2))
    np.testing.assert_allclose(
        call(d.kl_divergence, f32([0, 0]), f32([0, 1e-4])), 1.25e-9, rtol=0.01
    )
    p, noise = f32(np.random.default_rng(0).normal(size=(2, 10_000, 2)))
    assert np.all(call(d.kl_divergence, p, p + f32(1e-4) * noise) >= 0)


@modes("plain")
def test_censored(call):
    d = for_space(box(), given_std("censored"))
    close(call(d.log_prob, f32([3, 1]), f32([1])), -0.023013)
    close(call(d.kl_divergence, f32([3, 1]), f32([5, 1])), 0.131021)


@modes("plain")
def test_truncated_far_outside(call):
    close(call(for_space(box(), given_std("truncated")).entropy, f32([5, 0.1])), -4.992712)


def assert_follow(samples, laws):
    """Each column passes Kolmogorov–Smirnov, and has no sample where 1e-9 of the mass is."""
    levels = laws.cdf(np.float64(samples))
    assert scipy.stats.kstest(levels, "uniform").pvalue.min() > 1e-3 / levels.shape[1]
    inward = np.float64(samples) + 1e-6 * np.sign(laws.median() - samples)
    assert min(laws.cdf(inward).min(), laws.sf(inward).min()) > 1e-9


@pytest.mark.compiles
def test_truncated_samples_at_each_distance_from_a_bound():
    stds, distances = np.meshgrid([0.05, 0.35, 3, 9], [-1, 0, 2, 3, 4, 5, 6, 7.7, 8.3, 30])
    p = f32([(1 + distances * stds) * [1, -1, -1, 1], stds]).reshape(2, -1).T
    samples = for_space(box(), given_std("truncated")).sample(np.tile(p, (3000, 1, 1)), [1, 2])
    loc, std = np.float64(p.T)
    laws = scipy.stats.truncnorm((-1 - loc) / std, (1 - loc) / std, loc, std)
    assert_follow(samples.numpy()[..., 0], laws)


@pytest.mark.compiles
def test_beta_samples_at_each_concentration():
    p = f32([[a, b] for a in (-20, 0, 5, 300) for b in (-20, 1, 1e4)])
    samples = for_space(box(0, 1), config("beta")).sample(np.tile(p, (3000, 1, 1)), [1, 2])
    assert_follow(samples.numpy()[..., 0], scipy.stats.beta(*1 + np.logaddexp(0, np.float64(p.T))))


@modes("plain")
def test_beta(call):
    d, zero = at_zero(box(0, 1), "beta")
    log_prob = call(d.log_prob, zero, f32([[0.5], [0], [1]]))
    close(log_prob[0], 0.311231)
    assert finite(log_prob)
    close(call(d.mode, f32([[-200, -200], [5, -200], [1, 1]])), [[0.5], [1], [0.5]])


@pytest.mark.parametrize("lowered", [-1e4, -1e9])
def test_kl_from_an_additive_mask_to_an_infinite_one(call, lowered):
    d, x = for_space(spaces.Discrete(3)), f32([[0, 1, lowered], [0.5, 0, -INF]])
    kl, gradient = call(lambda x: value_and_gradient(lambda x: d.kl_divergence(x[0], x[1]), x), x)
    close(kl, 0.257403)
    p, q = scipy.special.softmax(x, -1)
    close(gradient[1], q - p)
    assert finite(gradient)


def test_a_branch_under_an_additive_mask_adds_nothing(quick_kernels):
    d = for_space(spaces.OneOf([spaces.Discrete(2)] * 2))
    close(d.kl_divergence(f32([0, -1e9, 0, 0, 0, 0]), f32([0, -INF, 0, 0, 0, -INF])), 0)


@pytest.mark.parametrize("count", [18, 300])
@pytest.mark.parametrize("way", ["native", "auto", "portable"])
def test_the_extreme_uniforms_draw_a_choice_of_real_probability(count, way):
    kernels = for_space(spaces.Discrete(count))._backend.dispatcher
    logits = f32(np.random.default_rng(0).normal(size=(2000, count)))
    unreal = np.isin(np.arange(count) % 18, [0, 17]) | (np.arange(count) >= 280)
    logits[:, unreal] = -80
    ends = f32([2**-24, 1 - 2**-24])
    uniforms = np.random.default_rng(1).choice(ends, (2000, kernels.family.noise_size))
    arguments = tf.constant(logits), tf.constant(uniforms)
    target = Target(native=way == "native", under_xla=way != "native", on_cpu=way != "portable")
    sample = kernels.family_on(target).sample
    if way == "native":
        drawn = [sample(*arguments)]
    else:
        compiled = tf.function(sample, jit_compile=True, autograph=False)
        drawn = [compiled(*arguments), kernels.family.sample(*arguments)]
    assert not unreal[np.ravel(drawn)].any()
    assert set(np.ravel(drawn)) >= {1, np.flatnonzero(~unreal)[-1]}


@pytest.mark.parametrize("family", ["tanh", "beta", "full_tanh"])
@pytest.mark.parametrize("bounds", [(1e9, 1e9 + 1, np.float64), (0, 1e-37, np.float32)], ids=str)
@untraced
def test_a_box_that_float32_cannot_hold(call, bounds, family):
    space = box(*bounds[:2], dtype=bounds[2])
    for given, dtype in ((space, np.float32), (spaces.Tuple([space]), np.float64)):
        d = for_space(given, config(family))
        with pytest.raises(ValueError, match=r"Box\((1000000000|0).0, .*RescaleAction"):
            call(d.sample, np.zeros(2, dtype))


@pytest.mark.parametrize("bounds", [(1e9, 1e9 + 1), (0, 1e-37)], ids=str)
def test_float64_holds_it(bounds, uncompiled):
    d, (low, high) = for_space(box(*bounds, dtype=np.float64), given_std()), bounds
    p = np.tile([0.0, 1.0], (500, 1))
    actions, log_prob = d.sample_and_log_prob(p, [1, 2])
    x = np.arctanh((2 * actions.numpy()[:, 0] - low - high) / (high - low))
    exact = scipy.stats.norm.logpdf(x) + 2 * np.log(np.cosh(x)) - np.log((high - low) / 2)
    close(log_prob, exact)
    assert scipy.stats.kstest(x, "norm").pvalue > 1e-3


def test_the_narrowest_box_that_is_accepted(quick_kernels):
    d = for_space(box(0, 2e-30), given_std())
    actions = f32([[0], [2e-33], [1e-30], [2e-30]])
    unit = for_space(box(0, 2), given_std()).log_prob(f32([0, 1]), actions * f32(1e30))
    close(d.log_prob(f32([0, 1]), actions), unit - np.log(1e-30))
