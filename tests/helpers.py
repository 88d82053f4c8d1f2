import contextlib
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from seed_dist._src.backends import building, devices, dispatch

for_space = seed_dist.get_parametric_distribution_for_action_space

BOUNDED = {
    "tanh": ("Tanh", "normal"),
    "clipped": ("ClippedIdentity", "normal"),
    "censored": ("Censored", "normal"),
    "truncated": ("Truncated", "normal"),
    "beta": ("Tanh", "beta"),
    "full_tanh": ("Tanh", "full_covariance"),
    "full_clipped": ("ClippedIdentity", "full_covariance"),
}


native_in_xla = pytest.mark.skipif(not building.WORKS_IN_XLA, reason="Needs TensorFlow 2.20.")
NATIVE_MODES = [False, pytest.param(True, marks=native_in_xla)]  # Whether inside XLA.

SLOW_XLA = pytest.param("xla", marks=pytest.mark.slow)  # A mode in which a formula is the subject.


def modes(*names):
    """For a test with `call`, in place of its usual "eager", "plain" and "xla".

    "eager" takes native kernels where there are any, and "plain" takes stock ops. "graph" is in a
    `tf.function`, and "xla" in a compiled one. "native graph" and "native xla" are those two after
    `set_kernels("native")`.
    """
    return pytest.mark.parametrize("call", names, indirect=True)


def every_mode(test):
    """For a test of how a call is dispatched. All is compiled that is for a user."""
    return pytest.mark.compiles(modes("eager", "graph", "xla", "native graph", "native xla")(test))


# For values of a formula that the conformance tests also run under XLA.
untraced = modes("eager", "plain")
no_native_kernel = modes("plain", SLOW_XLA)


@contextlib.contextmanager
def without_compiling():
    """The product makes no XLA function, and puts no formula in a function of its own."""
    with (
        mock.patch.object(devices, "can_compile", lambda: False),
        mock.patch.object(dispatch, "_can_trace", lambda route: False),
    ):
        yield


@contextlib.contextmanager
def using(kernels):
    before = seed_dist.set_kernels(kernels)
    try:
        yield
    finally:
        seed_dist.set_kernels(before)


def f32(values):
    return np.asarray(values, np.float32)


def box(low=-1.0, high=1.0, shape=(1,), dtype=np.float32):
    if np.ndim(low):
        return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), dtype=dtype)
    return spaces.Box(low, high, shape, dtype)


def config(family="tanh", **arguments):
    postprocessor, base = BOUNDED[family]
    return seed_dist.continuous_action_config(
        action_postprocessor=postprocessor, action_base=base, **arguments
    )


def given_std(family="tanh"):
    """A config whose raw scales are the stds."""
    return seed_dist.ContinuousDistributionConfig(tf.identity, *BOUNDED[family])


def value_and_gradient(fn, x):
    x = tf.convert_to_tensor(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = fn(x)
    return value, tape.gradient(value, x)


def close(actual, expected, tolerance=1e-4):
    """Equal shapes, and values within the tolerance, absolute or relative."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.where(np.isfinite(expected), np.maximum(1, np.abs(expected)), 1)
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)


def finite(*tensors):
    return all(np.isfinite(np.asarray(x)).all() for x in tensors)
