"""Scores by element, the cross-entropy, and what `evaluate_actions` takes beside old parameters."""

import pickle

import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import seed_dist
from seed_dist._src.backends import choice
from seed_dist._src.backends.library import Task
from tests import graphs
from tests.helpers import box, close, config, f32, finite, for_space, untraced
from tests.helpers import value_and_gradient as with_gradient
from tests.library import oracles
from tests.library.families import FAMILIES, SEED, exact_log_probs, oracle_of

tfd = tfp.distributions
INF = np.inf


def draw(seed, *shape):
    return f32(np.random.default_rng(seed).normal(size=shape))


# Native kernels of each kind, narrow and wide.
JOINT = for_space(
    spaces.Dict(
        a=spaces.MultiDiscrete([3, 40, 3, 2]),
        b=spaces.MultiBinary(2),
        c=box([0, -INF, 1, 2, -1], [4, INF, INF, 2, 1]),
        d=box(shape=(70,)),
    )
)
PARTLY_NATIVE = for_space(
    spaces.Tuple((spaces.Discrete(3), box([0, -INF], [1, INF]), box(shape=(2,)))),
    {(1,): config("beta"), (2,): config("full_tanh")},
)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_share_is_its_element_s_oracle(name):
    case = FAMILIES[name]
    d = case.distribution
    new, old = draw(0, 1, d.param_size), draw(1, 1, d.param_size)
    actions = d.sample(old, SEED).numpy()
    found = [x[()][0] for x in d.evaluate_actions(new, actions, old, per_element=True)]
    q, p = oracle_of(case, new[0]), oracle_of(case, old[0])
    if type(q.oracle) is oracles.Independent:
        each = zip(q.oracle.elements, p.oracle.elements, actions.ravel().tolist(), strict=True)
        rows = [(x.log_prob(a), x.entropy(), y.log_prob(a), y.kl(x)) for x, y, a in each]
    else:
        log_q, log_p = (exact_log_probs(case, x, actions)[0] for x in (new, old))
        rows = [(log_q, q.entropy(), log_p, p.kl(q))]
    log_q, entropy, log_p, kl = np.float64(rows).T
    close(found, [log_q, entropy, log_q - log_p, kl])


def weighted_shares(d, new, old, actions, on):
    """The shares, and the gradients of a sum that gives each its own weight."""
    active = {next(reversed(d.heads)): on}
    with tf.GradientTape() as tape:
        tape.watch([new, old, actions])
        scores = d.evaluate_actions(new, actions, old, per_element=True, active=active)
        shares = tf.stack([tf.concat(list(x.values()), -1) for x in scores])
        total = tf.reduce_sum(shares * tf.cast(draw(9, *shares.shape), shares.dtype))
    return shares, *tape.gradient(total, [new, old, actions])


@untraced
@pytest.mark.parametrize("d", [JOINT, PARTLY_NATIVE], ids=["native", "partly native"])
def test_shares_add_up_and_each_has_its_own_gradient(call, d):
    new, old, on = draw(0, 19, d.param_size), draw(1, 19, d.param_size), np.arange(19) % 3 > 0
    actions = d.sample(old, SEED).numpy()
    new[0, -1] = old[0, -1] = actions[0, -1] = np.nan  # That head is off in this row.
    found = call(lambda *x: weighted_shares(d, *x), new, old, actions, on)
    totals = d.evaluate_actions(new, actions, old, active={next(reversed(d.heads)): on})
    close(np.sum(found[0], -1), totals)
    wide = [tf.constant(x, tf.float64) for x in (new, old, actions)]
    for actual, expected in zip(found, weighted_shares(d, *wide, on), strict=True):
        assert finite(actual)
        close(actual, expected, 2e-4)


