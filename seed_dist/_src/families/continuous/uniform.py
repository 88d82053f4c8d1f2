"""A float Box by itself, with no policy: its uniform samples, and its values from features."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import LOG_PROB, Family, Inputs, Wanted
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.dirichlet import shares_of
from seed_dist._src.numerics.arrays import constant
from seed_dist._src.spaces import specs


@dataclasses.dataclass(frozen=True, eq=False)
class Uniform(Family):
    """Its parameters are the features of `normalize`, and their `mode` is the action they encode.

    Samples ignore the parameters, and need every element to be bounded or constant.

    Attributes:
        is_finite: For each element, whether it is bounded or constant.
        bounds: Those of such elements, and ±1 for the others.
    """

    name = "uniform"
    is_elementwise = True
    size: int
    is_finite: np.ndarray
    bounds: Bounds

    @classmethod
    def of(cls, box: specs.Floats) -> "Uniform":
        is_finite = box.bounded | box.constant
        bounds = Bounds(np.where(is_finite, box.low, -1), np.where(is_finite, box.high, 1))
        if box.simplex:
            return _UniformShares(box.size, is_finite, bounds, box.shape[-1])
        return cls(box.size, is_finite, bounds)

    @property
    def param_size(self) -> int:
        return self.size

    @property
    def action_size(self) -> int:
        return self.size

    @property
    def _log_volume(self) -> float:
        return float(np.log(2 * self.bounds.half[self.bounds.half > 0]).sum())

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        rescaled = self.bounds.from_unit(parameters)
        return tf.where(constant(self.is_finite, tf.bool), rescaled, parameters)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self.bounds.from_unit(2 * noise - 1)

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        """Only the log-prob of its own samples."""
        assert wanted == LOG_PROB
        return [tf.zeros_like(given.new[:, 0]) - self._log_volume]


@dataclasses.dataclass(frozen=True, eq=False)
class _UniformShares(Uniform):
    """Each `count` of a sample's elements add up to 1."""

    is_elementwise = False
    count: int

    @property
    def _log_volume(self) -> float:
        return specs.log_simplex_volume(self.size, self.count)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        exponentials = -tf.math.log(tf.reshape(noise, [-1, self.count]))
        return tf.reshape(shares_of(exponentials), [-1, self.size])
