"""The Keras 3 layer from features to a distribution's parameters."""

import copy
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.arrays import interleave
from seed_dist._src.options import config
from seed_dist._src.parametric import factory
from seed_dist._src.parametric.built_in import dispatcher_of
from seed_dist._src.spaces import stored

_FORMAT_VERSION = 2


@keras.saving.register_keras_serializable(package="seed_dist")
class ActionHead(keras.layers.Layer, tf.Module):
    """A linear map from features `[..., n]` to parameters `[..., distribution.param_size]`.

    It starts near a uniform or centred policy, with a mixture's components apart. Under mixed
    precision the product runs in half precision, and the parameters come out in float32. It is also
    a `tf.Module`, so that one which holds it finds its variables.

    Args:
        action_space: A gym or Gymnasium space.
        continuous_config: As for `get_parametric_distribution_for_action_space`.
        state_independent_std: Whether scales are weights of their own, and ignore the features.
            Beta and discrete heads have no scales.
        **layer_kwargs: For `keras.layers.Layer`.

    Attributes:
        distribution: The `ParametricDistribution` that reads the parameters.
    """

    name = None  # Keras sets it, where a tf.Module has a property.

    @property
    def _TF_MODULE_IGNORED_PROPERTIES(self) -> set[str]:
        """A tf.Module looks through all other attributes for TensorFlow's own variables."""
        return set(vars(self)) - {"_tf_variables"}

    def __init__(
        self,
        action_space: Any,
        continuous_config: factory.Configs = None,
        *,
        state_independent_std: bool = False,
        **layer_kwargs: Any,
    ) -> None:
        super().__init__(**layer_kwargs)
        self.supports_masking = True
        self._spec = factory.read_action_space(action_space)
        configs = factory.configs_by_path(self._spec, continuous_config)
        # Copies, since configs are mutable. In a closure, since Keras would rewrite a dict.
        copies = {path: copy.copy(value) for path, value in configs.items()}
        self._saved_configs = lambda: [
            {"path": stored.key_to_json(path), **config.to_json(value)}
            for path, value in copies.items()
        ]
        self.distribution = factory.get_parametric_distribution_for_action_space(self._spec, copies)
        self.state_independent_std = state_independent_std
        family = dispatcher_of(self.distribution).family
        # The columns of the parameters that are weights of their own, and those from the features.
        self._shared = family.scale_columns() if state_independent_std else np.zeros(0, int)
        self._computed = np.setdiff1d(np.arange(family.param_size), self._shared)
        self._first_bias = family.initial_parameters()[self._computed]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        width, size, start = input_shape[-1], len(self._computed), self._first_bias
        small = keras.initializers.VarianceScaling(scale=1e-4)
        self.kernel = self.add_weight((width, size), small, name="kernel")
        self.bias = self.add_weight(
            (size,), lambda _, dtype: tf.constant(start, dtype), autocast=False, name="bias"
        )
        self.scales = None
        if len(self._shared):
            self.scales = self.add_weight(
                self._shared.shape, "zeros", autocast=False, name="scales"
            )
        self._tf_variables = [variable.value for variable in self.weights]

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        product = tf.tensordot(tf.cast(inputs, self.compute_dtype), self.kernel, 1)
        dtype = self._output_dtype
        output = tf.cast(product, dtype) + tf.cast(self.bias, dtype)
        if self.scales is None:
            return output
        scales = tf.zeros_like(output[..., :1]) + tf.cast(self.scales, dtype)
        return interleave([output, scales], [self._computed, self._shared])

    @property
    def _output_dtype(self) -> str:
        return "float64" if self.compute_dtype == "float64" else "float32"

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.distribution.param_size)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self._output_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "format_version": _FORMAT_VERSION,
            "action_space": stored.to_json(self._spec),
            "continuous_config": self._saved_configs(),
            "state_independent_std": self.state_independent_std,
        }

    @classmethod
    def from_config(cls, saved: dict[str, Any]) -> Self:
        arguments = dict(saved)
        version = arguments.pop("format_version")
        if version > _FORMAT_VERSION:
            raise ValueError(
                f"This ActionHead was saved in format {version}, and this release reads up to "
                f"{_FORMAT_VERSION}. Upgrade seed_dist."
            )
        configs = {
            stored.key_from_json(c["path"]): config.from_json(c)
            for c in arguments.pop("continuous_config")
        }
        return cls(stored.from_json(arguments.pop("action_space")), configs, **arguments)
