"""The graph that a GPU or TPU gets: what its program holds, and what it computes on a CPU.

`make accelerators` gives the same programs to those compilers.
"""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special

import seed_dist
from benchmarks.accelerators import cases, programs, write
from seed_dist._src.backends import choice, hooks
from seed_dist._src.backends.target import Target
from seed_dist._src.numerics import noise
from tests.helpers import box, close, config, f32, for_space, using, value_and_gradient
from tests.library.families import DIRICHLET, other_terms

pytestmark = pytest.mark.compiles

ROWS = 37  # No width here has it as a factor.
HEADS = {
    "discrete": for_space(spaces.Discrete(18)),
    "wide": for_space(spaces.Discrete(4672)),
    "multi": for_space(spaces.MultiDiscrete([11] * 8)),
    "joint": for_space(spaces.Tuple((spaces.Discrete(18), box(shape=(17,))))),
    "bits": for_space(spaces.MultiBinary(17)),
    "tanh": for_space(box(shape=(17,))),
    "one_bound": for_space(box(0, np.inf, (17,))),
    **{name: for_space(box(shape=(17,)), config(name)) for name in ("truncated", "beta")},
    "dirichlet": for_space(box(0, 1, (17,)), DIRICHLET),
}
FULL = seed_dist.full_covariance_normal_distribution(3)


@pytest.fixture(autouse=True)
def portable():
    with using("portable"):
        yield


def parameters(d, seed):
    return f32(np.random.default_rng(seed).normal(size=(ROWS, d.param_size)))


def program(function, *arrays):
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return compiled.experimental_get_compiler_ir(*map(tf.constant, arrays))(stage="hlo")


def learner(d, new, old, actions):
    return value_and_gradient(lambda p: tf.stack(d.evaluate_actions(p, actions, old)), new)


@pytest.fixture(params=HEADS, scope="module")  # Keeps together the tests that share a trace.
def name(request):
    return request.param


@functools.cache
def traced_learner(name):
    return tf.function(functools.partial(learner, HEADS[name]), jit_compile=True, autograph=False)


def learner_inputs(d):
    new = parameters(d, 0)
    old = new + f32(np.logspace(-4, 0, ROWS))[:, None] * parameters(d, 1)
    with choice.uncompiled():
        actions = d.sample(old, [1, 2])
    narrow = tf.cast(actions, tf.int32 if actions.dtype.is_integer else tf.float32)
    return tf.constant(new), tf.constant(old), narrow


@pytest.mark.slow
@pytest.mark.xdist_group("accelerators")
def test_a_step_has_no_gather_scan_or_64_bit_array_and_keeps_the_batch_axis(name):
    d = HEADS[name]
    text = traced_learner(name).experimental_get_compiler_ir(*learner_inputs(d))(stage="hlo")
    text += program(lambda p: d.sample_and_log_prob(p, [1, 2]), parameters(d, 0))
    assert not re.findall(r" (gather|scatter|reduce-window|while|dot|rng-bit-generator)\(", text)
    assert ("opt-barrier(" in text) == (name == "multi")
    # Only the actions, in the space's own dtype, and their shapes.
    assert set(re.findall(rf"[su]64\[{ROWS}\b\S* ([\w-]+)\(", text)) <= {"convert", "reshape"}
    sizes = {int(n) for shape in re.findall(r"\w\[([\d,]+)\]", text) for n in shape.split(",")}
    assert {size for size in sizes if size % ROWS == 0 and size} == {ROWS}


@pytest.mark.parametrize("name", ["discrete", "wide", "multi", "joint", "tanh"], indirect=True)
@pytest.mark.slow
@pytest.mark.xdist_group("accelerators")
def test_a_step_agrees_with_plain_ops_in_float64(name):
    """At the sizes that change a formula's form. The conformance tests run the other families."""
    new, old, actions = learner_inputs(HEADS[name])
    with choice.uncompiled():
        expected = learner(HEADS[name], np.float64(new), np.float64(old), actions)
    results = traced_learner(name)(new, old, actions)
    for actual, wanted in zip(results, expected, strict=True):
        close(actual, wanted)


@pytest.mark.slow
def test_the_other_terms_have_static_shapes_and_agree_with_plain_ops():
    p = tf.constant(f32(np.random.default_rng(0).normal(size=(ROWS, 8))))
    compiled = tf.function(other_terms, jit_compile=True, autograph=False)
    text = compiled.experimental_get_compiler_ir(p)(stage="hlo")
    assert not re.findall(r"<=\d|f64| (?:scatter|while|rng-bit-generator)\(", text)
    with choice.uncompiled():
        expected = other_terms(p)
    tf.nest.map_structure(close, compiled(p), expected)


@pytest.mark.parametrize("count", [2, 11, 33, 4672, 20_011])
def test_a_seed_gives_the_same_choices_under_every_choice_of_kernels(count):
    d = for_space(spaces.MultiDiscrete([count] * 2))
    logits = parameters(d, 0)
    logits[parameters(d, 1) > 0] = -np.inf
    logits[0] = -np.inf
    found = {}
    for name in ("native", "auto", "portable"):
        with using(name):
            sample = tf.function(lambda p: d.sample(p, [5, 6]), jit_compile=name != "native")
            found[name] = sample(logits).numpy().tolist()
    assert found["portable"] == found["auto"] == found["native"]
    assert found["portable"][0] == [0, 0]


