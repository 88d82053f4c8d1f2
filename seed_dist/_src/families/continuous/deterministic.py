"""Families without noise: the mode of a normal, and a constant."""

import dataclasses
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Named, SimpleFamily
from seed_dist._src.families.continuous.bounds import SATURATED, Bounds
from seed_dist._src.families.continuous.normal import Normal
from seed_dist._src.families.continuous.tanh import TanhNormal
from seed_dist._src.numerics.arrays import (
    all_equal,
    constant,
    nan_or_zero,
    replace_where,
    zero_unless,
)
from seed_dist._src.numerics.gradients import carry_gradient, with_gradient

_TOLERANCE = 1e-6  # Of the magnitude of the actions.
# Its gradient is 0 rather than None.
_nan_or_zero = with_gradient(lambda upstream, x: tf.zeros_like(x))(nan_or_zero)


@dataclasses.dataclass(frozen=True, eq=False)
class _Noiseless(SimpleFamily):
    is_elementwise = True
    noise_size = 0
    size: int

    @property
    def action_size(self) -> int:
        return self.size

    def _zeros(self, parameters: tf.Tensor) -> tf.Tensor:
        """A score of 0, or NaN if one of its parameters is."""
        nans = _nan_or_zero(parameters)
        if self.summed:
            return self.total(nans)
        return tf.add_n(tf.split(nans, self.param_size // self.size, -1))

    def _tolerance(self, mode: tf.Tensor) -> tf.Tensor:
        """How far from the mode an action still counts as it."""
        return _TOLERANCE * tf.maximum(tf.abs(mode), 1)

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
        mode = self.mode(parameters)
        below = tf.cast(actions, parameters.dtype) < mode - self._tolerance(mode)
        return replace_where(tf.reduce_any(below, -1), -np.inf, self._zeros(parameters))


@dataclasses.dataclass(frozen=True, eq=False)
class Deterministic(_Noiseless):
    """The action is the mode of `noisy`, and the parameters are only its locs.

    As in SEED RL, its entropy is the log-slope of the map from a parameter to its action.
    """

    noisy: "Normal | Constant"

    @property
    def label(self) -> str:
        return f"deterministic {self.noisy.name}".removesuffix(" normal")

    @property
    def param_size(self) -> int:
        return self.size

    def all_bounds(self) -> list[Bounds]:
        return self.noisy.all_bounds()

    def _tolerance(self, mode: tf.Tensor) -> tf.Tensor:
        if not isinstance(self.noisy, TanhNormal):
            return super()._tolerance(mode)
        bounds = self.noisy.bounds
        return constant(_TOLERANCE * np.maximum(-bounds.low, bounds.high), mode.dtype)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.noisy.mode(parameters)

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        mode = self.mode(parameters)
        hit = tf.abs(tf.cast(actions, parameters.dtype) - mode) <= self._tolerance(mode)
        missed = replace_where(~hit, -np.inf, tf.zeros_like(parameters))
        return self.total(missed + _nan_or_zero(parameters))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        log_slope = self.noisy.log_slope(parameters) if isinstance(self.noisy, Normal) else 0
        return self.total(log_slope + _nan_or_zero(parameters))

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        return {"loc": parameters}

    def from_named(self, named: Named) -> tf.Tensor:
        return named["loc"]

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        if not isinstance(self.noisy, TanhNormal):
            return {}
        return {"saturation": tf.cast(tf.abs(tf.tanh(parameters)) >= SATURATED, parameters.dtype)}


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

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        return {"loc": self.mode(parameters), "std": self.variance(parameters)}

    def from_named(self, named: Named) -> tf.Tensor:
        return _nan_or_zero(tf.concat([named["loc"], named["std"]], -1))
