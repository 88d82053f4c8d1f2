"""Applying an action mask to parameters."""

from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import choice, compiling, hooks, native
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces.layout import Layout, Piece, join_pieces, mask_pieces


def _allowed(layout: Layout, parameters: tf.Tensor, *pieces: tf.Tensor) -> list[tf.Tensor]:
    """The parameters, and whether each one stays, broadcast to one shape."""
    allowed = tf.concat(arrays.broadcast_rows([tf.cast(piece, tf.bool) for piece in pieces]), -1)
    if not layout.logits.all():
        allowed |= arrays.constant(~layout.logits, tf.bool)
    return arrays.broadcast_rows([parameters, allowed])


def _select(parameters: tf.Tensor, allowed: tf.Tensor) -> list[tf.Tensor]:
    return [tf.where(allowed, parameters, tf.constant(-np.inf, parameters.dtype))]


def _forbid(layout: Layout, parameters: tf.Tensor, *pieces: tf.Tensor) -> tf.Tensor:
    return _select(*_allowed(layout, parameters, *pieces))[0]


def _masked(layout: Layout, *tensors: tf.Tensor) -> tf.Tensor:
    """`tensors` are the parameters, then the values of each piece of the mask."""
    parameters = tensors[0]
    # Inside an XLA function, the selection fuses with whatever made the parameters.
    suits = parameters.dtype is tf.float32 and not hooks.in_xla()
    if suits and all(x.shape.rank for x in tensors) and choice.use_native():
        kernel = Kernel(Task.MASK, 0, (tf.float32,), ((layout.param_size,),))
        return native.call(kernel, _allowed(layout, *tensors), _select, {0: Task.MASK_GRADIENT})[0]
    statics = (layout,)
    if compiling.repays_compiling(parameters) and not compiling.shapes_keep_changing(
        statics, tensors
    ):
        return compiling.run(_forbid, statics, *tensors)
    return _forbid(layout, *tensors)


def _checked_in_graph(piece: Piece, masked: tf.Tensor) -> tf.Tensor:
    """`masked`, with an error if the piece breaks its rule. XLA cannot raise, and gives NaN."""
    values = tf.cast(piece.values, tf.float32)
    keeps = values == 1 if piece.must_allow_all else (values == 0) | (values == 1)
    rows = tf.reduce_all(keeps, -1, keepdims=True)
    with inputs.asserting(tf.reduce_all(rows), piece.rule, values):
        return tf.where(rows, masked, np.nan)


def apply_mask(layout: Layout, parameters: tf.Tensor, mask: Any) -> tf.Tensor:
    pieces = mask_pieces(layout, mask)
    symbolic = [piece for piece in pieces if not isinstance(piece.values, np.ndarray)]
    if not symbolic:
        return _masked(layout, parameters, tf.convert_to_tensor(join_pieces(pieces)))
    tensors = [
        inputs.check_last_axes(tf.convert_to_tensor(values), (width,), f"The mask at path {path}")
        for values, width, path, _ in pieces
    ]
    masked = _masked(layout, parameters, *tensors)
    for piece in symbolic:
        if piece.must_allow_all or piece.values.dtype != tf.bool:
            masked = _checked_in_graph(piece, masked)
    return masked
