"""Constants, column selection and broadcasting, in a number of ops that ignores the width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics.gradients import with_gradient

_MAX_SLICES = 8


def as_float(x: Any) -> tf.Tensor:
    """A tensor in its computing dtype: float64 stays, all else becomes float32."""
    x = x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x)
    return x if x.dtype is tf.float32 or x.dtype is tf.float64 else tf.cast(x, tf.float32)


def as_dtype(x: Any, dtype: tf.DType) -> tf.Tensor:
    """A tensor of that dtype. Python numbers lose no digits on the way."""
    x = tf.convert_to_tensor(x, dtype_hint=dtype)
    return x if x.dtype is dtype else tf.cast(x, dtype)


def promote(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Floats in one computing dtype: float64 if any has it."""
    wide = any(x.dtype is tf.float64 for x in tensors)
    return [tf.cast(x, tf.float64) if wide else as_float(x) for x in tensors]


def all_equal(values: np.ndarray) -> bool:
    return bool(values.size and (values == values.flat[0]).all())


def constant(values: Any, dtype: tf.DType) -> tf.Tensor:
    """A constant for broadcasting against columns: a scalar when all values are equal."""
    values = np.asarray(values)
    if all_equal(values):
        values = np.asarray(values.flat[0])
    return tf.constant(values.astype(dtype.as_numpy_dtype))


def take(x: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
    """`x[..., columns]`. Only columns that need no gradient, such as padding, may repeat."""
    width = x.shape[-1]
    if not len(columns):
        return x[..., :0]
    breaks = np.flatnonzero(np.diff(columns) != 1) + 1
    if len(breaks) == 0 and len(columns) == width:
        return x
    if len(breaks) < _MAX_SLICES:
        runs = np.split(columns, breaks)
        return tf.concat([x[..., int(run[0]) : int(run[-1]) + 1] for run in runs], -1)

    def backward(upstream: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        # A gather by the inverse map, where autodiff would use a far slower scatter.
        inverse = np.full(width, len(columns), np.int32)
        inverse[columns] = np.arange(len(columns))
        return tf.gather(append_column(upstream, 0.0), inverse, axis=-1)

    def forward(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, columns.astype(np.int32), axis=-1)

    return with_gradient(backward)(forward)(x) if x.dtype.is_floating else forward(x)


def interleave(pieces: Sequence[tf.Tensor], columns: Sequence[np.ndarray]) -> tf.Tensor:
    """Joins pieces on the last axis so that `pieces[i]` lands at `columns[i]`."""
    return take(tf.concat(list(pieces), -1), np.argsort(np.concatenate(columns), kind="stable"))


def append_column(x: tf.Tensor, value: float) -> tf.Tensor:
    return tf.concat([x, tf.zeros_like(x[..., :1]) + value], -1)


def batch_shape(x: tf.Tensor, event_rank: int = 1) -> Any:
    """The shape without its last `event_rank` axes: a list when it is known, else a tensor."""
    if x.shape.is_fully_defined():
        return x.shape.as_list()[: x.shape.rank - event_rank]
    return tf.shape(x)[:-event_rank] if event_rank else tf.shape(x)


def join_shapes(batch: Any, event: Sequence[int]) -> Any:
    """Appends static axes to a result of `batch_shape`."""
    if isinstance(batch, list):
        return [*batch, *event]
    return tf.concat([batch, tf.constant(list(event), tf.int32)], 0)


def unflatten(rows: tf.Tensor, template: tf.Tensor, event: tuple[int, ...] = ()) -> tf.Tensor:
    """`[rows, ...]` with the batch shape of `template`, `[..., width]`, and then `event`."""
    result = tf.reshape(rows, join_shapes(batch_shape(template), event))
    result.set_shape(template.shape[:-1].concatenate(event))
    return result


def _broadcast_shapes(first: Any, second: Any) -> tf.Tensor:
    """`tf.broadcast_dynamic_shape`, whose op tf2onnx cannot convert. It checks nothing."""
    shapes = [tf.convert_to_tensor(shape, tf.int32) for shape in (first, second)]
    ranks = [shape.shape[0] for shape in shapes]
    if None in ranks:
        return tf.broadcast_dynamic_shape(*shapes)
    first, second = (
        tf.concat([tf.ones([max(ranks) - rank], tf.int32), shape], 0)
        for shape, rank in zip(shapes, ranks, strict=True)
    )
    # No selection, whose result XLA cannot bound when a size depends on values. 0 and 1 give 0.
    return tf.maximum(first, second) * tf.minimum(tf.minimum(first, second), 1)


def broadcast_rows(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Broadcasts all axes but the last against each other."""
    static = tensors[0].shape[:-1]
    for x in tensors[1:]:
        try:
            static = tf.broadcast_static_shape(static, x.shape[:-1])
        except ValueError:
            raise ValueError(
                f"Batch shapes must broadcast, but got {static} and {x.shape[:-1]}."
            ) from None
    if static.is_fully_defined():
        batch = static.as_list()
    else:
        batch = batch_shape(tensors[0])
        for x in tensors[1:]:
            batch = _broadcast_shapes(batch, batch_shape(x))
    results = []
    for x in tensors:
        if len(tensors) > 1 and not (static.is_fully_defined() and x.shape[:-1] == static):
            width = x.shape[-1]
            shape = tf.concat([batch, tf.shape(x)[-1:]], 0)
            x = tf.broadcast_to(x, shape)
            x.set_shape(static.concatenate([width]))
        results.append(x)
    return results


def select(condition: tf.Tensor, x: Any, y: Any) -> tf.Tensor:
    """`tf.where` for tensors and numbers, of which one is a tensor."""
    like = x if tf.is_tensor(x) else y
    return tf.where(condition, *(tf.convert_to_tensor(side, like.dtype) for side in (x, y)))


def zero_unless(condition: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x` where the condition holds and 0 elsewhere, even where `x` is not finite."""
    return select(condition, x, 0)


def replace_where(condition: tf.Tensor, value: float, x: tf.Tensor) -> tf.Tensor:
    """`value` where the condition holds and `x` elsewhere."""
    return select(condition, value, x)


def clip(x: tf.Tensor, low: Any, high: Any) -> tf.Tensor:
    """Clips, keeps NaN, and passes the gradient at the limits themselves."""
    low, high = tf.convert_to_tensor(low, x.dtype), tf.convert_to_tensor(high, x.dtype)
    # XLA's minimum may drop a NaN. And tf2onnx makes other selections products, which ∞ breaks.
    return tf.where(tf.math.is_nan(x), x, tf.minimum(tf.maximum(x, low), high))


def magnitude(x: tf.Tensor) -> tf.Tensor:
    """|x| with slope 1 at 0, so that formulas split on `x < 0` differentiate there too."""
    return tf.where(x < 0, -x, x)


def has_nan(x: tf.Tensor) -> tf.Tensor:
    """For each row. The maximum is of floats, which a GPU fuses more freely than booleans."""
    return tf.reduce_max(tf.cast(tf.math.is_nan(x), tf.float32), -1) > 0


def nan_or_zero(x: tf.Tensor) -> tf.Tensor:
    """NaN where `x` is, and else 0."""
    return zero_unless(tf.math.is_nan(x), x)


def show_nan(parameters: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x` of shape `[rows]`, with NaN in each row that has a NaN parameter."""
    return replace_where(has_nan(parameters), np.nan, x)
