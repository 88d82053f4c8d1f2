"""A normal pushed to one side of a bound by softplus."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.families.continuous import bounds, gaussian
from seed_dist._src.families.continuous.normal import Normal, Preimage, mass_beyond
from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import all_equal, clip, constant
from seed_dist._src.numerics.gradients import carry_gradient, with_gradient
from seed_dist._src.numerics.log_cosh import expected_log_2cosh


def _log_slope(gap: tf.Tensor) -> tf.Tensor:
    """Of the softplus, where its value is `gap`."""
    return tf.math.log(-tf.math.expm1(-gap))


@with_gradient(lambda upstream, gap: upstream / -tf.math.expm1(-gap))
def _inverse_softplus(gap: tf.Tensor) -> tf.Tensor:
    return gap + _log_slope(gap)


@dataclasses.dataclass(frozen=True, eq=False)
class SoftplusNormal(Normal):
    """`bound + sign · softplus(sign · x)`: `sign` is 1 above a lower bound, −1 below an upper."""

    name = "softplus normal"
    bound: np.ndarray
    sign: float

    variance, log_cdf = Family.variance, Family.log_cdf

    @property
    def shares_constants(self) -> bool:
        return all_equal(self.bound)

    @functools.cached_property
    def margin(self) -> np.ndarray:
        """The width of the tail. It is float32's in any dtype, as joint actions are float32."""
        ulp = np.spacing(np.abs(self.bound).astype(np.float32))
        return np.maximum(1e-6, 4 * ulp.astype(np.float64))

    def _invert(self, gap: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The normal's value at this distance from the bound, and the log-slope there."""
        return self.sign * _inverse_softplus(gap), _log_slope(gap)

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        return constant(self.bound, x.dtype) + self.sign * special.softplus(self.sign * x)

    def from_action(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        edge, never = self.bound + self.sign * self.margin, np.array(np.nan)
        low, high = (edge, never) if self.sign > 0 else (never, edge)
        side = bounds.side(actions, low, high, dtype)
        margin = constant(self.margin, dtype)
        gap = self.sign * (tf.cast(actions, dtype) - constant(self.bound, dtype))
        x, log_slope = self._invert(tf.where(side == 0, gap, margin))
        return Preimage(x, side, -tf.where(side == 0, log_slope, tf.math.log(margin)))

    def log_slope(self, x: tf.Tensor) -> tf.Tensor:
        return -special.softplus(-self.sign * x)

    def entropy_gain(self, p: gaussian.Moments) -> tf.Tensor:
        # log sigmoid(x) = x / 2 − log(2 cosh(x / 2)).
        outward = self.sign * p.loc  # If it is infinite, this must not come to ∞ − ∞.
        half = carry_gradient(clip(outward, -np.inf, outward.dtype.max), outward) / 2
        return half - expected_log_2cosh(half, p.std / 2)

    def saturation(self, p: gaussian.Moments) -> tf.Tensor:
        return mass_beyond(p, self._invert(constant(self.margin, p.loc.dtype))[0], -self.sign)
