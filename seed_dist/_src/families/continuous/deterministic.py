"""Families without noise: the tanh of the parameters, and a constant."""

import dataclasses
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import SimpleFamily
from seed_dist._src.families.continuous.bounds import SATURATED
from seed_dist._src.families.continuous.tanh import log_tanh_slope
from seed_dist._src.numerics.arrays import (
    all_equal,
    constant,
    nan_or_zero,
    replace_where,
    zero_unless,
)
from seed_dist._src.numerics.gradients import carry_gradient, with_gradient
from seed_dist._src.numerics.loops import row_total

_TOLERANCE = 1e-6
# Its gradient is 0 rather than None.
_nan_or_zero = with_gradient(lambda upstream, x: tf.zeros_like(x))(nan_or_zero)


@dataclasses.dataclass(frozen=True, eq=False)
class _Noiseless(SimpleFamily):
    size: int
    noise_size = 0

    @property
    def action_size(self) -> int:
        return self.size

    def _zeros(self, parameters: tf.Tensor) -> tf.Tensor:
        """0 for each row, or NaN if one of its parameters is."""
        return row_total(_nan_or_zero(parameters), self.target)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self.mode(parameters)

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        log_new, log_old = self.log_prob(new, actions), self.log_prob(old, actions)
        return carry_gradient(
            zero_unless(log_new != log_old, log_new - log_old), self._zeros(new) + self._zeros(old)
        )

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self._zeros(p) - self.log_prob(q, self.mode(p))

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        return _nan_or_zero(self.mode(parameters))

    def log_cdf(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        below = tf.cast(actions, parameters.dtype) < self.mode(parameters) - _TOLERANCE
        return replace_where(tf.reduce_any(below, -1), -np.inf, self._zeros(parameters))


class DeterministicTanh(_Noiseless):
    name = "deterministic tanh"

    @property
    def param_size(self) -> int:
        return self.size

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.tanh(parameters)

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        error = tf.abs(tf.cast(actions, parameters.dtype) - self.mode(parameters))
        missed = replace_where(~(error <= _TOLERANCE), -np.inf, tf.zeros_like(parameters))
        return row_total(missed + _nan_or_zero(parameters), self.target)

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return row_total(log_tanh_slope(parameters), self.target)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"loc": parameters}

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"saturation": tf.cast(tf.abs(self.mode(parameters)) >= SATURATED, parameters.dtype)}


@dataclasses.dataclass(frozen=True, eq=False)
class Constant(_Noiseless):
    """Elements whose bounds are equal. Each keeps its two parameters, and ignores them."""

    name = "constant"
    most_entropy = 0.0
    value: np.ndarray

    @property
    def param_size(self) -> int:
        return 2 * self.size

    @property
    def shares_constants(self) -> bool:
        return all_equal(self.value)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return constant(self.value, parameters.dtype) + _nan_or_zero(parameters[:, : self.size])

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return self._zeros(parameters)

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._zeros(parameters)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"loc": self.mode(parameters), "std": self.variance(parameters)}
