"""Random nested spaces, masks, heads, and conversion to and from environments."""

import dataclasses
import itertools
import json
import pickle
from signal import Signals

import gym
import hypothesis
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from gymnasium.vector import utils
from hypothesis import strategies as st

import seed_dist
from seed_dist._src.backends import choice
from seed_dist._src.for_learners.tensors import layout_of
from seed_dist._src.spaces import reading, stored, values
from tests.envs import Part
from tests.helpers import (
    BOUNDED,
    box,
    close,
    config,
    every_mode,
    f32,
    finite,
    for_space,
    value_and_gradient,
)

INF = np.inf
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
BOUNDS = [(-1, 1), (-0.1, 0.7), (0, 10), (-1e4, 3e4), (-INF, INF), (2, INF), (-INF, -3), (3, 3)]


@st.composite
def arrays(draw, shape, elements):
    size = int(np.prod(shape))
    return np.reshape(draw(st.lists(elements, min_size=size, max_size=size)), shape)


@st.composite
def discrete_leaves(draw):
    shape, starts = draw(SHAPES), st.integers(-3, 3)
    low, counts = draw(arrays(shape, starts)), draw(arrays(shape, st.integers(1, 3)))
    options = [
        spaces.Discrete(draw(st.integers(1, 4)), start=draw(starts)),
        spaces.Box(
            np.asarray(low, np.int16), np.asarray(low + counts - 1, np.int16), shape, np.int16
        ),
        spaces.Box(0, 1, shape, bool),
    ]
    if shape:
        options += [spaces.MultiDiscrete(counts, start=low), spaces.MultiBinary(shape)]
    return draw(st.sampled_from(options))


@st.composite
def float_boxes(draw, choices=BOUNDS):
    shape, dtype = draw(SHAPES), draw(st.sampled_from([np.float32, np.float64, np.float16]))
    bounds = np.asarray(choices, dtype)[draw(arrays(shape, st.integers(0, len(choices) - 1)))]
    return spaces.Box(np.asarray(bounds[..., 0]), np.asarray(bounds[..., 1]), shape, dtype)


def nests(leaves, max_leaves, one_of=True):
    def extend(children):
        parts = st.lists(children, min_size=1, max_size=3)
        as_dict = parts.map(lambda x: spaces.Dict(list(zip("zam", x, strict=False))))
        joints = parts.map(spaces.Tuple) | as_dict
        return joints | parts.map(spaces.OneOf) if one_of else joints

    return st.recursive(leaves, extend, max_leaves=max_leaves)


RANDOM_CASES = hypothesis.given(
    nests(discrete_leaves() | float_boxes(), 5),
    st.sampled_from(["tanh", "clipped", "censored", "truncated", "beta"]),
    st.integers(0, 2**31),
)


@hypothesis.settings(max_examples=40)
@RANDOM_CASES
def test_random_spaces(uncompiled, space, family, seed):
    check_space(space, family, seed, lambda fn: fn)


@hypothesis.settings(max_examples=25)
@RANDOM_CASES
def test_heads_and_controls_of_random_spaces(uncompiled, space, family, seed):
    check_heads_and_controls(space, family, seed, lambda fn: fn)


@pytest.mark.slow
@hypothesis.settings(max_examples=3)
@hypothesis.given(nests(discrete_leaves() | float_boxes(BOUNDS[:5]), 3), st.integers(0, 2**31))
def test_heads_and_controls_of_random_spaces_under_xla(space, seed):
    check_heads_and_controls(space, "clipped", seed, tf.function(jit_compile=True, autograph=False))


