"""Applying an action mask to parameters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import compiling, dispatch, hooks, native
from seed_dist._src.backends.derivatives import Formula
from seed_dist._src.backends.dispatch import StockOps, Work
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.backends.target import Target
from seed_dist._src.families.discrete.softmax import HUGE
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces import masks, specs
from seed_dist._src.spaces.layout import Layout
from seed_dist._src.spaces.masks import FREE, Kind, Piece

# Exportable, so that XLA gets a selection, which fuses with whatever made the parameters.
_MASKING = Work(True, StockOps.NONE, always_exportable=True)
_IN_COMMON = (
    "The mask must allow a choice that the logits do not already forbid. Apply it before top_k, "
    "top_p and epsilon_greedy. Expected no row to lack one"
)


def _allowed(layout: Layout, parameters: tf.Tensor, *pieces: tf.Tensor) -> list[tf.Tensor]:
    """The parameters, and whether each one stays, broadcast to one shape."""
    allowed = tf.concat(arrays.broadcast_rows([tf.cast(piece, tf.bool) for piece in pieces]), -1)
    if not layout.logits.all():
        allowed |= arrays.constant(~layout.logits, tf.bool)
    return arrays.broadcast_rows([parameters, allowed])


def _select(target: Target, parameters: tf.Tensor, allowed: tf.Tensor) -> list[tf.Tensor]:
    return [tf.where(allowed, parameters, tf.constant(-np.inf, parameters.dtype))]


def _forbid(layout: Layout, target: Target, *tensors: tf.Tensor) -> Sequence[tf.Tensor]:
    both = _allowed(layout, *tensors)
    if not target.native:
        return _select(target, *both)
    kernel = Kernel(Task.MASK, 0, (tf.float32,), ((layout.param_size,),))
    return native.call(kernel, Formula(_select), target, both, {0: Task.MASK_GRADIENT})


def _masked(layout: Layout, *tensors: tf.Tensor) -> tf.Tensor:
    """`tensors` are the parameters, then the values of each piece of the mask."""
    work = _MASKING if all(x.shape.rank for x in tensors) else dispatch.LIGHT_OPS
    return compiling.call(work, Formula(_forbid, (layout,)), tensors)[0]


def _tensor(piece: Piece) -> tf.Tensor:
    """The values as `[..., width]`."""
    values, what = tf.convert_to_tensor(piece.values), f"The mask at path {piece.path}"
    values = inputs.check_last_axes(values, piece.shape, what)
    return inputs.flatten_event(values, len(piece.shape), math.prod(piece.shape))


def _force_bits(parameters: tf.Tensor, pieces: list[Piece]) -> tf.Tensor:
    """A forced bit has a logit of ±inf."""
    states = [
        tf.cast(_tensor(p), tf.int32) if p.kind is Kind.BITS else tf.fill(p.shape, FREE)
        for p in pieces
    ]
    parameters, state = arrays.broadcast_rows(
        [parameters, tf.concat(arrays.broadcast_rows(states), -1)]
    )
    return arrays.replace_where(
        state == 0, -np.inf, arrays.replace_where(state == 1, np.inf, parameters)
    )


def _checked_in_graph(piece: Piece, masked: tf.Tensor) -> tf.Tensor:
    """`masked`, with an error if the piece breaks its rule. XLA cannot raise, and gives NaN."""
    values = tf.cast(_tensor(piece), tf.float32)
    rows = tf.reduce_all(piece.keeps_rule(values), -1, keepdims=True)
    with inputs.asserting(tf.reduce_all(rows), piece.rule, values):
        return tf.where(rows, masked, np.nan)


def _flat_or_gymnasiums(parameters: tf.Tensor, piece: Piece) -> tf.Tensor:
    """For a space that is one MultiBinary, the choice that `masks.pieces` makes by the values."""
    values = tf.cast(_tensor(piece), tf.float32)
    gymnasiums = tf.reduce_any(values == FREE)
    bits = piece._replace(values=tf.where(gymnasiums, values, float(FREE)), kind=Kind.BITS)
    flat = piece._replace(values=tf.where(gymnasiums, 1.0, values))
    return _checked_in_graph(flat, _checked_in_graph(bits, _force_bits(parameters, [bits])))


def _conflicts(layout: Layout, parameters: tf.Tensor, *pieces: tf.Tensor) -> tf.Tensor:
    """`[...]`: whether, for some element, the mask and the logits allow only different choices."""
    parameters, allowed = _allowed(layout, parameters, *pieces)
    possible, found = ~(parameters <= -HUGE), []

    def some(x: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
        return tf.reduce_any(
            arrays.unflatten(arrays.take(x, columns.ravel()), x, columns.shape), -1
        )

    for at in layout.choices:
        found.append(some(allowed, at) & some(possible, at) & ~some(allowed & possible, at))
    return tf.reduce_any(tf.concat(found, -1), -1)


def _with_choice_in_common(layout: Layout, masked: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
    """`masked`, with an error for a conflict. XLA cannot raise, and gives NaN in its row."""
    if hooks.in_xla():
        return arrays.replace_where(_conflicts(layout, *tensors)[..., None], np.nan, masked)
    # Logits straight from a network forbid nothing. One pass shows that, and in a graph a sum is
    # the fastest.
    is_at_hand = tf.executing_eagerly() and "CPU" in tensors[0].device
    if is_at_hand and np.min(memoryview(tensors[0]), initial=0) > -HUGE:
        return masked
    tensors = tuple(map(tf.stop_gradient, tensors))
    count = tf.cond(
        tf.abs(tf.reduce_sum(tensors[0])) < HUGE / 2,
        lambda: tf.zeros([], tf.int64),
        lambda: tf.math.count_nonzero(_conflicts(layout, *tensors)),
    )
    with inputs.asserting(count == 0, _IN_COMMON, count):
        return tf.identity(masked)


def apply_mask(layout: Layout, parameters: tf.Tensor, mask: Any, is_raw: bool = False) -> tf.Tensor:
    """`is_raw`: the parameters are known to forbid nothing yet, so that needs no check."""
    pieces = masks.pieces(layout, mask)
    symbolic = [piece for piece in pieces if not isinstance(piece.values, np.ndarray)]
    if symbolic and type(layout.spec) is specs.Bits and pieces[0].kind is Kind.VOID:
        return _flat_or_gymnasiums(parameters, pieces[0])
    allowed = list(map(masks.as_allowed, pieces))
    tensors = [*map(_tensor, allowed)] if symbolic else [tf.convert_to_tensor(masks.join(allowed))]
    masked = _masked(layout, parameters, *tensors)
    if layout.choices and not is_raw:
        masked = _with_choice_in_common(layout, masked, parameters, *tensors)
    if any(piece.kind is Kind.BITS for piece in pieces):
        masked = _force_bits(masked, pieces)
    for piece in symbolic:
        if piece.kind is Kind.VOID or piece.values.dtype != tf.bool:
            masked = _checked_in_graph(piece, masked)
    return masked
