"""A clipped normal whose mass beyond each bound sits on that bound.

It is a choice between the lower bound, the inside and the upper bound, then a truncated normal
if inside. Entropy and KL follow by the chain rule.
"""

from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.clipped import ClippedNormal
from seed_dist._src.families.continuous.normal import Preimage
from seed_dist._src.families.continuous.window import Comparison, Window
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.numerics.special import exp_remainder


def _log_masses(p: gaussian.Moments, window: Window) -> list[tf.Tensor]:
    """Of the lower bound, the inside and the upper bound."""
    one = tf.ones_like(p.loc)
    inside = gaussian.score(window.peak, None, p) + window.log_total
    return [gaussian.score(-one, -one, p), inside, gaussian.score(one, one, p)]


class CensoredNormal(ClippedNormal):
    name = "censored normal"
    variance = Family.variance
    rescaling_shifts_entropy = False  # Only the mass inside is spread wider.

    @property
    def most_entropy(self) -> float:
        """Each bound counts as a width of 1."""
        return float(np.log(2 * self.bounds.half + 2).sum())

    def from_action(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        side = self.bounds.side(actions, dtype)
        x, _, offset = super().from_action(actions, dtype)
        return Preimage(tf.where(side == 0, x, side), side, zero_unless(side == 0, offset))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        window = Window(p, self.target)
        low, inside, high = map(tf.exp, _log_masses(p, window))
        return self.rows(self.to_action(high - low + inside * window.mean()))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        window = Window(p, self.target)
        log_masses = _log_masses(p, window)
        inside = tf.exp(log_masses[1]) * (window.entropy() + self.entropy_gain(p))
        return self.total(inside - tf.add_n([tf.exp(x) * x for x in log_masses]))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        moments = self.compare(p, other, q)
        pair = Comparison(*moments, self.target)
        log_p, log_q = _log_masses(moments[0], pair.p), _log_masses(moments[1], pair.q)
        one = tf.ones_like(pair.p.peak)
        old, new = (gaussian.score(pair.p.peak, None, x) for x in moments[:2])
        exact = gaussian.close_density_change(pair.p.peak, *moments)
        # Only close pairs use this. Selecting here too saves a GPU a kernel.
        inside = tf.where(pair.close, exact, new - old) + pair.log_total_change
        changes = [
            gaussian.score_change(-one, -one, *moments),
            tf.where(pair.close, inside, log_q[1] - log_p[1]),
            gaussian.score_change(one, one, *moments),
        ]
        terms = [tf.exp(log_p[1]) * pair.kl()]
        for change, own, others in zip(changes, log_p, log_q, strict=True):
            exact = exp_remainder(change, tf.exp(own), tf.exp(others))
            terms.append(carry_gradient(tf.abs(exact), tf.exp(own) * (own - others)))
        return self.total(tf.add_n(terms))
