"""Steering the loops that XLA makes on a CPU. No value depends on any of this but for rounding.

XLA writes to memory each exponential, logarithm or division that two loops share, and repeats
all else inside each loop that reads it. A loop vectorises along its last axis alone, and not at
all once a slice, a reshape or a concatenation has been folded into it.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from seed_dist._src.numerics import compiling

# XLA's own sum costs several nanoseconds a row, which is most of its time up to this width.
_SHORT = 24
# With fewer rows, that time is too little to pay for compiling an unrolled sum.
_MANY_ROWS = 256

_Layer = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]


def _steering() -> bool:
    """An accelerator's compiler fuses well unaided, and only XLA has the barrier."""
    devices = tf.config.list_logical_devices
    return compiling.in_kernel() and not (devices("GPU") or devices("TPU"))


def _barrier(x: tf.Tensor) -> tf.Tensor:
    return xla.optimization_barrier(x)[0]


@tf.custom_gradient
def _materialise(x: tf.Tensor) -> _Layer:
    return _barrier(x), lambda upstream: upstream


@tf.custom_gradient
def _reshape(x: tf.Tensor, shape: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    reshaped = _barrier(tf.reshape(_barrier(x), shape))
    return reshaped, lambda upstream: (_reshape(upstream, tf.shape(x)), None)


def materialise(x: tf.Tensor) -> tf.Tensor:
    """`x`, written to memory once."""
    return _materialise(x) if _steering() else x


def reshape(x: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """A reshape that stays out of the loops on either side, as does that of its gradient."""
    return (_reshape if _steering() else tf.reshape)(x, tf.constant(shape))


def row_sum(x: tf.Tensor) -> tf.Tensor:
    """`[rows, width]` summed to `[rows]`."""
    if x.shape[-1] > _SHORT or (x.shape[0] or _MANY_ROWS) < _MANY_ROWS:
        return tf.reduce_sum(x, -1)
    return materialise(tf.add_n(tf.unstack(x, axis=-1)))
