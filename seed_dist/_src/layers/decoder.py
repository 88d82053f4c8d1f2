"""The Keras 3 layer from a distribution's parameters to actions."""

from typing import Any

import keras
import tensorflow as tf

from seed_dist._src.layers.stored import SavesDistribution
from seed_dist._src.parametric.built_in import dispatcher_of


@keras.saving.register_keras_serializable(package="seed_dist")
class ActionDecoder(SavesDistribution, keras.layers.Layer):
    """From `[..., param_size]` to `[..., *action_spec.shape]`. `ActionHead.decoder` makes one."""

    def __init__(self, *distribution_arguments: Any, greedy: bool, **keras_kwargs: Any) -> None:
        super().__init__(*distribution_arguments, **keras_kwargs)
        self.greedy, self.supports_masking = greedy, True
        self.autocast = False  # Half precision would round the parameters.

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.distribution.mode(inputs) if self.greedy else self.distribution.sample(inputs)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], *self.distribution.action_spec.shape)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        dtype = dispatcher_of(self.distribution).dtype  # None if it follows the parameters.
        name = dtype.name if dtype else "float64" if inputs.dtype == "float64" else "float32"
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), name)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"greedy": self.greedy}