def test_shapes_and_one_kernel(kernel_calls):
    p = draw(0, 5, 2, JOINT.param_size)
    shares = JOINT.entropy(p, per_element=True)
    assert [x.shape for x in shares.values()] == [(5, 2, n) for n in (4, 2, 5, 70)]
    assert kernel_calls == [Task.EVALUATE]
    copy = pickle.loads(pickle.dumps(JOINT))
    with choice.uncompiled():
        close(copy.entropy(p, per_element=True)[("c",)], shares[("c",)])
    unknown = tf.function(lambda p: PARTLY_NATIVE.kl_divergence(p, p, per_element=True))
    traced = unknown.get_concrete_function(tf.TensorSpec([None, PARTLY_NATIVE.param_size]))
    assert [x.shape[1] for x in traced.structured_outputs.values()] == [1, 2, 1]


def test_an_odd_element_leaves_the_others_alone(call):
    d = for_space(spaces.Tuple((spaces.MultiDiscrete([2, 2]), box([-INF, -INF, 1], [INF, INF, 1]))))
    old = f32([[0, -INF, 0, 0, INF, 0, 0, INF, 0, 0]])
    new = f32([[0, -INF, 1, 0, INF, 0, np.nan, INF, 1, 0]])
    ratios = call(lambda *x: d.log_ratio(*x, per_element=True), new, old, f32([[1, 0, 0, 0, 1]]))
    stds = np.logaddexp(0, [0, 1]) + 1e-3
    close(ratios[(0,)], [[0, np.log(2 * scipy.special.expit(1))]])
    close(ratios[(1,)], [[0, np.log(stds[0] / stds[1]), np.nan]])


def test_a_user_s_independent_has_elements():
    normal = seed_dist.ParametricDistribution(2, lambda p: tfd.Independent(tfd.Normal(p, 2.0), 1))
    whole = seed_dist.ParametricDistribution(2, tfd.MultivariateNormalDiag)
    d = seed_dist.joint_distribution([normal, whole, for_space(spaces.MultiBinary(2))])
    new, old, actions = draw(0, 3, 6), draw(1, 3, 6), f32([[0.5, 1, 2, 3, 1, 0]] * 3)
    on = np.array([True, False, True])
    found = d.evaluate_actions(new, actions, old, per_element=True, active={(0,): on})
    log_q, log_p = (scipy.stats.norm.logpdf(actions[:, :2], x[:, :2], 2) for x in (new, old))
    expected = [log_q, scipy.stats.norm.entropy(new[:, :2], 2), log_q - log_p]
    close([x[(0,)] for x in found], on[:, None] * [*expected, (new - old)[:, :2] ** 2 / 8])
    assert [x.shape for x in found.kl.values()] == [(3, 2), (3, 1), (3, 2)]


# The cross-entropy.


def cross_entropies(logits, targets, counts):
    """`[rows, elements]`, and the gradients of their sum."""
    split = (np.split(np.float64(x), np.cumsum(counts)[:-1], -1) for x in (logits, targets))
    pairs = [(scipy.special.log_softmax(x, -1), t) for x, t in zip(*split, strict=True)]
    pairs = [(np.exp(x), np.where(np.isinf(x), 0, -x), t) for x, t in pairs]
    return (
        np.stack([(t * surprisals).sum(-1) for _, surprisals, t in pairs], -1),
        np.hstack([p * t.sum(-1, keepdims=True) - t for p, _, t in pairs]),
        np.hstack([surprisals for _, surprisals, _ in pairs]),
    )


def check_cross_entropy(call, counts, seed):
    d, rng = for_space(spaces.MultiDiscrete(counts)), np.random.default_rng(seed)
    allowed = rng.random((18, d.param_size)) < 0.7
    allowed[:, np.cumsum(counts) - 1] = True
    logits = np.where(allowed, 5 * draw(seed, *allowed.shape), -INF)
    targets = f32(allowed * rng.random(allowed.shape) / np.repeat(counts, counts))

    def step(logits, targets):
        with tf.GradientTape() as tape:
            tape.watch([logits, targets])
            total = d.cross_entropy(logits, targets)
        shares = d.cross_entropy(logits, targets, per_element=True)[()]
        return total, shares, *tape.gradient(total, [logits, targets])

    expected = cross_entropies(logits, targets, counts)
    found = call(step, logits, targets)
    for actual, exact in zip(found, [expected[0].sum(-1), *expected], strict=True):
        close(actual, exact, 1e-5)


