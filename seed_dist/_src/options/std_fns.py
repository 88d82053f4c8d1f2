"""Maps from a network's raw output to a standard deviation."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import as_float, clip, replace_where, zero_unless
from seed_dist._src.numerics.gradients import with_gradient

StdFn = Callable[[tf.Tensor], tf.Tensor]

_EXP_LIMIT = 15.0
_LEAST_EXCESS = 1e-20  # Over the floor, which no raw scale reaches.


@with_gradient(lambda upstream, x: upstream * _safe_exp(x))
def _safe_exp(x: tf.Tensor) -> tf.Tensor:
    return tf.exp(clip(x, -_EXP_LIMIT, _EXP_LIMIT))


@tf.autograph.experimental.do_not_convert
def safe_exp(x: Any) -> tf.Tensor:
    """exp(clip(x, −15, 15)). Its derivative is that same value, also beyond the clip."""
    return _safe_exp(as_float(x))


@dataclasses.dataclass(frozen=True)
class BuiltInStd(abc.ABC):
    """f(x) = g(x + shift) + min_std. Unlike a user's callable, these run inside our kernels."""

    shift: float
    min_std: float

    @abc.abstractmethod
    def _positive(self, x: tf.Tensor) -> tf.Tensor:
        """g(x)."""

    @abc.abstractmethod
    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        """g′(x)."""

    @abc.abstractmethod
    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        """The inverse of g."""

    @tf.autograph.experimental.do_not_convert
    def __call__(self, scale: Any) -> tf.Tensor:
        return self._positive(as_float(scale) + self.shift) + self.min_std

    def difference(self, new: tf.Tensor, old: tf.Tensor, plain: tf.Tensor) -> tf.Tensor:
        """f(new) − f(old) to five digits however close they are, given the `plain` difference."""
        step = new - old
        slope = self._slope(old + self.shift + 0.5 * step)
        return tf.where(tf.abs(step) < 0.01, step * slope, plain)

    def scaled(self, raw: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        """The raw scales of stds `factor` times as large, or else at the floor."""
        excess = factor * self._positive(raw + self.shift) + (factor - 1) * self.min_std
        excess = replace_where(excess < _LEAST_EXCESS, _LEAST_EXCESS, excess)
        return self._inverse(excess) - self.shift


class SoftplusStd(BuiltInStd):
    def _positive(self, x: tf.Tensor) -> tf.Tensor:
        return special.softplus(x)

    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(x)

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        return y + tf.math.log(-tf.math.expm1(-y))


class SafeExpStd(BuiltInStd):
    def _positive(self, x: tf.Tensor) -> tf.Tensor:
        return _safe_exp(x)

    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        return zero_unless(tf.abs(x) < _EXP_LIMIT, _safe_exp(x))

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        return tf.math.log(y)


_DEFAULT = SoftplusStd(shift=0.0, min_std=1e-3)


def softplus_default_std_fn(scale: Any) -> tf.Tensor:
    """softplus(scale) + 0.001, elementwise, for raw scales of any shape."""
    return _DEFAULT(scale)


def given_std(std: tf.Tensor) -> tf.Tensor:
    """For parameters that hold the stds themselves."""
    return std


def _room_above_floor(std_for_zero_param: float, min_std: float) -> float:
    if not min_std >= 0:
        raise ValueError(f"min_std must be at least 0, but got {min_std}.")
    if not min_std < std_for_zero_param < math.inf:
        raise ValueError(
            f"std_for_zero_param must be finite and above min_std ({min_std}), "
            f"but got {std_for_zero_param}."
        )
    return float(std_for_zero_param) - float(min_std)


def safe_exp_std_fn(std_for_zero_param: float, min_std: float) -> StdFn:
    """An exponential std that is `std_for_zero_param` at 0 and never below `min_std`."""
    return SafeExpStd(math.log(_room_above_floor(std_for_zero_param, min_std)), float(min_std))


def softplus_std_fn(std_for_zero_param: float, min_std: float) -> StdFn:
    """A softplus std that is `std_for_zero_param` at 0 and never below `min_std`."""
    room = _room_above_floor(std_for_zero_param, min_std)
    return SoftplusStd(room + math.log(-math.expm1(-room)), float(min_std))


def resolve(std_fn: StdFn) -> StdFn:
    """The built-in form of a std function if it has one, else the function itself."""
    if not callable(std_fn):
        raise ValueError(f"gaussian_std_fn must be callable, but got {std_fn!r}.")
    return _DEFAULT if std_fn is softplus_default_std_fn else std_fn