def check_heads_and_controls(space, family, seed, wrap):
    d = for_space(space, config(family, action_components=1 + seed % 2))
    rng, heads = np.random.default_rng(seed), d.heads
    p = f32(np.array([0, 1, 30, 1e3, 1e7])[:, None] * rng.uniform(-1, 1, (5, d.param_size)))
    mask, on = rng.random(p.shape) < 0.7, rng.random((len(heads), 5)) < 0.5
    p = d.apply_mask(p, mask | ~layout_of(d).logits)

    @wrap
    def everything(p):
        with tf.GradientTape() as tape:
            tape.watch(p)
            changed = [d.temper(p, 0.3), d.top_k(p, 2), d.top_p(p, 0.6), d.epsilon_greedy(p, 0.1)]
            acting = tf.stack(changed)
            actions, log_prob = d.sample_and_log_prob(acting, [seed, 0], sample_shape=[2])
            shares = d.log_prob(acting, actions, per_head=True)
            some = d.log_prob(acting, actions, active=dict(zip(heads, on, strict=True)))
            named = [x for head in d.head_parameters(p).values() for x in head.items()]
            named = [x for name, x in named if name != "logits"]  # Those are −inf where masked.
            relaxed = d.relaxed_sample(p, 0.5, [seed, 1])
        gradient = tape.gradient([some, relaxed, *named], p)
        plain = d.normalize(d.sample(p, [seed, 1]))
        chained = d.sample_autoregressive(lambda at, _: heads[at].parameters(p), greedy=True)
        packed = d.pack_actions(d.unpack_actions(actions))
        return (
            acting,
            actions,
            log_prob,
            list(shares.values()),
            some,
            (relaxed, plain),
            (chained, d.mode(p)),
            packed,
            [gradient, *named],
        )

    acting, actions, log_prob, shares, some, relaxed, (chained, mode), packed, rest = everything(p)
    assert finite(log_prob, *rest)
    assert np.isneginf(acting.numpy()[:, np.isneginf(p)]).all()
    close(np.sum(shares, 0), log_prob)
    close(np.sum(on[:, None, None] * np.array(shares), 0), some)
    for head, share in zip(heads.values(), shares, strict=True):
        with choice.uncompiled():
            close(head.distribution.log_prob(head.parameters(acting), head.actions(actions)), share)
    close(*relaxed)
    close(chained[0], mode)
    np.testing.assert_array_equal(chained[1], p)
    if "float16" not in repr(space):
        np.testing.assert_array_equal(packed, actions, strict=True)
    if "OneOf" not in repr(space) and "float" not in repr(space):
        theirs = d.to_env(actions)
        np.testing.assert_equal(
            tf.nest.map_structure(np.asarray, d.unpack_actions(actions)), theirs
        )


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    nests(discrete_leaves() | float_boxes(BOUNDS[:5]), 5, one_of=False),
    st.sampled_from(["tanh", "clipped"]),
    st.integers(0, 2**31),
)
def test_random_spaces_on_the_native_kernels(native, space, family, seed):
    check_space(space, family, seed, lambda fn: fn)


@pytest.mark.slow
@hypothesis.settings(max_examples=4)
@RANDOM_CASES
def test_random_spaces_under_xla(space, family, seed):
    check_space(space, family, seed, tf.function(jit_compile=True, autograph=False))


def check_space(space, family, seed, wrap):
    d = for_space(space, config(family, action_components=1 + (seed % 3 == 2)))
    rng = np.random.default_rng(seed)
    scales = np.array([0, 1, 1, 30, 1e3, 1e7])[:, None, None]
    p = f32(scales * rng.uniform(-1, 1, (6, 3, d.param_size)))

    @wrap
    def everything(p):
        actions = d.sample(p, [seed, 0])
        return actions, d.mode(p), d.log_prob(p, actions), d.kl_divergence(p, p)

    actions, modes, log_prob, kl = everything(p)
    assert log_prob.shape == [6, 3]
    assert finite(log_prob)
    assert not np.any(kl)
    spec = reading.read_space(space)
    for batch in (*actions.numpy(), *modes.numpy()):
        together = d.to_env(batch)
        for value, row in zip(values.unbatch(spec, together), batch, strict=True):
            assert space.contains(value)
            np.testing.assert_equal(value, d.to_env(row))
        for value in (*map(d.to_env, batch), *utils.iterate(utils.batch_space(space, 3), together)):
            assert space.contains(value if space.shape != () else np.asarray(value))
        back = d.from_env(together)
        assert back.dtype == batch.dtype
        if "float16" in repr(space):  # It rounds, and ends at 65504.
            close(np.clip(back, -65504, 65504), np.clip(batch, -65504, 65504), 1e-3)
        else:
            close(back, batch, 0)


