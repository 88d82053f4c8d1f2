"""A Beta distribution on finite bounds, with both concentrations above 1."""

import dataclasses
import math
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Named
from seed_dist._src.families.continuous import simplex
from seed_dist._src.families.continuous.bounds import SATURATED, Bounds
from seed_dist._src.families.continuous.elementwise import Elementwise
from seed_dist._src.families.continuous.simplex import Parts
from seed_dist._src.numerics import gamma
from seed_dist._src.numerics.arrays import clip

_EDGE = 1e-6  # Actions are scored no nearer to a bound than this share of the range.


@dataclasses.dataclass(frozen=True, eq=False)
class Beta(Elementwise):
    """Parameters are `[all alphas, all betas]`; a concentration is 1 + softplus of one."""

    name = "beta"
    bounds: Bounds

    @property
    def shares_constants(self) -> bool:
        return self.bounds.shares_constants

    @property
    def most_entropy(self) -> float:
        return self.bounds.log_volume

    def all_bounds(self) -> list[Bounds]:
        return [self.bounds]

    @property
    def noise_size(self) -> int:
        return 2 * gamma.UNIFORMS_PER_SAMPLE * self.size

    def _concentrations(self, parameters: tf.Tensor) -> Parts:
        return simplex.concentrations(self.halves(parameters))

    def _shares(self, actions: tf.Tensor, dtype: tf.DType) -> Parts:
        """x and 1 − x, of the range."""
        gaps = self.bounds.gaps(tf.cast(self.elements(actions), dtype))
        return [clip(gap / 2, _EDGE, 1 - _EDGE) for gap in gaps]

    def _split_range(self, pair: Parts) -> tf.Tensor:
        """The action that divides the range in the ratio of the pair."""
        return self.rows(self.bounds.from_unit((pair[0] - pair[1]) / simplex.total(pair)))

    def _log_range(self, dtype: tf.DType) -> tf.Tensor:
        return self.bounds.log_half(dtype) + math.log(2)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        uniforms = tf.stack(tf.split(self.uniforms(noise), 2), 1)
        gammas = gamma.sample_gamma(tf.stack(self._concentrations(parameters)), uniforms)
        return self._split_range(tf.unstack(gammas))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._split_range(simplex.mode_weights(self.halves(parameters)))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._split_range(self._concentrations(parameters))

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        shares = self._shares(actions, parameters.dtype)
        log_density = simplex.log_density(self.halves(parameters), shares)
        return self.total(log_density - self._log_range(parameters.dtype))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        shares = self._shares(actions, old.dtype)
        return self.total(simplex.log_ratio(self.halves(new), self.halves(old), shares))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        entropy = simplex.entropy(self.halves(parameters))
        return self.total(entropy + self._log_range(parameters.dtype))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self.total(simplex.kl(self.halves(p), self.halves(q)))

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        return simplex.EXCESS.scaled(parameters, 1 / temperature)

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        alpha, beta = map(self.rows, self._concentrations(parameters))
        return {"alpha": alpha, "beta": beta}

    def from_named(self, named: Named) -> tf.Tensor:
        return simplex.EXCESS.raw_for(tf.concat([named["alpha"], named["beta"]], -1) - 1)

    def moved_to(self, places: np.ndarray) -> np.ndarray:
        return simplex.RAW_SHIFT * np.concatenate([places, -places])

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        c = self._concentrations(parameters)
        total = simplex.total(c)
        mean = (c[0] - c[1]) / total
        return {
            "std": self.rows(2 * tf.sqrt(c[0] * c[1] / (total + 1)) / total),
            "saturation": self.rows(tf.cast(tf.abs(mean) >= SATURATED, mean.dtype)),
        }
