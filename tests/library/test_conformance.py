"""Every family against its oracle. A new one needs only its line in `families.FAMILIES`."""

import contextlib
import functools

import mpmath as mp
import numpy as np
import pytest
import tensorflow as tf

from seed_dist._src.backends import choice
from tests.helpers import close, f32, finite, using, value_and_gradient
from tests.library import sweep
from tests.library.families import (
    FAMILIES,
    NATIVE,
    RUNS,
    SEED,
    XLA_RUNS,
    Run,
    everything,
    exact_log_probs,
    fused,
    oracle_of,
    scores,
)

ROWS, SAMPLES = 4, 100_000
REDUCING = "ragged", "wide", "tanh", "tanh_mixture"  # A maximum or a sum of each kind.


EAGER = [Run(*run) for run in RUNS]
IN_XLA = [Run(*run, True) for run in XLA_RUNS]
# Those under XLA are grouped, so that one process compiles each.
EAGER_AND_XLA = EAGER + [
    pytest.param(run, marks=[pytest.mark.slow, pytest.mark.xdist_group(str(run))]) for run in IN_XLA
]
also_in_xla = pytest.mark.parametrize("run", EAGER_AND_XLA, ids=str, indirect=True)


def only(keep):
    """Those of `also_in_xla` that `keep(run)` is true for."""
    runs = zip(EAGER + IN_XLA, EAGER_AND_XLA, strict=True)
    return pytest.mark.parametrize(
        "run", [x for run, x in runs if keep(run)], ids=str, indirect=True
    )


@pytest.fixture(params=EAGER, ids=str)
def run(request):
    return request.param


@pytest.fixture
def case(run):
    with using(run.kernels):
        yield FAMILIES[run.name]


def draw(case, seed, rows=ROWS):
    return f32(np.random.default_rng(seed).normal(size=(rows, case.distribution.param_size)))


def plain_sample(case, parameters):
    with choice.uncompiled():
        return case.distribution.sample(parameters, SEED).numpy()


def four_methods(d, new, old, actions):
    own = d.log_prob(new, actions), d.entropy(new)
    return *own, d.log_ratio(new, old, actions), d.kl_divergence(old, new)


@functools.cache
def on_many_rows(name, kernels, in_xla):
    """From `[SAMPLES, param_size]` twice, to samples of the first and scores under each."""
    d = FAMILIES[name].distribution

    def step(p, q):
        p = tf.convert_to_tensor(p)  # Stacking arrays would go through each number in Python.
        actions = d.sample(p, [3, 4])
        log_probs, entropies = d.evaluate_actions(
            tf.stack([p, tf.convert_to_tensor(q)]), tf.stack([actions] * 2)
        )[:2]
        return actions, log_probs[0], log_probs[1], entropies[1]

    return tf.function(step, jit_compile=True, autograph=False) if in_xla else step


@also_in_xla
def test_values(run, case):
    check_values(case, np.float32, 1e-4, functools.partial(scores, run))


@pytest.mark.parametrize("name", FAMILIES)
def test_values_in_float64(name, uncompiled):
    case = FAMILIES[name]
    check_values(case, np.float64, 1e-8, functools.partial(four_methods, case.distribution))


def check_values(case, dtype, tolerance, quantities):
    p, q = draw(case, 0).astype(dtype), draw(case, 1).astype(dtype)
    actions = plain_sample(case, 4 * draw(case, 2))  # Wide, to reach the bounds.
    log_prob, entropy, log_ratio, kl = quantities(p, q, actions)[:4]
    assert log_prob.dtype == entropy.dtype == kl.dtype == log_ratio.dtype == dtype
    log_p, log_q = exact_log_probs(case, p, actions), exact_log_probs(case, q, actions)
    close(log_prob, log_p, tolerance)
    close(log_ratio, np.subtract(log_p, log_q), tolerance)
    close(
        kl,
        [oracle_of(case, a).kl(oracle_of(case, b)) for a, b in zip(q, p, strict=True)],
        tolerance,
    )
    # The mixture behind tanh and softplus entropies holds to 7.1e-6 an element in any dtype.
    close(entropy, [oracle_of(case, row).entropy() for row in p], max(tolerance, 2.2e-5))


part_of_the_sweep = functools.cache(functools.partial(sweep.sweep, stride=7))


