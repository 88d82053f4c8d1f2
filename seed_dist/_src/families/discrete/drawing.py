"""Drawing one categorical choice by its inverse cdf. The native kernels draw the same one."""

import math

import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.discrete import softmax
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.noise import UNIFORM_STEP

# Above this many choices, sampling picks a block and then a choice in it.
BLOCK = 32
_LONGEST_WALK = 128


def _walk(weights: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """`_invert_cdf` unrolled, so that it fuses into one loop."""
    each = tf.unstack(weights, axis=-1)
    point = uniform[..., 0] * tf.add_n(each)
    index = tf.zeros_like(point, tf.int32)
    for choice, weight in enumerate(each):
        index = tf.where((weight > 0) & (point >= 0), choice, index)
        point -= weight
    return index


def _invert_cdf(weights: tf.Tensor, uniform: tf.Tensor, target: Target) -> tf.Tensor:
    """The last choice with weight whose share starts below `uniform`; 0 if there is none.

    Args:
        weights: `[..., choices]`.
        uniform: `[..., 1]`.
    """
    count, accelerated = weights.shape[-1], target.for_accelerator
    if accelerated:  # Among blocks, a walk halves a GPU's kernels.
        walks = BLOCK < count <= _LONGEST_WALK
    else:  # It takes a third of a CPU's time.
        walks = target.for_cpu_compiler and count <= BLOCK
    if walks:
        return _walk(weights, uniform)
    choices = tf.range(count)
    if accelerated:
        starts = tf.reduce_sum(zero_unless(choices < choices[:, None], weights[..., None, :]), -1)
    else:
        starts = tf.cumsum(weights, -1, exclusive=True)
    point = uniform * tf.reduce_sum(weights, -1, keepdims=True)
    return tf.reduce_max(zero_unless((weights > 0) & (starts <= point), choices), -1)


def pick_block(blocks: tf.Tensor, index: tf.Tensor, target: Target) -> tf.Tensor:
    """`[..., width]` from `[..., blocks, width]` and `[...]`."""
    if target.for_accelerator:
        chosen = tf.range(blocks.shape[-2])[:, None] == index[..., None, None]
        return tf.reduce_sum(zero_unless(chosen, blocks), -2)
    return tf.gather(blocks, index, batch_dims=index.shape.rank)


def block_width(count: int) -> int:
    """Near the square root of the count. One that divides it saves a padded copy."""
    least = math.isqrt(count - 1) // 2 + 1
    return min(range(4 * least, least - 1, -1), key=lambda n: (-count % n, abs(n * n - count)))


def sample(logits: tf.Tensor, noise: tf.Tensor, target: Target) -> tf.Tensor:
    """int32 `[...]` from `[..., choices]`, and uniforms `[..., 1]`; `[..., 2]` above `BLOCK`."""
    s, count = softmax.softmax(logits, target), logits.shape[-1]
    # Choices that together hold less than a step between uniforms would be drawn by rounding alone.
    real = s.weights > UNIFORM_STEP / count
    weights = zero_unless(real & (s.logits > -softmax.HUGE), s.weights)  # An idle row has none.
    if count <= BLOCK:
        return _invert_cdf(weights, noise, target)
    width = block_width(count)
    padded = tf.pad(weights, [[0, 0]] * (logits.shape.rank - 1) + [[0, -count % width]])
    blocks = tf.reshape(padded, [-1, *padded.shape[1:-1], padded.shape[-1] // width, width])
    block = _invert_cdf(tf.reduce_sum(blocks, -1), noise[..., :1], target)
    return block * width + _invert_cdf(pick_block(blocks, block, target), noise[..., 1:], target)
