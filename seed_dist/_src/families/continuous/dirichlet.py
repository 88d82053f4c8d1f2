"""Shares that add up to 1, with every concentration above 1."""

import dataclasses
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Named, SimpleFamily
from seed_dist._src.families.continuous import simplex
from seed_dist._src.families.continuous.bounds import SATURATED
from seed_dist._src.families.continuous.simplex import Parts
from seed_dist._src.numerics import gamma, loops
from seed_dist._src.numerics.arrays import clip, zero_unless
from seed_dist._src.spaces import specs

_LEAST_SHARE = 1e-10  # A smaller one is scored as this.
_GRID = 2.0**20  # Multiples of its inverse add up to 1 with no rounding.


def shares_of(weights: tf.Tensor) -> tf.Tensor:
    """Proportions along the last axis. The largest takes up what rounding leaves of a sum of 1."""
    shares = weights / tf.reduce_sum(weights, -1, keepdims=True)
    coarse = tf.floor(shares * _GRID) / _GRID
    missing = 1 - tf.reduce_sum(coarse, -1) - tf.reduce_sum(shares - coarse, -1)
    is_largest = tf.range(shares.shape[-1]) == tf.argmax(shares, -1, tf.int32)[..., None]
    return shares + zero_unless(is_largest, tf.stop_gradient(missing)[..., None])


@dataclasses.dataclass(frozen=True, eq=False)
class Dirichlet(SimpleFamily):
    """Each `count` of its `size` elements add up to 1. A concentration is 1 + softplus(parameter).

    A density is over all shares but the last.
    """

    name = "dirichlet"
    size: int
    count: int

    @property
    def param_size(self) -> int:
        return self.size

    @property
    def action_size(self) -> int:
        return self.size

    @property
    def noise_size(self) -> int:
        return gamma.UNIFORMS_PER_SAMPLE * self.size

    @property
    def most_entropy(self) -> float:
        return specs.log_simplex_volume(self.size, self.count)

    def _parts(self, x: tf.Tensor) -> Parts:
        """`[rows, size]` as `[count, simplices]`, whose long last axis every device vectorises."""
        parts = tf.transpose(tf.reshape(x, [-1, self.count]))
        is_fenced = self.target.for_cpu_compiler
        return [loops.fenced_reshape(parts, [self.count, -1]) if is_fenced else parts]

    def _rows(self, parts: Parts) -> tf.Tensor:
        return tf.reshape(tf.transpose(*parts), [-1, self.size])

    def _actions(self, weights: Parts) -> tf.Tensor:
        return tf.reshape(shares_of(tf.transpose(*weights)), [-1, self.size])

    def _shares(self, actions: tf.Tensor, dtype: tf.DType) -> Parts:
        """An action that does not add up to 1 is scored by its proportions."""
        (shares,) = self._parts(tf.cast(actions, dtype))
        return simplex.proportions([clip(shares, _LEAST_SHARE, np.inf)])

    def _total(self, scores: tf.Tensor) -> tf.Tensor:
        return self.total(tf.reshape(scores, [-1, self.size // self.count]))

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        by_row = tf.reshape(noise, [-1, gamma.UNIFORMS_PER_SAMPLE, self.size])
        (c,) = simplex.concentrations([parameters])
        gammas = gamma.sample_gamma(c, tf.transpose(by_row, [1, 0, 2]))
        return tf.reshape(shares_of(tf.reshape(gammas, [-1, self.count])), [-1, self.size])

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._actions(simplex.mode_weights(self._parts(parameters)))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._actions(simplex.concentrations(self._parts(parameters)))

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        c = simplex.concentrations(self._parts(parameters))
        (means,) = simplex.proportions(c)
        return self._rows([means * (1 - means) / (simplex.total(c) + 1)])

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        shares = self._shares(actions, parameters.dtype)
        return self._total(simplex.log_density(self._parts(parameters), shares))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        shares = self._shares(actions, new.dtype)
        return self._total(simplex.log_ratio(self._parts(new), self._parts(old), shares))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._total(simplex.entropy(self._parts(parameters)))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self._total(simplex.kl(self._parts(p), self._parts(q)))

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        return simplex.EXCESS.scaled(parameters, 1 / temperature)

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        return {"concentration": simplex.concentrations([parameters])[0]}

    def from_named(self, named: Named) -> tf.Tensor:
        return simplex.EXCESS.raw_for(named["concentration"] - 1)

    def moved_to(self, places: np.ndarray) -> np.ndarray:
        return simplex.RAW_SHIFT * places

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """Both are those of shares that are rescaled to ±1."""
        mean = 2 * self.mean(parameters) - 1
        return {
            "std": 2 * tf.sqrt(self.variance(parameters)),
            "saturation": tf.cast(tf.abs(mean) >= SATURATED, mean.dtype),
        }