@only(lambda run: run.name in sweep.NAMES)
def test_a_seventh_of_the_accuracy_sweep(run):
    """`python -m benchmarks.accuracy` runs all of it, one method at a time."""
    computed = {
        "log_prob": lambda p, actions: scores(run, p, actions=actions).log_prob,
        "entropy": lambda p: scores(run, p).entropy,
        "kl_divergence": lambda p, q: scores(run, q, p).kl,
    }
    for quantity, (arguments, exact) in part_of_the_sweep(run[0]).items():
        assert sweep.errors(computed[quantity](*arguments), exact).max() < 1e-4, quantity


@also_in_xla
def test_evaluate_actions_gives_the_four_methods(run, case):
    d, x = case.distribution, np.stack([draw(case, 0), draw(case, 1)])
    actions, weights = plain_sample(case, 4 * draw(case, 2)), f32([1, -2, 3, 0.5])
    with choice.uncompiled():
        values, gradient = value_and_gradient(
            lambda x: weights[:, None] * tf.stack(four_methods(d, x[0], x[1], actions)), x
        )
    together = fused(run, *x, actions, weights)
    close(weights[:, None] * together[:4], values)
    close([together.by_new, together.by_old], gradient)


@pytest.mark.parametrize("step", [1e-2, 1e-5])
@also_in_xla
def test_nearly_equal_policies_keep_relative_accuracy(run, case, step):
    p = draw(case, 0)
    q, actions = p + f32(step) * draw(case, 1), plain_sample(case, p)
    near, equal = scores(run, q, p, actions), scores(run, p, p, actions)
    kl = [float(oracle_of(case, a).kl(oracle_of(case, b))) for a, b in zip(p, q, strict=True)]
    np.testing.assert_allclose(near.kl, kl, rtol=1e-2)
    ratio = np.subtract(exact_log_probs(case, q, actions), exact_log_probs(case, p, actions))
    close(near.log_ratio / step, ratio / step, 1e-3)
    assert not np.any([equal.kl, equal.log_ratio])


@only(lambda run: not run.in_xla or run.name in REDUCING)
def test_sample_moments_and_importance_ratios(run, case):
    for centre in (0.3 * draw(case, 3, 1)[0], 0.5 * draw(case, 4, 1)[0] + 3):  # Often saturated.
        step = 0.4 * draw(case, 5, 1)[0]
        while case.proper and oracle_of(case, centre).kl(oracle_of(case, centre + step)) > 0.1:
            step /= 2
        rows = (np.tile(x, (SAMPLES, 1)) for x in (centre, centre + step))
        actions, log_prob, nearby_log_prob, _ = on_many_rows(*run)(*rows)
        flat = np.asarray(actions, np.float64).reshape(SAMPLES, -1)
        for power in (1, 2):
            error = np.mean(flat**power, 0) - np.float64(oracle_of(case, centre).moments(power))
            assert np.all(np.abs(error) <= 4 * np.std(flat**power, 0) / SAMPLES**0.5)
        if case.proper:  # Ratios average 1 only if log_prob is the normalised law of the samples.
            ratios = np.exp(nearby_log_prob - log_prob)
            assert abs(ratios.mean(dtype=np.float64) - 1) < 4 * ratios.std() / SAMPLES**0.5