KEYS = st.recursive(
    st.text(max_size=2)
    | st.integers()
    | st.sampled_from([None, 0.5, np.int64(3), *Part, *Signals]),
    lambda inner: st.tuples(inner, inner),
    max_leaves=2,
)
KEYED = st.dictionaries(KEYS, nests(discrete_leaves() | float_boxes(), 3), min_size=1, max_size=3)


def assert_same(spec, other):
    assert type(spec) is type(other)
    for field in dataclasses.fields(spec):
        own, others = getattr(spec, field.name), getattr(other, field.name)
        if field.name == "parts":
            for pair in zip(own, others, strict=True):
                assert_same(*pair)
        elif isinstance(own, np.ndarray):
            np.testing.assert_array_equal(own, others, strict=True)
        else:
            assert (own, hash(own)) == (others, hash(others))


@hypothesis.settings(max_examples=60)
@hypothesis.given(KEYED, st.floats(-1e300, 1e300))
def test_any_space_survives_its_json_form(parts, bound):
    own = spaces.Dict(list(parts.items()))
    spec = reading.read_space(spaces.Tuple([own, box([bound, 0], [INF, 1], dtype=np.float64)]))
    text = json.dumps(stored.to_json(spec), allow_nan=False)
    assert_same(spec, stored.from_json(json.loads(text)))


def every_value(space):
    if isinstance(space, spaces.OneOf):
        return [(i, x) for i, part in enumerate(space.spaces) for x in every_value(part)]
    if isinstance(space, spaces.Tuple):
        return list(itertools.product(*map(every_value, space.spaces)))
    if isinstance(space, spaces.Dict):
        rows = itertools.product(*map(every_value, space.values()))
        return [dict(zip(space, row, strict=True)) for row in rows]
    candidates = itertools.product(range(-3, 7), repeat=int(np.prod(space.shape)))
    shaped = (np.reshape(x, space.shape) for x in candidates)
    typed = (x.astype(space.dtype) for x in shaped if (x.astype(space.dtype) == x).all())
    return [x for x in typed if space.contains(x)]


@hypothesis.settings(max_examples=15)
@hypothesis.given(
    nests(discrete_leaves().filter(lambda s: s.shape != (2, 2)), 3), st.integers(0, 2**31)
)
def test_discrete_probabilities_sum_to_one(quick_kernels, space, seed):
    d = for_space(space)
    p = f32([[1], [30], [1e7]] * np.random.default_rng(seed).uniform(-1, 1, (3, d.param_size)))
    actions = np.array([d.from_env(value) for value in every_value(space)])
    probabilities = np.exp(d(p).log_prob(actions[:, None]))
    close(probabilities.sum(0), np.ones(3))
    close(d.entropy(p), scipy.special.entr(probabilities).sum(0))


def test_gym_spaces_match_gymnasium():
    # Early gym has no `start`, and bits only in a row.
    start, bits = ({"start": 1}, [2, 2]) if hasattr(gym.spaces.Discrete(1), "start") else ({}, 4)

    def build(s):
        parts = s.Discrete(3, **start), s.MultiBinary(bits), s.MultiDiscrete([[2, 3]])
        return s.Dict(a=s.Tuple(parts), b=s.Box(0, 5, (2,), np.uint8), c=s.Box(0, INF, (2, 1)))

    old, new = for_space(build(gym.spaces)), for_space(build(spaces))
    assert old.describe() == new.describe()
    assert build(gym.spaces).contains(old.to_env(old.sample(tf.zeros(old.param_size))))


