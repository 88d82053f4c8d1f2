"""Under default settings, a caller's plain graph holds stock ops and runs the native kernels."""

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from seed_dist._src.backends import hooks, library, native
from seed_dist._src.backends.library import Task
from tests import graphs
from tests.helpers import box, close, config, f32, for_space, value_and_gradient
from tests.library.test_loops import (
    MIXED,
    exact_mixed_gradient,
    exact_mixed_loss,
    mixed_inputs,
    mixed_loss,
)

pytestmark = pytest.mark.compiles

FORWARD_AND_BACK = {Task.EVALUATE, Task.PARAMETERS_GRADIENT}
THREE = for_space(spaces.Discrete(3))
function = tf.function(autograph=False)


def in_a_loop(p, q, actions):
    def body(i, total):
        return i + 1, total + mixed_loss(p, q, actions) / 2

    return tf.while_loop(lambda i, _: i < 2, body, (0, 0 * p[:, 0]))[1]


def in_a_conditional(p, q, actions):
    return tf.cond(p[0, 0] < 99, lambda: mixed_loss(p, q, actions), lambda: p[:, 0])


def in_a_function(p, q, actions):
    return function(mixed_loss)(p, q, actions)


def by_a_tape_inside(loss):
    return function(lambda p, *rest: value_and_gradient(lambda p: loss(p, *rest), p))


def by_a_tape_around(loss):
    return lambda p, *rest: value_and_gradient(lambda p: function(loss)(p, *rest), p)


def by_tf_gradients(loss):
    return function(lambda p, *rest: (value := loss(p, *rest), tf.gradients(value, p)[0]))


@pytest.mark.parametrize("differentiated", [by_a_tape_inside, by_a_tape_around, by_tf_gradients])
@pytest.mark.parametrize("loss", [mixed_loss, in_a_loop, in_a_conditional, in_a_function])
def test_a_loss_and_its_gradient_run_on_the_kernels(loss, differentiated):
    given = mixed_inputs(5)
    with graphs.watching() as ran:
        value, gradient = differentiated(loss)(*map(tf.constant, given))
    close(value, exact_mixed_loss(*given))
    close(gradient, exact_mixed_gradient(*given))
    assert set(ran.tasks) >= FORWARD_AND_BACK
    assert not ran.marked_calls


def test_one_graph_takes_any_batch_and_holds_only_stock_ops():
    specs = [tf.TensorSpec([None, width]) for width in (10, 10, 4)]
    step = by_a_tape_inside(mixed_loss).get_concrete_function(*specs)
    with graphs.watching() as ran:
        for rows in (1, 19, 0):
            given = mixed_inputs(rows)
            close(step(*map(tf.constant, given))[1], exact_mixed_gradient(*given))
    assert set(ran.tasks) >= FORWARD_AND_BACK
    assert not graphs.needs_a_compiler_or_this_package(step.graph.as_graph_def())


def test_on_replicas():
    strategy, given = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), mixed_inputs(3)
    step = function(lambda *x: strategy.run(by_a_tape_inside(mixed_loss), x))
    with graphs.watching() as ran:
        _, gradients = step(*map(tf.constant, given))
    close(strategy.experimental_local_results(gradients), [exact_mixed_gradient(*given)] * 2)
    assert len({node.device for node in ran.nodes if node.op == "SeedDistKernel"}) == 2
    assert not ran.marked_calls


def test_in_keras_fit():
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(3, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(1.0), lambda y, p: -THREE.log_prob(p, y[:, 0]))
    with graphs.watching() as ran:
        model.fit(np.zeros((4, 1)), np.int32([[0], [0], [0], [2]]), verbose=0)
    close(model.weights[1], np.array([3 / 4, 0, 1 / 4]) - 1 / 3)
    assert set(ran.tasks) == FORWARD_AND_BACK


def test_sampling_masks_and_the_mode():
    p, allowed = tf.constant([[0.0, 9, 1]] * 50), tf.constant([True, False, True])

    def act(p):
        masked = THREE.apply_mask(p, allowed)
        return THREE.sample(masked, [1, 2]), THREE.sample(masked), THREE.mode(masked)

    with graphs.watching() as ran:
        seeded, fresh, mode = function(act)(p)
    assert ran.tasks == [Task.SAMPLE, Task.SAMPLE, Task.MODE, Task.MASK]
    np.testing.assert_array_equal(seeded, act(p)[0])
    assert set(fresh.numpy()) == {0, 2}
    assert set(mode.numpy()) == {2}


def test_heads_that_differ_only_in_their_bounds_or_std_function():
    p, action = f32([[0.3, -0.7]]), 0.25
    softplus = np.logaddexp(0, -0.7 + np.log(np.expm1(0.999))) + 1e-3
    cases = [(1, "softplus", softplus), (2, "softplus", softplus)]
    cases += [(1, "safe_exp", 0.999 * np.exp(-0.7) + 1e-3)]
    heads = [for_space(box(-x, x), config(action_gaussian_std_fn=fn)) for x, fn, _ in cases]
    for std in (0.5, 2.0):  # Users' functions, with one name.
        own = seed_dist.ContinuousDistributionConfig(lambda raw, std=std: 0 * raw + std)
        cases, heads = [*cases, (1, None, std)], [*heads, for_space(box(), own)]

    def exact(bound, _, std):
        y = action / bound
        return scipy.stats.norm.logpdf(np.arctanh([y]), 0.3, std) - np.log(bound * (1 - y**2))

    with graphs.watching() as ran:
        found = function(lambda p: [d.log_prob(p, [[action]]) for d in heads])(p)
    close(found, [exact(*case) for case in cases])
    assert ran.tasks == [Task.EVALUATE] * len(heads)


