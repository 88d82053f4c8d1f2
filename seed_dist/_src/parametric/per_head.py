"""The arguments `per_head` and `per_element`, and `active`, which leaves heads out of a score."""

import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces import specs

Active = Mapping[specs.Path, Any] | None
Scores = Any  # A tensor, or once it is split a dict of them. A union would burden every caller.


class Split(enum.IntEnum):
    """Into what shares a score is split."""

    NONE = 0
    HEADS = 1
    ELEMENTS = 2


def split_for(per_head: bool, per_element: bool) -> Split:
    return Split.ELEMENTS if per_element else Split.HEADS if per_head else Split.NONE


def _booleans(values: Any, path: specs.Path) -> tf.Tensor:
    if not tf.is_tensor(values) and np.isin(values, (0, 1)).all():
        values = np.asarray(values, bool)
    values = tf.convert_to_tensor(values)
    if values.dtype != tf.bool:
        raise ValueError(
            f"active[{path!r}] must be boolean, but got {values.dtype.name}. Compare or cast it."
        )
    return values


def switches(
    paths: Sequence[specs.Path], active: Active, parameters: tf.Tensor
) -> tf.Tensor | None:
    """Whether each of the heads at `paths` counts, `[..., heads]`; None if they all do."""
    if active is not None and not isinstance(active, Mapping):
        raise ValueError(
            f"active must map paths to booleans, but got {type(active).__name__}. "
            "For whole steps, give {(): valid}."
        )
    if not active:
        return None
    columns, under = [tf.constant([True])], {path: [0] for path in paths}
    for prefix, values in active.items():
        found = [p for p in paths if isinstance(prefix, tuple) and p[: len(prefix)] == prefix]
        if not found:
            raise ValueError(
                f"active has the path {prefix!r}, but no head is under it. The heads are {paths}."
            )
        on = inputs.refuse_column(parameters, _booleans(values, prefix), f"active[{prefix!r}]")
        for path in found:
            under[path].append(len(columns))
        columns.append(tf.expand_dims(on, -1))
    columns = arrays.broadcast_rows(columns)

    @functools.cache  # Once for all the heads that are under the same paths.
    def all_of(*indices: int) -> tf.Tensor:
        return functools.reduce(tf.logical_and, [columns[i] for i in indices[1:] or indices])

    return tf.concat([all_of(*under[path]) for path in paths], -1)