@pytest.mark.parametrize("key", [np.int32([3, -4]), np.int64([-(2**40), 2**62 + 1])], ids=str)
def test_philox_in_32_bits_is_tensorflows(key):
    signature = [tf.TensorSpec([2], key.dtype), tf.TensorSpec([None, 1])]
    target = Target(under_xla=True, on_cpu=False)
    draw = tf.function(lambda *x: noise.uniform_rows(*x, 7, target), signature, jit_compile=True)
    like = tf.zeros([ROWS, 1])
    np.testing.assert_array_equal(draw(key, like), noise.uniform_rows(key, like, 7, Target()))


@pytest.mark.parametrize("start", [-(2**31), -(2**30) + 1, 0, 2**30 - 1, 2**31 - 2, 2**40])
def test_choices_near_the_limits_of_int32(start, uncompiled):
    d, logits = for_space(spaces.Discrete(3, start=start)), f32([0, 1, 2])
    assert d.mode(logits) == start + 2
    actions = start + np.int64([-1, 0, 1, 2, 3, 2**32, -(2**32)])
    expected = np.array([-np.inf, *special.log_softmax(logits), *[-np.inf] * 3])
    for dtype in (np.int64, np.float64, np.int32):
        fits = actions.astype(dtype) == actions
        close(d.log_prob(logits, actions[fits].astype(dtype)), expected[fits])


@pytest.mark.slow
def test_heads_controls_and_mixtures_have_no_scatter_loop_or_64_bit_float():
    space = spaces.Tuple([spaces.MultiDiscrete([3, 3]), spaces.MultiBinary(2), box(shape=(2,))])
    d = for_space(space, config("clipped", action_components=3))

    def step(p, on, setting):
        p = d.epsilon_greedy(d.top_p(d.top_k(d.temper(p, setting), 4 * setting), setting), setting)
        p = d.apply_mask(p, (None, tf.cast(on[:2], tf.int32), None))
        actions, _ = d.sample_autoregressive(lambda at, _: d.heads[at].parameters(p), [1, 2])
        scores = d.evaluate_actions(
            p, d.pack_actions(d.unpack_actions(actions)), 2 * p, active={(2,): on}
        )
        results = scores, d.relaxed_sample(p, setting, [3, 4]), d.head_parameters(p)
        return tf.add_n(list(map(tf.reduce_sum, tf.nest.flatten(results))))

    text = program(
        lambda p, *rest: value_and_gradient(lambda p: step(p, *rest), p),
        parameters(d, 0),
        np.arange(ROWS) % 2 == 0,
        0.5,
    )
    assert re.findall(r" (sort|topk)\(", text)
    assert not re.findall(r" (scatter|while|dot|rng-bit-generator)\(|f64\[", text)
    assert text.count(" gather(") == 1  # That of `normalize`, whose indices are constants.


def test_two_orders_of_a_full_covariance_have_no_matrix_product():
    """A TPU would round its operands to bfloat16, and a GPU to TF32."""

    def steps(new, old):
        actions = FULL.sample(new, [1, 2])
        return value_and_gradient(lambda p: learner(FULL, p, p + old, actions)[1], new)

    text = program(steps, parameters(FULL, 0), parameters(FULL, 1))
    assert "triangular-solve(" in text
    assert not re.findall(r" (dot|convolution)\(", text)


def test_the_gradient_of_a_full_covariance_kl_without_them():
    x, direction = (np.float64([parameters(FULL, i), parameters(FULL, i + 1)]) for i in (0, 2))

    def kl(x):
        return FULL.kl_divergence(x[0], x[1])

    with choice.uncompiled():
        slopes = np.sum(value_and_gradient(kl, x)[1] * direction, (0, 2))
        close(slopes, (kl(x + 1e-6 * direction) - kl(x - 1e-6 * direction)) / 2e-6, 1e-6)


@pytest.mark.skipif(hooks.TENSORFLOW < (2, 19), reason="It writes no StableHLO.")
def test_a_program_of_the_benchmark_is_given_the_arguments_that_it_takes():
    wanted = "Discrete(18)", "actor", "floor"  # Its mask is empty.
    found = write.program_for(next(case for case in cases.cases(False) if case[:3] == wanted))
    signature = re.search(r"@main\((.*?)\) ->", found.text)[1]
    assert re.findall(r"tensor<(.*?)>", signature) == ["64x18xf32", "2xi32"]
    assert [x.shape for x in found.arguments()] == [(64, 18), (2,)]


@pytest.mark.skipif(hooks.TENSORFLOW < (2, 19), reason="It writes no StableHLO.")
def test_the_benchmark_stores_a_program_with_the_results_of_its_inputs(tmp_path):
    wanted = "masked Discrete(4672)", "actor", "seed_dist"
    write.program_for(next(case for case in cases.cases(False) if case[:3] == wanted)).save(
        tmp_path
    )
    (stored,) = map(programs.Program.load, tmp_path.iterdir())
    assert "func.func @main" in stored.text
    (logits, mask, _), (actions, log_prob) = stored.inputs(), stored.results
    log_probs = special.log_softmax(np.where(mask, logits, -np.inf), -1)
    close(log_prob, log_probs[np.arange(64), actions])
