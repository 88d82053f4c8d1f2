"""The `active` argument: switches that leave heads out of a log-prob, an entropy or a KL."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.spaces import specs

Active = Mapping[specs.Path, Any] | None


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
    columns, under = [tf.constant([True])], {path: [0] for path in paths}
    for prefix, values in (active or {}).items():
        found = [p for p in paths if isinstance(prefix, tuple) and p[: len(prefix)] == prefix]
        if not found:
            raise ValueError(
                f"active has the path {prefix!r}, but no head is under it. The heads are {paths}."
            )
        on = inputs.refuse_column(parameters, _booleans(values, prefix), f"active[{prefix!r}]")
        for path in found:
            under[path].append(len(columns))
        columns.append(tf.expand_dims(on, -1))
    if not active:
        return None
    columns = arrays.broadcast_rows(columns)

    @functools.cache  # Once for all the heads that are under the same paths.
    def all_of(*indices: int) -> tf.Tensor:
        return functools.reduce(tf.logical_and, [columns[i] for i in indices[1:] or indices])

    return tf.concat([all_of(*under[path]) for path in paths], -1)
