"""Calls into TensorFlow that skip most of its Python, which outweighs a small kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, record


def tensor(array: np.ndarray) -> tf.Tensor:
    """An eager `tf.constant` on the host. Placing it on a device takes most of that one's time."""
    return tf.__internal__.EagerTensor(array.copy(), None, None)


def direct_call(function: Any) -> Callable[..., Any]:
    """Calls a concrete function on tensors that match its signature exactly."""
    captured, structure = function.captured_inputs, function.structured_outputs
    name, count = function.name, len(function.outputs)

    def call(*tensors: tf.Tensor) -> Any:
        if not context.executing_eagerly() or record.could_possibly_record():
            return function._call_flat(list(tensors), captured)
        outputs = context.context().call_function(name, [*tensors, *captured], count)
        if isinstance(structure, dict):
            return tf.nest.pack_sequence_as(structure, outputs or [])
        return tuple(outputs) if isinstance(structure, tuple) else outputs[0]

    return call
