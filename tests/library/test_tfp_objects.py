"""The accessors and KLs of `obj(params)`, and saving a function that returns one."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from scipy import special, stats

import seed_dist
from seed_dist._src.kernels import recipes
from tests.helpers import (
    box,
    close,
    config,
    f32,
    finite,
    for_space,
    given_std,
    modes,
    value_and_gradient,
)

tfd = tfp.distributions
INF = np.inf
THREE = for_space(spaces.Discrete(3))
NORMAL = for_space(box(-INF, INF, (2,)), given_std())
LOGITS = f32([[0, 1, 2], [1, -INF, 0]])


@modes("plain", "graph")
def test_a_categorical_offers_what_tfps_does(call):
    def offered(d):
        at = f32([-1, 0, 0.5, 2, 3])[:, None]
        tails = d.cdf(at), d.log_cdf(at[1:]), d.survival_function(at)
        return d.logits, d.logits_parameter(), d.probs_parameter(), d.stddev(), d.variance(), *tails

    ours = call(lambda p: offered(THREE(p)), LOGITS)
    for actual, expected in zip(ours, offered(tfd.Categorical(LOGITS)), strict=True):
        close(actual, expected)


def test_several_choices_and_bits(uncompiled):
    d = for_space(spaces.MultiDiscrete([[3], [3]], start=[[5], [-1]]))(LOGITS.ravel())
    stock = tfd.Independent(tfd.Categorical(LOGITS[:, None]), 2)
    close(d.logits, LOGITS[:, None])
    close(d.probs_parameter(), stock.distribution.probs_parameter())
    close(d.variance(), stock.variance())
    close(d.cdf([[6], [0]]), stock.cdf([[1], [1]]))
    bits, on = for_space(spaces.MultiBinary(3))(LOGITS), special.expit(LOGITS)
    close([bits.logits, bits.probs_parameter(), bits.variance()], [LOGITS, on, on * (1 - on)])
    assert finite(value_and_gradient(lambda p: THREE(p).stddev(), f32([0, -INF, -INF]))[1])


def test_the_cdf_and_variance_of_normals(uncompiled):
    p, base = f32([0.3, -1, 0.5, 2]), stats.norm([0.3, -1], [0.5, 2])
    y = np.array([[-0.5, 0.9995], [1, 0.2], [0.2, -1], [0, -1.5]])
    with np.errstate(divide="ignore"):
        points = {"tanh": np.arctanh(np.clip(y, -1, 1))}
    points["clipped"] = points["censored"] = np.where(y >= 1, INF, np.where(y < -1, -INF, y))
    for family, x in points.items():
        d = for_space(box(0, 4, (2,)), given_std(family))
        value, gradient = value_and_gradient(lambda p, d=d: d(p).cdf(f32(2 + 2 * y)), p)
        close(value, base.cdf(x).prod(-1))
        assert finite(gradient)
    close(NORMAL(p).cdf(f32(y)), base.cdf(y).prod(-1))
    close(NORMAL(p).stddev(), base.std())
    close(for_space(box(0, 4, (2,)), given_std("clipped"))(p).variance(), 4 * base.var())
    fixed = seed_dist.deterministic_tanh_distribution(1)([0.0])
    close(fixed.cdf([[-0.1], [0.0]]), [0, 1])


@pytest.mark.parametrize(
    ("space", "options", "names"),
    [
        (box(), {}, "variance stddev logits_parameter probs_parameter"),
        (box(), {"family": "censored"}, "variance"),
        (box(), {"family": "truncated"}, "variance cdf"),
        (box(0, INF), {}, "variance cdf"),
        (spaces.OneOf([spaces.Discrete(2)]), {}, "variance cdf probs_parameter"),
    ],
)
def test_what_a_head_lacks_is_not_made_up(space, options, names, uncompiled):
    d = for_space(space, config(**options))
    own = d(tf.zeros(d.param_size))
    assert not hasattr(own, "logits")
    for name in names.split():
        with pytest.raises(NotImplementedError):
            getattr(own, name)(*[own.mode()] * (name == "cdf"))


@modes("plain", "graph")
def test_kl_with_stock_distributions(call):
    def both_ways(logits, p):
        pairs = [(THREE(logits), tfd.Categorical([2.0, 0, 1]))]
        loc, std = f32([1, 0]), f32([[3], [0.2]])
        pairs += [(NORMAL(p), tfd.Independent(tfd.Normal(loc, std), 1))]
        pairs += [(NORMAL(p), tfd.MultivariateNormalDiag(loc, np.tile(std, 2)))]
        return [[tfd.kl_divergence(a, b), tfd.kl_divergence(b, a)] for a, b in pairs]

    def normal_kl(a, b):
        terms = np.log(b.std() / a.std()) + (a.var() + (a.mean() - b.mean()) ** 2) / (2 * b.var())
        return np.sum(terms - 0.5, -1)

    p, q = special.softmax(LOGITS, -1), special.softmax([[2, 0, 1]] * 2, -1)
    a, b = stats.norm([0.3, -1], [0.5, 2]), stats.norm([1, 0], [[3], [0.2]])
    expected = [[stats.entropy(p, q, axis=1), stats.entropy(q, p, axis=1)]]
    expected += [[normal_kl(a, b), normal_kl(b, a)]] * 2
    close(call(both_ways, LOGITS, f32([0.3, -1, 0.5, 2])), expected)


def test_kl_of_other_shapes_and_of_other_supports(uncompiled):
    multi = for_space(spaces.MultiDiscrete([3, 3]))(LOGITS.ravel())
    uniform = tfd.Independent(tfd.Categorical(tf.zeros([2, 3])), 1)
    close(multi.kl_divergence(uniform), np.sum(np.log(3) - stats.entropy(np.exp(LOGITS), axis=1)))
    full = seed_dist.full_covariance_normal_distribution(2, tf.identity)([1.0, 2, 3, 4, 5])
    stock = tfd.MultivariateNormalTriL([1.0, 2], [[3.0, 0], [5, 4]])
    prior = tfd.MultivariateNormalDiag([0.0, 0])
    close(
        [full.kl_divergence(prior), prior.kl_divergence(full)],
        [stock.kl_divergence(prior), prior.kl_divergence(stock)],
    )
    for ours, theirs in [
        (for_space(spaces.Discrete(3, start=1))(LOGITS), tfd.Categorical(LOGITS)),
        (THREE(LOGITS), tfd.Categorical([0.0, 0])),
        (for_space(box(shape=(2,)))(tf.ones(4)), prior),
        (NORMAL(tf.ones(4)), tfd.Independent(tfd.Laplace([0.0, 0], 1.0), 1)),
    ]:
        with pytest.raises(NotImplementedError, match="There is no KL between"):
            tfd.kl_divergence(ours, theirs)


def test_a_function_that_returns_one_is_saved(tmp_path, uncompiled):
    choice = spaces.OneOf([spaces.MultiBinary(1), box(0, INF)])
    nested = for_space(
        spaces.Dict(a=box(0, 2, (1, 2)), b=choice), config("beta", action_components=2)
    )
    own = [
        seed_dist.deterministic_tanh_distribution(1),
        seed_dist.full_covariance_normal_distribution(2),
    ]
    each = [THREE, seed_dist.joint_distribution([nested, *own])]
    module = tf.Module()
    module.policy = tf.function(
        lambda x: [d(x[:, : d.param_size]) for d in each], [tf.TensorSpec([None, 25])]
    )
    tf.saved_model.save(module, tmp_path)
    x = f32(np.random.default_rng(0).normal(size=(2, 25)))
    for d, loaded in zip(each, tf.saved_model.load(tmp_path).policy(x), strict=True):
        assert loaded._dispatcher == d._backend.dispatcher
        assert loaded._dispatcher is not d._backend.dispatcher
        close(loaded.entropy(), d.entropy(x[:, : d.param_size]))
    assert loaded.distributions[0].distributions[0].event_shape == [1, 2]


def test_the_text_that_a_saved_model_holds():
    settings = {"std_fn": "softplus", "shift": 0.0, "min_std": 1.0, "postprocessor": "Tanh"}
    space = {"kind": "Floats", "shape": [2], "dtype": "float32", "low": "-inf", "high": "inf"}
    leaf = {"space": space, "config": {**settings, "base": "normal", "components": 3}}
    data = {"joint": [{"one_of": [{**leaf, "maker": "space"}]}], "dtype": "float32"}
    family = recipes.from_text(json.dumps({"format_version": 1, **data})).family
    assert (family.label, family.param_size) == ("one of (mixture of 3 normal)", 16)
    with pytest.raises(ValueError, match=r"saved in format 3.*Upgrade"):
        recipes.from_text(json.dumps({"format_version": 3, **data}))
