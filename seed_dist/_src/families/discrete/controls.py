"""Changing how one categorical choice is made: logits `[..., choices]` in and out.

Each setting broadcasts against the logits, with a last axis of 1. Masks and NaNs are kept.
"""

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Cut
from seed_dist._src.families.discrete import softmax
from seed_dist._src.numerics.arrays import nan_or_zero, replace_where, zero_unless
from seed_dist._src.numerics.gradients import with_gradient
from seed_dist._src.numerics.special import log_or_minus_inf

# Libraries mask by lowering a logit by 1e8 or more. Q-values may lie anywhere short of that.
_MASKED = 5e7
_WIDEST = 1e6  # The most that a temperature adds to a gap between logits, so that it masks none.
_ROUNDING = 1e-6  # Of a sum of probabilities.
_TINY = 1e-30


def _is_infinite(logits: tf.Tensor) -> tf.Tensor:
    return tf.abs(logits) > softmax.HUGE / 2


def _temper_backward(
    upstream: tf.Tensor, logits: tf.Tensor, temperature: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    finite = ~_is_infinite(logits)
    scaled, in_a_row = upstream / temperature, list(range(1, logits.shape.rank))
    by_temperature = -tf.reduce_sum(scaled * zero_unless(finite, logits), in_a_row, keepdims=True)
    return tf.where(finite, scaled, upstream), by_temperature / temperature


@with_gradient(_temper_backward)
def _divided(logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """`[rows, ...]` logits over each row's temperature, whose gradient skips infinite ones."""
    return logits / temperature


def temper(logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """The logits over the temperature. What is masked stays so, and nothing else becomes so."""
    top = tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    top = zero_unless(~_is_infinite(top), top)
    # Far from 0, float32 could not hold the gaps. There the largest logit becomes 0.
    shift = zero_unless(tf.abs(top) > _WIDEST * temperature, top)
    lowest = logits + tf.stop_gradient((top - shift) / temperature - top - _WIDEST)
    divided = _divided(logits - shift, temperature)
    return tf.where((logits <= top - _MASKED) | (divided < lowest), lowest, divided)


def _count(conditions: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(conditions, dtype), -1, keepdims=True)


def _count_for_mass(descending: tf.Tensor, p: tf.Tensor, target: Target) -> tf.Tensor:
    """The fewest of the sorted choices that hold a probability of `p`."""
    weights = softmax.softmax(descending, target).weights
    # A running sum rounds at each step. Multiples of 1 / 256 add up exactly, and leave little.
    coarse = tf.floor(weights * 256) / 256
    # From the far end, where a sum keeps the small terms.
    rest = tf.add_n([tf.cumsum(x, -1, reverse=True) for x in (coarse, weights - coarse)])
    return _count((rest > (1 - p + _ROUNDING) * rest[..., :1]) | (p >= 1), descending.dtype)


def keep_best(logits: tf.Tensor, setting: tf.Tensor, cut: Cut, target: Target) -> tf.Tensor:
    """Forbids all but the k likeliest choices, or those that hold p. Earlier ones win ties."""
    width = min(logits.shape[-1], cut.most or logits.shape[-1])
    ordered = replace_where(tf.math.is_nan(logits), -np.inf, logits)
    descending = tf.math.top_k(tf.stop_gradient(ordered), width).values
    count = tf.maximum(_count_for_mass(descending, setting, target) if cut.by_mass else setting, 1)
    kept = tf.range(width, dtype=logits.dtype) < count
    last = tf.reduce_min(replace_where(~kept, np.inf, descending), -1, keepdims=True)
    tied, room = logits == last, count - _count(descending > last, logits.dtype)
    late = tied & (tf.cumsum(tf.cast(tied, logits.dtype), -1) > room)
    return replace_where((logits < last) | late, -np.inf, logits)


def allowed_choices(s: softmax.Softmax) -> tf.Tensor:
    """False where a logit is masked, by −inf or by a large number, and in a row with a NaN."""
    return (s.shifted > -_MASKED) & (s.total > 0) & ~s.idle


def _spread(share: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    return zero_unless(allowed, share / tf.maximum(_count(allowed, share.dtype), 1))


def mix_uniform(logits: tf.Tensor, share: tf.Tensor, target: Target) -> tf.Tensor:
    s = softmax.softmax(logits, target)
    allowed = allowed_choices(s)
    mixed = (1 - share) * s.probs + _spread(share, allowed)
    # With no share, a probability may underflow, and its choice must not become forbidden.
    is_tiny = mixed < _TINY
    log_mixed = tf.math.log(replace_where(is_tiny, 1.0, mixed))
    log_probs = tf.where(is_tiny, s.shifted - tf.math.log(s.total), log_mixed)
    return replace_where(~allowed, -np.inf, log_probs) + _nan_or_zero(logits)


def epsilon_greedy(logits: tf.Tensor, epsilon: tf.Tensor, target: Target) -> tf.Tensor:
    allowed = allowed_choices(softmax.softmax(logits, target))
    greedy = allowed & (tf.range(logits.shape[-1]) == softmax.mode(logits)[..., None])
    log_probs = log_or_minus_inf(_spread(epsilon, allowed) + zero_unless(greedy, 1 - epsilon))
    # The logits get a gradient of 0 rather than None.
    return log_probs + _nan_or_zero(logits)


def _nan_or_zero(logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(nan_or_zero(logits), -1, keepdims=True)


def relax(
    logits: tf.Tensor, index: tf.Tensor, uniforms: tf.Tensor, temperature: tf.Tensor, target: Target
) -> tf.Tensor:
    """A Gumbel-softmax sample `[..., choices]`, given which of its entries is the largest.

    Let the choices race, each with an exponential time whose rate is its probability. The winner
    takes Exp(1), and each other needs a fresh time after that. A perturbed logit is −log(time).

    Args:
        logits: `[..., choices]`.
        index: int32 `[...]`, a sample of the policy.
        uniforms: `[..., choices]`, independent of it.
        temperature: Of the softmax.
    """
    log_probs, times = softmax.branch_log_probs(logits, target), -tf.math.log(uniforms)
    won = tf.range(logits.shape[-1]) == index[..., None]
    first = tf.reduce_sum(zero_unless(won, times), -1, keepdims=True)
    gumbels = -tf.math.log(tf.exp(log_probs) * first + zero_unless(~won, times))
    perturbed = _divided(log_probs + tf.stop_gradient(gumbels), temperature)
    return softmax.softmax(perturbed, target).probs


def tempered_probs(logits: tf.Tensor, temperature: tf.Tensor, target: Target) -> tf.Tensor:
    """`relax` with no noise: at a temperature of 1, the policy's probabilities."""
    tempered = _divided(softmax.branch_log_probs(logits, target), temperature)
    return softmax.softmax(tempered, target).probs
