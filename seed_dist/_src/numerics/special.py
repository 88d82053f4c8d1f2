"""Special functions that keep their relative accuracy where the textbook forms cancel."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.arrays import clip, magnitude, replace_where, select, zero_unless
from seed_dist._src.numerics.gradients import with_gradient

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_MILLS_CENTRE = 4.0
_QUANTILE_FIT = (
    *(3.10808825, 1.59986198, -0.00696004089, -0.0565967076, 0.0546637811, -0.0209095627),
    *(-0.00710242847, 0.0112987394, -0.00206636079, -0.00267998944, 0.00105221302),
    *(0.000279797212, -0.000144647245),
)


def polynomial(x: tf.Tensor, coefficients: Sequence[float]) -> tf.Tensor:
    """Σ coefficients[i] xⁱ."""
    result = float(coefficients[-1]) * x + float(coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        result = result * x + float(coefficient)
    return result


def chebyshev_fit(function: Callable[[float], float], degree: int) -> tuple[float, ...]:
    """The coefficients, for `polynomial`, that interpolate a function on [−1, 1]."""
    chebyshev = np.polynomial.chebyshev
    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(function), degree)))


def by_precision(x: tf.Tensor, single: int, double: int) -> int:
    return double if x.dtype == tf.float64 else single


def _log1p_near_zero(x: tf.Tensor) -> tf.Tensor:
    """log(1 + x) for x in [−0.5, 1]. In float32 its [5/5] Padé form: XLA's own is slow."""
    if x.dtype == tf.float64:
        return tf.math.log1p(x)
    above = polynomial(x, [1, 2, 47 / 36, 11 / 36, 137 / 7560])
    return x * above / polynomial(x, [1, 5 / 2, 20 / 9, 5 / 6, 5 / 42, 1 / 252])


@with_gradient(lambda upstream, x: upstream * tf.sigmoid(x))
def softplus(x: tf.Tensor) -> tf.Tensor:
    return zero_unless(x > 0, x) + _log1p_near_zero(tf.exp(-tf.abs(x)))


def log_or_minus_inf(x: tf.Tensor) -> tf.Tensor:
    """log x, with a gradient of 0 where x is 0."""
    return replace_where(x == 0, -np.inf, tf.math.log(replace_where(x == 0, 1.0, x)))


def _small_remainder(d: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Where d is small, and eᵈ − 1 − d there."""
    terms = [1 / math.factorial(i + 2) for i in range(by_precision(d, 5, 11))]
    small = clip(d, -0.25, 0.25)
    return small == d, small * small * polynomial(small, terms)


def exp_remainder(d: tf.Tensor, p: tf.Tensor | float, q: tf.Tensor) -> tf.Tensor:
    """p (eᵈ − 1 − d), given q = p eᵈ. Never negative.

    With d = log(q / p) these terms sum to KL(p ‖ q), and an error in either normaliser
    enters only squared.
    """
    small, remainder = _small_remainder(d)
    return select(small, p * remainder, q - p * (1 + d))


def exp_change(d: tf.Tensor, p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    """q − p, given that q = p eᵈ."""
    small, remainder = _small_remainder(d)
    return select(small, p * (d + remainder), q - p)


def log_remainder(v: tf.Tensor, log1p_v: tf.Tensor) -> tf.Tensor:
    """v − log(1 + v), given that logarithm to absolute accuracy. Never negative."""
    terms = [(-1) ** i / (i + 2) for i in range(by_precision(v, 6, 16))]
    return tf.where(tf.abs(v) < 0.125, v * v * polynomial(v, terms), v - log1p_v)


@functools.cache
def _mills_coefficients(degree: int) -> tuple[float, ...]:
    """Interpolates (u + c) R(u) in t = (u − c) / (u + c), where it is smooth on all of [−1, 1]."""

    def scaled(t: float) -> float:
        u = _MILLS_CENTRE * (1 + t) / (1 - t)
        if u < 3:
            ratio = math.erfc(u / math.sqrt(2)) * math.exp(u * u / 2) * math.sqrt(math.pi / 2)
            return ratio * (u + _MILLS_CENTRE)
        fraction = u  # Laplace's continued fraction.
        for k in range(200, 0, -1):
            fraction = u + k / fraction
        return (u + _MILLS_CENTRE) / fraction

    return chebyshev_fit(scaled, degree)


def _mills_ratio(u: tf.Tensor) -> tf.Tensor:
    """R(u) = Φ(−u) / φ(u) for u ≥ 0, from one division and a polynomial."""
    inverse = 1 / (u + _MILLS_CENTRE)
    coefficients = _mills_coefficients(by_precision(u, 10, 23))
    return inverse * polynomial(1 - 2 * _MILLS_CENTRE * inverse, coefficients)


def log_normal_pdf(z: tf.Tensor) -> tf.Tensor:
    return -0.5 * z * z - LOG_SQRT_2PI


def log_ndtr_slope(w: tf.Tensor) -> tf.Tensor:
    """φ(w) / Φ(w)."""
    ratio, density = _mills_ratio(magnitude(w)), tf.exp(log_normal_pdf(w))
    return replace_where(w < 0, 1.0, density) / tf.where(w < 0, ratio, 1 - density * ratio)


@with_gradient(lambda upstream, w: upstream * log_ndtr_slope(w))
def log_ndtr(w: tf.Tensor) -> tf.Tensor:
    """log Φ(w), for any w."""
    size = tf.abs(w)  # Not `magnitude`: XLA would share the slope's terms, through memory.
    ratio, log_density = _mills_ratio(size), log_normal_pdf(size)
    lower = log_density + tf.math.log(ratio)
    return tf.where(w < 0, lower, _log1p_near_zero(-tf.exp(log_density) * ratio))


def standard_normal(uniform: tf.Tensor) -> tf.Tensor:
    """Φ⁻¹ of a uniform from `noise`, which is at least 2⁻²⁴ from 0 and 1.

    In float32 it is the native kernels' minimax fit, within 1e-6. TFLite lacks TensorFlow's op.
    """
    if uniform.dtype == tf.float64:
        return tf.math.ndtri(uniform)
    t = tf.sqrt(2 - tf.math.log(4 * uniform * (1 - uniform))) - 2.75
    return (2 * uniform - 1) * polynomial(t, _QUANTILE_FIT)


def ndtri(p: tf.Tensor) -> tf.Tensor:
    """Φ⁻¹(p), also for a tiny p, which XLA's own rounds away by taking erfinv(2p − 1)."""
    log_p = tf.math.log(tf.minimum(p, 0.01))
    w = -tf.sqrt(-2 * log_p - tf.math.log(-4 * math.pi * log_p))
    for _ in range(2):  # Newton's steps, from an error of 0.06 at most.
        w -= (log_ndtr(w) - log_p) / log_ndtr_slope(w)
    return tf.where(p < 0.01, w, tf.math.ndtri(p))


def log_ndtr_step(w: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """log Φ(w + step) − log Φ(w) for a small step, as the integral of the slope."""
    rule = zip(*legendre_rule(by_precision(w, 3, 8)), strict=True)
    return step * tf.add_n([weight * log_ndtr_slope(w + node * step) for node, weight in rule])


def legendre_rule(count: int) -> tuple[list[float], list[float]]:
    """Gauss–Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return ((nodes + 1) / 2).tolist(), (weights / 2).tolist()
