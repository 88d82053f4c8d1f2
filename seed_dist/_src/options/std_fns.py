"""Maps from a network's raw output to a standard deviation."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import as_float, clip, replace_where, zero_unless
from seed_dist._src.numerics.gradients import with_gradient

StdFn = Callable[[tf.Tensor], tf.Tensor]

_EXP_LIMIT = 15.0
_HIGHEST_CAP = 1e30  # A larger std counts as infinite.
_LEAST_EXCESS = 1e-20  # Over the floor, which no raw scale reaches.
_LEAST_GAP = 1e-7  # Under the cap, which none reaches either, as a share of the bend's height.
_FAR = 1e6  # How many of those heights past the bend a std is at the cap, in float64 too.


@with_gradient(lambda upstream, x: upstream * _safe_exp(x))
def _safe_exp(x: tf.Tensor) -> tf.Tensor:
    return tf.exp(clip(x, -_EXP_LIMIT, _EXP_LIMIT))


@tf.autograph.experimental.do_not_convert
def safe_exp(x: Any) -> tf.Tensor:
    """exp(clip(x, −15, 15)). Its derivative is that same value, also beyond the clip."""
    return _safe_exp(as_float(x))


@dataclasses.dataclass(frozen=True)
class BuiltInStd(abc.ABC):
    """f(x) = g(x + shift) + min_std. Unlike a user's callable, these run inside our kernels.

    With a `max_std`, let h be half the room between the two limits. Where g is h (1 + u) with
    u > 0, it is replaced by h (1 + u / √(1 + u²)), which has the same two derivatives at 0.
    """

    shift: float
    min_std: float
    max_std: float | None = None

    @abc.abstractmethod
    def _positive(self, x: tf.Tensor) -> tf.Tensor:
        """g(x)."""

    @abc.abstractmethod
    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        """g′(x)."""

    @abc.abstractmethod
    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        """The inverse of g."""

    @property
    def _half_room(self) -> float:
        assert self.max_std is not None
        return (self.max_std - self.min_std) / 2

    def _past_bend(self, g: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """u, which is 0 below the bend, and √(1 + u²)."""
        u = clip(g / self._half_room - 1, 0, _FAR)
        return u, tf.sqrt(1 + u * u)

    def _excess(self, raw: tf.Tensor) -> tf.Tensor:
        """The std less its floor."""
        g = self._positive(raw + self.shift)
        if self.max_std is None:
            return g
        u, root = self._past_bend(g)
        return tf.where(u > 0, self._half_room * (2 - 1 / (root * (root + u))), g)

    def _raw_for_excess(self, excess: tf.Tensor) -> tf.Tensor:
        """The inverse of `_excess`. What is out of its range counts as at the nearer limit."""
        g = replace_where(excess < _LEAST_EXCESS, _LEAST_EXCESS, excess)
        if self.max_std is not None:
            gap = clip(2 - g / self._half_room, _LEAST_GAP, 1)
            g = tf.where(gap < 1, self._half_room * (1 + (1 - gap) / tf.sqrt(gap * (2 - gap))), g)
        return self._inverse(g) - self.shift

    @tf.autograph.experimental.do_not_convert
    def __call__(self, scale: Any) -> tf.Tensor:
        std = self._excess(as_float(scale)) + self.min_std
        return std if self.max_std is None else clip(std, 0, self.max_std)

    def difference(self, new: tf.Tensor, old: tf.Tensor, plain: tf.Tensor) -> tf.Tensor:
        """f(new) − f(old) to five digits however close they are, given the `plain` difference."""
        step = new - old
        middle = old + self.shift + 0.5 * step
        slope = self._slope(middle)
        if self.max_std is not None:
            _, root = self._past_bend(self._positive(middle))
            slope /= root * root * root
        return tf.where(tf.abs(step) < 0.01, step * slope, plain)

    def raw_for(self, std: tf.Tensor) -> tf.Tensor:
        """The raw scales of these stds, or of the nearest that there are."""
        return self._raw_for_excess(std - self.min_std)

    def scaled(self, raw: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        """The raw scales of stds `factor` times as large, or else at the floor or the cap."""
        return self._raw_for_excess(factor * self._excess(raw) + (factor - 1) * self.min_std)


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


def capped(std_fn: StdFn, max_std: float) -> BuiltInStd:
    """A built-in std function that stays under `max_std`."""
    if not isinstance(std_fn, BuiltInStd):
        raise ValueError(
            f"max_gaussian_std needs a built-in std function, but got {std_fn!r}. Cap the std in "
            "that function, or use softplus_std_fn or safe_exp_std_fn."
        )
    if not (isinstance(max_std, numbers.Real) and std_fn.min_std < max_std < _HIGHEST_CAP):
        raise ValueError(
            f"max_gaussian_std must be above the least std, {std_fn.min_std}, and under "
            f"{_HIGHEST_CAP:g}, but got {max_std!r}. Leave it unset for no cap."
        )
    return dataclasses.replace(std_fn, max_std=float(max_std))


def invertible(std_fn: StdFn, method: str) -> BuiltInStd:
    """The function itself, for a public method that needs a built-in one."""
    if not isinstance(std_fn, BuiltInStd):
        raise NotImplementedError(
            f"{method} must invert the std function, and cannot invert {std_fn!r}. "
            "Use softplus_std_fn or safe_exp_std_fn."
        )
    return std_fn
