"""Wrong shapes, impossible actions, infinite logits, bounds, and limits."""

import functools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from seed_dist._src.backends import choice
from tests.helpers import (
    BOUNDED,
    box,
    close,
    config,
    every_mode,
    f32,
    finite,
    for_space,
    given_std,
    value_and_gradient,
)
from tests.library.families import ALL_NATIVE

INF = np.inf
THREE = for_space(spaces.Discrete(3))
PAIR = for_space(box(shape=(2,)))


@pytest.mark.parametrize(
    ("fn", "shapes", "message"),
    [
        (THREE.sample, [(5, 4)], r"\[..., 3\].*\[5, 4\]"),
        (THREE.entropy, [()], r"\[..., 3\]"),
        (lambda p: THREE(p).entropy(), [(4,)], r"\[..., 3\]"),
        (THREE.log_prob, [(5, 3), (5, 1)], r"\[5\].*\[5, 1\]"),
        (THREE.log_prob, [(5, 3), (4,)], "broadcast"),
        (THREE.kl_divergence, [(5, 3), (4, 3)], "broadcast"),
        (THREE.apply_mask, [(5, 3), (5, 2)], r"\[..., 3\].*\[5, 2\]"),
        (THREE.apply_mask, [(5, 3), (4, 3)], "broadcast"),
        (PAIR.log_prob, [(5, 4), (5, 1)], r"\[..., 2\].*\[5, 1\]"),
        (PAIR.normalize, [(3,)], r"\[..., 2\]"),
        (THREE.sample, [(3,), (3,)], "seed"),
        (lambda p: THREE(p).kl_divergence(PAIR(tf.zeros(4))), [(3,)], "same families"),
    ],
)
@every_mode
def test_wrong_shapes(call, fn, shapes, message):
    with pytest.raises(ValueError, match=message):
        call(fn, *map(tf.zeros, shapes))


def test_broadcasting_that_is_allowed(quick_kernels):
    assert THREE.log_prob(tf.zeros([1, 3]), [[1]]).shape == [1, 1]
    assert THREE.log_prob(tf.zeros([5, 3]), [[0], [1]]).shape == [2, 5]
    assert THREE(tf.zeros([2, 3])).log_prob([[0], [1]]).shape == [2, 2]
    assert PAIR.sample(tf.zeros([0, 4])).shape == [0, 2]


@pytest.mark.parametrize("joint", [False, True])
def test_impossible_discrete_actions(call, joint):
    d = seed_dist.joint_distribution([THREE]) if joint else THREE
    actions = f32([-1, 3, 1.7, 1, 1e10, INF, np.nan]).reshape([7, 1] if joint else [7])
    p = f32([[0, -INF, 1]] * 7)
    for fn in (lambda p: d.log_prob(p, actions), lambda p: d(p).log_prob(actions)):
        log_prob, gradient = call(functools.partial(value_and_gradient, fn), p)
        close(log_prob, [-INF] * 7)
        assert not np.any(gradient)
    close(call(d.log_ratio, p, 2 * p, actions), [0] * 7, 0)


def test_log_ratio_when_only_one_policy_forbids(call):
    d = for_space(spaces.MultiDiscrete([2, 2]))
    new, old = (
        f32([[-INF, 0, 0, 0], [0, 0, 0, 0], [-INF, 0, 0, 0]]),
        f32([[0, 0, 0, 0], [-INF, 0, 0, 0], [0, 0, -INF, 0]]),
    )
    ratio, gradient = call(
        lambda p: value_and_gradient(lambda p: d.log_ratio(p, old, [0, 0]), p), new
    )
    close(ratio, [-INF, INF, 0])
    assert finite(gradient)
    assert not np.any(gradient[:, :2])


@pytest.mark.parametrize("choices", [5, 200, 3000])
def test_forbidden_choices_are_never_sampled(choices, kernels):
    d, rng = for_space(spaces.Discrete(choices)), np.random.default_rng(0)
    allowed = rng.random((2000, choices)) < 0.2
    allowed[:, 3] = True
    p = d.apply_mask(f32(1e6 + 3 * rng.normal(size=allowed.shape)), allowed)
    for actions in (d.sample(p, [1, 2]), d.mode(p)):
        assert allowed[np.arange(2000), actions].all()


