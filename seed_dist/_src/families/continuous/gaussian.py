"""Elementwise formulas of a normal whose tails may be lumped.

`side` is 0 where `x` is scored by its density, and ±1 where by the mass at or beyond it.
"""

from typing import NamedTuple

import tensorflow as tf

from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.gradients import carry_gradient, with_gradient


class Moments(NamedTuple):
    loc: tf.Tensor
    std: tf.Tensor


def _standardise(x: tf.Tensor, loc: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    return (x - loc) * (1 / std)


def _score_backward(
    upstream: tf.Tensor, x: tf.Tensor, loc: tf.Tensor, std: tf.Tensor, *side: tf.Tensor
) -> list[tf.Tensor | None]:
    """The gradients of `score` by `x`, `loc` and `std`. All tensors have one shape.

    With z = (x − loc) / std, the log density has slopes z / std by the loc and (z² − 1) / std by
    the std. In a tail they are h / std and h z / std, where h is the signed hazard.

    Args:
        upstream: The gradient of the result.
        x, loc, std: As given to `score`.
        *side: `side`, if there are tails.
    """
    z = _standardise(x, loc, std)
    by_loc, by_std = z, z * z - 1
    if side:
        hazard = side[0] * special.log_ndtr_slope(-side[0] * z)
        by_loc = tf.where(side[0] == 0, z, hazard)
        by_std = tf.where(side[0] == 0, by_std, hazard * z)
    upstream *= 1 / std
    return [-upstream * by_loc, upstream * by_loc, upstream * by_std] + [None] * len(side)


@with_gradient(_score_backward)
def _score(x: tf.Tensor, loc: tf.Tensor, std: tf.Tensor, *side: tf.Tensor) -> tf.Tensor:
    z = _standardise(x, loc, std)
    # XLA would write log(std) to memory to share it with the entropy, which takes longer.
    density = special.log_normal_pdf(z) + tf.math.log(1 / std)
    return tf.where(side[0] == 0, density, special.log_ndtr(-side[0] * z)) if side else density


def score(x: tf.Tensor, side: tf.Tensor | None, p: Moments) -> tf.Tensor:
    """The log density or the log tail mass. All tensors have one shape."""
    return _score(x, *p) if side is None else _score(x, *p, side)


def _step(z: tf.Tensor, old: Moments, new: Moments, std_change: tf.Tensor) -> tf.Tensor:
    """How far a standard score of `z` under `old` moves under `new`."""
    return (old.loc - new.loc - z * std_change) / new.std


def close_density_change(
    x: tf.Tensor, old: Moments, new: Moments, std_change: tf.Tensor
) -> tf.Tensor:
    """`score_change` with no tail, for moments known to be close. Not to be differentiated."""
    z = _standardise(x, *old)
    step = _step(z, old, new, std_change)
    return -tf.math.log1p(std_change / old.std) - step * (z + 0.5 * step)


def score_change(
    x: tf.Tensor, side: tf.Tensor | None, old: Moments, new: Moments, std_change: tf.Tensor
) -> tf.Tensor:
    """`score` under `new` less that under `old`, from the differences when they are close."""
    z, new_z = _standardise(x, *old), _standardise(x, *new)
    step, growth = _step(z, old, new, std_change), std_change / old.std
    similar = tf.abs(growth) < 0.5
    close = similar & (tf.abs(step) < 0.5)
    by_logs = tf.math.log(1 / new.std) - tf.math.log(1 / old.std)
    log_shrink = tf.where(similar, -tf.math.log1p(growth), by_logs)
    # Half the difference of the squares, which may be finite where they overflow.
    squares = tf.where(close, step, new_z - z) * (0.5 * new_z + 0.5 * z)
    # An infinite std decides the result alone, but must hide no NaN.
    has_nan = tf.math.is_nan(tf.abs(x) + tf.abs(old.loc) + tf.abs(new.loc))
    value = log_shrink - zero_unless(has_nan | ~tf.math.is_inf(log_shrink), squares)
    plain = score(x, side, new) - score(x, side, old)
    if side is not None:
        tail = tf.where(close, special.log_ndtr_step(-side * z, -side * step), plain)
        value = tf.where(side == 0, value, tail)
    return carry_gradient(value, plain)


def entropy(std: tf.Tensor) -> tf.Tensor:
    return tf.math.log(std) + (special.LOG_SQRT_2PI + 0.5)


def _kl_backward(
    upstream: tf.Tensor, gap: tf.Tensor, std_p: tf.Tensor, std_q: tf.Tensor, _: tf.Tensor
) -> tuple[tf.Tensor | None, ...]:
    """The gradients of log(std_q / std_p) + (std_p² + gap²) / (2 std_q²), which is `kl` + ½.

    All tensors have one shape. `std_change` only lends accuracy, so it gets no gradient.
    """
    inverse = 1 / std_q
    z, v = gap * inverse, (std_p - std_q) * inverse
    return (
        upstream * z * inverse,
        upstream * (v / std_p) * (2 + v),
        -upstream * (v * (2 + v) + z * z) * inverse,
        None,
    )


@with_gradient(_kl_backward)
def kl(gap: tf.Tensor, std_p: tf.Tensor, std_q: tf.Tensor, std_change: tf.Tensor) -> tf.Tensor:
    """KL(p ‖ q) as a sum of terms that are never negative.

    Args:
        gap: The difference of the locs. All tensors have its shape, as does the result.
        std_p, std_q: The two stds.
        std_change: std_q − std_p, accurate also when they are close.
    """
    inverse = 1 / std_q
    z, v = gap * inverse, -std_change * inverse
    log_ratio = tf.math.log(std_p) - tf.math.log(std_q)
    return 0.5 * (z * z + v * v) + special.log_remainder(v, log_ratio)
