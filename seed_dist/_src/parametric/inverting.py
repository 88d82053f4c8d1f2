"""`parameters_from`: a head's named tensors back to its flat parameters."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces import specs

_LEAST = {"std": 0, "probs": 0, "weights": 0, "alpha": 1, "beta": 1, "concentration": 1}


def parameters_of_head(family: Family, path: specs.Path, named: Any) -> tf.Tensor:
    """`[..., param_size]`, from tensors whose batch shapes broadcast."""
    shapes = family.named_shapes
    given = list(named) if isinstance(named, Mapping) else type(named).__name__
    if "probs" in shapes and given in (["logits"], ["probs"]):
        shapes = {given[0]: shapes[given[0]]}
    if not isinstance(named, Mapping) or set(named) != set(shapes):
        raise ValueError(f"The head {path} needs a dict of {list(shapes)}, but got {given}.")
    flat = [_flat(named[name], name, shape, path) for name, shape in shapes.items()]
    flat = arrays.broadcast_rows(arrays.promote(flat))
    rows = {name: tf.reshape(x, [-1, *shapes[name]]) for name, x in zip(shapes, flat, strict=True)}
    return arrays.unflatten(family.from_named(rows), flat[0], (family.param_size,))


def _flat(values: Any, name: str, shape: tuple[int, ...], path: specs.Path) -> tf.Tensor:
    what = f"The {name} of the head {path}"
    x = inputs.check_last_axes(arrays.as_float(values), shape, what)
    if (least := _LEAST.get(name)) is not None:  # A NaN passes, and shows in the parameters.
        x = inputs.check_values(x, lambda x: ~(x < least), f"{what} must be at least {least}")
    return inputs.flatten_event(x, len(shape), math.prod(shape))
