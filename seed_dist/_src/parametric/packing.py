"""Between a space's own nesting and flat actions, as TensorFlow ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces import specs, values


def unpack(spec: specs.Spec, flat: tf.Tensor) -> Any:
    """`[..., spec.size]` as tensors of the leaves' shapes and dtypes, nested as the space is."""
    if isinstance(spec, specs.Leaf):
        return tf.cast(arrays.unflatten(flat, flat, spec.shape), spec.dtype)
    sizes = [part.size for part in spec.parts]
    index, *pieces = tf.split(flat, [spec.size - sum(sizes), *sizes], -1)
    parts = spec.nest(map(unpack, spec.parts, pieces))
    return (unpack(spec.selector, index), parts) if isinstance(spec, specs.OneOf) else parts


def pack(spec: specs.Spec, value: Any, dtype: tf.DType, path: specs.Path = ()) -> tf.Tensor:
    """The inverse of `unpack`: `[..., spec.size]` in `dtype`."""
    if isinstance(spec, specs.Leaf):
        return _pack_leaf(spec, value, dtype, f"The value at path {path}")
    selector = []
    if isinstance(spec, specs.OneOf):
        if not (isinstance(value, Sequence) and len(value) == 2 and isinstance(value[1], tuple)):
            raise ValueError(
                f"The value at path {path} must be (index, a tuple with a value for each branch), "
                f"but got {value!r}. from_env takes Gymnasium's form."
            )
        selector, value = [pack(spec.selector, value[0], dtype, path)], value[1]
    each = zip(spec.keys, spec.parts, values.entries(spec, value, path), strict=True)
    pieces = [pack(part, entry, dtype, (*path, key)) for key, part, entry in each]
    batches = [piece.shape[:-1] for piece in selector + pieces]
    if not all(batch.is_compatible_with(batches[0]) for batch in batches):
        shown = ", ".join(map(str, batches))
        raise ValueError(f"The parts at path {path} must share a batch shape, but got {shown}.")
    if selector:
        pieces = [arrays.zero_unless(selector[0] == i, piece) for i, piece in enumerate(pieces)]
    return tf.concat(selector + pieces, -1)


def _pack_leaf(spec: specs.Leaf, value: Any, dtype: tf.DType, what: str) -> tf.Tensor:
    try:
        x = tf.convert_to_tensor(value)
    except (ValueError, TypeError):
        x = None
    if x is None or x.dtype == tf.string:
        raise ValueError(f"{what} must be numeric, but got {value!r}.")
    x = inputs.flatten_event(
        inputs.check_last_axes(x, spec.shape, what), len(spec.shape), spec.size
    )
    cast = tf.cast(x, dtype)
    if dtype.is_floating or dtype == x.dtype:
        return cast
    fits = tf.reduce_all(tf.cast(cast, x.dtype) == x)
    with inputs.asserting(fits, f"{what} must fit {dtype.name}", x):
        return tf.identity(cast)