def test_cross_entropy(call):
    check_cross_entropy(call, [3, 4, 100], 0)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=20), st.integers(0, 99))
def test_cross_entropy_of_random_spaces(counts, seed):
    check_cross_entropy(lambda step, *x: step(*map(tf.constant, x)), counts, seed)


@untraced
def test_cross_entropy_at_the_edges(call):
    d = for_space(spaces.Discrete(3))
    logits = f32([[0, -INF, 0], [-INF] * 3, [1e7, -1e7, 0], [0, np.nan, 0], [0, -1e9, 0], [1] * 3])
    targets = f32([[0.5, 0.5, 0], [1, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 0], [0, 0, 0]])
    value, gradient = call(
        lambda p: with_gradient(lambda p: d.cross_entropy(p, targets), p), logits
    )
    close(value, [INF, 0, 1e7, np.nan, np.log(2), 0])
    close(gradient, [[0] * 3, [0] * 3, [1, 0, -1], [np.nan] * 3, [-0.5, 0, 0.5], [0] * 3])


@pytest.mark.parametrize("is_users", [False, True])
def test_cross_entropy_by_head_with_switches_and_to_second_order(is_users):
    own = seed_dist.ParametricDistribution(
        4, lambda p: tfd.Independent(tfd.Categorical(tf.stack(tf.split(p, 2, -1), -2)), 1)
    )
    second = own if is_users else for_space(spaces.MultiDiscrete([2, 2]))
    d = seed_dist.joint_distribution([for_space(spaces.Discrete(3)), second])
    logits, targets, on = draw(0, 2, 7), np.abs(draw(1, 2, 7)), [True, False]
    logits[0, 3], targets[0, 3] = -INF, 0
    expected = cross_entropies(logits, targets, [3, 2, 2])[0]
    close(d.cross_entropy(logits, targets), expected.sum(-1))
    close(d.cross_entropy(logits, targets, per_element=True)[(1,)], expected[:, 1:])
    targets[1, 4] = np.nan
    shares = d.cross_entropy(logits, targets, per_head=True, active={(1,): on})
    close([shares[(0,)], shares[(1,)]], [expected[:, 0], on * expected[:, 1:].sum(-1)])

    def slope(p):
        return with_gradient(lambda p: d.cross_entropy(p, targets[0]), p)[1][0]

    p = scipy.special.softmax(logits[0, :3])
    close(with_gradient(slope, logits[0])[1][:3], targets[0, :3].sum() * p[0] * ([1, 0, 0] - p))


def test_cross_entropy_refuses_other_spaces_and_shapes():
    with pytest.raises(ValueError, match="cross_entropy needs a space of categorical heads"):
        JOINT.cross_entropy(tf.zeros(JOINT.param_size), tf.zeros(JOINT.param_size))
    with pytest.raises(ValueError, match=r"probs must have shape \[\.\.\., 3\]"):
        for_space(spaces.Discrete(3)).cross_entropy(tf.zeros([2, 3]), [1, 2])
    with pytest.raises(NotImplementedError, match="cross_entropy needs a create_dist"):
        seed_dist.ParametricDistribution(2, tfd.Dirichlet).cross_entropy([1.0, 1], [1.0, 0])


