"""SEED RL's recorded values, and the ways in which its learners call the module."""

import inspect
import json
import logging
import pathlib
import warnings

import gym
import gymnasium
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

import seed_dist
from seed_dist import parametric_distribution as pd
from seed_dist._src.backends import choice, compiling
from tests.helpers import (
    close,
    every_mode,
    f32,
    finite,
    no_native_kernel,
    untraced,
    using,
    value_and_gradient,
)

tfd = tfp.distributions
VALUES = json.loads(pathlib.Path(__file__).with_name("seed_rl_values.json").read_text())


def user_normal(size=2):
    return pd.ParametricDistribution(
        2 * size,
        lambda p: tfd.MultivariateNormalDiag(p[..., :size], tf.nn.softplus(p[..., size:])),
    )


BUILDERS = {
    "categorical": lambda: pd.categorical_distribution(3, tf.int32),
    "multi": lambda: pd.multi_categorical_distribution(2, 3, "int64"),
    "tanh": lambda: pd.normal_tanh_distribution(2),
    "clipped": lambda: pd.normal_clipped_distribution(2),
    "deterministic": lambda: pd.deterministic_tanh_distribution(2),
    "joint": lambda: pd.joint_distribution([BUILDERS["categorical"](), BUILDERS["tanh"]()]),
    "user": user_normal,
    "mixed": lambda: pd.joint_distribution([BUILDERS["categorical"](), user_normal()]),
}
DISCRETE = {"categorical", "multi", "joint", "mixed"}
# For tests that compile a lot. The joints hold a categorical, a tanh and a user's head.
ONE_OF_EACH_KIND = pytest.mark.parametrize("name", ["multi", "deterministic", "joint", "mixed"])


@pytest.fixture(params=BUILDERS)
def name(request):
    return request.param


def parameters(d, *batch, seed=0):
    return f32(np.random.default_rng(seed).normal(size=(*batch, d.param_size)))


@pytest.mark.parametrize(
    ("library", "call"),
    [(gym, "eager"), (gymnasium, "eager"), (gymnasium, "plain")],
    ids=["gym", "eager", "plain"],
    indirect=["call"],
)
@pytest.mark.parametrize("case", VALUES["cases"], ids=lambda c: f"{c['space']}{c['config']}")
def test_recorded_values(case, library, call):
    config = None if case["config"] is None else pd.continuous_action_config(**case["config"])
    space = eval(case["space"], dict(vars(library.spaces)))
    d = pd.get_parametric_distribution_for_action_space(space, config)
    assert (d.param_size, d.reparametrizable) == (case["param_size"], case["reparametrizable"])

    def compute(p, q, actions):
        log_prob, gradient = value_and_gradient(lambda p: d.log_prob(p, actions), p)
        return {
            "log_prob": log_prob,
            "log_prob_gradient": gradient,
            "kl": d.kl_divergence(p, q),
            "entropy": d.entropy(p),
        }

    results = call(compute, case["parameters"], case["other_parameters"], case["actions"])
    for key in results.keys() & case.keys():
        np.testing.assert_allclose(results[key], case[key], rtol=1e-3, atol=1e-3)


@no_native_kernel
def test_recorded_functions(call):
    expected = dict(VALUES["functions"])
    x = expected.pop("x")
    gradient = call(lambda x: value_and_gradient(pd.safe_exp, x)[1], x)
    np.testing.assert_allclose(gradient, expected.pop("safe_exp_gradient"), rtol=1e-5)
    for text, values in expected.items():
        np.testing.assert_allclose(call(eval(text, dict(vars(pd))), x), values, rtol=1e-5)


def test_argument_names():
    expected = {
        "ParametricDistribution": "param_size create_dist",
        "categorical_distribution": "n_actions dtype",
        "multi_categorical_distribution": "n_dimensions n_actions_per_dim dtype",
        "normal_tanh_distribution": "num_actions gaussian_std_fn",
        "normal_clipped_distribution": "num_actions gaussian_std_fn",
        "deterministic_tanh_distribution": "num_actions",
        "joint_distribution": "parametric_distributions dtype_override",
        "safe_exp": "x",
        "softplus_default_std_fn": "scale",
        "safe_exp_std_fn": "std_for_zero_param min_std",
        "softplus_std_fn": "std_for_zero_param min_std",
        "ContinuousDistributionConfig": "gaussian_std_fn postprocessor base components "
        "max_gaussian_std",
        "continuous_action_config": "action_min_gaussian_std action_gaussian_std_fn "
        "action_std_for_zero_param action_postprocessor action_base action_components "
        "action_max_gaussian_std",
        "get_parametric_distribution_for_action_space": "action_space continuous_config",
    }
    for key, arguments in expected.items():
        assert list(inspect.signature(getattr(pd, key)).parameters) == arguments.split()
    assert all(getattr(seed_dist, key) is getattr(pd, key) for key in pd.__all__)


