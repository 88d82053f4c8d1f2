"""The mean of log cosh under a normal, which is behind the tanh and softplus entropies."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.arrays import clip, magnitude, replace_where, zero_unless
from seed_dist._src.numerics.gradients import with_gradient
from seed_dist._src.numerics.special import polynomial

# The logistic distribution as a mixture of normals: (weight, standard deviation).
_LOGISTIC_MIXTURE = np.array(
    [
        (0.146216558, 0.509170974),
        (0.500476727, 0.756886893),
        (0.316109320, 1.120508458),
        (0.037197395, 1.647398203),
    ]
)

# A function of u ≥ 0 that falls from 1, in terms of `math` or `tf.math`.
_Decay = Callable[[Any, Any], Any]


# Beyond this, exp(−u²) and erfc(u) are below float32's rounding of 1.
_DECAY_END = 4.0


def _bell(u: Any, library: Any) -> Any:
    return library.exp(-u * u)


def _erfc(u: Any, library: Any) -> Any:
    return library.erfc(u)


def _erfc_integral(u: Any, library: Any) -> Any:
    """√π times the integral of erfc from u to infinity."""
    return _bell(u, library) - math.sqrt(math.pi) * u * _erfc(u, library)


@functools.cache
def _eighth_root_coefficients(function: _Decay) -> tuple[float, ...]:
    """Least squares for the error of the eighth power, exact at 0."""
    u = np.linspace(0, _DECAY_END, 400)
    values = np.array([function(x, math) for x in u])
    weights = values ** (7 / 8)
    powers = weights[:, None] * u[:, None] ** np.arange(1, 8)
    return (1.0, *np.linalg.lstsq(powers, values - weights, rcond=None)[0])


def _decay(function: _Decay, u: tf.Tensor) -> tf.Tensor:
    """One of the three functions above, for u ≥ 0.

    In float32 it is the eighth power of a polynomial, within 5e-7. That takes half the time of
    XLA's exp and erf, whose results it would also write to memory.
    """
    if u.dtype == tf.float64:
        return function(u, tf.math)
    near = ~(u > _DECAY_END)
    root = polynomial(zero_unless(near, u), _eighth_root_coefficients(function))
    return zero_unless(near, tf.square(tf.square(tf.square(root))))


def _mix(function: _Decay, power: int, loc: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """The mixture's mean of tᵖᵒʷᵉʳ function(|loc| / t), where t² = 2 (std² + s²)."""
    terms, distance = [], clip(magnitude(loc), 0, loc.dtype.max)  # So that ∞ / ∞ is 0.
    for weight, width in _LOGISTIC_MIXTURE.tolist():
        square = 2 * (std * std + width * width)
        inverse = tf.math.rsqrt(square)
        factor = {-1: inverse, 0: 1.0, 1: square * inverse}[power]
        terms.append(weight * factor * _decay(function, distance * inverse))
    return tf.add_n(terms)


def _expected_log_cosh_backward(
    upstream: tf.Tensor, loc: tf.Tensor, std: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gradients by `loc` and `std`: E[tanh x] and std E[sech² x], under the same mixture.

    All tensors have one shape. `upstream` is the gradient of the result.
    """
    by_loc = upstream * (1 - _mix(_erfc, 0, loc, std))
    by_std = upstream * std * (2 / math.sqrt(math.pi)) * _mix(_bell, -1, loc, std)
    return tf.where(loc < 0, -by_loc, by_loc), by_std


@with_gradient(_expected_log_cosh_backward)
def expected_log_2cosh(loc: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """E[log(2 cosh x)] for x ~ N(loc, std²), within 4e-6. Second derivatives are within 2e-4.

    log(2 cosh x) is E|x + l| for a logistic l. With l a mixture of normals, the whole is a
    mixture of folded normals' means.
    """
    excess = _mix(_erfc_integral, 1, loc, std) * (1 / math.sqrt(math.pi))
    return tf.abs(loc) + replace_where(tf.math.is_inf(2 * std * std), math.inf, excess)
