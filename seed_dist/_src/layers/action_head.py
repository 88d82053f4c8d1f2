"""The Keras 3 layer from features to a distribution's parameters."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_dist._src.layers.decoder import ActionDecoder
from seed_dist._src.layers.fitting import ActionAccuracy, ActionLoss
from seed_dist._src.layers.stored import SavesDistribution
from seed_dist._src.numerics.arrays import interleave
from seed_dist._src.parametric import factory, masking
from seed_dist._src.parametric.backend import backend_of
from seed_dist._src.parametric.built_in import dispatcher_of


@keras.saving.register_keras_serializable(package="seed_dist")
class ActionHead(SavesDistribution, keras.layers.Layer, tf.Module):
    """A linear map from features `[..., n]` to parameters `[..., distribution.param_size]`.

    It starts near a uniform or centred policy, with a mixture's components apart. Under mixed
    precision the product runs in half precision, and the parameters come out in float32. It is also
    a `tf.Module`, so that one which holds it finds its variables.

    Args:
        action_space, continuous_config: As for `get_parametric_distribution_for_action_space`.
        state_independent_std: Whether scales are weights of their own, and ignore the features.
            Only normal heads have scales.
        kernel_initializer: As for `Dense`. By default the weights start very small.
        kernel_regularizer, use_bias: As for `Dense`. It is the bias that parts a mixture's
            components.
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
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        use_bias: bool = True,
        **layer_kwargs: Any,
    ) -> None:
        super().__init__(action_space, continuous_config, **layer_kwargs)
        self.supports_masking = True
        self.state_independent_std, self.use_bias = state_independent_std, use_bias
        if kernel_initializer is None:
            kernel_initializer = keras.initializers.VarianceScaling(scale=1e-4)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        family = dispatcher_of(self.distribution).family
        # The columns of the parameters that are weights of their own, and those from the features.
        self._shared = family.scale_columns() if state_independent_std else np.zeros(0, int)
        self._computed = np.setdiff1d(np.arange(family.param_size), self._shared)
        self._first_bias = family.initial_parameters()[self._computed]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        width, size, start = input_shape[-1], len(self._computed), self._first_bias
        self.kernel = self.add_weight(
            (width, size),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="kernel",
        )
        self.bias = self.scales = None
        if self.use_bias:
            self.bias = self.add_weight(
                (size,), lambda _, dtype: tf.constant(start, dtype), autocast=False, name="bias"
            )
        if len(self._shared):
            self.scales = self.add_weight(
                self._shared.shape, "zeros", autocast=False, name="scales"
            )
        self._tf_variables = [variable.value for variable in self.weights]

    def call(self, inputs: tf.Tensor, action_mask: Any = None) -> tf.Tensor:
        """The parameters. `action_mask` has any form that `apply_mask` takes."""
        inputs = tf.cast(inputs, self.compute_dtype)
        # For an unknown batch size, `tensordot` is a dozen ops.
        is_matrix = inputs.shape.rank == 2
        product = (
            tf.matmul(inputs, self.kernel) if is_matrix else tf.tensordot(inputs, self.kernel, 1)
        )
        output = tf.cast(product, dtype := self._output_dtype)
        if self.bias is not None:
            output += tf.cast(self.bias, dtype)
        if self.scales is not None:
            scales = tf.zeros_like(output[..., :1]) + tf.cast(self.scales, dtype)
            output = interleave([output, scales], [self._computed, self._shared])
        if action_mask is None:
            return output
        layout = backend_of(self.distribution).layout
        return masking.apply_mask(layout, output, action_mask, is_raw=True)

    @property
    def _output_dtype(self) -> str:
        return "float64" if self.compute_dtype == "float64" else "float32"

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.distribution.param_size)

    def compute_output_spec(self, inputs: Any, action_mask: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self._output_dtype)

    def loss(self, name: str = "action_loss", **loss_kwargs: Any) -> keras.losses.Loss:
        """Minus the log-prob of labels `[..., *action_spec.shape]`, under this layer's output.

        A row with a Keras mask or a weight of 0 adds exactly 0, whatever its label holds.
        """
        loss_kwargs = {"name": name, "dtype": self._output_dtype, **loss_kwargs}
        return ActionLoss(self._stored.spec, self._stored.configs, **loss_kwargs)

    def accuracy(self, name: str = "accuracy", **metric_kwargs: Any) -> keras.metrics.Metric:
        """The share of the labels' discrete elements that the greedy action gets right."""
        return ActionAccuracy(self._stored.spec, self._stored.configs, name=name, **metric_kwargs)

    def decoder(self, greedy: bool = True, **layer_kwargs: Any) -> keras.layers.Layer:
        """A layer from this one's output to flat actions: modes if `greedy`, or else samples."""
        return ActionDecoder(self._stored.spec, self._stored.configs, greedy=greedy, **layer_kwargs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "state_independent_std": self.state_independent_std,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "use_bias": self.use_bias,
        }
