"""The last part of a policy: from features to parameters and actions."""

from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from seed_dist._learners.networks.weights import (
    Initializer,
    Stateless,
    WeightLayout,
    Weights,
    orthogonal,
)
from seed_dist._src.for_learners import tensors
from seed_dist._src.for_learners.tensors import ActionHead

_FIRST_GAIN = 0.01  # So that the first policy is nearly the same in every state.
# Flat, `[rows, param_size]`; or None, or empty, where nothing is masked.
Mask: TypeAlias = tf.Tensor | None


def _start(variable: keras.Variable) -> tuple[str, Initializer | None]:
    if variable.name == "kernel":
        return variable.name, orthogonal(tuple(variable.shape), _FIRST_GAIN)
    return variable.name, None


def without_nans(parameters: tf.Tensor) -> tf.Tensor:
    """The environment gets a valid action whatever happens. The guard sees the parameters."""
    return tensors.zero_unless(parameters < np.inf, parameters)


class PolicyHead:
    """An `ActionHead` on features `[rows, width]`, with new noise for each action.

    Attributes:
        noise_size: The floats that exploring carries from step to step. They start as zeros.
        shared_columns: The parameters that are weights of their own, and ignore the features.
    """

    noise_size = 0

    def __init__(self, weight_layout: WeightLayout, layer: ActionHead, width: int) -> None:
        layer.build((None, width))
        self.distribution = layer.distribution
        self.action_layout = tensors.layout_of(layer.distribution)
        self._layer = Stateless(weight_layout, "policy/head", layer, _start)
        is_shared = layer.state_independent_std
        self.shared_columns = (
            tensors.scale_columns(layer.distribution) if is_shared else np.zeros(0, int)
        )

    def masked(self, parameters: tf.Tensor, mask: Mask) -> tf.Tensor:
        if mask is None or not mask.shape[-1] or not self.action_layout.logits.any():
            return parameters
        return tensors.mask_network_output(self.action_layout, parameters, mask)

    def parameters(
        self, weights: Weights, features: tf.Tensor, mask: Mask, actions: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The masked parameters `[rows, param_size]` with which to score these actions."""
        return self.masked(self._layer(weights, features), mask)

    def choose(
        self, weights: Weights, features: tf.Tensor, mask: Mask, key: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions and their parameters, with new noise. The `key` is the `noise` of `act`."""
        parameters = self.parameters(weights, features, mask)
        return self._draw(parameters, key), parameters

    def _draw(self, parameters: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        if key is None:
            return self.distribution.mode(parameters)
        if key.dtype.is_floating:
            return tensors.sample_from(self.distribution, parameters, key)
        return self.distribution.sample(without_nans(parameters), key)

    def explore(
        self, weights: Weights, features: tf.Tensor, mask: Mask, key: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """As `choose`, for training, with the `noise` `[rows, noise_size]` of the next step."""
        return *self.choose(weights, features, mask, key), noise

    def act(
        self,
        weights: Weights,
        features: tf.Tensor,
        mask: Mask,
        noise: tf.Tensor | None,
        carried: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Actions, their parameters, and the noise to carry to the next step.

        Args:
            weights, features, mask: As for `parameters`.
            noise: None for greedy actions. A stateless seed, to `explore` as training does. Or the
                uniforms of one independent sample, `[rows, tensors.noise_size]`.
            carried: `[rows, noise_size]` with a seed, and otherwise `[rows, 0]`.
        """
        if noise is None or noise.dtype.is_floating:
            return *self.choose(weights, features, mask, noise), carried
        return self.explore(weights, features, mask, noise, carried)
