"""The part of a normal inside [−1, 1], which the truncated and the censored family share.

Its closed forms cancel when the loc is far outside or the std is large. So it is integrated by
Gauss–Legendre over the stretch that holds the mass, in offsets from the densest point, which
is accurate to rounding everywhere. The nodes are constants to autodiff, as the true limits are.
"""

import tensorflow as tf

from seed_dist._src.families.gaussian import Moments
from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import clip
from seed_dist._src.numerics.gradients import carry_gradient

# By dtype: how far the log density falls at the ends of the stretch, and the node count.
_RULES = {tf.float32: (20.0, 32), tf.float64: (38.0, 64)}


class Window:
    """Elementwise. Tensors over the nodes have them on a new first axis."""

    def __init__(self, p: Moments) -> None:
        drop, count = _RULES[p.loc.dtype]
        self.loc, self.std = p
        self.peak = tf.stop_gradient(clip(p.loc, -1.0, 1.0))
        self.tilt = (self.peak - p.loc) / p.std
        steep = tf.abs(self.tilt)
        reach = tf.stop_gradient(p.std * (2 * drop / (tf.sqrt(steep**2 + 2 * drop) + steep)))
        self.start, self.stop = tf.maximum(-1 - self.peak, -reach), tf.minimum(1 - self.peak, reach)
        self._nodes, self._weights = special.gauss_legendre(count, p.loc)

        self.offsets = self.start + (self.stop - self.start) * self._nodes
        masses = self._weights * tf.exp(self.exponent(self.offsets))
        total = tf.reduce_sum(masses, 0)
        self._shares = masses / total
        self.log_total = tf.math.log(total) + tf.math.log(self.stop - self.start)

    def exponent(self, offset: tf.Tensor) -> tf.Tensor:
        """The log density at `peak + offset` less that at the peak."""
        t = offset / self.std
        return -t * (0.5 * t + self.tilt)

    def log_density(self, offset: tf.Tensor) -> tf.Tensor:
        return self.exponent(offset) - self.log_total

    def expect(self, at_nodes: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._shares * at_nodes, 0)

    def mean(self) -> tf.Tensor:
        return self.peak + self.expect(self.offsets)

    def entropy(self) -> tf.Tensor:
        return self.log_total - self.expect(self.exponent(self.offsets))

    def reparameterise(self, offset: tf.Tensor) -> tf.Tensor:
        """Gives a sampled offset its implicit gradient, −∇cdf / pdf, from the nearer tail."""
        offset = tf.stop_gradient(offset)
        span = tf.stop_gradient(
            tf.where(offset > self.expect(self.offsets), self.stop, self.start) - offset
        )
        level = tf.stop_gradient(self.log_density(offset))
        densities = tf.exp(self.log_density(offset + span * self._nodes) - level)
        return carry_gradient(offset, span * tf.reduce_sum(self._weights * densities, 0))


class Comparison:
    """Window q against window p, from the differences of their moments when they are close."""

    def __init__(self, p: Moments, q: Moments, std_change: tf.Tensor) -> None:
        self.p, self.q = Window(p), Window(q)
        self._shrink = -std_change / q.std
        self._tilt_change = (p.loc - q.loc) / q.std + self.p.tilt * self._shrink
        change = self._exponent_change(self.p.offsets)
        self.close = tf.reduce_max(tf.abs(change), 0) < 1
        # The change of log mass, both densities being scaled to 1 at p's peak. Holds if close.
        self.log_total_change = tf.math.log1p(self.p.expect(tf.math.expm1(change)))

    def _exponent_change(self, offset: tf.Tensor) -> tf.Tensor:
        t = offset / self.p.std
        step = t * self._shrink
        return -step * (t + 0.5 * step + self.p.tilt + self._tilt_change) - t * self._tilt_change

    def close_log_ratio(self, offset: tf.Tensor) -> tf.Tensor:
        """log q − log p at an offset from p's peak. Holds where `close`."""
        return self._exponent_change(offset) - self.log_total_change

    def kl(self) -> tf.Tensor:
        p, q = self.p, self.q
        plain = p.expect(p.log_density(p.offsets) - q.log_density(p.offsets + (p.peak - q.peak)))
        d = self.close_log_ratio(p.offsets)
        exact = p.expect(special.exp_remainder(d, 1.0, tf.exp(d)))
        return carry_gradient(tf.where(self.close, exact, tf.abs(plain)), plain)
