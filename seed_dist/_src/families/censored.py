"""A clipped normal whose mass beyond each bound sits on that bound.

It is a choice between the lower bound, the inside and the upper bound, then a truncated normal
if inside. Entropy and KL follow by the chain rule.
"""

from typing import Self

import tensorflow as tf

from seed_dist._src.families import gaussian
from seed_dist._src.families.clipped import ClippedNormal
from seed_dist._src.families.normal import Preimage
from seed_dist._src.families.window import Comparison, Window
from seed_dist._src.numerics.arrays import keep
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.numerics.special import exp_remainder


def _log_masses(p: gaussian.Moments, window: Window) -> tf.Tensor:
    """Of the lower bound, the inside and the upper bound, along a new first axis."""
    one = tf.ones_like(p.loc)
    inside = gaussian.score(window.peak, None, p) + window.log_total
    return tf.stack([gaussian.score(-one, -one, p), inside, gaussian.score(one, one, p)])


class CensoredNormal(ClippedNormal):
    name = "censored normal"

    def pull(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        side = self.bounds.side(actions, dtype)
        x, _, offset = super().pull(actions, dtype)
        return Preimage(tf.where(side == 0, x, side), side, keep(side == 0, offset))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        window = Window(p)
        low, inside, high = tf.unstack(tf.exp(_log_masses(p, window)))
        return self.rows(self.push(high - low + inside * window.mean()))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        window = Window(p)
        log_masses = _log_masses(p, window)
        masses = tf.exp(log_masses)
        inside = masses[1] * (window.entropy() + self.entropy_gain(p))
        return self.total(inside - tf.reduce_sum(masses * log_masses, 0))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        moments = self.compare(p, other, q)
        pair = Comparison(*moments)
        log_p, log_q = _log_masses(moments[0], pair.p), _log_masses(moments[1], pair.q)
        masses = tf.exp(log_p)
        one = tf.ones_like(pair.p.peak)
        inside = gaussian.score_change(pair.p.peak, None, *moments) + pair.log_total_change
        changes = [
            gaussian.score_change(-one, -one, *moments),
            tf.where(pair.close, inside, log_q[1] - log_p[1]),
            gaussian.score_change(one, one, *moments),
        ]
        exact = exp_remainder(tf.stack(changes), masses, tf.exp(log_q))
        choice = carry_gradient(tf.abs(exact), masses * (log_p - log_q))
        return self.total(tf.reduce_sum(choice, 0) + masses[1] * pair.kl())
