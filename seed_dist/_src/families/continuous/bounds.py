"""Between finite bounds in the environment's units and [−1, 1]."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.arrays import all_equal, clip, constant
from seed_dist._src.spaces import limits

# Beyond this share of the way from the middle to a bound, an action counts as saturated.
SATURATED = 0.999

_NARROWEST = 1e-30  # Below this, distances to a bound underflow float32.


@dataclasses.dataclass(frozen=True, eq=False)
class Bounds:
    low: np.ndarray
    high: np.ndarray

    @functools.cached_property
    def middle(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @functools.cached_property
    def half(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @property
    def log_volume(self) -> float:
        return float(np.log(self.high - self.low).sum())

    @property
    def shares_constants(self) -> bool:
        return all_equal(self.low) and all_equal(self.high)

    def unfit_for_float32(self) -> str | None:
        """Why actions between some of these bounds cannot be computed in float32, if so."""
        ends, width = np.stack([self.low, self.high]), self.high - self.low
        # A new Box whose bounds float32 holds is refused as it is read. A stored one still opens.
        is_coarse = limits.is_coarse(*ends) & (ends.astype(np.float32) != ends).any(0)
        for i in np.flatnonzero(is_coarse | (width < _NARROWEST)):
            cure = " If the Box is the whole space, float64 parameters also work."
            return limits.too_narrow(*ends[:, i]) + cure
        return None

    def log_half(self, dtype: tf.DType) -> tf.Tensor:
        return constant(np.log(self.half), dtype)

    def from_unit(self, y: tf.Tensor) -> tf.Tensor:
        """Rescales and clips. At or past ±1 the result is the bound exactly."""
        low, high = constant(self.low, y.dtype), constant(self.high, y.dtype)
        inside = clip(constant(self.middle, y.dtype) + constant(self.half, y.dtype) * y, low, high)
        return tf.where(y >= 1, high, tf.where(y <= -1, low, inside))

    def to_unit(self, actions: tf.Tensor) -> tf.Tensor:
        dtype = actions.dtype
        return (actions - constant(self.middle, dtype)) * constant(1 / self.half, dtype)

    def gaps(self, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """1 + y and 1 − y, each accurate near its own bound."""
        dtype = actions.dtype
        scale = constant(1 / self.half, dtype)
        low, high = constant(self.low, dtype), constant(self.high, dtype)
        return (actions - low) * scale, (high - actions) * scale

    def edges(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The actions at `threshold` of the way from the middle to each bound."""
        margin = (1 - threshold) * self.half
        return self.low + margin, self.high - margin

    def side(self, actions: tf.Tensor, dtype: tf.DType, threshold: float = 1.0) -> tf.Tensor:
        """1 at or above `threshold` of the way to the upper bound, −1 mirrored, else 0."""
        return side(actions, *self.edges(threshold), dtype)


def side(actions: tf.Tensor, low: np.ndarray, high: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    """1 at or above `high`, −1 at or below `low`, else 0.

    Rescaling would move a bound by a rounding error, so this compares in the environment's
    units, and in float32 unless both the actions and the computation are float64.
    """
    precision = dtype if actions.dtype == tf.float64 else tf.float32
    actions = tf.cast(actions, precision)
    one = tf.ones([], dtype)
    below = tf.where(actions <= constant(low, precision), -one, tf.zeros_like(one))
    return tf.where(actions >= constant(high, precision), one, below)
