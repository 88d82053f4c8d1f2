"""Rounding a batch up to one of a few sizes, since XLA keeps a program for each that it sees."""

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics import arrays

# Four sizes to each doubling, so that at most a fifth of the rows are padding.
_SIZES = np.unique([*range(4), *(n << shift for n in range(4, 8) for shift in range(29))])


def pad(rows: tf.Tensor) -> tf.Tensor:
    """`[rows, ...]` with rows of zeros after it."""
    count = rows.shape[0]
    if count is None:
        count, sizes = tf.shape(rows)[0], tf.constant(_SIZES, tf.int32)
        size = tf.reduce_min(tf.where(sizes >= count, sizes, tf.int32.max))
    else:
        size = int(_SIZES[np.searchsorted(_SIZES, count)])
    padded = tf.pad(rows, [[0, size - count]] + [[0, 0]] * (rows.shape.rank - 1))
    padded.set_shape([None, *rows.shape[1:]])
    return padded


def unpad(result: tf.Tensor, template: tf.Tensor) -> tf.Tensor:
    """A result for padded rows, with the batch shape of `template`, `[..., width]`."""
    count = tf.reduce_prod(tf.shape(template)[:-1])
    return arrays.unflatten(result[:count], template, tuple(result.shape[1:]))
