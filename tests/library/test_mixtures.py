"""What the conformance tests leave: every family as a component, the bounds, and `ActionHead`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from absl import flags
from gymnasium import spaces
from scipy import integrate, special, stats

import seed_dist
from tests.helpers import (
    BOUNDED,
    box,
    close,
    config,
    f32,
    finite,
    for_space,
    untraced,
    value_and_gradient,
)
from tests.library.families import exact_log_probs, mixture_of, oracle_of

INF = np.inf
PAIR = for_space(box(-INF, INF), config(action_components=2))  # A raw scale of 0 is a std of 1.


def pair(weight, locs):
    return f32([np.log(weight), np.log(1 - weight), locs[0], 0, locs[1], 0])


@untraced
def test_known_values(call):
    def step(near, far):
        return PAIR.log_prob(near, [0.5]), PAIR.entropy(far), PAIR.mode(near), PAIR(near).mean()

    log_prob, entropy, mode, mean = call(step, pair(0.25, (-2, 2)), pair(0.25, (-50, 50)))
    close([log_prob, entropy], [-2.287497, 1.981274], 1e-6)
    close([mode, mean], [[2], [1]])


@pytest.mark.parametrize("gap", [0, 0.5, 2, 5, 40])
def test_entropy_and_kl_are_upper_bounds(gap, uncompiled):
    def log_pdf(x, weight, locs):
        return special.logsumexp(stats.norm(locs).logpdf(x), b=[weight, 1 - weight])

    p, q = (0.3, (0, gap)), (0.6, (1, gap - 0.5))

    def mean_of(f):
        return integrate.quad(lambda x: np.exp(log_pdf(x, *p)) * f(x), -10, 50, points=p[1])[0]

    entropy = mean_of(lambda x: -log_pdf(x, *p))
    kl = mean_of(lambda x: log_pdf(x, *p) - log_pdf(x, *q))
    assert PAIR.kl_divergence(pair(*p), pair(*q)) > kl - 1e-6
    if gap in (0, 40):
        close(PAIR.entropy(pair(*p)), entropy, 1e-6)
    else:
        assert entropy < PAIR.entropy(pair(*p)) <= entropy + stats.entropy([0.3, 0.7])


def test_maximising_the_entropy_nears_the_uniform_and_never_passes_it():
    d = for_space(box(), config(action_components=16))
    p = tf.Variable(f32(np.random.default_rng(0).normal(-1, 2, d.param_size)))
    adam = keras.optimizers.Adam(0.05)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = -d.entropy(p)
        adam.apply([tape.gradient(loss, p)], [p])
        return -loss

    highest = max(step().numpy() for _ in range(600))
    assert 0.6 < highest <= np.log(2)
    actions = d.sample(p, [1, 2], sample_shape=20_000)
    counts, _ = np.histogram(actions, 40, (-1, 1))
    assert stats.entropy(counts) - np.log(40) > -0.05


@pytest.mark.parametrize("family", [name for name in BOUNDED if name not in ("tanh", "beta")])
def test_each_family_as_a_component(family, uncompiled):
    case = mixture_of(family, 2)
    d, rng = case.distribution, np.random.default_rng(0)
    new, old, wide = f32(rng.normal(size=(3, 3, d.param_size)))
    actions = d.sample(4 * wide, [1, 2]).numpy()
    actions[:2] = [[-0.5], [2.5]]
    scores, gradient = value_and_gradient(
        lambda p: tf.stack(d.evaluate_actions(p, actions, old)), new
    )
    log_q, log_p = (np.float64(exact_log_probs(case, x, actions)) for x in (new, old))
    q, p = oracle_of(case, new[0]), oracle_of(case, old[0])
    close([scores[0], scores[2]], [log_q, log_q - log_p])
    close([scores[1, 0], scores[3, 0]], [q.entropy(), p.kl(q)])
    assert finite(gradient)


@pytest.mark.parametrize("size", [3, 45, 700])  # One tile, several, and several of a wide row.
def test_the_entropy_of_many_elements_and_its_gradient(size, quick_kernels):
    low = np.where(np.arange(size) < 2, -1, -INF)  # Two segments, with the same entropy.
    d = for_space(box(low, -low), config("clipped", action_components=3))
    rng = np.random.default_rng(0)
    p, direction = f32(rng.normal(size=(2, 19, d.param_size)) / np.sqrt(size))

    def exact(p):
        weights = special.softmax(p[:, :3], -1)
        loc, raw = np.moveaxis(p[:, 3:].reshape(-1, 3, 2, size), 2, 0)
        std = np.logaddexp(0, raw + np.log(np.expm1(0.999))) + 1e-3
        ratio, z = std[:, :, None] / std[:, None], (loc[:, :, None] - loc[:, None]) / std[:, None]
        kl = np.sum((ratio**2 + z**2 - 1) / 2 - np.log(ratio), -1)
        overlaps = special.logsumexp(-kl, -1, weights[:, None])
        return np.sum(weights * (stats.norm(loc, std).entropy().sum(-1) - overlaps), -1)

    entropy, gradient = value_and_gradient(d.entropy, p)
    p, direction = np.float64(p), np.float64(direction)
    close(entropy, exact(p), 1e-6)
    slopes = (exact(p + 1e-5 * direction) - exact(p - 1e-5 * direction)) / 2e-5
    close(np.sum(gradient * direction, -1), slopes)


def test_one_component_draws_the_whole_box(quick_kernels):
    d = for_space(box([-INF, -1, 3], [INF, 1, 3]), config(action_components=40))
    locs = np.linspace(-0.9, 0.9, 40)
    components = [[100 * x, np.arctanh(x), 0, -50, -50, 0] for x in locs]
    weights = (1 + np.arange(40)) / 820
    p = f32([*np.log(weights), *np.ravel(components)])
    actions = d.sample(p, [1, 2], sample_shape=20_000).numpy()
    close(actions[:, 1:], np.transpose([actions[:, 0] / 100, np.full(20_000, 3)]), 0.01)
    counts = np.bincount(np.abs(actions[:, :1] - 100 * locs).argmin(-1), minlength=40)
    assert stats.chisquare(counts, 20_000 * weights).pvalue > 1e-3


def test_the_log_ratio_when_another_component_takes_over(quick_kernels):
    old = f32([0, 0, 0, -20, 50, -20])  # Stds of 1e-3.
    new = f32([0, 0, -50, -20, 0.001, -20])
    close(PAIR.log_ratio(new, old, [0.0]), -0.5)
    close(PAIR.log_ratio(old, new, [0.0]), 0.5)


def test_the_log_ratio_is_accurate_in_many_dimensions():
    size, rng = 200_000, np.random.default_rng(0)
    d = for_space(box(-INF, INF, (size,)), config(action_components=2))
    old = f32(rng.normal(size=d.param_size))
    new = old + f32(1e-6 * rng.normal(size=d.param_size))
    actions = d.sample(old, [1, 2]).numpy()

    def exact(p):
        loc, raw = np.float64(p[2:]).reshape(2, 2, size).swapaxes(0, 1)
        std = np.logaddexp(0, raw + np.log(np.expm1(0.999))) + 1e-3
        each = stats.norm(loc, std).logpdf(actions).sum(-1)
        return special.logsumexp(special.log_softmax(np.float64(p[:2])) + each)

    close(d.log_ratio(new, old, actions), exact(new) - exact(old), 1e-6)


def test_only_float_boxes_are_mixed_and_a_users_std_serves_each_component(uncompiled):
    own = seed_dist.ContinuousDistributionConfig(lambda raw: 3.0, components=2)
    d = for_space(spaces.Tuple([spaces.Box(0, 2, (1,), int), box(-INF, INF, (2,))]), own)
    assert d.param_size == 3 + 2 * 5
    assert "mixture of 2 normal" in d.describe()
    assert not PAIR.reparametrizable
    close(d.entropy(tf.zeros(13)), np.log(3) + 2 * stats.norm(0, 3).entropy())
    assert [x.cause for x in PAIR.diagnose(f32([0, 0, 0, 0, 0, -50]))] == ["std_collapsed"]


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 257])
def test_bad_counts(count):
    with pytest.raises(ValueError, match="action_components must be an integer from 1 to 256"):
        config(action_components=count)


def test_the_limit_on_parameters_counts_every_component():
    with pytest.raises(ValueError, match="limit of 67,108,864 on parameters"):
        for_space(box(shape=(200_000,)), config(action_components=200))


def test_the_flag():
    values = flags.FlagValues()
    seed_dist.define_flags(values)
    values(["program", "--action_components=4"])
    assert seed_dist.config_from_flags(values).components == 4


@pytest.mark.parametrize("family", ["tanh", "beta", "full_tanh"])
def test_an_action_head_starts_its_components_apart_and_is_saved(family, tmp_path, uncompiled):
    space = spaces.Tuple([spaces.Discrete(2), box(shape=(4,))])
    head = seed_dist.ActionHead(
        space, config(family, action_components=3), state_independent_std=True
    )
    model = keras.Sequential([keras.Input([2]), head])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    p = loaded(tf.zeros([1, 2]))[0].numpy()
    assert loaded.layers[0].distribution.describe() == head.distribution.describe()
    assert not p[:5].any()
    modes = for_space(space[1], config(family)).mode(p[5:].reshape(3, -1))
    assert np.diff(np.sort(modes, 0), axis=0).min() > 0.5
