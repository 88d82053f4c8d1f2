"""The native kernels' own hazards: layouts, odd values, bad shapes, and TensorFlow's transforms."""

import hypothesis
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from gymnasium import spaces
from hypothesis import strategies as st

import seed_dist
from seed_dist._src.backends import choice, library
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.backends.target import Target
from seed_dist._src.families.native import plans
from seed_dist._src.for_learners.tensors import layout_of
from tests.helpers import (
    NATIVE_MODES,
    SLOW_XLA,
    box,
    close,
    config,
    f32,
    for_space,
    value_and_gradient,
)
from tests.library.test_loops import (
    MIXED,
    exact_mixed_gradient,
    exact_mixed_loss,
    mixed_inputs,
    mixed_loss,
    slopes,
)

pytestmark = [pytest.mark.usefixtures("native"), pytest.mark.compiles]

INF = np.inf
# Around each size at which a kernel changes its layout: a quad, a vector, a tile, a wide row.
ROWS = st.sampled_from([1, 2, 15, 16, 17, 35])
CHOICES = st.sampled_from([1, 2, 3, 4, 5, 18, 32, 33, 47, 48, 49, 1030])
SIZES = st.sampled_from([1, 3, 4, 5, 19, 20, 21, 41, 63, 64, 65, 320, 321, 700])
SEEDS = st.integers(0, 2**31 - 1)


def weighted_gradients(d, new, old, actions, weights):
    """The four quantities, and the gradients of their weighted sum by both parameters."""
    new, old = tf.constant(new), tf.constant(old)
    with tf.GradientTape() as tape:
        tape.watch([new, old])
        scores = d.evaluate_actions(new, actions, old)
    return scores, tape.gradient(list(scores), [new, old], list(map(tf.constant, weights)))


