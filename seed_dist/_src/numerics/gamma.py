"""The gamma function less its leading terms, and gamma samples, for arguments of at least 1.

The Beta formulas are written in these remainders because the leading terms, which grow like
a log a, cancel exactly and would take all of float32's digits with them.
"""

import tensorflow as tf

from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.numerics.noise import first_accepted
from seed_dist._src.numerics.special import polynomial

# Asymptotic series are evaluated at a + _SHIFT, and recurrences lead back to a.
_SHIFT = 8
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_ORDERS = (2, 4, 6, 8, 10, 12)

# Each round accepts with probability above 0.95, so all of them fail less than twice in 1e8.
_ROUNDS = 6
UNIFORMS_PER_SAMPLE = 2 * _ROUNDS
_IMPLICIT_GRADIENT_LIMIT = 200.0


def _ladder(a: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """a, a + 1, … along a new first axis, and 1 / (a + _SHIFT)."""
    steps = tf.constant(list(range(_SHIFT)), a.dtype, [_SHIFT] + [1] * a.shape.rank)
    return a + steps, 1 / (a + _SHIFT)


def lgamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """log Γ(a) − (a − ½) log a + a − ½ log 2π."""
    rungs, x = _ladder(a)
    series = polynomial(
        x * x, [b / (n * (n - 1)) for b, n in zip(_BERNOULLI, _ORDERS, strict=True)]
    )
    return x * series + tf.reduce_sum((rungs + 0.5) * tf.math.log1p(1 / rungs) - 1, 0)


def digamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """ψ(a) − log a."""
    rungs, x = _ladder(a)
    series = polynomial(x * x, [b / n for b, n in zip(_BERNOULLI, _ORDERS, strict=True)])
    return tf.math.log1p(_SHIFT / a) - tf.reduce_sum(1 / rungs, 0) - x * (0.5 + x * series)


def trigamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """ψ′(a) − 1 / a."""
    rungs, x = _ladder(a)
    series = x * x * (0.5 + x * polynomial(x * x, _BERNOULLI))
    return series + tf.reduce_sum(1 / (rungs * rungs * (rungs + 1)), 0)


def sample_gamma(a: tf.Tensor, uniforms: tf.Tensor) -> tf.Tensor:
    """Reparameterised Gamma(a) samples from `[UNIFORMS_PER_SAMPLE, *a.shape]` uniforms.

    Marsaglia and Tsang (2000), with a fixed number of rounds. The gradient is implicit
    (Figurnov et al. 2018). For large `a` that series is slow and inexact, while rejections
    have all but ceased, so there the accepted proposal is differentiated.
    """
    d = a - 1 / 3

    def cube(z: tf.Tensor) -> tf.Tensor:
        root = tf.maximum(1 + z / tf.sqrt(9 * d), 1e-6)
        return root * root * root

    normals = tf.math.ndtri(uniforms[:_ROUNDS])
    v = cube(normals)
    accepted = tf.math.log(uniforms[_ROUNDS:]) < 0.5 * normals**2 + d * (1 - v + tf.math.log(v))
    accepted |= a > 1e4  # Rounding would reject more here than the test does, 3 in a million.
    sample = d * cube(tf.stop_gradient(first_accepted(normals, accepted)))

    implicit = a < _IMPLICIT_GRADIENT_LIMIT
    slope = tf.raw_ops.RandomGammaGrad(
        alpha=tf.where(implicit, a, 1.0), sample=tf.where(implicit, sample, 1.0)
    )
    return carry_gradient(sample, tf.where(implicit, a * tf.stop_gradient(slope), sample))
