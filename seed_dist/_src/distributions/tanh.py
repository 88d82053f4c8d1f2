"""SEED RL's thresholded tanh, over any scalar base."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.distributions.flat import sample_then_score
from seed_dist._src.families.base import ENTROPY, KL, LOG_PROB
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.tanh import TanhNormal, invert_tanh, log_tanh_slope
from seed_dist._src.kernels import seeds
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.options.std_fns import given_std

tfd = tfp.distributions

_UNIT = Bounds(np.array([-1.0]), np.array([1.0]))


@functools.lru_cache(maxsize=64)
def _normal_dispatcher(threshold: float) -> Dispatcher:
    return Dispatcher(TanhNormal(1, given_std, _UNIT, threshold), ())


class TanhTransformedDistribution(tfd.TransformedDistribution):  # type: ignore[name-defined]
    """The tanh of a scalar distribution, with a finite `log_prob` at and past ±1.

    With t the threshold: inside (−t, t), `log_prob` is the change-of-variables density. At or
    above t it is log P(base > atanh t) − log(1 − t), and mirrored at or below −t. There its
    gradient reaches the base's parameters and is zero for the action.

    A `tfd.Normal` base runs the same kernels as `normal_tanh_distribution`.

    Args:
        distribution: The base, with a scalar event and any batch shape.
        threshold: t, inside (0, 1).
        validate_args: As in TFP.
    """

    def __init__(
        self, distribution: Any, threshold: float = 0.999, validate_args: bool = False
    ) -> None:
        arguments = dict(locals())
        if not 0 < threshold < 1:
            raise ValueError(f"threshold must be inside (0, 1), but got {threshold}.")
        if not distribution.event_shape.is_compatible_with([]):
            raise ValueError(
                f"The base must be scalar, but its event shape is {distribution.event_shape}. "
                "Put tfd.Independent outside the tanh."
            )
        self._threshold = float(threshold)
        super().__init__(
            distribution, tfp.bijectors.Tanh(), validate_args=validate_args, parameters=arguments
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {"distribution": tfp.util.BatchedComponentProperties()}

    @property
    def threshold(self) -> float:
        return self._threshold

    def _normal_parameters(self) -> tf.Tensor | None:
        """`[..., 2]` of loc and std, if the base is normal."""
        if type(self.distribution) is not tfd.Normal:
            return None
        loc, std = as_float(self.distribution.loc), as_float(self.distribution.scale)
        return tf.stack([loc + tf.zeros_like(std), std + tf.zeros_like(loc)], -1)

    def _log_prob(self, y: tf.Tensor) -> tf.Tensor:
        parameters, base = self._normal_parameters(), self.distribution
        if parameters is not None:
            return _normal_dispatcher(self._threshold).evaluate(LOG_PROB, parameters, actions=y)[0]
        x, side, offset = invert_tanh(y, _UNIT, self._threshold, as_float(y).dtype)
        edge = tf.constant(math.atanh(self._threshold), self.dtype)
        tail = tf.where(side == 1, base.log_survival_function(edge), base.log_cdf(-edge))
        score = tf.where(side == 0, base.log_prob(tf.cast(x, self.dtype)), tail)
        return tf.cast(score, x.dtype) + offset

    def _prob(self, y: tf.Tensor) -> tf.Tensor:
        return tf.exp(self._log_prob(y))

    _sample_and_log_prob = sample_then_score

    def _mode(self) -> tf.Tensor:
        return tf.tanh(self.distribution.mode())

    def _mean(self) -> tf.Tensor:
        return tf.tanh(self.distribution.mean())

    def entropy(self, seed: Any = None, name: str = "entropy") -> tf.Tensor:
        """That of the un-thresholded tanh: exact for a normal base, else from one sample."""
        with self._name_and_control_scope(name):
            parameters, base = self._normal_parameters(), self.distribution
            if parameters is not None:
                return _normal_dispatcher(self._threshold).evaluate(ENTROPY, parameters)[0]
            x = as_float(base.sample(seed=seeds.tfp_seed(seed)))
            return tf.cast(base.entropy(), x.dtype) + log_tanh_slope(x)


@tfd.RegisterKL(TanhTransformedDistribution, TanhTransformedDistribution)
def _kl_tanh_tanh(
    a: TanhTransformedDistribution, b: TanhTransformedDistribution, name: str | None = None
) -> tf.Tensor:
    p, q = a._normal_parameters(), b._normal_parameters()
    if p is None or q is None:
        return tfd.kl_divergence(a.distribution, b.distribution, name=name)
    return _normal_dispatcher(a.threshold).evaluate(KL, q, p)[0]