@pytest.mark.parametrize("batch", [(), (5,), (4, 5)])
def test_batch_shapes_with_numpy_parameters(name, batch, uncompiled):
    d = BUILDERS[name]()
    p = parameters(d, *batch)
    actions = d.sample(p)
    assert (actions.shape, actions.dtype) == ([*batch, *d.action_spec.shape], d.action_spec.dtype)
    for result in (d.log_prob(p, actions), d.entropy(p), d.kl_divergence(p, p)):
        assert result.shape == batch
        assert finite(result)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("name", "jit_compile"),
    [("multi", True), ("deterministic", False), ("joint", False), ("mixed", True)],
)
def test_unknown_batch_shape(name, jit_compile):
    d = BUILDERS[name]()

    def step(p):
        assert d.reparametrizable is (name not in DISCRETE)
        actions = d.sample(p, [1, 2])
        results = value_and_gradient(lambda x: d.log_prob(x, actions) + d.entropy(x), p)
        assert results[0].shape.rank == 2
        return *results, d.kl_divergence(p, p[0, 0])

    spec = tf.TensorSpec([None, None, d.param_size])
    traced = tf.function(step, input_signature=[spec], jit_compile=jit_compile)
    for batch in ((2, 3), (1, 4)):
        p = tf.constant(parameters(d, *batch))
        results = traced(p)
        assert [x.shape[:2] for x in results] == [batch] * 3
        if name != "mixed":  # TFP's own noise differs under XLA.
            with choice.uncompiled():
                plain = step(p)
            for actual, expected in zip(results, plain, strict=True):
                close(actual, expected)


@pytest.mark.compiles
def test_unknown_rank():
    d = BUILDERS["joint"]()
    traced = tf.function(lambda p: d.log_prob(p, d.mode(p)), input_signature=[tf.TensorSpec(None)])
    p = parameters(d, 2, 3)
    close(traced(p), d.log_prob(p, d.mode(p)))


@untraced
def test_one_row_against_a_batch_of_float_actions(name, call):
    d = BUILDERS[name]()
    p = parameters(d)
    with choice.uncompiled():
        actions = d(p).sample(5)
        expected = [d.log_prob(p, action) for action in actions]
    close(call(d.log_prob, p, tf.cast(actions, tf.float32)), expected)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("name", "call"),
    [
        *((name, "eager") for name in ("multi", "joint", "mixed")),
        *(("joint", mode) for mode in ("graph", "xla", "native graph", "native xla")),
        ("deterministic", "graph"),
        ("mixed", "graph"),
    ],
    indirect=["call"],
)
def test_policy_gradient_learner_uses_the_object(name, call):
    d, twin = BUILDERS[name](), BUILDERS[name]()

    def step(p):
        dist = d(p)
        actions = dist.sample(seed=None)
        kls = dist.kl_divergence(twin(0 * p)), tfd.kl_divergence(dist, twin(p))
        return actions, dist.log_prob(actions), dist.entropy(), *kls

    p = parameters(d, 4, 5)
    actions, *objects, own_kl = call(step, p)
    with choice.uncompiled():
        close(objects, [d.log_prob(p, actions), d.entropy(p), d.kl_divergence(p, 0 * p)])
    close(own_kl, np.zeros((4, 5)), 1e-6 if name == "mixed" else 0)


def test_mean_is_an_action_or_raises(name):
    d = BUILDERS[name]()
    dist = d(3 * parameters(d, 5))
    if name in DISCRETE:
        with pytest.raises(NotImplementedError):
            dist.mean()
    else:
        assert dist.mean().dtype == dist.sample().dtype
        close(dist.mean(), dist.mode())


