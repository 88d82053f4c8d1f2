"""Checks of the shapes, dtypes and values that callers pass.

What is unknown while tracing is checked when the graph runs.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.numerics import arrays


def as_actions(actions: Any, dtype: tf.DType) -> tf.Tensor:
    """A tensor of the actions as they are. Python floats take `dtype`."""
    if isinstance(actions, tf.Tensor):
        return actions
    if isinstance(actions, dict):
        raise ValueError("Actions must be flat, but got a dict. Use from_env, or pack_actions.")
    if isinstance(actions, list | tuple | float) and dtype == tf.float64:
        return tf.convert_to_tensor(actions, dtype_hint=dtype)
    return tf.convert_to_tensor(actions)


def asserting(holds: tf.Tensor, rule: str, given: tf.Tensor) -> Any:
    """A context whose ops wait for an assertion of the scalar `holds`. Under XLA there is none."""
    if tf.executing_eagerly() and not holds:
        raise ValueError(f"{rule}, but got {given.numpy()}.")
    if tf.executing_eagerly() or hooks.in_xla():
        return tf.control_dependencies([])
    data = [f"{rule}, but got", given]
    return tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=data)])


def _require(x: tf.Tensor, holds: tf.Tensor, rule: str) -> tf.Tensor:
    """`x`, in a graph that fails unless `holds`, a scalar that follows from shapes alone."""
    shape = tf.shape(x)
    # XLA drops assertions. It does refuse an impossible reshape, and its error gives the op's name.
    with asserting(holds, rule, shape):
        same = tf.reshape(x, shape + tf.cast(~holds, tf.int32), re.sub("[^A-Za-z0-9]+", "_", rule))
    same.set_shape(x.shape)
    return same


def _ends_with(x: tf.Tensor, axes: Any) -> tf.Tensor:
    count = tf.size(axes)
    padded = tf.concat([tf.fill([count], -1), tf.shape(x)], 0)
    return tf.reduce_all(padded[tf.rank(x) :] == axes)


def check_last_axes(x: tf.Tensor, expected: tuple[int, ...], what: str) -> tf.Tensor:
    """`x`, whose shape must end in `expected`. Use the result, so that a graph checks it too."""
    shape = hooks.static_shape(x)
    if not expected or (shape is not None and shape[-len(expected) :] == expected):
        return x
    rule = f"{what} must have shape [{', '.join(['...', *map(str, expected)])}]"
    if shape is not None and not x.shape[-len(expected) :].is_compatible_with(expected):
        raise ValueError(f"{rule}, but got {list(shape)}.")
    x = _require(x, _ends_with(x, expected), rule)
    if shape is not None:
        x.set_shape(shape[: -len(expected)] + expected)
    return x


def flatten_event(x: tf.Tensor, event_rank: int, width: int) -> tf.Tensor:
    """The event axes as one, of a width that is known while tracing."""
    if event_rank == 1 and x.shape.rank is not None and x.shape[-1] == width:
        return x
    flat = tf.reshape(x, arrays.join_shapes(arrays.batch_shape(x, event_rank), [width]))
    if x.shape.rank is not None:
        flat.set_shape(x.shape[: x.shape.rank - event_rank].concatenate([width]))
    return flat


def flat_actions(actions: tf.Tensor, event_shape: tuple[int, ...]) -> tf.Tensor:
    """Checked actions `[..., *event_shape]` as `[..., size]`."""
    actions = check_last_axes(actions, event_shape, "Actions")
    return flatten_event(actions, len(event_shape), math.prod(event_shape))


def refuse_column(parameters: tf.Tensor, x: tf.Tensor, what: str) -> tf.Tensor:
    """`x`, one number a row, unless it is `[B, 1]` against parameters `[B, n]`, giving `[B, B]`."""
    given, batch = x.shape, parameters.shape[:-1]
    if not given.is_compatible_with(batch.concatenate([1])) or batch.num_elements() == 1:
        return x
    why = "would pair every one with every row of parameters"
    if given.rank is not None and batch.rank is not None and given[-1] == 1:
        raise ValueError(
            f"{what} must have shape {batch.as_list()}, but got {given.as_list()}, which {why}. "
            "Drop the last axis."
        )
    column = tf.concat([tf.shape(parameters)[:-1], [1]], 0)
    same = (tf.rank(x) == tf.size(column)) & _ends_with(x, column)
    rule = f"{what} must not have a last axis of 1, which {why}"
    return _require(x, ~same | (tf.reduce_prod(column) == 1), rule)


def check_values(x: tf.Tensor, holds: Callable[[Any], Any], rule: str) -> tf.Tensor:
    """The floats `x`, each of which must keep a rule. XLA cannot raise, and gives NaN in its place.

    Args:
        x: Of any shape.
        holds: Elementwise, in operators that both NumPy and TensorFlow have.
        rule: For the error, which adds what was given.
    """
    known = tf.get_static_value(x)
    if known is not None:
        if not np.all(holds(known)):
            raise ValueError(f"{rule}, but got {known}.")
        return x
    keeps = holds(x)
    with asserting(tf.reduce_all(keeps), rule, x):
        return tf.where(keeps, x, tf.constant(np.nan, x.dtype))


def repeated(parameters: tf.Tensor, sample_shape: Any) -> tf.Tensor:
    """`[*sample_shape, ..., param_size]`. As in TFP, `sample_shape` may be one integer."""
    if isinstance(sample_shape, tuple | list) and not sample_shape:
        return parameters
    shape = tf.convert_to_tensor(sample_shape, dtype_hint=tf.int32)
    known = tf.get_static_value(shape)
    if known is not None and (known.ndim > 1 or np.any((known < 0) | (known % 1 != 0))):
        raise ValueError(f"sample_shape must be sizes of axes, but got {sample_shape!r}.")
    shape = tf.reshape(tf.cast(shape, tf.int32), [-1])
    result = tf.broadcast_to(parameters, tf.concat([shape, tf.shape(parameters)], 0))
    if (count := shape.shape[0]) is not None:
        leading = [None] * count if known is None else np.ravel(known).astype(int).tolist()
        result.set_shape(tf.TensorShape(leading).concatenate(parameters.shape))
    return result
