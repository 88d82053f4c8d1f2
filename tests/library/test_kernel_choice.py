"""`set_kernels`, `evaluate_actions`, and what each choice puts into graphs and exports."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from seed_dist._src.backends import compiling, hooks, library
from tests.graphs import op_types
from tests.helpers import (
    NATIVE_MODES,
    box,
    close,
    config,
    every_mode,
    f32,
    for_space,
    native_in_xla,
    using,
    value_and_gradient,
)

pytestmark = pytest.mark.compiles

BOTH = for_space(spaces.Tuple((spaces.Discrete(3), box())))
# As BOTH, with a normal in place of the tanh, which takes longer to trace.
QUICK = for_space(spaces.Tuple((spaces.Discrete(3), box(-np.inf, np.inf))))
NATIVE_OPS = {"SeedDistKernel", "XlaCallModule"}


def step(d, p):
    def total(p):
        p = d.apply_mask(p, np.ones(d.param_size, bool))
        actions, log_prob = d.sample_and_log_prob(p, [1, 2])
        return log_prob + tf.add_n(d.evaluate_actions(p, actions, 2 * p))

    return value_and_gradient(total, p)


def traced_ops(d=QUICK, dtype=tf.float32, jit_compile=False):
    function = tf.function(lambda p: step(d, p), jit_compile=jit_compile, autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([300, d.param_size], dtype)).graph
    return op_types(graph.as_graph_def())


def test_set_kernels_gives_the_choice_before_and_keeps_it_on_a_mistake():
    with using("portable"):
        with pytest.raises(ValueError, match=r"'auto', 'native', 'portable'.*'fast'"):
            seed_dist.set_kernels("fast")
        assert seed_dist.set_kernels("native") == "portable"


@pytest.mark.parametrize("jit_compile", NATIVE_MODES)
def test_what_a_callers_function_holds(jit_compile):
    found = {}
    for name in ("auto", "native", "portable"):
        with using(name):
            found[name] = traced_ops(jit_compile=jit_compile)
    assert not NATIVE_OPS & (found["auto"] | found["portable"])
    assert NATIVE_OPS & found["native"] == {"XlaCallModule" if jit_compile else "SeedDistKernel"}
    assert "Exp" not in found["native"]
    assert ("XlaOptimizationBarrier" in found["auto"]) == jit_compile
    assert "XlaOptimizationBarrier" not in found["portable"]


def test_an_accelerator_gets_the_portable_graph_unless_the_cpu_is_named(monkeypatch, kernel_calls):
    d = for_space(spaces.Tuple((spaces.Discrete(7), box(-np.inf, np.inf))))  # Not yet traced.
    with using("portable"):
        portable = traced_ops(d)
    monkeypatch.setattr(hooks, "has_accelerator", lambda: True)
    with using("native"):
        assert traced_ops(d) - {"NoOp"} == portable - {"NoOp"}
        assert not kernel_calls
        with tf.device("CPU"):
            d.entropy(tf.zeros(9))
    assert kernel_calls == [library.Task.EVALUATE]


def test_what_has_no_native_kernel_takes_stock_ops(native):
    assert not NATIVE_OPS & traced_ops(dtype=tf.float64, jit_compile=True)
    assert not NATIVE_OPS & traced_ops(
        seed_dist.deterministic_tanh_distribution(1), jit_compile=True
    )


@native_in_xla
def test_a_joint_uses_the_kernels_for_the_parts_that_they_cover(native):
    d = for_space(spaces.Tuple((spaces.Discrete(3), box())), config("beta"))
    assert {"XlaCallModule", "Exp"} <= traced_ops(d, jit_compile=True)


@pytest.mark.parametrize("name", ["auto", "native"])
def test_eager_calls_compile_nothing_for_any_batch(name):
    before = compiling._trace.cache_info()
    with using(name):
        for batch in ([], [0], [5], [2, 3]):
            p = tf.zeros([*batch, BOTH.param_size])
            assert step(BOTH, p)[0].shape == BOTH.mode(p).shape[:-1] == batch
    assert compiling._trace.cache_info() == before


@pytest.mark.parametrize(("name", "concrete"), [("auto", True), ("auto", False), ("native", False)])
@pytest.mark.parametrize("jit_compile", [False, True])
def test_saved_models_hold_stock_ops(tmp_path, name, concrete, jit_compile):
    module, p = tf.Module(), tf.zeros([2, BOTH.param_size])
    module.act = tf.function(
        lambda p: BOTH.sample_and_log_prob(p, [1, 2]),
        [tf.TensorSpec(p.shape)],
        jit_compile=jit_compile,
    )
    with using(name):
        expected = BOTH.sample_and_log_prob(p, [1, 2])
        traced = module.act.get_concrete_function()
        tf.saved_model.save(module, tmp_path, traced if concrete else module.act)
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert not [op for op in NATIVE_OPS if op.encode() in saved]
    for actual, wanted in zip(tf.saved_model.load(tmp_path).act(p), expected, strict=True):
        close(actual, wanted)


OWN = seed_dist.ParametricDistribution(1, lambda p: tfp.distributions.Normal(p[..., 0], 1.0))


@pytest.mark.parametrize("d", [OWN, seed_dist.joint_distribution([OWN])], ids=["own", "joint"])
def test_evaluate_actions_of_a_users_distribution(call, d):
    actions = np.ones(d.action_spec.shape, np.float32)
    constant = 0.5 * np.log(2 * np.pi)
    close(
        call(d.evaluate_actions, [0.0], actions, [3.0]), [-0.5 - constant, 0.5 + constant, 1.5, 4.5]
    )


@every_mode
def test_evaluate_actions_without_old_parameters(call):
    scores = call(for_space(spaces.Discrete(4)).evaluate_actions, tf.zeros([2, 4]), [0, 3])
    assert scores._fields == ("log_prob", "entropy", "log_ratio", "kl")
    assert scores[2:] == (None, None)
    close(scores[:2], np.log(4) * f32([[-1, -1], [1, 1]]))


@every_mode
def test_each_quantity_of_evaluate_actions_broadcasts_as_its_method_does(call):
    d = for_space(spaces.Discrete(4))
    scores = call(d.evaluate_actions, tf.zeros([4]), [[0], [1]], tf.zeros([3, 4]))
    assert [x.shape for x in scores] == [[2, 1], [], [2, 3], [3]]
    with pytest.raises(ValueError, match="Drop the last axis"):
        call(d.evaluate_actions, tf.zeros([2, 4]), [[0], [1]])
