"""Graphs, compilations and memory stay bounded as leaves, batch sizes and elements grow."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_dist._src.backends import compiling, dispatch
from seed_dist._src.backends.target import Target
from seed_dist._src.families.composite import merging
from seed_dist._src.families.continuous import window
from seed_dist._src.numerics import noise
from tests.helpers import box, close, config, f32, for_space, using, value_and_gradient

pytestmark = pytest.mark.compiles

INF = np.inf
BOXES = [box(0, 1, (2,)), *[spaces.Discrete(2)] * 3, box(-3, 1, (3,)), box()]
LEAVES = [
    *BOXES,
    *map(spaces.Discrete, (3, 40, 4, 41, 40)),
    spaces.MultiBinary(3),
    box([1, 4, -INF], [INF, 4, 7]),
    spaces.MultiDiscrete([2, 4, 3], start=[1, -1, 0]),
    spaces.MultiBinary(2),
    box(),
    box([0, -INF, 3, 2], [5, INF, 3, INF]),
    box(-INF, 0),
    spaces.Tuple([box(-2, 2, (2,)), spaces.Discrete(2)]),
    spaces.OneOf([spaces.Tuple([spaces.Discrete(2), box(-INF, INF)] * 3), spaces.Discrete(2)]),
]


@pytest.mark.parametrize(
    ("leaves", "family"),
    [(LEAVES, "clipped"), (BOXES, "truncated"), (BOXES, "beta"), (BOXES, "full_clipped")],
)
def test_merged_leaves_give_what_each_gives_alone(uncompiled, leaves, family):
    d, rng = for_space(spaces.Tuple(leaves), config(family)), np.random.default_rng(0)
    new, old = f32(rng.normal(size=(2, 4, d.param_size)))
    apart = d._backend.dispatcher.family
    assert len(merging.merged(apart).parts) < len(list(merging.leaves(merging.whole(apart))))
    uniforms = noise.uniform_rows(tf.constant([1, 2]), tf.constant(new), apart.noise_size, Target())
    actions = d.sample(new, [1, 2])
    close(actions, tf.cast(apart.sample(tf.constant(new), uniforms), tf.float32), 1e-6)
    heads = [(h.distribution, h.param_slice, h.action_slice) for h in d.heads.values()]
    own = [tf.reshape(actions[:, at], [4, *head.action_spec.shape]) for head, _, at in heads]
    scores = [
        head.evaluate_actions(new[:, at], x, old[:, at])
        for (head, at, _), x in zip(heads, own, strict=True)
    ]
    close(d.evaluate_actions(new, actions, old), np.sum(scores, 0))
    features = [head.normalize(x) for (head, _, _), x in zip(heads, own, strict=True)]
    close(d.normalize(actions), np.hstack(features), 1e-6)


def many_leaves(count):
    kinds = [lambda i: spaces.Discrete(3 + i // 2 % 2), lambda i: box(0, 1 + i, (2,))]
    return spaces.Dict({f"{i:03}": kinds[i % 2](i) for i in range(count)})


@pytest.mark.parametrize(("kernels", "family"), [("auto", "tanh"), ("native", "censored")])
def test_the_graph_follows_the_kinds_of_leaf(kernels, family):
    def operations(count):
        d = for_space(many_leaves(count), config(family))

        def step(p):
            actions, log_prob = d.sample_and_log_prob(p, [1, 2])
            return log_prob, d.normalize(actions), d.mode(p)

        traced = tf.function(step, jit_compile=True, autograph=False)
        return len(traced.get_concrete_function(tf.zeros([1, d.param_size])).graph.get_operations())

    with using(kernels):
        assert operations(200) == operations(20)


def test_merged_leaves_under_xla_agree_with_the_native_kernels():
    d = for_space(many_leaves(20), config("clipped"))
    p = tf.constant(f32(np.random.default_rng(0).normal(size=(5, d.param_size))))

    def step(p):
        return d.sample(p, [1, 2]), *value_and_gradient(d.entropy, p)

    for actual, expected in zip(tf.function(step, jit_compile=True)(p), step(p), strict=True):
        close(actual, expected)


def test_ever_new_batch_sizes_stop_compiling_with_one_warning(caplog, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_SHAPES", 1)
    dispatch._advise_padding.cache_clear()
    d, before = for_space(box(-INF, INF, (5,))), compiling._trace.cache_info().misses

    def step(p):
        return d.sample(p, [1, 2]), d.mode(p), *value_and_gradient(d.entropy, p)

    for rows in [3, *range(33, 41)]:
        p = f32(np.random.default_rng(0).normal(size=(rows, 10)))
        with using("portable"):
            results = step(p)
        for actual, expected in zip(results, step(p), strict=True):
            close(actual, expected)
    assert compiling._trace.cache_info().misses - before == 4 + 4  # For 3 rows, and for any.
    (record,) = caplog.records
    assert "Pad batches" in record.message
    with using("portable"), pytest.raises(ValueError, match="Parameters must have shape"):
        d.entropy(tf.zeros([50, 9]))


def test_the_quadrature_keeps_no_array_of_all_its_nodes():
    """`python -m benchmarks.scale growth` measures what this saves."""
    d = for_space(box(shape=(2000,)), config("truncated"))

    def step(p, q):
        return value_and_gradient(lambda p: d.entropy(p) + d.kl_divergence(q, p), p)

    traced = tf.function(step, jit_compile=True, autograph=False)
    graph = traced.get_concrete_function(*[tf.TensorSpec([64, 4000])] * 2).graph
    sizes = [x.shape.num_elements() or 0 for op in graph.get_operations() for x in op.outputs]
    assert max(sizes) == 64 * 4000


@pytest.mark.parametrize("family", ["truncated", "censored"])
def test_nodes_taken_one_at_a_time_give_the_same(family, monkeypatch, uncompiled):
    d, rng = for_space(box(shape=(3,)), config(family)), np.random.default_rng(0)
    new = f32(rng.normal(size=(8, 6)))
    old = new + f32(np.logspace(-4, 0, 8)[:, None] * rng.normal(size=new.shape))

    def step(new):
        actions = d.sample(new, [1, 2])
        return tf.stack([actions[:, 0], *d.evaluate_actions(new, actions, old)])

    expected = value_and_gradient(step, new)
    monkeypatch.setattr(window, "_LARGE_FOR_CPU", 0)
    for actual, wanted in zip(value_and_gradient(step, new), expected, strict=True):
        close(actual, wanted, 1e-5)


def test_equal_branches_of_a_one_of_share_their_ops_and_keep_their_own_values(uncompiled):
    def count_ops(d):
        def step(p):
            return d.evaluate_actions(p, d.sample(p, [1, 2]), 2 * p), d.mode(p)

        graph = tf.function(step).get_concrete_function(tf.zeros([5, d.param_size])).graph
        return len(graph.get_operations())

    few, many = (for_space(spaces.OneOf([box(shape=(2,))] * n)) for n in (3, 40))
    assert count_ops(many) < 1.1 * count_ops(few)
    p, branch = f32(np.random.default_rng(0).normal(size=(50, 200))), for_space(box(shape=(2,)))
    actions = many.sample(p, [1, 2]).numpy()
    rows, index = np.arange(50), actions[:, 0].astype(int)
    own, taken = p[:, 40:].reshape(50, 40, 4), actions[:, 1:].reshape(50, 40, 2)
    assert np.count_nonzero(taken) == np.count_nonzero(taken[rows, index]) == 100
    chosen = tf.nn.log_softmax(p[:, :40]).numpy()[rows, index]
    close(many.log_prob(p, actions), chosen + branch.log_prob(own[rows, index], taken[rows, index]))
