"""Other forms of the ops that tf2onnx lacks or gets wrong, for a graph that is being exported."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks


def _replacement(op_type: str, inputs: Sequence[tf.Tensor], *_: Any, **__: Any) -> Any:
    if tf.executing_eagerly():
        return None
    if op_type == "Log1p":
        return [tf.math.log(1 + inputs[0])]
    if op_type == "Expm1":  # This form keeps its precision near 0.
        return [tf.tanh(inputs[0] / 2) * (tf.exp(inputs[0]) + 1)]
    if op_type == "SelectV2" and inputs[1].dtype.is_floating:
        # tf2onnx makes a selection a sum of products, which an infinite logit on the other side
        # turns into NaN. It spares one that tests for NaN, or has NaN as a constant.
        condition, *sides = inputs
        return [tf.where(tf.math.is_nan(tf.where(condition, math.nan, 0.0)), *sides)]
    return None


@contextlib.contextmanager
def convertible() -> Iterator[None]:
    """Within this, what this thread traces takes those forms."""
    op_callbacks.add_op_callback(_replacement)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_replacement)