def test_large_equal_logits_are_sampled_evenly(kernels):
    counts = np.bincount(THREE.sample(tf.fill([30_000, 3], 1e7), [1, 2]))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_kl_with_masks(call):
    x = f32([[[0, -INF, 0], [0, 0, 0]], [[0, 0, 0], [0, -INF, 0]], [[0, -200, 0], [0, -INF, 0]]])
    kl, gradient = call(
        lambda x: value_and_gradient(lambda x: THREE.kl_divergence(x[:, 0], x[:, 1]), x), x
    )
    close(kl, [np.log(1.5), INF, INF])
    assert finite(gradient)
    assert not np.any(gradient[1:])


def test_an_idle_element_adds_nothing(call):
    d = for_space(spaces.MultiDiscrete([2, 3], start=[5, 0]))
    idle, busy = f32([-INF, -INF, 0, 1, 2]), f32([1, -INF, 2, 0, 0])

    def everything(d, p, q, actions):
        return tf.stack(
            [
                d.log_prob(p, actions),
                d.entropy(p),
                d.kl_divergence(p, q),
                d.kl_divergence(q, p),
                d.log_ratio(p, q, actions),
                d.log_ratio(q, p, actions),
            ]
        )

    values, gradient = call(
        lambda x: value_and_gradient(lambda x: everything(d, x[0], x[1], [6, 1]), x), [idle, busy]
    )
    with choice.uncompiled():
        close(values, everything(THREE, idle[2:], busy[2:], 1))
    assert not np.any(gradient[:, :2])
    assert np.all(call(d.sample, np.tile(idle, (50, 1)))[:, 0] == 5)


def test_positive_infinite_logits_share_the_mass(call):
    p = f32([INF, 5, INF])
    close(call(THREE.log_prob, p, [0, 1, 2]), [-np.log(2), -INF, -np.log(2)])
    close(call(THREE.entropy, p), np.log(2))
    close(call(THREE.kl_divergence, p, f32([0, 0, 0])), np.log(1.5))
    assert set(call(THREE.sample, np.tile(p, (100, 1))).numpy()) == {0, 2}
    bits = for_space(spaces.MultiBinary(2))
    close(call(bits.log_prob, f32([INF, -INF]), [[1, 0], [0, 0]]), [0, -INF])


def test_a_branch_of_probability_zero_adds_nothing(call):
    d = for_space(spaces.OneOf((spaces.Discrete(2), spaces.Discrete(2))))
    p, q = f32([[0, -INF, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0]]), f32([0, 0, 0, 0, 0, -INF])
    kl, gradient = call(lambda p: value_and_gradient(lambda p: d.kl_divergence(p, q), p), p)
    close(kl, [np.log(2), INF])
    assert finite(gradient)
    close(call(d.entropy, p), [np.log(2), np.log(4)])


def test_nan_parameters(kernels):
    p = f32([[np.nan, -INF, -INF], [np.nan] * 3, [0, 1, np.nan]])
    assert np.isnan([THREE.log_prob(p, 1), THREE.entropy(p), THREE.log_ratio(p, p, 1)]).all()
    assert set(THREE.sample(p).numpy()) | set(THREE.mode(p).numpy()) <= {0, 1, 2}
    with pytest.raises(ValueError, match="NaN"):
        PAIR.to_env(PAIR.sample(f32([0, np.nan, 0, 0])))


@pytest.mark.parametrize("family", BOUNDED)
def test_actions_at_and_past_the_bounds(family, quick_kernels):
    space = box(-0.1, 0.7)  # In float32, (a - middle) / half puts a bound just inside ±1.
    d, low, high = for_space(space, config(family)), space.low[0], space.high[0]
    actions = f32([[low], [np.nextafter(low, f32(-1))], [high], [np.nextafter(high, f32(1))]])
    x = f32([[0.3, 0.2, a] for (a,) in actions])

    def step(x, far):
        scored = value_and_gradient(lambda x: d.log_prob(x[:, :2], x[:, 2:]), x)
        return *scored, None if family in ("beta", "truncated") else d.sample(far, [1, 2])

    in_xla = quick_kernels == "plain" and family in ("tanh", "censored")  # Which rounds otherwise.
    run = tf.function(step, jit_compile=True, autograph=False) if in_xla else step
    log_prob, gradient, ends = run(x, f32([[-90, 0], [90, 0]]))
    assert finite(log_prob, gradient)
    close(log_prob[::2], log_prob[1::2])
    assert ends is None or ends.numpy().ravel().tolist() == [low, high]


