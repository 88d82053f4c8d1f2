"""`parameters_from` and `denormalize`, each the inverse of a method that is tested elsewhere."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from tests.helpers import box, close, config, f32, for_space, given_std
from tests.helpers import value_and_gradient as with_gradient
from tests.library.families import DIRICHLET, FAMILIES, SEED

tfd = tfp.distributions
INF = np.inf
RAGGED = box([0, -INF, 2, -1, 1], [4, INF, 2, 1, INF])
CONFIGS = {
    "beta": config("beta"),
    "full": config("full_tanh", action_gaussian_std_fn="safe_exp"),
    "mixture": config("full_clipped", action_components=2),
    "capped": config(action_gaussian_std_fn="safe_exp", action_max_gaussian_std=1.5),
    "deterministic": seed_dist.continuous_action_config(action_base="deterministic"),
}
EVERY_KIND = for_space(
    {"choices": spaces.MultiDiscrete([3, 9, 2]), "bits": spaces.MultiBinary(2)}
    | dict.fromkeys(CONFIGS, RAGGED)
    | {"shares": box(0, 1, (2, 3))},
    {("shares",): DIRICHLET} | {(name,): value for name, value in CONFIGS.items()},
)


def flat(heads):
    return tf.concat([tf.reshape(x, [-1]) for x in tf.nest.flatten(heads)], 0)


def test_parameters_come_back_with_their_gradients():
    d = EVERY_KIND
    p = f32(np.random.default_rng(0).normal(size=(2, 3, d.param_size)))
    weights = f32(np.random.default_rng(1).normal(size=flat(d.head_parameters(p)).shape))

    def round_trip(p):
        return weights * flat(d.head_parameters(d.parameters_from(d.head_parameters(p))))

    expected = with_gradient(lambda p: weights * flat(d.head_parameters(p)), p)
    for actual, exact in zip(with_gradient(round_trip, p), expected, strict=True):
        close(actual, exact)


def test_mpo_s_two_kls():
    d = for_space(box(shape=(2,)))
    new, old = f32(np.random.default_rng(0).normal(size=(2, 3, 4)))
    q, p = (d.head_parameters(x)[()] for x in (new, old))
    (loc_q, std_q), (loc_p, std_p) = (
        (x[:, :2], np.logaddexp(0, x[:, 2:]) + 1e-3) for x in (new, old)
    )
    of_loc, of_std = (
        d.kl_divergence(old, d.parameters_from({(): p | {name: q[name]}}), per_element=True)[()]
        for name in ("loc", "std")
    )
    close(of_loc, ((loc_q - loc_p) / std_p) ** 2 / 2)
    close(of_std, np.log(std_q / std_p) + (std_p / std_q) ** 2 / 2 - 0.5)


def test_probabilities_masks_limits_and_broadcasting():
    parts = spaces.Discrete(3), spaces.MultiBinary(3), box(shape=(3,))
    d = for_space(parts, config(action_max_gaussian_std=2))
    heads = {
        (0,): {"probs": [0.25, 0, 0.75]},
        (1,): {"probs": [[0, 0.2, 1]] * 2},
        (2,): {"loc": [1, 2, 3], "std": [0, 0.5, INF]},
    }
    p = d.parameters_from(heads)
    close(p[:, :6], [[np.log(0.25), -INF, np.log(0.75), -INF, scipy.special.logit(0.2), INF]] * 2)
    close(d.head_parameters(p)[(2,)]["std"], [[1e-3, 0.5, 2]] * 2, 1e-6)
    close(d.parameters_from(d.head_parameters(p))[:, :6], p[:, :6])


BOX = for_space(box())


@pytest.mark.parametrize(
    ("d", "heads", "error", "message"),
    [
        (BOX, {"loc": [0.0], "std": [1.0]}, ValueError, r"keys \[\(\)\]"),
        (BOX, {(): {"loc": [0.0]}}, ValueError, r"dict of \['loc', 'std'\], but got \['loc'\]"),
        (BOX, {(): {"loc": [0.0], "std": [-1.0]}}, ValueError, "std of the head .* at least 0"),
        (BOX, {(): {"loc": [0.0, 0], "std": [1.0]}}, ValueError, r"loc .* shape \[\.\.\., 1\]"),
        (FAMILIES["one_of"].distribution, {(): {"weights": [1, 0]}}, ValueError, "OneOf"),
        (
            for_space(box(), given_std()),
            {(): {"loc": [0], "std": [1]}},
            NotImplementedError,
            "invert",
        ),
        (
            seed_dist.ParametricDistribution(2, tfd.Categorical),
            {(): {}},
            NotImplementedError,
            "create_dist",
        ),
    ],
)
def test_parameters_from_refuses(d, heads, error, message):
    with pytest.raises(error, match=message):
        d.parameters_from(heads)


def test_features_give_their_actions_back(call):
    either = spaces.OneOf((spaces.Discrete(3, start=2), box(1, 3, (2,))))
    many = spaces.Tuple([box(i, 2 * i + 1) for i in range(4)])
    parts = spaces.MultiDiscrete([3, 9], start=[-1, 5]), spaces.MultiBinary(2), RAGGED, either, many
    d = for_space(spaces.Tuple(parts))
    actions = d.sample(tf.zeros([4, 5, d.param_size]), SEED)
    close(call(d.denormalize, d.normalize(actions)), actions, 1e-6)


def test_soft_features_are_rounded_and_clipped_and_have_gradients():
    d = for_space(spaces.Tuple((spaces.Discrete(3), spaces.MultiBinary(2), RAGGED)))
    actions, gradient = with_gradient(d.denormalize, [0.2, 0.5, 0.3, 0.4, 0.6, 0.5, 7, 9, -3, 8])
    close(actions, [1, 0, 1, 3, 7, 2, -1, 8])
    close(gradient, [0, 0, 0, 0, 0, 2, 1, 0, 0, 1])
    choice = for_space(spaces.Discrete(2, start=5)).denormalize([[0, 1]])
    assert (choice.numpy().tolist(), choice.dtype) == ([6], tf.int64)
    with pytest.raises(ValueError, match=r"features must have shape \[\.\.\., 10\]"):
        d.denormalize(tf.zeros(8))


def test_a_graph_that_knows_not_even_the_rank():
    d, free = for_space(spaces.Discrete(2)), for_space(box(-2, 2, (1,)))

    def terms(p):
        stored = free.log_prob(-p, [0.5], per_element=True)
        return (
            d.sample_distinct(p, 2, SEED),
            free.sample_uniform(tf.shape(p)[:-1], SEED),
            free.evaluate_actions(p, [0.5], old_log_prob=stored, per_element=True).log_ratio,
            free.parameters_from(free.head_parameters(p)),
        )

    p = tf.constant([[[1.0, 2], [0, -1]]])
    found = tf.function(terms, [tf.TensorSpec(None)], autograph=False)(p)
    tf.nest.map_structure(close, found, terms(p))


def test_a_user_s_features():
    own = seed_dist.ParametricDistribution(3, tfd.Categorical)
    d = seed_dist.joint_distribution([own, for_space(box(0, 4)), for_space(spaces.Discrete(2))])
    close(d.denormalize(d.normalize([[2.0, 3, 1]])), [[2, 3, 1]])
    assert own.denormalize([[1.9]]).numpy().tolist() == [2]