def test_autograph_converts_a_create_dist_only_if_the_callers_function_asks():
    def create_dist(p):
        if tf.reduce_sum(p) > 0:
            p = 2 * p
        return tfd.Normal(p[..., 0], 1.0)

    d = pd.joint_distribution([pd.ParametricDistribution(1, create_dist)])
    close([tf.function(d.mode)(tf.constant([x])) for x in (-1.0, 1.0)], [[-1], [2]])
    with pytest.raises(TypeError, match="symbolic"):
        tf.function(d.mode, autograph=False)(tf.ones(1))


def test_a_users_scale_is_kept():
    d = pd.ParametricDistribution(2, lambda p: tfd.Normal(p[..., 0], tf.exp(p[..., 1])))
    close(d.create_dist(tf.constant([0.0, 1.0])).scale, np.e)
    assert not hasattr(BUILDERS["tanh"]().create_dist(tf.zeros(4)), "scale")


@ONE_OF_EACH_KIND
@pytest.mark.compiles
def test_agents_go_through_saved_model(name, tmp_path):
    class Agent(tf.Module):
        def __init__(self):
            self.distribution = BUILDERS[name]()
            self.weights = tf.Variable(parameters(self.distribution, 3))

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def act(self, x):
            p, d = x @ self.weights, self.distribution
            return d.sample(p), d(p).log_prob(d.mode(p)) + d.entropy(p)

    agent, x = Agent(), tf.ones([2, 3])
    tf.saved_model.save(agent, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    actual = value_and_gradient(lambda x: loaded.act(x)[1], x)
    with choice.uncompiled():
        expected = value_and_gradient(lambda x: agent.act.python_function(x)[1], x)
    close(actual[0], expected[0])
    close(actual[1], expected[1])


@pytest.fixture
def no_warnings(caplog):
    with warnings.catch_warnings(), caplog.at_level(logging.WARNING):
        warnings.simplefilter("error", UserWarning)
        yield
    assert not caplog.get_records("call")


def tfp_objects():
    loc = tf.reshape(tf.range(12.0), [4, 3]) / 12
    made = {key: build() for key, build in BUILDERS.items() if key != "user"}
    return {
        **{key: lambda d=d: d(parameters(d, 4, 3)) for key, d in made.items()},
        "tanh_normal": lambda: pd.TanhTransformedDistribution(tfd.Normal(loc, 1.0), 0.9),
        "tanh_laplace": lambda: pd.TanhTransformedDistribution(tfd.Laplace(loc, 1.0)),
        "clipped_normal": lambda: pd.CLIPPED_IDENTITY(tfd.Normal(loc, 1.0)),
    }


@pytest.mark.parametrize("key", tfp_objects())
def test_real_tfp_distributions(key, no_warnings, uncompiled):
    dist = tfp_objects()[key]()
    x, log_prob = dist.experimental_sample_and_log_prob(2, seed=[1, 2])
    assert x.shape == [2, 4, 3, *dist.event_shape]
    close(log_prob, dist.log_prob(tf.identity(x)))
    close(dist.prob(x), np.exp(log_prob))
    close(dist[1:, 0].log_prob(x[:, 1:, 0]), log_prob[:, 1:, 0])
    close(dist.copy().log_prob(x), log_prob)
    close(tf.function(lambda d: d).get_concrete_function(dist)(dist).log_prob(x), log_prob)
    independent = tfd.Independent(dist, 1)
    close(independent.log_prob(x), np.sum(log_prob, -1))
    assert independent.entropy().shape == [4]
    close(tfd.kl_divergence(independent, independent), np.zeros(4))
    blockwise = tfd.Blockwise([dist, dist.copy()], dtype_override=tf.float32)
    assert finite(blockwise.log_prob(blockwise.sample(2, seed=1)))
    close(tfd.kl_divergence(blockwise, blockwise), np.zeros((4, 3)))


@pytest.mark.parametrize("key", ["joint", "mixed"])
def test_joints_are_blockwise(key, uncompiled):
    d = BUILDERS[key]()
    p, q = parameters(d, 2), parameters(d, 2, seed=1)
    dist = d(p)
    assert isinstance(dist, tfd.Blockwise)
    close(sum(part.entropy() for part in dist.distributions), dist.entropy())
    stock = tfd.Blockwise(d(q).distributions, tf.float32)
    close(tfd.kl_divergence(dist, stock), d.kl_divergence(p, q))
    actions = f32([[1.7, 0, 0], [1, 0, 0]])
    assert np.isneginf(d.log_prob(p, actions)).tolist() == [True, False]
    # Both policies forbid 1.7, so that element adds 0 and the other part remains.
    rest = d.heads[(1,)].distribution.log_ratio(p[:, 3:], q[:, 3:], actions[:, 1:])
    close(
        d.log_ratio(p, q, actions), [rest[0], (d.log_prob(p, actions) - d.log_prob(q, actions))[1]]
    )
    assert pd.joint_distribution([d], tf.float64).sample(p).dtype == tf.float64


def test_tanh_over_another_base_matches_scipy():
    base, t = scipy.stats.logistic(0.5, 2), 0.9
    dist = pd.TanhTransformedDistribution(tfd.Logistic(0.5, 2.0), t)
    inside = base.logpdf(np.arctanh(0.3)) - np.log(1 - 0.3**2)
    tails = np.array([base.logcdf(-np.arctanh(t)), base.logsf(np.arctanh(t))]) - np.log(1 - t)
    log_prob, gradient = value_and_gradient(dist.log_prob, f32([0.3, -1, 0.95]))
    close(log_prob, [inside, *tails])
    assert np.flatnonzero(gradient).tolist() == [0]
    close([dist.mode(), dist.mean()], [np.tanh(0.5)] * 2)
    many = pd.TanhTransformedDistribution(tfd.Logistic(tf.fill([100_000], 0.5), 2.0))
    exact = base.entropy() + base.expect(lambda x: 2 * (np.log(2) - np.logaddexp(x, -x)))
    close(np.mean(many.entropy(seed=[1, 2])), exact, 0.03)


def test_tanh_of_a_normal_is_thresholded_and_exact():
    dist = pd.TanhTransformedDistribution(tfd.Normal([0.0, 10.0], 1.0))
    close(dist.log_prob(1.0), [-2.627079, 6.907755])
    close(dist.experimental_sample_and_log_prob(seed=[1, 2])[1][1], 6.907755)
    close(dist.entropy()[0], 0.669804)
    close(tfd.kl_divergence(dist, dist[::-1]), [50, 50])


def test_clipped_identity_depends_on_values_only():
    bijector = pd.ClippedIdentity()
    clipped = bijector.forward(tf.constant([-3.0, 0.5, 2.0]))
    close(clipped, [-1, 0.5, 1])
    close(bijector.inverse(clipped), [-1, 0.5, 1])
    close(bijector.forward_log_det_jacobian(3.0, 0), 0)
    dist = pd.CLIPPED_IDENTITY(tfd.Normal(9.0, 1.0))
    close(dist.log_prob(dist.sample()), scipy.stats.norm.logpdf(1, 9))


@no_native_kernel
def test_deterministic_tanh(call):
    d, p = pd.deterministic_tanh_distribution(2), f32([[0.3, -1], [30, 5]])
    actions, gradient = call(lambda p: value_and_gradient(d.sample, p), p)
    close(actions, np.tanh(p))
    close(gradient, 1 - np.tanh(p) ** 2)
    close(call(d.log_prob, p, actions), [0, 0], 0)
    close(call(d.log_prob, p, actions - 1e-5), [-np.inf] * 2)
    close(call(d.entropy, p), -2 * np.log(np.cosh(np.float64(p))).sum(-1))
    close(call(d.kl_divergence, p, p[0]), [0, np.inf])
    close(call(d.log_ratio, p, p[::-1], actions[0]), [np.inf, -np.inf])


def test_default_stds_and_later_changes_of_a_config():
    space, config = gymnasium.spaces.Box(-np.inf, np.inf, (1,)), pd.continuous_action_config()
    assert config.min_gaussian_std == 1e-3
    built = [pd.get_parametric_distribution_for_action_space(space, c) for c in (None, config)]
    config.gaussian_std_fn = pd.softplus_std_fn(5, 0)
    close([d.entropy(tf.zeros(2)) for d in built], scipy.stats.norm.entropy(0, [0.694147, 1]))
    close(built[0](tf.zeros(2)).kl_divergence(built[1](tf.zeros(2))), 0.105992)


@pytest.mark.compiles
def test_user_code_that_xla_cannot_compile():
    def in_python(x):
        return tf.ensure_shape(tf.py_function(tf.exp, [x], x.dtype), x.shape)

    class Own(pd.ParametricDistribution):
        def __init__(self):
            super().__init__(2, lambda p: tfd.Normal(p[..., 0], in_python(p[..., 1])))

    d = pd.joint_distribution([pd.normal_clipped_distribution(1, in_python), Own()])
    p, actions = f32([[0.1, -1, 0.2, 1]]), f32([[0.5, 0.5]])
    expected = scipy.stats.norm.logpdf(0.5, [0.1, 0.2], np.exp([-1, 1])).sum(keepdims=True)
    for wrap in (lambda fn: fn, tf.function):
        log_prob, gradient = wrap(
            lambda p: value_and_gradient(lambda p: d.log_prob(p, actions), p)
        )(p)
        close(log_prob, expected)
        close(gradient[0, 1], (0.4 * np.e) ** 2 - 1)
        assert wrap(d.sample)(p).shape == [1, 2]


@pytest.mark.compiles
@using("portable")
def test_calls_are_compiled_and_trace_once_for_each_shape():
    before = compiling._trace.cache_info().misses
    for rows in (3, 4, 3, 4):
        d, p = pd.categorical_distribution(2, np.int16), tf.zeros([rows, 2])
        for seed in (None, rows):
            d.sample(p, seed), d(p).sample(seed=seed)
        graph = tf.function(d.sample).get_concrete_function(p).graph.as_graph_def()
        tf.function(d.sample, jit_compile=True)(p)
    assert compiling._trace.cache_info().misses - before == 2
    assert [f.attr["_XlaMustCompile"].b for f in graph.library.function] == [True]


def test_variables_get_gradients_through_the_object():
    logits = tf.Variable([0.0, 0.0, 0.0])
    dist = BUILDERS["categorical"]()(logits)
    with tf.GradientTape() as tape:
        log_prob = dist.log_prob(0)
    close(tape.gradient(log_prob, logits), [2 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pd.continuous_action_config(action_postprocessor="Sigmoid"), "Sigmoid"),
        (lambda: pd.continuous_action_config(action_gaussian_std_fn="relu"), "relu"),
        (
            lambda: pd.continuous_action_config(
                action_base="beta", action_postprocessor="Censored"
            ),
            "full_covariance",
        ),
        (lambda: pd.ContinuousDistributionConfig(postprocessor="Sigmoid"), "Sigmoid"),
        (lambda: pd.softplus_std_fn(0.1, 0.1), "above min_std"),
        (lambda: pd.safe_exp_std_fn(1, -0.1), "-0.1"),
        (lambda: pd.TanhTransformedDistribution(tfd.Normal(0.0, 1.0), 1.0), "threshold"),
        (lambda: pd.categorical_distribution(0, tf.int32), "positive"),
        (lambda: pd.categorical_distribution(300, tf.uint8), "uint8"),
        (lambda: pd.joint_distribution([]), "one or more"),
        (lambda: pd.check_multi_discrete_space(gym.spaces.MultiDiscrete([2, 3])), "same size"),
        (lambda: pd.check_box_space(gym.spaces.Box(-2, 2, (1,))), "bounds"),
        (lambda: pd.check_box_space(gym.spaces.Box(-1, 1, (2, 2))), "one axis"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.compiles
def test_a_callers_xla_function_is_not_compiled_again_for_new_values():
    d = BUILDERS["joint"]()

    @tf.function(jit_compile=True)
    def step(p):
        return value_and_gradient(lambda x: d.log_ratio(x, 2 * x, d.mode(x)) + d.entropy(x), p)

    # XLA bakes in an input that it takes for a constant, and then its program has no parameter.
    program = step.experimental_get_compiler_ir(tf.constant(parameters(d, 4)))("hlo")
    assert "f32[4,7]{1,0} parameter(0)" in program[program.index("ENTRY") :]


@every_mode
def test_second_derivative_of_kl_is_the_fisher_matrix(call):
    d, logits = BUILDERS["categorical"](), f32([0.3, -np.inf, -1])

    def first_row(p):
        def slope(q):
            return value_and_gradient(lambda q: d.kl_divergence(logits, q), q)[1][0]

        return value_and_gradient(slope, p)[1]

    probs = scipy.special.softmax(logits)
    close(call(first_row, logits), (np.diag(probs) - np.outer(probs, probs))[0])