GAME = spaces.Dict(
    move=spaces.Discrete(3),
    pair=spaces.Tuple((spaces.MultiDiscrete([2, 3]), box(0, 4))),
    pick=spaces.OneOf((spaces.Discrete(2), spaces.MultiBinary(1))),
)


@pytest.mark.parametrize(
    ("mask", "forbidden"),
    [
        (None, []),
        ({"move": [1, 0, 1]}, [1]),
        ({"move": (True, True, False), "pair": None}, [2]),
        ({"pair": (([0, 1], None), None)}, [3]),
        ({"pair": [np.array([1, 1, 1, 0, 1]), None]}, [6]),
        ({"pick": ([1, 0], ([0, 1], None))}, [11, 12]),
        ({"pick": ([0, 1], None)}, [10]),
        (np.zeros(15, np.int8), [0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13]),
        ([[0] + [1] * 14], [0]),
    ],
    ids=str,
)
def test_mask_forms(mask, forbidden, kernels):
    masked = for_space(GAME).apply_mask(np.zeros((1, 15), np.float32), mask)
    assert np.flatnonzero(np.isneginf(masked)).tolist() == forbidden


@every_mode
def test_batched_and_unbatched_masks_mix(call):
    d = for_space(GAME)
    masked = call(
        lambda p, m: d.apply_mask(p, {"move": m, "pair": (([0, 1], None), None)}),
        tf.zeros(15),
        [[True, False, True], [True, True, False]],
    )
    assert np.argwhere(np.isneginf(masked)).tolist() == [[0, 1], [0, 3], [1, 2], [1, 3]]


def test_gymnasiums_nested_mask_of_a_2d_multi_discrete():
    d, a, b = for_space(spaces.MultiDiscrete([[2, 2], [2, 2]])), np.array([1, 0]), np.array([0, 1])
    for mask in (((a, b), (b, b)), (a, b, b, b)):
        assert d.sample(d.apply_mask(tf.zeros(8), mask)).numpy().tolist() == [[0, 1], [1, 1]]


USER = seed_dist.ParametricDistribution(1, lambda p: tfp.distributions.Normal(p[..., 0], 1.0))


@pytest.mark.parametrize(
    ("d", "mask", "message"),
    [
        (for_space(GAME), {"jump": [1]}, "unknown key 'jump'"),
        (for_space(GAME), {"pair": (None, [1, 1])}, r"\('pair', 1\).*no categorical"),
        (for_space(GAME), {"pick": (None, (None, [True]))}, "2 to leave it free, but got booleans"),
        (for_space(GAME), {"pick": (None, (None, [3]))}, r"\('pick', 1\) must be numbers"),
        (for_space(GAME), {"pick": (None, (None, [2, 2]))}, r"shape \[..., 1\]"),
        (for_space(GAME), {"pair": (([1, 1],), None)}, "tuple of 2"),
        (for_space(GAME), {"move": [0, -1e9, 0]}, "boolean or 0/1"),
        (for_space(spaces.MultiBinary(2)), [1, 0], "no categorical"),
        (USER, [1], "custom"),
    ],
)
def test_bad_masks(d, mask, message):
    with pytest.raises(ValueError, match=message):
        d.apply_mask(tf.zeros(d.param_size), mask)


def test_heads_and_describe():
    d = for_space(GAME, {("pair",): config("beta")})
    assert {path: (h.param_slice, h.action_slice) for path, h in d.heads.items()} == {
        ("move",): (slice(0, 3), slice(0, 1)),
        ("pair", 0): (slice(3, 8), slice(1, 3)),
        ("pair", 1): (slice(8, 10), slice(3, 4)),
        ("pick",): (slice(10, 15), slice(4, 7)),
    }
    p = f32(np.random.default_rng(0).normal(size=15))
    close(sum(h.distribution.entropy(p[h.param_slice]) for h in d.heads.values()), d.entropy(p))
    assert d.describe().splitlines()[3].split()[-3:] == ["beta", "8:10", "3:4"]
    assert list(seed_dist.joint_distribution([USER, d]).heads)[:2] == [(0,), (1, "move")]


