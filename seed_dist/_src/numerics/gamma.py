"""The gamma function less its leading terms, and gamma samples, for arguments of at least 1.

The Beta and Dirichlet formulas are written in these remainders because the leading terms, which
grow like a log a, cancel exactly and would take all of float32's digits with them.
"""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.gradients import with_gradient
from seed_dist._src.numerics.noise import first_accepted
from seed_dist._src.numerics.special import by_precision, chebyshev_fit, polynomial

# The fits' targets are asymptotic series at a + _SHIFT, from which recurrences lead back to a.
_SHIFT = 16
_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730])
_ORDERS = np.array([2, 4, 6, 8, 10, 12])

# Each round accepts with probability above 0.95, so all of them fail less than twice in 1e8.
_ROUNDS = 6
UNIFORMS_PER_SAMPLE = 2 * _ROUNDS
_IMPLICIT_GRADIENT_LIMIT = 200.0


def _scaled_lgamma(a: float) -> float:
    """a times `lgamma_remainder`."""
    steps = a + np.arange(_SHIFT)
    series = _BERNOULLI / (_ORDERS * (_ORDERS - 1)) * (a + _SHIFT) ** (1.0 - _ORDERS)
    return a * (series.sum() + np.sum((steps + 0.5) * np.log1p(1 / steps) - 1))


def _scaled_digamma(a: float) -> float:
    """a² times the slope of `lgamma_remainder`, which is ψ(a) − log a + 1 / 2a."""
    steps = a + np.arange(_SHIFT)
    series = -_BERNOULLI / _ORDERS * (a + _SHIFT) ** (0.0 - _ORDERS)
    return a * a * (series.sum() + np.sum(np.log1p(1 / steps) - 0.5 / steps - 0.5 / (steps + 1)))


def _scaled_trigamma(a: float) -> float:
    """a² times `trigamma_remainder`."""
    steps, end = a + np.arange(_SHIFT), a + _SHIFT
    series = _BERNOULLI * end ** (-1.0 - _ORDERS)
    return a * a * (0.5 / end**2 + series.sum() + np.sum(1 / (steps * steps * (steps + 1))))


@functools.cache
def _coefficients(scaled: Callable[[float], float], degree: int) -> tuple[float, ...]:
    return chebyshev_fit(lambda t: scaled(2 / (t + 1)), degree)


def _fitted(scaled: Callable[[float], float], inverse: tf.Tensor) -> tf.Tensor:
    """One of the three functions above at a = 1 / `inverse`, in which each is smooth on [0, 1]."""
    return polynomial(2 * inverse - 1, _coefficients(scaled, by_precision(inverse, 9, 18)))


def trigamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """ψ′(a) − 1 / a."""
    x = 1 / a
    return x * x * _fitted(_scaled_trigamma, x)


@with_gradient(lambda upstream, a: upstream * trigamma_remainder(a))
def digamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """ψ(a) − log a."""
    x = 1 / a
    return x * (x * _fitted(_scaled_digamma, x) - 0.5)


@with_gradient(lambda upstream, a: upstream * tf.square(1 / a) * _fitted(_scaled_digamma, 1 / a))
def lgamma_remainder(a: tf.Tensor) -> tf.Tensor:
    """log Γ(a) − (a − ½) log a + a − ½ log 2π."""
    x = 1 / a
    return x * _fitted(_scaled_lgamma, x)


def _implicit_backward(upstream: tf.Tensor, a: tf.Tensor, sample: tf.Tensor) -> list[tf.Tensor]:
    """To `a` by the implicit slope where that holds, and else on through the proposal.

    Args:
        upstream: The gradient of the sample. All tensors have its shape.
        a: The concentration.
        sample: A Gamma(a) sample, computed from its accepted proposal.
    """
    implicit = a < _IMPLICIT_GRADIENT_LIMIT
    slope = tf.raw_ops.RandomGammaGrad(
        alpha=tf.where(implicit, a, 1.0), sample=tf.where(implicit, sample, 1.0)
    )
    return [
        zero_unless(implicit, upstream * tf.stop_gradient(slope)),
        zero_unless(~implicit, upstream),
    ]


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
    return with_gradient(_implicit_backward)(lambda _, x: tf.identity(x))(a, sample)
