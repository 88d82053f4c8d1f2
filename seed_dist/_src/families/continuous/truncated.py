"""A normal conditioned to lie inside the bounds."""

from typing import Self

import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.bounds import SATURATED
from seed_dist._src.families.continuous.clipped import ClippedNormal
from seed_dist._src.families.continuous.window import Comparison, Window
from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import clip, replace_where
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.numerics.noise import first_accepted

# Each round accepts with probability above 0.96.
_ROUNDS = 5
_LONG_ROW = 1024


def _sample_offset(p: gaussian.Moments, uniforms: tf.Tensor) -> tf.Tensor:
    """A sample less the window's peak.

    By the inverse cdf where float32 resolves it. For a wide normal or a far loc the density is
    nearly exponential, and is sampled by rejection from that exponential. Both rise with the
    first uniform.
    """
    mirror = tf.where(p.loc < 0, -tf.ones_like(p.loc), 1.0)
    loc = mirror * p.loc
    peak = tf.minimum(loc, 1.0)
    rising = tf.where(p.loc < 0, 1 - uniforms[:_ROUNDS], uniforms[:_ROUNDS])

    top = (1 - loc) / p.std
    low, high = tf.exp(special.log_ndtr((-1 - loc) / p.std)), tf.exp(special.log_ndtr(top))
    inverted = loc - peak + p.std * special.ndtri(low + rising[0] * (high - low))

    rate = -top / p.std
    rate = replace_where(tf.abs(rate) < 1e-12, 1e-12, rate)
    depths = -tf.math.log1p((1 - rising) * tf.math.expm1(-2 * rate)) / rate
    accepted = tf.math.log(uniforms[_ROUNDS:]) < -0.5 * tf.square(depths / p.std)
    rejected = 1 - peak - first_accepted(depths, accepted)

    offset = tf.where((p.std > 8) | (top < -8), rejected, inverted)
    return mirror * clip(offset, -1 - peak, 1 - peak)


class TruncatedNormal(ClippedNormal):
    name = "truncated normal"
    variance, log_cdf = Family.variance, Family.log_cdf

    @property
    def most_entropy(self) -> float:
        return self.bounds.log_volume

    @property
    def noise_size(self) -> int:
        return 2 * _ROUNDS * self.size

    def runs_flat(self) -> bool:
        """Long rows vectorise as they are, and spare the quadrature's memory the flat copies."""
        return self.size < _LONG_ROW and super().runs_flat()

    def _offset(self, actions: tf.Tensor, peak: tf.Tensor) -> tf.Tensor:
        """The action, clipped to the bounds, less the peak."""
        actions = self.elements(actions)
        side = self.bounds.side(actions, peak.dtype)
        actions = tf.cast(actions, peak.dtype)
        below, above = self.bounds.gaps(actions)
        inside = self.bounds.to_unit(actions) - peak
        offset = tf.where(peak >= 1, -above, tf.where(peak <= -1, below, inside))
        return tf.where(side == 0, offset, side - peak)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        window = Window(p, self.target)
        offset = window.reparameterise(_sample_offset(p, self.uniforms(noise)))
        return self.rows(self.to_action(window.peak + offset))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.rows(self.to_action(Window(self.moments(parameters), self.target).mean()))

    def _log_density(self, window: Window, actions: tf.Tensor) -> tf.Tensor:
        log_density = window.log_density(self._offset(actions, window.peak))
        return log_density - self.bounds.log_half(log_density.dtype)

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        window = Window(self.moments(parameters), self.target, with_means=False)
        return self.total(self._log_density(window, actions))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        pair = Comparison(*self.compare(old, self, new), self.target)
        plain = self._log_density(pair.q, actions) - self._log_density(pair.p, actions)
        exact = pair.close_log_ratio(self._offset(actions, pair.p.peak))
        return self.total(carry_gradient(tf.where(pair.close, exact, plain), plain))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        return self.total(Window(p, self.target).entropy() + self.entropy_gain(p))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self.total(Comparison(*self.compare(p, other, q), self.target).kl())

    def saturation(self, p: gaussian.Moments) -> tf.Tensor:
        return tf.cast(tf.abs(Window(p, self.target).mean()) >= SATURATED, p.loc.dtype)