@pytest.mark.parametrize("parameters", [np.float32, np.float64])
@pytest.mark.parametrize("bounds", [np.float32, np.float64])
def test_a_censored_bound_is_an_atom_after_any_rounding(parameters, bounds):
    space = spaces.Tuple([box(-0.1, 0.7, dtype=bounds)])
    d, p = for_space(space, given_std("censored")), np.array([[9, 1], [-9, 1]], parameters)
    close(d.log_prob(p, d.from_env(d.to_env(d.sample(p, [1, 2])))), [0, 0])


@pytest.mark.parametrize(("bound", "margin"), [(0.0, 1e-6), (1000.0, 4 * 2.0**-14)])
def test_the_tail_of_a_one_bound_head(bound, margin):
    expected = scipy.stats.norm.logcdf(np.log(np.expm1(margin)), -9) - np.log(margin)
    for sign, space in ((1, box(bound, INF)), (-1, box(-INF, -bound))):
        actions = sign * f32([[bound - 1], [bound], [bound + margin / 2]])
        close(for_space(space, given_std()).log_prob(f32([-9 * sign, 1]), actions), [expected] * 3)


@pytest.mark.parametrize("family", ["tanh", "clipped", "censored", "truncated"])
@pytest.mark.slow
def test_the_smallest_promised_std(family):
    configs = [
        config(family, action_min_gaussian_std=1e-6, action_gaussian_std_fn=name)
        for name in ("softplus", "safe_exp")
    ]
    levels = [-1e7, -30, -1, 0.1, 1, 30, 1e7]
    p = f32([[loc, raw] for loc in levels for raw in levels])

    def step(d, p):
        return value_and_gradient(lambda p: d.sample_and_log_prob(p, [1, 2])[1] + d.entropy(p), p)

    def each_std_fn(raw):
        return tf.stack([each.gaussian_std_fn(raw[i]) for i, each in enumerate(configs)])

    both = for_space(box(), seed_dist.ContinuousDistributionConfig(each_std_fn, *BOUNDED[family]))
    assert finite(*tf.function(lambda p: step(both, p), jit_compile=True)(np.stack([p, p])))
    for each in configs if family in ALL_NATIVE else ():
        assert finite(*step(for_space(box(), each), p))  # On the native kernels.


def nested(depth):
    return functools.reduce(
        lambda space, _: spaces.Tuple([space]), range(depth), spaces.Discrete(2)
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Tuple([spaces.Text(3)])), r"Text at path \('a', 0\).*no fixed size"),
        (spaces.Sequence(spaces.Discrete(2)), "Sequence"),
        (spaces.Graph(spaces.Discrete(2), None), "Graph"),
        (spaces.Dict(a=spaces.Tuple(())), r"\('a',\).*empty"),
        (spaces.Dict(), "empty"),
        ("Discrete(3)", "no gym or Gymnasium space"),
        (spaces.Discrete(10**12), "limit of 67,108,864 on parameters"),
        (spaces.MultiDiscrete([2**62] * 4), "limit of 67,108,864 on parameters"),
        (spaces.MultiBinary([10**6, 10**6]), "limit of 67,108,864 on parameters"),
        (spaces.Box(-INF, INF, (1,), np.int64), "limit of 65,536 on values of an integer Box"),
        (spaces.Tuple([spaces.Discrete(2, start=2**24)]), "limit of 16,777,216"),
        (nested(65), "limit of 64 on nesting depth"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_spaces_that_are_refused(space, message):
    with pytest.raises(ValueError, match=message):
        for_space(space)


def test_spaces_just_inside_the_limits(quick_kernels):
    d = for_space(nested(64))
    close(d.log_prob(f32([0, 0]), d.sample(f32([0, 0]))), -np.log(2))
    far = for_space(spaces.Discrete(2, start=2**40))
    assert far.mode(f32([0, 1])) == 2**40 + 1
    close(far.log_prob(f32([0, 0]), np.array([2**40 + 1, 2**40 + 2])), [-np.log(2), -INF])
    with pytest.raises(ValueError, match="limit of 4,096"):
        seed_dist.full_covariance_normal_distribution(4097)