def test_the_longest_config_prefix_wins():
    space = spaces.Dict(a=spaces.Tuple((box(), box())), b=box())
    configs = {(): config("beta"), ("a",): config("censored"), ("a", 1): config("truncated")}
    rows = for_space(space, configs).describe().splitlines()[1:]
    assert all(
        name in row for name, row in zip(["censored", "truncated", "beta"], rows, strict=True)
    )
    with pytest.raises(ValueError, match=r"\('c',\) is not in the space"):
        for_space(space, {("c",): config()})


def test_normalize_and_entropy_offset():
    d = for_space(GAME)
    close(d.normalize(f32([2, 0, 1, 3, 1, 0, 1])), [0, 0, 1, 1, 0, 0, 1, 0, 0.5, 0, 1, 0, 0, 1])
    mixed = for_space(box([0, -INF, 3, 1], [8, INF, 3, INF]))
    actions, gradient = value_and_gradient(mixed.normalize, f32([8, 7, 3, 2]))
    close(actions, [1, 7, 0, 2])
    close(gradient, [0.25, 1, 0, 1])
    assert mixed.entropy_offset == pytest.approx(np.log(4))


def test_to_env_clips_and_from_env_does_not():
    d = for_space(spaces.Tuple((spaces.Discrete(3, start=1), box(0, 1))))
    assert d.to_env(f32([3, -2])) == (3, [0])
    assert d.from_env((3, [-(2**-7)])).tolist() == [3, -(2**-7)]
    for bad in ((1,), {"a": 1}, (1, [1, 2]), ([1, 2], [1]), ("x", [1])):
        with pytest.raises(ValueError, match="path"):
            d.from_env(bad)
    with pytest.raises(ValueError, match="must fit"):
        for_space(spaces.Discrete(3)).from_env(1.7)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: spaces.MultiDiscrete(2 + np.arange(n) % 30),
        lambda n: box(np.resize([-1, 0, -INF, 2], n), np.resize([1, INF, INF, 2], n)),
    ],
)
def test_graph_size_ignores_the_number_of_elements(make):
    def operations(n):
        d = for_space(make(n))
        step = tf.function(lambda p: d.sample_and_log_prob(p, [1, 2]), jit_compile=True)
        return step.get_concrete_function(tf.TensorSpec([1, d.param_size])).graph.get_operations()

    # Both are past 1,000 elements a group, where tf.zeros changes from one op to three.
    small, large = operations(33_000), operations(99_000)
    assert len(small) == len(large) > 50


def test_memory_follows_the_sum_of_nvec():
    d = for_space(spaces.MultiDiscrete([2] * 1000 + [5000]))
    traced = tf.function(d.entropy, jit_compile=True).get_concrete_function(
        tf.TensorSpec([1, 7000])
    )
    sizes = [
        x.shape.num_elements() or 0 for op in traced.graph.get_operations() for x in op.outputs
    ]
    assert 5000 <= max(sizes) <= 2 * 7000


@pytest.mark.parametrize("family", BOUNDED)
def test_pickling(family):
    original = config(family, action_gaussian_std_fn="safe_exp")
    d = for_space(GAME, original)
    copy, copied_config, dist = pickle.loads(pickle.dumps((d, original, d(tf.ones(15)))))
    assert copied_config == original
    for twin in (copy(tf.ones(15)), for_space(GAME, copied_config)(tf.ones(15)), dist):
        assert twin._dispatcher == d(tf.ones(15))._dispatcher
    if family == "tanh":
        close(copy.entropy(tf.ones(15)), dist.entropy())
