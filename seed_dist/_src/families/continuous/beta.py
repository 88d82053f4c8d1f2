"""A Beta distribution on finite bounds, with both concentrations above 1."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.continuous.bounds import SATURATED, Bounds
from seed_dist._src.families.continuous.elementwise import Elementwise
from seed_dist._src.numerics import gamma, special
from seed_dist._src.numerics.arrays import clip, replace_where
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.options import std_fns

_EXCESS = std_fns.SoftplusStd(shift=0.0, min_std=0.0)  # A concentration less 1.
_EDGE = 1e-6  # Actions are scored no nearer to a bound than this share of the range.
_RAW_SHIFT = 3.0  # It moves the mean about as far as a loc of 1 moves that of a tanh.


# Alpha and beta, or x and 1 − x. Two tensors fuse into one loop, where a stacked one would not.
_Pair = Sequence[tf.Tensor]


def _dot(a: _Pair, b: _Pair) -> tf.Tensor:
    return a[0] * b[0] + a[1] * b[1]


def _total(c: _Pair) -> tf.Tensor:
    return c[0] + c[1]


def _means(c: _Pair) -> _Pair:
    return [each / _total(c) for each in c]


def _over_means(c: _Pair, x: _Pair) -> _Pair:
    return [share * (_total(c) / each) for each, share in zip(c, x, strict=True)]


def _log_mean_gaps(c: _Pair) -> _Pair:
    """E log x − log E x, and the same for 1 − x."""
    of_total = gamma.digamma_remainder(_total(c))
    return [gamma.digamma_remainder(each) - of_total for each in c]


def _log_height(c: _Pair) -> tf.Tensor:
    """log(x (1 − x) pdf(x)) at the mean."""
    of_each = [gamma.lgamma_remainder(each) for each in c]
    stirling = gamma.lgamma_remainder(_total(c)) - _total(of_each)
    return 0.5 * tf.math.log(c[0] / _total(c) * c[1]) - special.LOG_SQRT_2PI + stirling


def _drop_from_mean(c: _Pair, x: _Pair) -> tf.Tensor:
    """How far log(x (1 − x) pdf(x)) is below its value at the mean."""
    return _dot(c, [special.exp_remainder(tf.math.log(r), 1.0, r) for r in _over_means(c, x)])


def _log_density(c: _Pair, x: _Pair) -> tf.Tensor:
    return _log_height(c) - _drop_from_mean(c, x) - tf.math.log(x[0] * x[1])


def _close_kl(c: _Pair, step: _Pair) -> tuple[tf.Tensor, tf.Tensor]:
    """KL from `c` to `c + step` as an integral of the Fisher information, and where it holds."""
    turn, squares = tf.square(step[0] * c[1] - step[1] * c[0]), [x * x for x in step]

    def information(node: float) -> tf.Tensor:
        along = [c[0] + node * step[0], c[1] + node * step[1]]
        return (
            turn / (along[0] * along[1] * _total(along))
            + _dot(squares, [gamma.trigamma_remainder(each) for each in along])
            - tf.square(_total(step)) * gamma.trigamma_remainder(_total(along))
        )

    rule = zip(*special.legendre_rule(special.by_precision(turn, 3, 8)), strict=True)
    kl = tf.add_n([weight * (1 - node) * information(node) for node, weight in rule])
    return kl, (tf.abs(step[0]) < 0.2 * c[0]) & (tf.abs(step[1]) < 0.2 * c[1])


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

    def _concentrations(self, parameters: tf.Tensor) -> _Pair:
        return [1 + _EXCESS(raw) for raw in self.halves(parameters)]

    def _step(self, start: tf.Tensor, end: tf.Tensor) -> _Pair:
        """The change of the concentrations."""
        pairs = zip(self.halves(start), self.halves(end), strict=True)
        return [_EXCESS.difference(b, a, _EXCESS(b) - _EXCESS(a)) for a, b in pairs]

    def _shares(self, actions: tf.Tensor, dtype: tf.DType) -> _Pair:
        gaps = self.bounds.gaps(tf.cast(self.elements(actions), dtype))
        return [clip(gap / 2, _EDGE, 1 - _EDGE) for gap in gaps]

    def _split_range(self, pair: _Pair) -> tf.Tensor:
        """The action that divides the range in the ratio of the pair."""
        return self.rows(self.bounds.from_unit((pair[0] - pair[1]) / _total(pair)))

    def _log_range(self, dtype: tf.DType) -> tf.Tensor:
        return self.bounds.log_half(dtype) + math.log(2)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        uniforms = tf.stack(tf.split(self.uniforms(noise), 2), 1)
        gammas = gamma.sample_gamma(tf.stack(self._concentrations(parameters)), uniforms)
        return self._split_range(tf.unstack(gammas))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        excess = [_EXCESS(raw) for raw in self.halves(parameters)]
        flat = _total(excess) < 1e-7  # Both concentrations round to 1.
        return self._split_range([replace_where(flat, 1.0, each) for each in excess])

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._split_range(self._concentrations(parameters))

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        c, x = self._concentrations(parameters), self._shares(actions, parameters.dtype)
        return self.total(_log_density(c, x) - self._log_range(parameters.dtype))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        c, x = self._concentrations(old), self._shares(actions, old.dtype)
        plain = _log_density(self._concentrations(new), x) - _log_density(c, x)
        # In an exponential family, log q − log p = Δθ · (T(x) − E_p T) − KL(p ‖ q).
        step = self._step(old, new)
        kl, close = _close_kl(c, step)
        pairs = zip(_over_means(c, x), _log_mean_gaps(c), strict=True)
        exact = _dot(step, [tf.math.log(ratio) - gap for ratio, gap in pairs]) - kl
        return self.total(carry_gradient(tf.where(close, exact, plain), plain))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        c = self._concentrations(parameters)
        log_means = _total([tf.math.log(mean) for mean in _means(c)])
        entropy = log_means - _dot([each - 1 for each in c], _log_mean_gaps(c)) - _log_height(c)
        return self.total(entropy + self._log_range(parameters.dtype))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        a, b = self._concentrations(p), self._concentrations(q)
        gaps = _dot([a[0] - b[0], a[1] - b[1]], _log_mean_gaps(a))
        plain = _drop_from_mean(b, _means(a)) + gaps + _log_height(a) - _log_height(b)
        exact, close = _close_kl(a, self._step(p, q))
        return self.total(carry_gradient(tf.abs(tf.where(close, exact, plain)), plain))

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        return _EXCESS.scaled(parameters, 1 / temperature)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        alpha, beta = map(self.rows, self._concentrations(parameters))
        return {"alpha": alpha, "beta": beta}

    def moved_to(self, places: np.ndarray) -> np.ndarray:
        return _RAW_SHIFT * np.concatenate([places, -places])

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        c = self._concentrations(parameters)
        mean = (c[0] - c[1]) / _total(c)
        return {
            "std": self.rows(2 * tf.sqrt(c[0] * c[1] / (_total(c) + 1)) / _total(c)),
            "saturation": self.rows(tf.cast(tf.abs(mean) >= SATURATED, mean.dtype)),
        }
