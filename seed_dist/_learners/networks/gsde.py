"""Generalised state-dependent exploration (Raffin, Kober and Stulp 2021).

An action's noise is a linear function of the features, whose random weights last for several
steps. Over those weights, each step's action is still a normal, which is what the losses score.
"""

import math

import numpy as np
import tensorflow as tf

from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.policy_heads import Mask, PolicyHead, without_nans
from seed_dist._learners.networks.weights import WeightLayout, Weights
from seed_dist._src.for_learners import specs, tensors
from seed_dist._src.for_learners.tensors import ActionHead
from seed_dist.parametric_distribution import ContinuousDistributionConfig

_LOG_SIGMA = "policy/gsde/log_sigma"
_TINY = 1e-12  # For features that are all 0.


class Gsde(PolicyHead):
    """The head's scales, which ignore the state, are multiplied by √Σ (feature × sigma)².

    The noise that it carries is its age in steps, and then its `[width, elements]` weights.
    Discrete heads draw afresh at every step.
    """

    def __init__(
        self,
        weight_layout: WeightLayout,
        layer: ActionHead,
        width: int,
        config: ContinuousDistributionConfig,
        lifetime: int,
    ) -> None:
        super().__init__(weight_layout, layer, width)
        spec, heads = self.action_layout.spec, self.distribution.heads.values()
        boxes = [
            x for x in heads if isinstance(tensors.layout_of(x.distribution).spec, specs.Floats)
        ]
        if not boxes or specs.has_one_of(spec):
            raise RunError(f"--exploration=gsde needs a float Box, and no OneOf, but got {spec}.")
        if config.base != "normal" or config.components > 1 or config.postprocessor == "Truncated":
            raise RunError(
                "--exploration=gsde needs --action_base=normal, --action_components=1, and a "
                "postprocessor other than Truncated."
            )
        std_fn = tensors.std_fn_of(config)
        assert isinstance(std_fn, tensors.BuiltInStd)
        self._std_fn, self._lifetime = std_fn, lifetime
        columns = np.arange(self.distribution.param_size)
        self._locs, self._scales = np.hstack([columns[x.param_slice].reshape(2, -1) for x in boxes])
        self._in_box = np.zeros(spec.size, bool)
        for box in boxes:
            self._in_box[box.action_slice] = True
        self._shape = width, len(self._locs)
        self.noise_size = 1 + math.prod(self._shape)
        weight_layout.add(_LOG_SIGMA, self._shape, -0.5 * math.log(width))
        weight_layout.scales.add(_LOG_SIGMA)

    def _spread(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.square(features) @ tf.exp(2 * weights[_LOG_SIGMA]) + _TINY)

    def _replaced(self, parameters: tf.Tensor, columns: np.ndarray, by: tf.Tensor) -> tf.Tensor:
        others = np.setdiff1d(np.arange(self.distribution.param_size), columns)
        return tensors.interleave([tensors.take(parameters, others), by], [others, columns])

    def parameters(
        self, weights: Weights, features: tf.Tensor, mask: Mask, actions: tf.Tensor | None = None
    ) -> tf.Tensor:
        plain = super().parameters(weights, features, mask)
        scales = tensors.take(plain, self._scales)
        raw = self._std_fn.scaled(scales, self._spread(weights, features))
        return self._replaced(plain, self._scales, raw)

    def explore(
        self, weights: Weights, features: tf.Tensor, mask: Mask, key: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        age = noise[:, :1]
        fresh = tensors.normal_noise(key, features, self.noise_size - 1)
        normals = tf.where(age == 0, fresh, noise[:, 1:])
        matrices = tf.reshape(normals, [-1, *self._shape]) * tf.exp(weights[_LOG_SIGMA])
        standard = tf.reduce_sum(features[..., None] * matrices, 1) / self._spread(
            weights, features
        )

        parameters = self.parameters(weights, features, mask)
        stds = self._std_fn(tensors.take(parameters, self._scales))
        locs = tensors.take(parameters, self._locs) + stds * standard
        # The mode of a head is its loc, brought inside the bounds as a sample would be.
        actions = self.distribution.mode(without_nans(self._replaced(parameters, self._locs, locs)))
        if not self._in_box.all():
            actions = tf.where(self._in_box, actions, self._draw(parameters, key))
        return actions, parameters, tf.concat([(age + 1) % self._lifetime, normals], -1)
