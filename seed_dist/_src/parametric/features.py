"""Flat values of a space as inputs for a network."""

import numpy as np
import tensorflow as tf

from seed_dist._src.families.composite.product import consecutive
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.numerics.arrays import constant, interleave, take, zero_unless
from seed_dist._src.spaces import specs

_MANY = 8


def features(spec: specs.Spec, flat: tf.Tensor, dtype: tf.DType, rescale: bool) -> tf.Tensor:
    """`[..., spec.size]` with choices one-hot, bits as they are, and floats to ±1 if `rescale`."""
    if (
        isinstance(spec, specs.Composite)
        and len(spec.parts) >= _MANY
        and not specs.has_one_of(spec)
    ):
        return _by_kind(spec, flat, dtype, rescale)
    if isinstance(spec, specs.Composite):
        pieces = [features(p, flat[..., at], dtype, rescale) for _, p, at in specs.slots(spec)]
        if isinstance(spec, specs.OneOf):
            index = flat[..., :1]
            pieces = [zero_unless(index == i, piece) for i, piece in enumerate(pieces)]
            pieces.insert(0, features(spec.selector, index, dtype, rescale))
        return tf.concat(pieces, -1)
    if type(spec) is specs.Integers:
        element = np.repeat(np.arange(spec.size), spec.counts)
        first = np.cumsum(spec.counts) - spec.counts
        choices = np.arange(len(element)) + (spec.start - first)[element]
        repeated = flat if spec.size == 1 else tf.gather(flat, element, axis=-1)
        return tf.cast(tf.cast(repeated, tf.int64) == choices, dtype)
    flat = tf.cast(flat, dtype)
    if isinstance(spec, specs.Floats) and rescale:
        bounds = Bounds(np.where(spec.bounded, spec.low, -1), np.where(spec.bounded, spec.high, 1))
        return zero_unless(constant(~spec.constant, tf.bool), bounds.to_unit(flat))
    return flat


def _by_kind(spec: specs.Spec, flat: tf.Tensor, dtype: tf.DType, rescale: bool) -> tf.Tensor:
    """`features`, with all the leaves of one kind taken as one leaf."""
    leaves = [leaf for _, leaf in specs.leaves(spec)]
    sources = consecutive([leaf.size for leaf in leaves])
    places = consecutive(list(map(specs.feature_size, leaves)))
    kinds: dict[tuple[type, str], list[int]] = {}
    for i, leaf in enumerate(leaves):
        kinds.setdefault((type(leaf), leaf.dtype), []).append(i)
    pieces, columns = [], []
    for members in kinds.values():
        own = take(flat, np.concatenate([sources[i] for i in members]))
        pieces.append(features(specs.joined([leaves[i] for i in members]), own, dtype, rescale))
        columns.append(np.concatenate([places[i] for i in members]))
    return interleave(pieces, columns)


def log_half_widths(spec: specs.Spec) -> float:
    """Σ log((high − low) / 2) over the elements that `features` rescales, and that are free."""
    boxes = [leaf for _, leaf in specs.leaves(spec) if isinstance(leaf, specs.Floats)]
    halves = [Bounds(b.low[b.bounded], b.high[b.bounded]).half[: b.free_size] for b in boxes]
    return float(sum(np.log(half).sum() for half in halves))
