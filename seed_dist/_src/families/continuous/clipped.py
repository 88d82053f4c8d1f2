"""A normal whose samples are clipped, scored as if they were not (SEED RL's ClippedIdentity)."""

import math

import tensorflow as tf

from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.normal import BoundedNormal, Preimage, mass_beyond
from seed_dist._src.numerics.arrays import constant, replace_where


class ClippedNormal(BoundedNormal):
    name = "clipped normal"

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        return self.bounds.from_unit(x)

    def from_action(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        x = self.bounds.to_unit(tf.cast(actions, dtype))
        return Preimage(x, None, -self.bounds.log_half(dtype))

    def entropy_gain(self, p: gaussian.Moments) -> tf.Tensor:
        return self.bounds.log_half(p.loc.dtype)

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        return super().variance(parameters) * constant(self.bounds.half**2, parameters.dtype)

    def upper_preimage(self, actions: tf.Tensor) -> tf.Tensor:
        low, high = (constant(x, actions.dtype) for x in (self.bounds.low, self.bounds.high))
        x = replace_where(actions < low, -math.inf, self.bounds.to_unit(actions))
        return replace_where(actions >= high, math.inf, x)

    def saturation(self, p: gaussian.Moments) -> tf.Tensor:
        return mass_beyond(p, 1.0, 1.0) + mass_beyond(p, -1.0, -1.0)
