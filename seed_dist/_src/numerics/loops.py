"""Steering the loops that XLA makes. No value depends on any of this but for rounding."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.backends.target import Target
from seed_dist._src.numerics.arrays import batch_shape
from seed_dist._src.numerics.gradients import with_gradient

_WARP = 32


def _fenced(x: tf.Tensor, shape: Any) -> tf.Tensor:
    return hooks.barrier(tf.reshape(hooks.barrier(x), shape))


def fenced_reshape(x: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """A reshape that stays out of the loops on either side, as does that of its gradient.

    On a CPU, a loop is not vectorised once a slice or a reshape has been folded into it.
    """
    backward = with_gradient(lambda upstream, x: _fenced(upstream, batch_shape(x, 0)))
    return backward(lambda x: _fenced(x, shape))(x)


def hold_shape(x: tf.Tensor, target: Target) -> tf.Tensor:
    """`x`, whose users and their gradients are to run in its shape, not in one that it came from.

    Otherwise a TPU moves a gradient back across the reshape, and writes out each broadcast in it.
    """
    if not (target.for_accelerator and target.differentiated):
        return x
    return with_gradient(lambda upstream, x: upstream)(hooks.barrier)(x)


def row_total(x: tf.Tensor, target: Target) -> tf.Tensor:
    """`[rows, width]` summed to `[rows]`.

    A GPU gives each sum of 17 to 31 terms a kernel to itself. Padded to a warp, a step's sums share
    one. On a TPU the padding costs each sum a pass.
    """
    if target.for_few_kernels and _WARP // 2 < x.shape[-1] < _WARP:
        x = tf.pad(x, [[0, 0], [0, _WARP - x.shape[-1]]])
    return tf.reduce_sum(x, -1)
