"""Random numbers that are the same in eager, graph and XLA, on any device."""

from typing import Any

import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.numerics import philox

_PHILOX = 1
UNIFORM_STEP = 2.0**-23  # Uniforms are the midpoints of steps of this width.


def _stock_bits(key: tf.Tensor, rows: Any, width: int) -> tf.Tensor:
    key = tf.bitcast(tf.cast(key, tf.int64), tf.uint64)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[rows, width],
        key=key[:1],
        counter=tf.concat([tf.zeros([1], tf.uint64), key[1:]], 0),
        alg=_PHILOX,
        dtype=tf.uint32,
    )


def uniform_rows(key: tf.Tensor, like: tf.Tensor, width: int, target: Target) -> tf.Tensor:
    """Uniforms strictly inside (0, 1), from a `[2]` integer key.

    They are `[rows, width]`, with the rows and dtype of `like`. TensorFlow's own floats differ
    between eager and XLA, but Philox's raw bits do not.
    """
    rows = tf.shape(like)[0] if like.shape[0] is None else like.shape[0]
    bits = (philox.bits if target.for_accelerator else _stock_bits)(key, rows, width)
    mantissa = tf.bitcast(tf.bitwise.right_shift(bits, 9), tf.int32)
    return tf.ensure_shape((tf.cast(mantissa, like.dtype) + 0.5) * UNIFORM_STEP, [None, width])


def uniforms_for(
    key_or_uniforms: tf.Tensor, like: tf.Tensor, width: int, target: Target
) -> tf.Tensor:
    """`uniform_rows` of a key. Uniforms `[..., width]` that are already drawn only become rows."""
    if key_or_uniforms.dtype.is_integer:
        return uniform_rows(key_or_uniforms, like, width, target)
    if key_or_uniforms.shape.rank == 2:  # With no columns, a reshape could not tell the rows.
        return key_or_uniforms
    return tf.reshape(key_or_uniforms, [-1, width])


def first_accepted(proposals: tf.Tensor, accepted: tf.Tensor) -> tf.Tensor:
    """Rejection sampling along the first axis. The last proposal stands if none is accepted."""
    result = proposals[-1]
    for i in reversed(range(proposals.shape[0] - 1)):
        result = tf.where(accepted[i], proposals[i], result)
    return result