def check_against(exact, d, new, old, actions, rng):
    """`exact(new, old)` gives `[4, rows]` in float64."""
    weights = f32(rng.normal(size=(4, len(new))))
    scores, gradients = weighted_gradients(d, new, old, actions, weights)
    both = np.float64([new, old])
    # An error in each element's last digit adds up along a row.
    close(scores, exact(*both), 1e-4 + 1e-6 * d.param_size)
    for i, gradient in enumerate(gradients):
        step = np.zeros_like(both)
        step[i] = rng.normal(size=new.shape) / d.param_size**0.5
        slope = (exact(*(both + 1e-5 * step)) - exact(*(both - 1e-5 * step))) / 2e-5
        close((gradient.numpy() * step[i]).sum(-1), (weights * slope).sum(0), 3e-4)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    st.lists(st.tuples(CHOICES, st.sampled_from([1, 2, 17])), min_size=1, max_size=3),
    ROWS,
    st.sampled_from([np.int32, np.int64, np.uint16, np.float32, np.float64]),
    SEEDS,
)
def test_masked_categoricals_of_any_layout_match_scipy(runs, rows, dtype, seed):
    counts, rng = np.repeat(*zip(*runs, strict=True)), np.random.default_rng(seed)
    start = rng.integers(2, size=len(counts)) if seed % 2 else 0 * counts
    d, first = for_space(spaces.MultiDiscrete(counts, start=start)), np.cumsum(counts) - counts
    index = rng.integers(counts, size=(rows, len(counts)))
    allowed = rng.random((rows, d.param_size)) < 0.7
    np.put_along_axis(allowed, first + index, True, -1)
    new, old = (d.apply_mask(f32(rng.normal(size=allowed.shape)), allowed).numpy() for _ in "12")

    def exact(new, old):
        log_q, log_p = (
            np.hstack([scipy.special.log_softmax(x, -1) for x in np.split(logits, first[1:], -1)])
            for logits in (new, old)
        )
        q, p = np.exp([log_q, log_p])
        chosen_q, chosen_p = (np.take_along_axis(x, first + index, -1) for x in (log_q, log_p))
        terms = chosen_q, scipy.special.entr(q), chosen_q - chosen_p, scipy.special.rel_entr(p, q)
        return np.array([x.sum(-1) for x in terms])

    check_against(exact, d, new, old, (start + index).astype(dtype), rng)
    assert np.take_along_axis(allowed, first + d.sample(new).numpy() - start, -1).all()
    best = [x.argmax(-1) for x in np.split(new, first[1:], -1)]
    close(d.mode(new), np.transpose(best) + start, 0)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    SIZES,
    ROWS,
    st.sampled_from(["tanh", "clipped"]),
    st.sampled_from(["softplus", "safe_exp"]),
    st.sampled_from(["alike", "unlike", "some unbounded"]),
    SEEDS,
)
def test_normals_of_any_layout_match_scipy(size, rows, family, std_fn, bounds, seed):
    rng = np.random.default_rng(seed)
    half = 2.0 ** rng.integers(-2, 3, 1 if bounds == "alike" else size) * np.ones(size)
    bounded = rng.random(size) < (0.8 if bounds == "some unbounded" else 1)
    half, middle = np.where(bounded, half, 1), np.where(bounded, half, 0)
    space = box(np.where(bounded, 0, -INF), np.where(bounded, 2 * half, INF))
    d = for_space(space, config(family, action_gaussian_std_fn=std_fn))
    new, old = f32(rng.normal(size=(2, rows, 2 * size)) * np.repeat([1, 0.4], size))
    unit = np.where(rng.random((rows, size)) < 0.1, 1, rng.random((rows, size)) * 0.99)
    actions = f32(middle + half * unit * rng.choice([-1, 1], unit.shape))
    y, squashed = (actions - middle) / half, bounded & (family == "tanh")
    tail = squashed & (np.abs(y) > 0.999)
    x = np.where(squashed, np.arctanh(np.clip(y, -0.999, 0.999)), y)
    nodes = np.linspace(-8, 8, 257)

    def moments(p):
        raw = p[:, size:]
        softplus = np.logaddexp(0, raw + np.log(np.expm1(0.999)))
        return p[:, :size], (softplus if std_fn == "softplus" else 0.999 * np.exp(raw)) + 1e-3

    def log_prob(loc, std):
        density = scipy.stats.norm.logpdf(x, loc, std) + squashed * 2 * np.log(np.cosh(x))
        mass = scipy.special.log_ndtr(np.sign(y) * (loc - x) / std) - np.log(1e-3)
        return np.where(tail, mass, density) - np.log(half)

    def exact(new, old):
        (loc, std), (old_loc, old_std) = moments(new), moments(old)
        log_cosh = np.log(np.cosh(loc[..., None] + std[..., None] * nodes))
        gain = -2 * squashed * (log_cosh @ scipy.stats.norm.pdf(nodes)) / 16
        entropy = np.log(std * half) + 0.5 * np.log(2 * np.pi * np.e) + gain
        kl = np.log(std / old_std) + (old_std**2 + (loc - old_loc) ** 2) / (2 * std**2) - 0.5
        score = log_prob(loc, std)
        return np.sum([score, entropy, score - log_prob(old_loc, old_std), kl], -1)

    check_against(exact, d, new, old, actions, rng)


EVERY_KIND = [
    spaces.Discrete(5),
    spaces.Discrete(151),
    spaces.MultiDiscrete([3, 40, 2, 2, 50, 70, 1]),
    spaces.MultiBinary(19),
    box(-1, 3, (23,)),
    box(-INF, INF, (333,)),
    box([0] * 70 + [-INF] * 3 + [2] * 66, [INF] * 70 + [-1] * 3 + [2] * 66),
    spaces.Tuple([spaces.Discrete(2), box([0, -INF, 3, -1], [INF, 5, 3, 1])]),
    spaces.Tuple([spaces.Discrete(3), box([-1, -INF, 0], [1, INF, 9]), spaces.Discrete(40)]),
    spaces.Tuple([spaces.Discrete(3), box(0, INF), spaces.OneOf([spaces.Discrete(2), box()])]),
]
every_kind = pytest.mark.parametrize("space", EVERY_KIND, ids=lambda space: str(space)[:24])


