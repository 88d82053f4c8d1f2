"""A Beta distribution on finite bounds, with both concentrations above 1."""

import dataclasses
import math
from typing import Self

import tensorflow as tf

from seed_dist._src import std_fns
from seed_dist._src.families.bounds import SATURATED, Bounds
from seed_dist._src.families.elementwise import Elementwise
from seed_dist._src.numerics import gamma, special
from seed_dist._src.numerics.arrays import clip, fill
from seed_dist._src.numerics.gradients import carry_gradient

_EXCESS = std_fns.SoftplusStd(shift=0.0, min_std=0.0)  # A concentration less 1.
_EDGE = 1e-6  # Actions are scored no nearer to a bound than this share of the range.

# Below, a pair (alpha and beta, or x and 1 − x) lies along a new first axis.


def _both(pair: tf.Tensor) -> tf.Tensor:
    return pair[0] + pair[1]


def _log_mean_gap(c: tf.Tensor) -> tf.Tensor:
    """E log x − log E x, and the same for 1 − x."""
    return gamma.digamma_remainder(c) - gamma.digamma_remainder(_both(c))


def _level(c: tf.Tensor) -> tf.Tensor:
    """log(x (1 − x) pdf(x)) at the mean."""
    total = _both(c)
    stirling = gamma.lgamma_remainder(total) - _both(gamma.lgamma_remainder(c))
    return 0.5 * tf.math.log(c[0] / total * c[1]) - special.LOG_SQRT_2PI + stirling


def _fall(c: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """How far log(x (1 − x) pdf(x)) is below its value at the mean."""
    ratio = x * (_both(c) / c)
    return _both(c * special.exp_remainder(tf.math.log(ratio), 1.0, ratio))


def _log_density(c: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return _level(c) - _fall(c, x) - tf.math.log(x[0] * x[1])


def _close_kl(c: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """KL from `c` to `c + step` as an integral of the Fisher information, and where it holds."""
    nodes, weights = special.gauss_legendre(8 if c.dtype == tf.float64 else 3, c[0])
    step_by_node = step[:, None]
    along = c[:, None] + nodes * step_by_node
    total = _both(along)
    information = (
        tf.square(step[0] * c[1] - step[1] * c[0]) / (along[0] * along[1] * total)
        + _both(step_by_node**2 * gamma.trigamma_remainder(along))
        - _both(step) ** 2 * gamma.trigamma_remainder(total)
    )
    close = tf.reduce_max(tf.abs(step) / c, 0) < 0.2
    return tf.reduce_sum(weights * (1 - nodes) * information, 0), close


@dataclasses.dataclass(frozen=True, eq=False)
class Beta(Elementwise):
    """Parameters are `[all alphas, all betas]`; a concentration is 1 + softplus of one."""

    name = "beta"
    bounds: Bounds

    @property
    def alike(self) -> bool:
        return self.bounds.alike

    @property
    def noise_size(self) -> int:
        return 2 * gamma.UNIFORMS_PER_SAMPLE * self.size

    def _pair(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.stack(self.halves(parameters))

    def _concentrations(self, parameters: tf.Tensor) -> tf.Tensor:
        return 1 + _EXCESS(self._pair(parameters))

    def _step(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """The change of the concentrations."""
        start, end = self._pair(start), self._pair(end)
        return _EXCESS.difference(end, start, _EXCESS(end) - _EXCESS(start))

    def _shares(self, actions: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        gaps = self.bounds.gaps(tf.cast(self.elements(actions), dtype))
        return clip(tf.stack(gaps) / 2, _EDGE, 1 - _EDGE)

    def _split_range(self, pair: tf.Tensor) -> tf.Tensor:
        """The action that divides the range in the ratio of the pair."""
        return self.rows(self.bounds.from_unit((pair[0] - pair[1]) / _both(pair)))

    def _log_range(self, dtype: tf.DType) -> tf.Tensor:
        return self.bounds.log_half(dtype) + math.log(2)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        uniforms = tf.stack(tf.split(self.uniforms(noise), 2), 1)
        return self._split_range(gamma.sample_gamma(self._concentrations(parameters), uniforms))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        excess = _EXCESS(self._pair(parameters))
        flat = _both(excess) < 1e-7  # Both concentrations round to 1.
        return self._split_range(fill(flat, 1.0, excess))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._split_range(self._concentrations(parameters))

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        c = self._concentrations(parameters)
        log_density = _log_density(c, self._shares(actions, c.dtype))
        return self.total(log_density - self._log_range(c.dtype))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        c, x = self._concentrations(old), self._shares(actions, old.dtype)
        plain = _log_density(self._concentrations(new), x) - _log_density(c, x)
        # In an exponential family, log q − log p = Δθ · (T(x) − E_p T) − KL(p ‖ q).
        step = self._step(old, new)
        kl, close = _close_kl(c, step)
        exact = _both(step * (tf.math.log(x * (_both(c) / c)) - _log_mean_gap(c))) - kl
        return self.total(carry_gradient(tf.where(close, exact, plain), plain))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        c = self._concentrations(parameters)
        entropy = _both(tf.math.log(c / _both(c)) - (c - 1) * _log_mean_gap(c)) - _level(c)
        return self.total(entropy + self._log_range(c.dtype))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        a, b = self._concentrations(p), self._concentrations(q)
        plain = _fall(b, a / _both(a)) + _both((a - b) * _log_mean_gap(a)) + _level(a) - _level(b)
        exact, close = _close_kl(a, self._step(p, q))
        return self.total(carry_gradient(tf.abs(tf.where(close, exact, plain)), plain))

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        c = self._concentrations(parameters)
        mean = (c[0] - c[1]) / _both(c)
        return {
            "std": self.rows(2 * tf.sqrt(c[0] * c[1] / (_both(c) + 1)) / _both(c)),
            "saturation": self.rows(tf.cast(tf.abs(mean) >= SATURATED, c.dtype)),
        }
