"""Each head's share of a quantity, and the switches that leave heads out of it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Inputs, Wanted, needs_actions, needs_old
from seed_dist._src.families.composite.by_head import total
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.heads import Head, Heads, uncast_actions
from seed_dist._src.spaces import specs

Active = Mapping[specs.Path, Any] | None
Shares = Any  # A tensor, or with `per_head` a dict of them. A union would burden every caller.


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


def one_by_one(heads: Heads, wanted: Wanted, given: Inputs, apart: bool) -> list[tf.Tensor]:
    """What `ByHead` gives, through each head's own methods."""
    on = [None] * len(heads) if given.active is None else tf.unstack(given.active, len(heads), -1)
    each = [_of_head(head, wanted, given, x) for head, x in zip(heads.values(), on, strict=True)]
    results = [tf.stack(arrays.promote(shares), -1) for shares in zip(*each, strict=True)]
    return results if apart else list(map(total, wanted, results))


def _of_head(head: Head, wanted: Wanted, given: Inputs, on: tf.Tensor | None) -> list[tf.Tensor]:
    def switched(x: tf.Tensor, event_rank: int = 0) -> tf.Tensor:
        return x if on is None else tf.where(on[(..., *[None] * event_rank)], x, tf.zeros_like(x))

    d = head.distribution
    new = switched(head.parameters(given.new), 1)
    old = switched(head.parameters(given.old), 1) if needs_old(wanted) else None
    actions = None
    if needs_actions(wanted):
        # A built-in head must see an action of 1.7 as it is, to refuse it.
        actions = switched(uncast_actions(head, given.actions), len(d._layout.spec.shape))
        actions = actions if d._kernels else tf.cast(actions, d(new).dtype)
    methods = {
        "log_prob": lambda: d.log_prob(new, actions),
        "entropy": lambda: d.entropy(new),
        "log_ratio": lambda: d.log_ratio(new, old, actions),
        "kl": lambda: d.kl_divergence(old, new),
    }
    return [switched(methods[name]()) for name in wanted]