@every_kind
@pytest.mark.parametrize("seed", [np.int32([3, -4]), np.int64([-(2**40), 2**62 + 1])], ids=str)
def test_a_seed_gives_the_actions_of_the_stock_ops(space, seed):
    d = for_space(space)
    p = f32(np.random.default_rng(0).normal(size=(3, 13, d.param_size)))
    with choice.uncompiled():
        expected = d.sample(p, seed)
    actions, log_prob = d.sample_and_log_prob(p, seed)
    assert actions.dtype == expected.dtype
    close(actions, expected, 1e-5)
    close(log_prob, d.log_prob(p, actions), 1e-6)


@every_kind
def test_odd_values_follow_the_rules_of_the_stock_ops(space):
    d, rng = for_space(space), np.random.default_rng(0)
    shape, is_logit = (
        (2, 600, d.param_size),
        layout_of(d).logits | (type(space) is spaces.MultiBinary),
    )
    odd = rng.choice([-INF, -INF, -INF, INF, np.nan, -3e38, 3e38], shape)
    odd = np.where(rng.random(shape) < 0.2, rng.choice([1e20, -1e20], shape), odd)
    rates = rng.choice([0, 0.5, 2], (*shape[:2], 1)) / d.param_size
    new, old = both = f32(np.where(rng.random(shape) < rates, odd, rng.normal(0, 0.5, shape)))
    both[:, :100, layout_of(d).logits] = np.where(rng.random((2, 100, 1)) < 0.5, -INF, 0)
    old[50:150] = new[50:150]
    actions = f32(d.sample(f32(rng.normal(size=new.shape)), [1, 2]))
    wrong = rng.random(actions.shape) < 0.2 / actions[0].size
    actions = f32(np.where(wrong, rng.choice([-1, 0.5, 200, np.nan], actions.shape), actions))
    arguments = d, new, old, actions, np.ones((4, len(new)), np.float32)

    scores, gradients = weighted_gradients(*arguments)
    with choice.uncompiled():
        expected, expected_gradients = weighted_gradients(*arguments)
        expected_mode = d.mode(new)
    close(scores, expected)
    close(d.mode(new), expected_mode)
    # Terms of 1e20 cancel to their rounding. Whether those near 3e38 overflow depends on the order
    # of operations, so there both need only be past 1e37, or NaN.
    extreme = (np.abs(both) == f32(1e20)) | ((np.abs(both) == f32(3e38)) & ~is_logit)
    rows, found = ~extreme.any((0, 2)), np.array([gradients, expected_gradients])
    close(*found[:, :, rows], 1e-3)
    np.testing.assert_array_equal(*(np.abs(found) < 1e37))


def test_an_infinite_std_hides_no_nan(quick_kernels):
    new = f32([[0, INF], [np.nan, INF], [0, INF]])
    ratio = for_space(box(-INF, INF)).log_ratio(new, np.zeros_like(new), [[1], [1], [np.nan]])
    close(ratio, [-INF, np.nan, np.nan])


