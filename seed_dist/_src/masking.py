"""Applying an action mask to parameters."""

from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.numerics import arrays, compiling
from seed_dist._src.spaces.layout import Layout, join_pieces, mask_pieces


def _forbid(layout: Layout, parameters: tf.Tensor, *pieces: tf.Tensor) -> tf.Tensor:
    allowed = tf.concat(arrays.broadcast_rows([tf.cast(piece, tf.bool) for piece in pieces]), -1)
    parameters, allowed = arrays.broadcast_rows([parameters, allowed])
    return arrays.fill(~allowed & arrays.constant(layout.logits, tf.bool), -np.inf, parameters)


@tf.autograph.experimental.do_not_convert
def apply_mask(layout: Layout, parameters: tf.Tensor, mask: Any) -> tf.Tensor:
    pieces = mask_pieces(layout, mask)
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        pieces = [join_pieces(pieces)]
    return compiling.run(_forbid, (layout,), parameters, *map(tf.convert_to_tensor, pieces))