def test_a_stored_call_is_swapped_only_by_the_kernels_that_it_was_marked_for(tmp_path):
    module, logits = tf.Module(), f32([[0, 1, 2]])
    module.entropy = tf.function(THREE.entropy, [tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, tmp_path)
    stored, version = tmp_path / "saved_model.pb", library.load().version.encode()
    for name, tasks in ((version, [Task.EVALUATE]), (b"?" * len(version), [])):
        stored.write_bytes(stored.read_bytes().replace(version, name))
        loaded = tf.saved_model.load(tmp_path)
        with graphs.watching() as ran:
            entropy = loaded.entropy(logits)
        close(entropy, scipy.stats.entropy(scipy.special.softmax(logits, -1), axis=-1))
        assert ran.tasks == tasks


def test_the_trial_of_the_swap_can_fail(monkeypatch):
    assert native.swap_works()
    monkeypatch.setattr(hooks, "set_attribute", lambda *_: None)
    assert not native.swap_works()


def test_with_grappler_off_and_in_a_dataset():
    given, before = mixed_inputs(3), tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        _, gradient = by_a_tape_inside(mixed_loss)(*given)
    finally:
        off = before.get("disable_meta_optimizer", False)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": off})
    close(gradient, exact_mixed_gradient(*given))
    (mapped,) = tf.data.Dataset.from_tensors(given).map(mixed_loss)
    close(mapped, exact_mixed_loss(*given))


def test_a_traced_function_that_is_later_called_under_xla():
    given = tuple(map(tf.constant, mixed_inputs(3)))
    step = by_a_tape_inside(mixed_loss).get_concrete_function(*given)
    _, gradient = tf.function(lambda *x: step(*x), jit_compile=True)(*given)
    close(gradient, exact_mixed_gradient(*mixed_inputs(3)))


def test_methods_on_the_same_parameters_take_one_kernel_each_way():
    with graphs.watching() as ran:
        by_a_tape_inside(lambda p, q, actions: mixed_loss(p, q, actions))(*mixed_inputs(3))
    # KL(p ‖ q) has p in the place of the old parameters, so it stays apart.
    assert ran.tasks == [*[Task.EVALUATE] * 2, Task.PARAMETERS_GRADIENT, Task.OLD_GRADIENT]


def test_gradients_are_merged_at_sizes_where_grappler_breaks_up_their_sum():
    d, p = for_space(spaces.Discrete(4096)), tf.zeros([4096, 4096])

    def loss(p, q):
        return d.log_prob(p, tf.zeros(4096, tf.int32)) + d.entropy(p) + d.kl_divergence(q, p)

    with graphs.watching() as ran:
        _, gradient = by_a_tape_inside(loss)(p, p)
    close(gradient[0], np.eye(1, 4096)[0] - 1 / 4096, 1e-6)
    assert ran.tasks == [Task.EVALUATE, Task.PARAMETERS_GRADIENT]


def test_a_kernel_is_not_merged_with_one_that_it_waits_for():
    def score_of_a_choice_by_entropy(p):
        return THREE.log_prob(p, tf.cast(THREE.entropy(p) > 0.5, tf.int32))

    logits = f32([[0, 1, 2], [0, 1, 9]])
    with graphs.watching() as ran:
        found = function(score_of_a_choice_by_entropy)(logits)
    close(found, scipy.special.log_softmax(logits, -1)[[0, 1], [1, 0]])
    assert ran.tasks == [Task.EVALUATE] * 2


def test_gradients_that_are_wanted_apart_stay_apart():
    p, q, actions = mixed_inputs(3)

    def both(p):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(p)
            terms = MIXED.log_prob(p, actions), MIXED.entropy(p), MIXED.kl_divergence(p, q)
        return [tape.gradient(term, p) for term in terms]

    first, second, third = function(both)(p)
    close(first + 2 * second + 3 * third, exact_mixed_gradient(p, q, actions))


def test_a_head_with_no_kernel_is_compiled_here_and_stored_as_plain_ops():
    d = for_space(box(0, 1), config("beta"))
    p, actions = tf.constant([[0.3, -0.2]]), tf.constant([[0.4]])
    (own,) = d.head_parameters(p).values()
    traced = function(d.log_prob).get_concrete_function(p, actions)
    with graphs.watching() as ran:
        close(traced(p, actions), scipy.stats.beta.logpdf(0.4, own["alpha"], own["beta"])[:, 0])
    assert not graphs.needs_a_compiler_or_this_package(traced.graph.as_graph_def())
    (twin,) = ran.called
    assert [node for node in twin.node_def if node.attr["_XlaMustCompile"].b]
