"""The cap on a std, and what the conformance tests leave of Dirichlet and deterministic heads."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from absl import flags
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import seed_dist
from tests.helpers import box, close, config, f32, finite, for_space, no_native_kernel, untraced
from tests.helpers import value_and_gradient as with_gradient
from tests.library import oracles
from tests.library.families import DIRICHLET, SEED

INF = np.inf
FREE = box(-INF, INF)


@untraced
@pytest.mark.parametrize("std_fn", ["softplus", "safe_exp"])
def test_a_capped_std(call, std_fn):
    d = for_space(FREE, config(action_gaussian_std_fn=std_fn, action_max_gaussian_std=3))
    raw = [-12, -1, 0, 0.4, 0.7, 2, 5, 12]

    def exact(x):
        room = mp.mpf("0.999")
        g = (
            room * mp.exp(x)
            if std_fn == "safe_exp"
            else oracles.softplus(x + mp.log(mp.expm1(room)))
        )
        return mp.log(oracles.capped(g + mp.mpf("0.001"), "0.001", 3))

    p = f32([[0, x] for x in [*raw, 1e7, INF, np.nan]])
    entropy, gradient = call(lambda p: with_gradient(d.entropy, p), p)
    log_std = entropy - scipy.stats.norm.entropy()
    close(log_std, [*(exact(mp.mpf(x)) for x in raw), np.log(3), np.log(3), np.nan], 1e-6)
    # However small the slope is, it keeps its digits, and so can bring the std back.
    slopes = np.float64([mp.diff(exact, x) for x in raw])
    np.testing.assert_allclose(gradient[:8, 1], slopes, rtol=1e-4)
    assert finite(gradient[:-1])


@settings(max_examples=20)
@given(st.floats(0.01, 100), st.floats(-5, 50), st.floats(0.01, 1e4))
def test_tempering_respects_the_cap(cap, raw, temperature):
    d = for_space(FREE, config(action_max_gaussian_std=cap))
    p = f32([0, raw])
    before, after = (d.head_parameters(x)[()]["std"][0] for x in (p, d.temper(p, temperature)))
    assert before <= f32(cap) >= after
    np.testing.assert_allclose(after, np.clip(before * temperature**0.5, 1e-3, cap), rtol=2e-5)


def test_the_cap_has_a_flag_and_is_checked():
    values = flags.FlagValues()
    seed_dist.define_flags(values)
    values(["program"])
    assert seed_dist.config_from_flags(values).max_gaussian_std is None
    values(["program", "--action_max_gaussian_std=2"])
    assert seed_dist.config_from_flags(values).max_gaussian_std == 2
    for cap in (1e-3, -1, INF, np.nan, "2"):
        with pytest.raises(ValueError, match="max_gaussian_std must be above the least std"):
            config(action_max_gaussian_std=cap)
    with pytest.raises(ValueError, match="needs a built-in std function"):
        seed_dist.ContinuousDistributionConfig(tf.exp, max_gaussian_std=2)


DETERMINISTIC = seed_dist.continuous_action_config(action_base="deterministic")


@no_native_kernel
def test_a_deterministic_head_on_any_box(call):
    d = for_space(box([0, -INF, 2, 1, -INF], [1000, INF, 2, INF, 3]), DETERMINISTIC)
    p = f32(np.random.default_rng(0).normal(size=(50, 5)))

    def step(p):
        actions, gradient = with_gradient(d.sample, p)
        return (
            actions,
            gradient,
            d.entropy(p),
            d.log_prob(p, actions),
            d.log_prob(p, actions + 0.01),
        )

    actions, gradient, entropy, own, missed = call(step, p)
    x, ones = np.float64(p.T), np.ones(50)
    softplus, sigmoid = (lambda x: np.logaddexp(0, x)), scipy.special.expit
    exact = [500 + 500 * np.tanh(x[0]), x[1], 2 * ones, 1 + softplus(x[3]), 3 - softplus(-x[4])]
    slopes = np.array([500 / np.cosh(x[0]) ** 2, ones, 0 * ones, sigmoid(x[3]), sigmoid(-x[4])])
    close(actions, np.transpose(exact))
    close(gradient, slopes.T)
    close(entropy, np.log(slopes[[0, 3, 4]]).sum(0))
    close([own, missed, d.log_prob(p, f32(exact).T)], [0 * ones, -INF * ones, 0 * ones])


def test_many_deterministic_heads_are_one_kind_and_no_mixture():
    d = for_space([box(0, i) for i in range(1, 9)], DETERMINISTIC)
    assert len(d._backend.dispatcher.merged.parts) == 1
    close(d.mode(tf.zeros(8)), np.arange(1, 9) / 2)
    with pytest.raises(ValueError, match="one component"):
        seed_dist.continuous_action_config(action_base="deterministic", action_components=2)


@pytest.mark.parametrize("shape", [(2,), (2, 5), (300,)])
def test_the_dirichlet_is_scipy_s(shape):
    d = for_space(box(0, 1, shape), DIRICHLET)
    p = f32(np.random.default_rng(0).normal(0, 10, d.param_size))
    c = d.head_parameters(p)[()]["concentration"]
    close(c, 1 + np.logaddexp(0, p), 1e-6)
    laws = list(map(scipy.stats.dirichlet, np.float64(c).reshape(-1, shape[-1])))
    action = d.sample(p, SEED)
    shares = np.float64(action).reshape(-1, shape[-1])
    close(
        d.log_prob(p, action), sum(x.logpdf(a / a.sum()) for x, a in zip(laws, shares, strict=True))
    )
    close(d.entropy(p), sum(law.entropy() for law in laws))
    close(d(p).mean(), np.reshape([law.mean() for law in laws], shape), 1e-6)
    close(d(p).variance(), np.reshape([law.var() for law in laws], shape), 1e-6)
    excess = np.logaddexp(0, p).reshape(shape)
    close(d.mode(p), excess / excess.sum(-1, keepdims=True), 1e-6)
    close(d.entropy_offset, -np.log(2) * len(laws) * (shape[-1] - 1))


def test_a_share_s_gradient_is_that_of_its_mean(uncompiled):
    d, p = for_space(box(0, 1, (3,)), DIRICHLET), f32([1, -1, 3])
    slopes = with_gradient(lambda p: d.sample(p, SEED)[:, 0], np.tile(p, (20_000, 1)))[1].numpy()
    c = 1 + np.logaddexp(0, p)
    exact = ([1, 0, 0] - c[0] / c.sum()) / c.sum() * scipy.special.expit(p)
    assert np.all(np.abs(slopes.mean(0) - exact) < 4 * slopes.std(0) / 20_000**0.5)


@no_native_kernel
def test_shares_add_up_to_one_as_closely_as_their_dtype_allows(call):
    d = for_space(box(0, 1, (50,)), DIRICHLET)
    p = f32(np.random.default_rng(0).choice([-1e7, -50, 0, 1, 30, 1e4, 1e7], (300, 50)))
    p[:100] = 0
    for actions in call(lambda p: (d.sample(p, SEED), d.mode(p)), p):
        assert np.min(actions) >= 0
        assert np.abs(np.float64(actions).sum(-1) - 1).max() <= 2**-24


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_so_do_the_environment_s(dtype):
    space = spaces.Dict(weights=box(0, 1, (2, 7), dtype), hold=spaces.Discrete(2))
    d = for_space(space, DIRICHLET)
    actions = d.sample(tf.zeros([100, d.param_size]), SEED).numpy()
    weights = d.to_env(actions)["weights"]
    assert all(row in space["weights"] for row in weights)
    assert max(abs(math.fsum(row) - 1) for row in weights.reshape(-1, 7)) <= np.finfo(dtype).eps
    close(d.from_env(d.to_env(actions)), actions, max(1e-7, np.finfo(dtype).eps))


def test_stored_shares_with_zeros_or_another_sum():
    d, p = for_space(box(0, 1, (3,)), DIRICHLET), f32([[1, 2, 3]] * 3)
    actions = f32([[0, 0.5, 0.5], [0, 0, 1], [0, 0, 0]])
    log_prob, gradient = with_gradient(lambda p: d.log_prob(p, actions), p)
    assert finite(gradient, d.log_ratio(p + 0.01, p, actions))
    close(log_prob, [oracles.Dirichlet([1, 2, 3]).log_prob(a.tolist()) for a in actions])
    (finding,) = d.diagnose(p, actions)
    assert (finding.cause, finding.index) == ("action_outside_space", (2,))
    with pytest.raises(ValueError, match="must add up to 1"):
        d.from_env([0.5, 0.5, 0.5])


@pytest.mark.parametrize("space", [box(shape=(3,)), box(0, 1, (3, 1)), box(0, 1, ())], ids=str)
def test_a_dirichlet_needs_shares(space):
    with pytest.raises(ValueError, match=r"needs a Box from 0 to 1 .* path \('a',\)"):
        for_space({"a": space}, DIRICHLET)