@pytest.mark.compiles
def test_a_plain_graph_runs_both_on_the_native_kernels():
    d, logits, targets = for_space(spaces.MultiDiscrete([2, 3])), draw(0, 4, 5), draw(1, 4, 5) ** 2

    def shares(p):
        return d.cross_entropy(p, targets, per_element=True)[()]

    with graphs.watching() as ran:
        found = tf.function(lambda p: with_gradient(shares, p), autograph=False)(logits)
    assert (sorted(ran.tasks), ran.marked_calls) == ([Task.EVALUATE, Task.PARAMETERS_GRADIENT], [])
    for actual, exact in zip(found, cross_entropies(logits, targets, [2, 3]), strict=False):
        close(actual, exact)


# A stored log-prob, and a reference policy.

TOKENS = for_space(spaces.Dict(word=spaces.Discrete(5), stop=spaces.Discrete(2)))


def test_a_stored_log_prob_and_a_reference(call):
    d, (new, reference), stored = for_space(spaces.Discrete(5)), draw(0, 2, 4, 5), draw(1, 4)
    actions, valid = np.array([1, 2, 0, -100]), np.array([True, True, True, False])
    new[2, 0] = stored[2] = -INF
    stored[3] = reference[3, 0] = np.nan

    def step(new, actions, stored, reference, valid):
        with tf.GradientTape() as tape:
            tape.watch(new)
            scores = d.evaluate_actions(
                new, actions, old_log_prob=stored, reference=reference, active={(): valid}
            )
            loss = scores.log_ratio + scores.reference_kl
        assert scores.kl is None
        return scores.log_ratio, scores.reference_kl, tape.gradient(loss, new)

    log_ratio, kl, gradient = call(step, new, actions, stored, reference, valid)
    p, r = (scipy.special.softmax(np.float64(x[:3]), -1) for x in (new, reference))
    close(log_ratio, [*(np.log(p[[0, 1], [1, 2]]) - stored[:2]), 0, 0])
    exact = scipy.special.rel_entr(p, r)
    close(kl, [*exact.sum(-1), 0])
    by_ratio = (np.eye(5)[actions[:3]] - p) * [[1], [1], [0]]
    close(gradient, [*(by_ratio + exact - p * exact.sum(-1, keepdims=True)), np.zeros(5)])


@pytest.mark.parametrize("split", [{}, {"per_head": True}, {"per_element": True}], ids=str)
def test_a_stored_log_prob_gives_the_ratio_of_the_old_parameters(split):
    new, old, reference = draw(0, 3, 4, TOKENS.param_size)
    options, actions = {"active": {("word",): [1, 0, 1, 1]}, **split}, TOKENS.sample(old, SEED)
    stored = TOKENS.log_prob(old, actions, **options)
    found = TOKENS.evaluate_actions(
        new, actions, old_log_prob=stored, reference=reference, **options
    )
    exact = TOKENS.log_ratio(new, old, actions, **options)
    tf.nest.map_structure(close, found.log_ratio, exact)
    tf.nest.map_structure(close, found[4], TOKENS.kl_divergence(new, reference, **options))


def test_calls_without_a_reference_unpack_into_four():
    p = tf.zeros([2, TOKENS.param_size])
    scores = tf.function(TOKENS.evaluate_actions)(p, TOKENS.mode(p), old_log_prob=[0.0, 1.0])
    assert (len(scores), scores.kl, scores.reference_kl) == (4, None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"old_parameters": np.zeros((2, 7)), "old_log_prob": [0, 0]}, "not both"),
        ({"old_log_prob": np.zeros((2, 1))}, "old_log_prob must have shape .* Drop the last axis"),
        ({"old_log_prob": np.zeros(3)}, "must broadcast"),
        ({"old_log_prob": np.zeros(2), "per_head": True}, "must be a dict with the keys"),
        ({"old_log_prob": {("word",): 0}}, "needs per_head or per_element"),
        ({"reference": np.zeros((2, 3))}, r"reference must have shape \[\.\.\., 7\]"),
    ],
)
def test_bad_arguments_of_evaluate_actions(arguments, message):
    with pytest.raises(ValueError, match=message):
        TOKENS.evaluate_actions(tf.zeros([2, 7]), tf.zeros([2, 2]), **arguments)
