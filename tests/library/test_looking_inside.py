"""`head_parameters`, `expectation`, a head's own part, and packing actions."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from scipy import special

import seed_dist
from tests.helpers import box, close, config, f32, for_space, no_native_kernel, value_and_gradient

tfd = tfp.distributions
INF = np.inf
THREE = for_space(spaces.Discrete(3))
OWN = seed_dist.ParametricDistribution(3, tfd.Categorical)


def std(raw):
    return np.logaddexp(0, raw + np.log(np.expm1(0.999))) + 1e-3


def ragged(p):
    logits = np.hstack([special.log_softmax(x, -1) for x in np.split(p, [3, 5], -1)])
    return {"logits": logits, "probs": np.exp(logits)}


def mixed_box(p):
    loc = np.stack([p[:, 0], p[:, 1], 0 * p[:, 0] + 3, p[:, 3]], -1)
    return {"loc": loc, "std": std(p[:, 4:]) * [1, 1, 0, 1]}


def beta_and_normal(p):
    alpha, beta = (1 + np.logaddexp(0, p[:, i : i + 1]) for i in (1, 3))
    return {"alpha": alpha, "beta": beta, "loc": p[:, :1], "std": std(p[:, 2:3])}


def full(p):
    rows = [[std(p[:, 2]), 0 * p[:, 0]], [p[:, 4], std(p[:, 3])]]
    return {"loc": p[:, :2], "scale_tril": np.transpose(rows, (2, 0, 1))}


def mixture(p):
    each = p[:, 2:].reshape(-1, 2, 6)
    return {
        "weights": special.softmax(p[:, :2], -1),
        "loc": each[..., :3],
        "std": std(each[..., 3:]),
    }


@pytest.mark.parametrize(
    ("space", "options", "expected"),
    [
        (spaces.MultiDiscrete([3, 2, 4]), {}, ragged),
        (spaces.MultiBinary([2, 2]), {}, lambda p: {"logits": p, "probs": special.expit(p)}),
        (box([0, -INF, 3, -1], [4, 0, 3, 1]), {}, mixed_box),
        (box([-INF, 0], [INF, 1]), {"family": "beta"}, beta_and_normal),
        (box(shape=(2,)), {"family": "full_tanh"}, full),
        (box(shape=(3,)), {"action_components": 2}, mixture),
        (spaces.OneOf([box(), box()]), {}, lambda p: {"weights": special.softmax(p[:, :2], -1)}),
    ],
    ids=["ragged", "bits", "mixed", "beta", "full", "mixture", "one_of"],
)
def test_head_parameters_and_their_gradients(space, options, expected):
    d = for_space(spaces.Dict(a=spaces.Discrete(2), b=space), config(**options))
    p, direction = np.random.default_rng(0).normal(size=(2, 5, d.param_size))
    x = tf.constant(f32(p)[:, None])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found = d.head_parameters(x)
        squares = {name: tf.square(value) for name, value in found["b",].items()}
    assert list(found) == [("a",), ("b",)]
    assert found["b",].keys() == expected(p[:, 2:]).keys()
    up, down = (expected((p + step * direction)[:, 2:]) for step in (1e-6, -1e-6))
    for name, value in expected(p[:, 2:]).items():
        close(found["b",][name], value[:, None])
        slope = np.sum(up[name] ** 2 - down[name] ** 2) / 2e-6
        close(np.sum(tape.gradient(squares[name], x)[:, 0] * direction), slope)


def test_head_parameters_under_masks(uncompiled):
    found = THREE.head_parameters([[0, -INF, 0], [-INF] * 3, [INF, 0, 1]])[()]
    close(found["probs"], [[0.5, 0, 0.5], [0, 0, 0], [1, 0, 0]])
    close(found["logits"], [[-np.log(2), -INF, -np.log(2)], [-INF] * 3, [0, -INF, -INF]])


def test_head_parameters_of_a_users_distribution():
    def squashed(p):
        return tfd.Independent(seed_dist.TanhTransformedDistribution(tfd.Normal(p, 2.0)), 1)

    parts = [OWN, seed_dist.ParametricDistribution(2, squashed)]
    parts += [seed_dist.ParametricDistribution(1, lambda p: tfd.Beta(p[..., 0], 3.0))]
    parts += [seed_dist.ParametricDistribution(1, lambda p: tfd.Bernoulli(p[..., 0]))]
    parts += [seed_dist.ParametricDistribution(1, tfd.MultivariateNormalDiag)]
    found = seed_dist.joint_distribution(parts).head_parameters([[0, 0, -INF, 4, 5, 6, 0, 7]])
    expected = [
        {"logits": [-np.log(2), -np.log(2), -INF], "probs": [0.5, 0.5, 0]},
        {"loc": [4, 5], "std": [2, 2]},
        {"alpha": [6], "beta": [3]},
        {"logits": [0], "probs": [0.5]},
        {"loc": [7], "std": [1]},
    ]
    for actual, wanted in zip(found.values(), expected, strict=True):
        assert actual.keys() == wanted.keys()
        close(list(actual.values()), np.array(list(wanted.values()))[:, None])
    laplace = seed_dist.ParametricDistribution(1, lambda p: tfd.Laplace(p[..., 0], 1.0))
    with pytest.raises(NotImplementedError, match="create_dist gives a Laplace"):
        laplace.head_parameters([0.0])
    with pytest.raises(NotImplementedError, match="it gives a Laplace"):
        laplace.expectation([0.0], [0.0])


@no_native_kernel
@pytest.mark.parametrize("d", [THREE, OWN], ids=["built_in", "own"])
def test_a_forbidden_choice_adds_nothing_to_an_expectation(call, d):
    x = f32([[[1, -INF, 2]] * 3, [[10, junk, 20] for junk in (-INF, INF, np.nan)]])
    value, gradient = call(lambda x: value_and_gradient(lambda x: d.expectation(x[0], x[1]), x), x)
    close(value, [17.310586] * 3, 1e-6)
    p = special.expit(1)
    close(gradient, [[10 * p * (1 - p) * np.array([-1, 0, 1])] * 3, [[1 - p, 0, p]] * 3])


def test_discrete_sacs_loss_on_a_nested_space(uncompiled):
    space = spaces.Tuple([spaces.MultiDiscrete([3, 2]), *[spaces.Discrete(2)] * 3])
    d, (p, q) = for_space(space), f32(np.random.default_rng(0).normal(size=(2, 4, 11)))
    p[0, 1] = p[1, 3:5] = -INF

    def loss(p):
        logits = tf.concat([head["logits"] for head in d.head_parameters(p).values()], -1)
        return d.expectation(p, 0.2 * logits - q)

    def exact(p):
        with np.errstate(invalid="ignore"):
            each = np.hstack([special.softmax(x, -1) for x in np.split(p, [3, 5, 7, 9], -1)])
        each = np.nan_to_num(each)
        return np.sum(-0.2 * special.entr(each) - each * q, -1)

    value, gradient = value_and_gradient(loss, p)
    close(value, exact(p))
    steps = 1e-6 * np.eye(11)
    close(gradient, np.transpose([exact(p + x) - exact(p - x) for x in steps]) / 2e-6)


@pytest.mark.parametrize(
    "space", [box(), spaces.MultiBinary(2), spaces.OneOf([spaces.Discrete(1)])], ids=str
)
def test_an_expectation_needs_categorical_heads(space):
    with pytest.raises(ValueError, match="categorical heads only"):
        for_space(space).expectation([0.0, 0], [1.0, 2])
    with pytest.raises(ValueError, match=r"values must have shape \[..., 3\]"):
        THREE.expectation([0.0, 0, 0], [1.0])


NESTED = for_space(
    spaces.Dict(
        [
            ("z", spaces.Discrete(3, start=-1)),
            ("a", spaces.Tuple([box(shape=(2, 1), dtype=np.float64), spaces.MultiBinary(2)])),
            ("m", spaces.OneOf([spaces.Discrete(2), box()])),
        ]
    )
)
FLAT = f32([[-1, 0.5, 0.25, 1, 0, 1, 0, 0.75], [1, 0, 0, 0, 1, 0, 1, 0]])


def test_a_heads_own_part():
    found = [head.actions(FLAT) for head in NESTED.heads.values()]
    assert [(x.shape, x.dtype) for x in found] == [
        ([2], tf.int64),
        ([2, 2, 1], tf.float32),
        ([2, 2], tf.int8),
        ([2, 3], tf.float32),
    ]
    close(found[1][0], [[0.5], [0.25]])
    bits = NESTED.heads["a", 1]
    close(bits.parameters(np.arange(15.0)), [7, 8])
    close(THREE.heads[()].actions([2, 1]), [2, 1])
    for method in (bits.parameters, bits.actions):
        with pytest.raises(ValueError, match="must have shape"):
            method(tf.zeros(2))


@no_native_kernel
def test_unpacking_and_packing(call):
    found = call(NESTED.unpack_actions, FLAT)
    expected = {
        "z": np.int64([-1, 1]),
        "a": (np.float64([[[0.5], [0.25]], [[0], [0]]]), np.int8([[1, 0], [0, 1]])),
        "m": (np.int64([1, 0]), (np.int64([0, 1]), f32([[0.75], [0]]))),
    }
    tf.nest.map_structure(
        lambda *x: np.testing.assert_array_equal(*x, strict=True), found, expected
    )

    def pack(unchosen):
        return NESTED.pack_actions({**expected, "m": ([1, 0], ([1, 1], unchosen))})

    np.testing.assert_array_equal(call(pack, f32([[0.75], [np.nan]])), FLAT, strict=True)


@pytest.mark.parametrize("shape", [None, [None, None]], ids=str)
def test_shapes_that_are_unknown_while_tracing(shape, uncompiled):
    d = for_space(spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 2])]))
    mixed = seed_dist.joint_distribution([THREE, OWN])

    def everything(p):
        actions, used = d.sample_autoregressive(lambda at, _: d.heads[at].parameters(p), [1, 2])
        return [
            d.pack_actions(d.unpack_actions(actions)),
            d.expectation(used, p),
            d.head_parameters(p)[1,]["probs"],
            d.log_prob(p, actions, per_head=True)[1,],
            mixed.entropy(p[..., :6], active={(1,): p[..., 0] > 0}),
        ]

    p = f32(np.random.default_rng(0).normal(size=(4, 7)))
    traced = tf.function(everything, [tf.TensorSpec(shape)], autograph=False)
    for actual, expected in zip(traced(p), everything(tf.constant(p)), strict=True):
        close(actual, expected)


def test_packing_in_a_dataset_and_its_gradient():
    data = tf.data.Dataset.from_tensor_slices(FLAT).map(NESTED.unpack_actions).batch(2)
    close(next(iter(data.map(NESTED.pack_actions))), FLAT)
    _, gradient = value_and_gradient(lambda x: NESTED.unpack_actions(x)["a"][0], FLAT[0])
    close(gradient, [0, 1, 1, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 1}, "must be a dict with keys"),
        ({"z": [0, 1]}, "must share a batch shape"),
        ({"z": "up"}, r"\('z',\) must be numeric"),
        ({"z": None}, "must be numeric"),
        ({"a": ([0.0, 0], [0, 0])}, r"\('a', 0\) must have shape \[..., 2, 1\]"),
        ({"m": (0, 1)}, "a value for each branch"),
    ],
    ids=range(6),
)
def test_bad_structures(change, message):
    with pytest.raises(ValueError, match=message):
        NESTED.pack_actions(NESTED.unpack_actions(FLAT[0]) | change)


def test_packing_rounds_nothing():
    assert THREE.pack_actions(2.0).dtype == tf.int64
    with pytest.raises(ValueError, match=r"must fit int64, but got \[1.7\]"):
        THREE.pack_actions(1.7)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must fit int64"):
        tf.function(THREE.pack_actions)(tf.constant(1.7))
