"""The tanh of a normal, with the mass beyond a threshold spread evenly out to the bound."""

import dataclasses
import math

import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.bounds import SATURATED, Bounds
from seed_dist._src.families.continuous.normal import BoundedNormal, Preimage, mass_beyond
from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import constant, replace_where
from seed_dist._src.numerics.gradients import with_gradient
from seed_dist._src.numerics.log_cosh import expected_log_2cosh


def log_tanh_slope(x: tf.Tensor) -> tf.Tensor:
    """log(1 − tanh² x)."""
    return 2 * (math.log(2) - x - special.softplus(-2 * x))


@with_gradient(lambda upstream, y, gap: (upstream / (gap * (2 - gap)), None))
def _atanh(y: tf.Tensor, gap: tf.Tensor) -> tf.Tensor:
    """`gap` is 1 − |y|, with the digits that y has lost near ±1."""
    sign = tf.where(y < 0, -tf.ones([], y.dtype), 1.0)
    return 0.5 * sign * tf.math.log1p(2 * sign * y / gap)


def invert_tanh(actions: tf.Tensor, bounds: Bounds, threshold: float, dtype: tf.DType) -> Preimage:
    """Past the threshold, `x` is its atanh and nothing depends on the action."""
    side = bounds.side(actions, dtype, threshold)
    tail = side != 0
    inner = tf.where(tail, constant(bounds.middle, dtype), tf.cast(actions, dtype))
    y = bounds.to_unit(inner)
    gap = tf.where(y < 0, *bounds.gaps(inner))  # 1 − |y|.
    x = _atanh(y, gap)
    log_slope = tf.math.log(replace_where(tail, 1 - threshold, gap * (2 - gap)))
    x = tf.where(tail, side * math.atanh(threshold), x)
    return Preimage(x, side, -log_slope - bounds.log_half(dtype))


@dataclasses.dataclass(frozen=True, eq=False)
class TanhNormal(BoundedNormal):
    name = "tanh normal"
    threshold: float = SATURATED

    @property
    def most_entropy(self) -> float:
        return self.bounds.log_volume

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        return self.bounds.from_unit(tf.tanh(x))

    def from_action(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        return invert_tanh(actions, self.bounds, self.threshold, dtype)

    def log_slope(self, x: tf.Tensor) -> tf.Tensor:
        return log_tanh_slope(x) + self.bounds.log_half(x.dtype)

    def entropy_gain(self, p: gaussian.Moments) -> tf.Tensor:
        log_slope = 2 * (math.log(2) - expected_log_2cosh(*p))
        return log_slope + self.bounds.log_half(p.loc.dtype)

    variance = Family.variance

    def upper_preimage(self, actions: tf.Tensor) -> tf.Tensor:
        side = self.bounds.side(actions, actions.dtype)
        inner = tf.where(side == 0, actions, constant(self.bounds.middle, actions.dtype))
        below, above = self.bounds.gaps(inner)
        return tf.where(side == 0, 0.5 * tf.math.log(below / above), side * math.inf)

    def saturation(self, p: gaussian.Moments) -> tf.Tensor:
        edge = math.atanh(self.threshold)
        return mass_beyond(p, edge, 1.0) + mass_beyond(p, -edge, -1.0)
