"""`per_head` and `active`."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from scipy import special, stats

import seed_dist
from tests.helpers import (
    box,
    close,
    config,
    every_mode,
    f32,
    for_space,
    untraced,
    value_and_gradient,
)

tfd = tfp.distributions
INF = np.inf
ARM = spaces.Tuple((spaces.Discrete(3), box(-INF, INF, (2,))))
D = for_space(spaces.Dict([("verb", spaces.Discrete(3)), ("arm", ARM)]))
PATHS = [("verb",), ("arm", 0), ("arm", 1)]
OWN_NORMAL = seed_dist.ParametricDistribution(
    4,
    lambda p: tfd.MultivariateNormalDiag(p[..., :2], seed_dist.softplus_default_std_fn(p[..., 2:])),
)
OWN_CHOICE = seed_dist.ParametricDistribution(3, tfd.Categorical)
ROWS = 19  # More than one block of the native kernels.


def batch(seed=0):
    rng = np.random.default_rng(seed)
    new, old = f32(rng.normal(size=(2, ROWS, 10)))
    return new, old, f32(np.hstack([rng.integers(3, size=(ROWS, 2)), rng.normal(size=(ROWS, 2))]))


def exact(new, old, actions):
    """`[4, rows, heads]`, in the order of `evaluate_actions`."""
    new, old, heads = np.float64(new), np.float64(old), []
    for i in range(2):
        q, p = (special.log_softmax(x[:, 3 * i : 3 * i + 3], -1) for x in (new, old))
        at = np.arange(len(new)), actions[:, i].astype(int)
        entropy, kl = stats.entropy(np.exp(q), axis=1), stats.entropy(np.exp(p), np.exp(q), axis=1)
        heads.append([q[at], entropy, q[at] - p[at], kl])
    q, p = (stats.norm(x[:, 6:8], np.logaddexp(0, x[:, 8:]) + 1e-3) for x in (new, old))
    kl = np.log(q.std() / p.std()) + (p.var() + (p.mean() - q.mean()) ** 2) / (2 * q.var()) - 0.5
    log_q, log_p = q.logpdf(actions[:, 2:]), p.logpdf(actions[:, 2:])
    heads.append(np.sum([log_q, q.entropy(), log_q - log_p, kl], -1))
    return np.stack(heads, -1)


def four(d, new, old, actions, **options):
    return [
        d.log_prob(new, actions, **options),
        d.entropy(new, **options),
        d.log_ratio(new, old, actions, **options),
        d.kl_divergence(old, new, **options),
    ]


def slopes(function, arrays, step=1e-5):
    """Central differences of a function that gives `[rows]`, by each column of each array."""
    arrays, found = list(map(np.float64, arrays)), []
    for i, x in enumerate(arrays):
        moved = [[*arrays[:i], x + step * d, *arrays[i + 1 :]] for d in np.eye(x.shape[1])]
        back = [[*arrays[:i], x - step * d, *arrays[i + 1 :]] for d in np.eye(x.shape[1])]
        pairs = zip(moved, back, strict=True)
        found.append(np.transpose([function(*a) - function(*b) for a, b in pairs]) / (2 * step))
    return found


def test_each_heads_share_and_its_gradient(call):
    new, old, actions = batch()
    weights = f32(np.random.default_rng(1).normal(size=(4, ROWS, 3)))

    def shares(x):
        found = four(D, x[0], x[1], actions, per_head=True)
        assert all(list(each) == PATHS for each in found)
        return weights * tf.stack([tf.stack(list(each.values()), -1) for each in found])

    values, gradient = call(lambda x: value_and_gradient(shares, x), np.stack([new, old]))
    close(values, weights * exact(new, old, actions))
    close(gradient, slopes(lambda *x: (weights * exact(*x, actions)).sum((0, 2)), [new, old]))


def spoiled(on):
    """A batch, and the same with NaN, infinities and no-choices wherever a head is off."""
    new, old, actions = batch()
    by_parameter, by_action = np.repeat(on, [3, 3, 4], 1), np.repeat(on, [1, 1, 2], 1)
    junk = np.resize(f32([np.nan, INF, -INF, -1, 1e30]), (2, ROWS, 10))
    parameters = np.where(by_parameter, [new, old], junk)
    return (new, old, actions), (*parameters, np.where(by_action, actions, junk[0, :, :4]))


def check_switched(d, call, on, active):
    (new, old, actions), given = spoiled(on)

    def step(new, old, actions, *switches):
        with tf.GradientTape() as tape:
            tape.watch([new, old, actions])
            options = {"active": dict(zip(active, switches, strict=True))}
            scores = tf.stack(d.evaluate_actions(new, actions, old, **options))
        return scores, tape.gradient(scores, [new, old, actions])

    scores, (by_new, by_old, by_actions) = call(step, *given, *active.values())
    close(scores, (on * exact(new, old, actions)).sum(-1))

    def total(new, old, arm):
        return (on * exact(new, old, np.hstack([actions[:, :2], arm]))).sum((0, 2))

    expected = slopes(total, [new, old, actions[:, 2:]])
    for actual, wanted in zip([by_new, by_old, by_actions[:, 2:]], expected, strict=True):
        close(actual, wanted)
        assert not np.asarray(actual)[wanted == 0].any()
    assert not np.asarray(scores)[:, ~on.any(-1)].any()


VALID, MOVES = np.random.default_rng(2).random((2, ROWS)) < 0.6


@untraced
def test_padded_steps_add_exactly_nothing(call):
    check_switched(D, call, np.stack([VALID] * 3, -1), {(): VALID})


@every_mode
def test_a_head_counts_only_if_every_path_above_it_does(call):
    on = np.stack([VALID, VALID & MOVES, VALID & MOVES], -1)
    check_switched(D, call, on, {(): VALID, ("arm",): MOVES})


def test_a_users_heads_are_switched_too(uncompiled):
    choice = for_space(spaces.Discrete(3))
    d = seed_dist.joint_distribution([choice, OWN_CHOICE, OWN_NORMAL])
    on = np.stack([VALID, VALID & MOVES, VALID], -1)
    eagerly = lambda fn, *x: fn(*map(tf.constant, x))  # noqa: E731
    check_switched(d, eagerly, on, {(): VALID, (1,): MOVES})
    shares = four(d, *batch(), per_head=True)
    close([np.stack(list(each.values()), -1) for each in shares], exact(*batch()))
    assert list(OWN_CHOICE.entropy([0.0, 0, 0], per_head=True)) == [()]


def test_both_together_and_second_derivatives(quick_kernels):
    on = np.stack([VALID, MOVES, MOVES], -1)
    clean, (new, old, actions) = spoiled(on)
    active = {("verb",): VALID, ("arm",): MOVES}
    shares = four(D, new, old, actions, per_head=True, active=active)
    close([np.stack(list(each.values()), -1) for each in shares], on * exact(*clean))

    def slope(x):
        return value_and_gradient(lambda x: D.entropy(x, active=active), x)[1] * clean[1]

    def exact_slope(x):
        (first,) = slopes(lambda x: (on * exact(x, *clean[1:])[1]).sum(-1), [x], 1e-4)
        return (first * clean[1]).sum(-1)

    close(value_and_gradient(slope, new)[1], slopes(exact_slope, clean[:1], 1e-3)[0])


def test_an_action_that_both_policies_forbid_has_a_log_ratio_of_0(quick_kernels):
    d = for_space(spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 2])]))
    new, old = f32([[0, -INF, 0, 0, 0, 0], [0, 0, 0, -INF, 0, 0]])
    assert d.log_ratio(new, old, [1, 1, 1], active={(0,): True}) == 0
    assert d.log_ratio(new, old, [1, 1, 1], active={(0,): False}) == INF
    within = d.log_ratio(np.roll(new, 4), old, [1, 1, 1], per_head=True)
    assert within == {(0,): 0, (1,): 0}


def test_switches_broadcast_and_batches_may_be_unknown(quick_kernels):
    new, old, actions = batch()
    expected = exact(new, old, actions)[1].sum(-1)
    close(D.entropy(new, active={(): [[1], [0]]}), [expected, 0 * expected])
    close(D.entropy(new[0], active={(): VALID}), VALID * expected[0])
    close(D.entropy(new, active={}), expected)
    scores = D.evaluate_actions(new[0], actions, active={(): True})
    assert [scores.log_prob.shape, scores.entropy.shape, scores.kl] == [[ROWS], [], None]


@pytest.mark.parametrize("shape", [[None], None])
def test_a_graph_with_an_unknown_batch(shape):
    signature = [tf.TensorSpec(shape and [*shape, 10]), tf.TensorSpec(shape, tf.bool)]
    entropy = tf.function(lambda p, on: D.entropy(p, active={("arm", 1): on}), signature)
    each = exact(*batch())[1]
    close(entropy(batch()[0], VALID), each[:, :2].sum(-1) + VALID * each[:, 2])


def test_heads_that_are_not_native_and_a_users_std(quick_kernels):
    doubled = seed_dist.ContinuousDistributionConfig(lambda raw: 2 * tf.ones_like(raw))
    choice = spaces.OneOf([spaces.Discrete(2)] * 2)
    space = spaces.Tuple([box(), box(-INF, INF), choice, box(), spaces.Discrete(5)])
    d = for_space(space, {(): config("beta"), (1,): doubled})
    beta = stats.beta(*[1 + np.log(2)] * 2, -1, 2).entropy()
    expected = [beta, stats.norm(0, 2).entropy(), np.log(4), beta, np.log(5)]
    close(list(d.entropy(tf.zeros(d.param_size), per_head=True).values()), expected)


def test_the_graph_follows_the_kinds_of_head():
    def operations(count):
        d = for_space(spaces.Tuple([spaces.Discrete(3), box()] * count))
        step = tf.function(lambda p: d.entropy(p, active={(0,): p[:, 0] > 0}), jit_compile=True)
        return len(step.get_concrete_function(tf.TensorSpec([4, 5 * count])).graph.get_operations())

    assert operations(10) == operations(40)


def test_a_users_subclass_has_its_own_methods_used():
    class Doubled(seed_dist.ParametricDistribution):
        def sample(self, parameters, seed=None):
            return super().sample(parameters, seed)

        def entropy(self, parameters):
            return 2 * super().entropy(parameters)

    d, p = Doubled(3, tfd.Categorical), tf.zeros([2, 3])
    scores = d.evaluate_actions(p, [0, 1], active={(): [True, False]})
    close(scores.entropy, [2 * np.log(3), 0])
    close(d.evaluate_actions(p, [0, 1]).entropy, [2 * np.log(3)] * 2)
    close(d.sample_and_log_prob(p, sample_shape=[1])[1], -np.log([[3, 3]]))


@pytest.mark.parametrize(
    ("active", "message"),
    [
        (VALID, r"give \{\(\): valid\}"),
        ({"arm": VALID}, "path 'arm', but no head is under it"),
        ({("arm", 1, 0): VALID}, "no head is under it"),
        ({(): tf.ones(ROWS)}, "must be boolean, but got float32"),
        ({(): np.full(ROWS, 0.5)}, "must be boolean"),
        ({(): VALID[:, None]}, "Drop the last axis"),
        ({(): VALID[:3]}, "Batch shapes must broadcast"),
    ],
    ids=range(7),
)
def test_bad_switches(active, message, quick_kernels):
    with pytest.raises(ValueError, match=message):
        D.entropy(batch()[0], active=active)