@pytest.mark.parametrize("space", EVERY_KIND[:-1], ids=lambda space: str(space)[:24])
def test_a_row_is_the_same_in_any_batch_and_on_any_thread(space):
    d, rng = for_space(space), np.random.default_rng(0)
    new, old = f32(rng.normal(size=(2, 200_000 // d.param_size, d.param_size)))
    actions, weights = d.sample(new).numpy(), np.ones((4, len(new)), np.float32)
    whole = tf.nest.flatten(weighted_gradients(d, new, old, actions, weights))
    for at in (slice(0, 1), slice(7, 28), slice(-3, None), slice(0, 0)):
        part = weighted_gradients(d, new[at], old[at], actions[at], weights[:, at])
        for x, y in zip(tf.nest.flatten(part), whole, strict=True):
            np.testing.assert_array_equal(x, y[at])


def test_a_million_choices():
    logits = f32(np.tile([0.1, 0.3, -INF], 400_000))
    scores = for_space(spaces.Discrete(len(logits))).evaluate_actions(logits, 1)
    probabilities = scipy.special.softmax(np.float64(logits))
    close(scores[:2], [np.log(probabilities[1]), scipy.special.entr(probabilities).sum()], 1e-6)


def test_normal_noise_is_accurate_out_to_the_extreme_uniforms():
    steps = np.unique(np.geomspace(1, 2**22, 2000).astype(int)) - 0.5
    uniforms = f32(np.concatenate([steps, 2**23 - steps]) / 2**23)[:, None]
    family = for_space(box(-INF, INF), config())._backend.dispatcher.family_on(Target(native=True))
    samples = family.sample(tf.zeros([len(uniforms), 2]), tf.constant(uniforms))
    np.testing.assert_allclose(samples, scipy.special.ndtri(np.float64(uniforms)), 2e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64, np.float32, np.float64])
@pytest.mark.parametrize("choices", [3, 70])
def test_no_action_leads_outside_the_logits(choices, dtype):
    limits = np.finfo(dtype) if dtype in (np.float32, np.float64) else np.iinfo(dtype)
    actions = np.array([limits.min, limits.max, 0, choices + 1], dtype)
    d = for_space(spaces.Discrete(choices, start=1))
    value, gradient = value_and_gradient(lambda p: d.log_prob(p, actions), tf.ones([4, choices]))
    close(value, [-INF] * 4)
    assert not np.any(gradient)


@pytest.mark.parametrize("in_xla", NATIVE_MODES)
@pytest.mark.parametrize(
    ("position", "shape", "message"),
    [
        (0, [4, 11], "Parameters"),
        (3, [3, 10], "old param"),
        (4, [4, 3], "Actions"),
        (1, [4], "plan"),
    ],
)
def test_the_kernel_checks_shapes_itself(position, shape, message, in_xla):
    plan = map(tf.constant, plans.plan_for(MIXED._backend.dispatcher.family))
    inputs = [tf.zeros([4, 10]), *plan, tf.zeros([4, 10]), tf.zeros([4, 4])]
    inputs[position] = tf.zeros(shape, inputs[position].dtype)

    def run(*inputs):
        kernel = Kernel(Task.EVALUATE, 4, (tf.float32,), ((),))
        return library.emit(kernel, inputs, True)[1] if in_xla else library.run(kernel, inputs)

    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        (tf.function(run, jit_compile=True) if in_xla else run)(*inputs)


@pytest.mark.parametrize(
    ("space", "width", "message"),
    [
        (spaces.Box(-1, 1, (2,)), 9, "whole components"),
        (spaces.Discrete(4), 8, "must be continuous"),
    ],
)
def test_the_kernel_of_pairs_checks_its_plan(space, width, message):
    plan = map(tf.constant, plans.plan_for(for_space(space)._backend.dispatcher.family))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        library.run(Kernel(Task.PAIRS, 0, (tf.float32,), ((2, 2),)), [tf.zeros([3, width]), *plan])


def test_a_damaged_plan_is_refused_or_stays_inside_the_arrays():
    d = for_space(EVERY_KIND[-2])
    integers, floats = plans.plan_for(d._backend.dispatcher.family)
    kernel, refused = Kernel(Task.SAMPLE, 1, (tf.float32,) * 2, ((5,), ())), set()
    for i in range(len(integers)):
        for value in (-(2**63), -1, 0, 2, 50, 2**31, 2**63 - 1):
            plan = np.where(np.arange(len(integers)) == i, value, integers)
            inputs = tf.zeros([3, d.param_size]), *map(tf.constant, (plan, floats, [1, 2]))
            try:
                library.run(kernel, inputs)
            except tf.errors.InvalidArgumentError:
                refused.add((i, value))
    for field in ("head", "size", "parameter_column", "action_column", "noise_column"):
        places = range(3 + plans._FIELDS.index(field), len(integers), len(plans._FIELDS))
        assert {(i, value) for i in places for value in (-1, 50, 2**63 - 1)} <= refused


@pytest.fixture(params=["eager", "graph", SLOW_XLA])
def wrap(request):
    if request.param == "eager":
        return lambda fn: fn
    return tf.function(jit_compile=request.param == "xla", autograph=False)


def test_second_derivatives(wrap):
    p, q, actions = mixed_inputs(3)

    def slope(x):
        return value_and_gradient(lambda x: mixed_loss(x, q, actions), x)[1] * q

    exact = slopes(lambda x: (exact_mixed_gradient(x, q, actions) * q).sum(-1), np.float64(p))
    close(wrap(lambda x: value_and_gradient(slope, x)[1])(tf.constant(p)), exact)


def test_forward_mode_and_jacobians(wrap):
    p, q, actions = mixed_inputs(2)
    exact = exact_mixed_gradient(p, q, actions)

    @wrap
    def derivatives(x):
        with tf.autodiff.ForwardAccumulator(x, tf.constant(q)) as accumulator:
            forward = mixed_loss(x, q, actions)
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = mixed_loss(x, q, actions)
        return accumulator.jvp(forward), tape.jacobian(value, x)

    jvp, jacobian = derivatives(tf.constant(p))
    close(jvp, (exact * q).sum(-1))
    close(jacobian, np.eye(2)[:, :, None] * exact)


def test_forward_mode_through_a_gradient_of_a_function(wrap):
    d, p = for_space(spaces.Discrete(3)), tf.constant([0.3, -1.0, 2.0])
    direction, probabilities = f32([1, 2, -0.5]), scipy.special.softmax(p.numpy())
    log_prob = wrap(lambda x: d.log_prob(x, 1))
    with tf.autodiff.ForwardAccumulator(p, tf.constant(direction)) as accumulator:
        value, gradient = value_and_gradient(log_prob, p)
    mean = probabilities @ direction
    close(accumulator.jvp(value), direction[1] - mean)
    close(accumulator.jvp(gradient), probabilities * (mean - direction))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", ["eager", "graph"], indirect=True)
def test_the_same_for_every_method_of_a_joint(wrap):
    p, q, actions = map(tf.constant, mixed_inputs(2))
    loss = wrap(mixed_loss)
    with tf.autodiff.ForwardAccumulator(p, q) as accumulator:
        value, gradient = value_and_gradient(lambda x: loss(x, q, actions), p)

    def exact(x):
        return (exact_mixed_gradient(x, q.numpy(), actions.numpy()) * q.numpy()).sum(-1)

    close(accumulator.jvp(value), exact(np.float64(p)))
    close(accumulator.jvp(gradient), slopes(exact, np.float64(p)))


def test_vectorized_map_needs_no_loop_and_has_gradients(wrap):
    p, q, actions = mixed_inputs(2)

    def mapped(stack):
        return tf.vectorized_map(lambda x: mixed_loss(x, q, actions), stack, False)

    value, gradient = wrap(lambda x: value_and_gradient(mapped, x))(tf.stack([p, 2 * p]))
    close(value, [exact_mixed_loss(x, q, actions) for x in (p, 2 * p)])
    close(gradient, [exact_mixed_gradient(x, q, actions) for x in (p, 2 * p)])
    draws = wrap(lambda x: tf.vectorized_map(lambda x: MIXED.sample(x, [1, 2]), x))
    close(draws(tf.stack([p, q])), [MIXED.sample(x, [1, 2]) for x in (p, q)])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_gradients_of_a_function_with_control_flow_and_any_batch(jit_compile):
    signature = [tf.TensorSpec([None, width]) for width in (10, 10, 4)]

    @tf.function(jit_compile=jit_compile)
    def in_a_loop(p, q, actions):
        def body(i, total):
            return i + 1, total + mixed_loss(p, q, actions)

        with tf.GradientTape() as tape:
            tape.watch(p)
            start = 0, 0 * p[:, 0]
            _, total = tf.while_loop(lambda i, _: i < 2, body, start, maximum_iterations=2)
        return tape.gradient(total, p)

    plain = tf.function(mixed_loss, signature, jit_compile=jit_compile)
    for rows in (1, 19):
        p, q, actions = mixed_inputs(rows)
        exact = exact_mixed_gradient(p, q, actions)
        close(in_a_loop(p, q, actions), 2 * exact)
        close(value_and_gradient(lambda x, q=q, a=actions: plain(x, q, a), p)[1], exact)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_batch_whose_size_depends_on_values(jit_compile):
    p, q, actions = mixed_inputs(9)
    kept = np.arange(9) % 3 > 0

    @tf.function(jit_compile=jit_compile)
    def total(kept, *tensors):
        p, q, actions = (tf.boolean_mask(x, kept) for x in tensors)
        value, gradient = value_and_gradient(lambda p: mixed_loss(p, q, actions), p)
        return tf.reduce_sum(value), gradient

    value, gradient = total(kept, p, q, actions)
    close(value, exact_mixed_loss(p, q, actions)[kept].sum())
    close(gradient, exact_mixed_gradient(p, q, actions)[kept])


def test_xla_broadcasts_a_batch_of_unknown_size():
    @tf.function(input_signature=[tf.TensorSpec([None, 10])], jit_compile=True)
    def scores(p):
        return MIXED.log_prob(p, MIXED.sample(p[:1], seed=[1, 2]))

    p = mixed_inputs(3)[0]
    with choice.uncompiled():
        expected = MIXED.log_prob(p, MIXED.sample(p[:1], seed=[1, 2]))
    close(scores(p), expected)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    st.sampled_from([1, 5, 16, 33, 1030, 50_000]),
    st.sampled_from([0, 1, 7, 50, 2000]),
    st.sampled_from([0, 0.3123, 0.9071, 1]),
    st.sampled_from([0, 0.5, 1e4]),
    SEEDS,
)
def test_top_k_and_top_p_match_a_stable_sort(choices, k, p, levels, seed):
    rng, d = np.random.default_rng(seed), for_space(spaces.Discrete(choices))
    logits = f32(np.round(rng.normal(0, 3, (3, choices)) * levels) / (levels or 1))  # With ties.
    logits[0, 1:][rng.random(choices - 1) < 0.9] = -INF
    order = np.argsort(-logits, kind="stable")
    places = np.argsort(order)
    mass = np.take_along_axis(scipy.special.softmax(np.float64(logits), -1), order, -1).cumsum(-1)

    kept, gradient = value_and_gradient(lambda x: d.top_k(x, k), logits)
    np.testing.assert_array_equal(kept, np.where(places < max(k, 1), logits, -INF))
    np.testing.assert_array_equal(gradient[1:], places[1:] < max(k, 1))
    kept = d.top_p(logits, p).numpy()
    count = np.isfinite(kept).sum(-1)
    np.testing.assert_array_equal(kept, np.where(places < count[:, None], logits, -INF))
    if p == 1:
        np.testing.assert_array_equal(kept, logits)
    else:  # The fewest that reach p, up to the rounding of their sum.
        fewest, most = (1 + (mass < p + error).sum(-1) for error in (-3e-6, 3e-6))
        assert np.all((fewest <= count) & (count <= most))


@pytest.mark.parametrize(("method", "setting"), [("top_k", 3), ("top_p", 0.77)])
def test_top_k_and_top_p_treat_odd_values_as_the_stock_ops_do(method, setting):
    d, rng = for_space(spaces.MultiDiscrete([5, 5, 40])), np.random.default_rng(0)
    odd = rng.choice([-INF, INF, np.nan, -3e38, 3e38, 0], (500, 50))
    logits = f32(np.where(rng.random(odd.shape) < rng.random((500, 1)) ** 3, odd, rng.random(50)))
    with choice.uncompiled():
        expected = getattr(d, method)(logits, setting)
    np.testing.assert_array_equal(getattr(d, method)(logits, setting), expected)


def test_a_masks_gradient(wrap):
    d, allowed = for_space(spaces.Discrete(3)), tf.constant([[True, False, True]])
    step = wrap(lambda p: value_and_gradient(lambda p: d.apply_mask(p, allowed) * [1, 2, 3], p))
    masked, gradient = step(tf.ones([2, 3]))
    close(masked, [[1, -INF, 3]] * 2, 0)
    close(gradient, [[1, 0, 3]] * 2, 0)


def test_an_unused_quantity_brings_no_nan_into_the_gradient(wrap):
    d, old = seed_dist.normal_clipped_distribution(1, tf.identity), f32([np.nan, 1])
    step = wrap(lambda p: value_and_gradient(lambda p: d.evaluate_actions(p, [0.5], old)[0], p))
    close(step(tf.constant([0.0, 1.0]))[1], [0.5, -0.75])