@pytest.mark.parametrize("name", FAMILIES)
def test_first_and_second_derivatives_match_finite_differences(name, uncompiled):
    case = FAMILIES[name]
    d, h = case.distribution, 1e-5
    direction = np.float64([draw(case, 6), draw(case, 7)])
    x = np.float64([draw(case, 0), draw(case, 1)])
    x = tf.constant(
        np.hstack([x - h * direction, x, x + h * direction])
    )  # One batch for all three.
    direction = np.hstack([direction] * 3)
    actions = tf.concat([d.sample(4 * draw(case, 2), seed=[1, 2])] * 3, 0)

    functions = [
        lambda x: d.log_prob(x[0], actions),
        lambda x: d.entropy(x[0]),
        lambda x: d.kl_divergence(x[0], x[1]),
        lambda x: d.log_ratio(x[0], x[1], actions),
    ]

    def two_orders(fn, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value, gradient = value_and_gradient(fn, x)
            first = tf.reduce_sum(gradient * direction, [0, 2])
        return [value, first, tf.reduce_sum(tape.gradient(first, x) * direction, [0, 2])]

    below, at, above = np.split(np.array([two_orders(fn, x) for fn in functions]), 3, -1)
    close(at[:, 1:], (above - below)[:, :2] / (2 * h), 1e-5)


@pytest.mark.parametrize(
    ("name", "kernels"), [run for run in RUNS if FAMILIES[run[0]].distribution.reparametrizable]
)
def test_sample_gradients_are_those_of_the_mean(name, kernels):
    case = FAMILIES[name]
    d = case.distribution
    centre, direction = draw(case, 3, 1)[0], np.float64(draw(case, 6, 1)[0])
    with using("native") if kernels == "native" else choice.uncompiled():
        _, gradient = value_and_gradient(
            lambda p: d.sample(p, [3, 4]), np.tile(centre, (SAMPLES, 1))
        )
    slopes = gradient.numpy() @ direction
    up, down = (sum(oracle_of(case, centre + h * direction).moments(1)) for h in (1e-4, -1e-4))
    assert abs(slopes.mean() - float(up - down) / 2e-4) < 4 * slopes.std() / SAMPLES**0.5 + 1e-5


@pytest.mark.parametrize("name", NATIVE)
def test_native_gradients_are_those_of_the_oracle(name, native):
    case, h = FAMILIES[name], mp.mpf("1e-6")
    d, weights = case.distribution, f32([1, -2, 3, 0.5])
    inputs = [draw(case, 0, 2), draw(case, 1, 2), plain_sample(case, 3 * draw(case, 2, 2))]

    def exact(new, old, action):
        new, old, action = case.oracle(new), case.oracle(old), list(action)
        log_prob = new.log_prob(action)
        return np.dot(
            [log_prob, new.entropy(), log_prob - old.log_prob(action), old.kl(new)],
            weights.tolist(),
        )

    for i in range(3 if d.reparametrizable else 2):

        def total(x, i=i):
            new, old, actions = (x if j == i else given for j, given in enumerate(inputs))
            return tf.tensordot(weights, tf.stack(d.evaluate_actions(new, actions, old)), 1)

        direction = np.random.default_rng(i).normal(size=inputs[i].shape)
        slopes = np.sum(value_and_gradient(total, inputs[i])[1] * direction, -1)
        for row, slope in enumerate(slopes):
            at = [np.array(x[row].ravel().tolist(), object) + mp.mpf(0) for x in inputs]
            up, down = (
                exact(*(x + step * direction[row] if j == i else x for j, x in enumerate(at)))
                for step in (h, -h)
            )
            close(slope, (up - down) / (2 * h))


def test_the_object_agrees_with_the_methods(run, case):
    d, p, q = case.distribution, draw(case, 0), draw(case, 1)
    with contextlib.nullcontext() if run[1] == "native" else choice.uncompiled():
        actions = d(p).sample(seed=SEED)
        close(actions, d.sample(p, SEED))
        close(d(p).log_prob(actions), d.log_prob(p, actions))
        close(d(p).entropy(), d.entropy(p))
        close(d(p).kl_divergence(d(q)), d.kl_divergence(p, q))


@also_in_xla
def test_it_stays_finite_at_extremes_and_agrees_with_plain_ops(run, case):
    d = case.distribution
    levels = [-1e7, -1e4, -50, -20, -1, 0, 1, 20, 50, 1e4, 1e7]
    p = f32(np.random.default_rng(0).choice(levels, (1024, d.param_size)))
    if "full" in d.describe():  # Promised only for a factor that is well conditioned.
        p[:, 3:6], p[:, 6:] = p[:, 3:4], 0
    p = np.concatenate([draw(case, 0), p, draw(case, 1)])
    equal = fused(run, p)
    assert not np.any(equal.kl)
    arguments, weights = (p, p[::-1], equal.sample), f32([1, -2, 3, 0.5])
    results = fused(run, *arguments, weights)
    with choice.uncompiled():
        plain = everything(d, *arguments, np.tile(weights, (len(p), 1)))
    for name, x, expected in zip(results._fields, results, plain, strict=True):
        assert finite(x), (name, p[np.argwhere(~np.isfinite(x))[0][0]])
        close(x[:ROWS], expected[:ROWS])
    assert np.all(results.kl >= 0)


def check_nan_rows(case, rows, scores_of):
    d, p = case.distribution, draw(case, 0, rows)
    for column in {0, d.param_size // 2, d.param_size - 1}:
        broken = p.copy()
        broken[1, column] = np.nan
        for result in scores_of(p, broken):
            assert np.flatnonzero(np.isnan(result)).tolist() == [1]


@also_in_xla
def test_a_nan_shows_in_its_own_row_alone(run, case):
    check_nan_rows(case, ROWS, lambda p, broken: scores(run, broken, p, plain_sample(case, p))[:2])


@only(lambda run: run.name in REDUCING if run.in_xla else run.kernels == "native")
def test_so_it_does_in_a_large_batch(run, case):
    """Threads share it, and XLA picks other kernels for its reductions."""
    check_nan_rows(case, SAMPLES, lambda p, broken: on_many_rows(*run)(p, broken)[2:])
