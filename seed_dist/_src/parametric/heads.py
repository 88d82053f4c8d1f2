"""A head's place in the flat parameters and actions."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.backend import backend_of
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout

_Distribution = TypeVar("_Distribution")  # `ParametricDistribution`, which imports this file.


@dataclasses.dataclass(frozen=True)
class Head(Generic[_Distribution]):
    """A leaf of the space, or a OneOf, with its place in the flat parameters and actions."""

    distribution: _Distribution
    param_slice: slice
    action_slice: slice
    _whole: Layout = dataclasses.field(repr=False, compare=False)

    @no_autograph
    def parameters(self, x: Any) -> tf.Tensor:
        """This head's part of the whole space's parameters, `[..., param_size]`."""
        x = inputs.check_last_axes(arrays.as_float(x), (self._whole.param_size,), "Parameters")
        return x[..., self.param_slice]

    @no_autograph
    def actions(self, x: Any) -> tf.Tensor:
        """This head's part of the whole space's actions, in the shape and dtype of its own."""
        return in_own_dtype(self, uncast_actions(self, x))


def in_own_dtype(head: Head, actions: tf.Tensor) -> tf.Tensor:
    """A continuous head takes float64 too."""
    dtype = head.distribution.action_spec.dtype
    return actions if dtype.is_floating and actions.dtype is tf.float64 else tf.cast(actions, dtype)


def uncast_actions(head: Head, x: Any) -> tf.Tensor:
    flat = inputs.flat_actions(tf.convert_to_tensor(x), head._whole.spec.shape)
    shape = backend_of(head.distribution).layout.spec.shape
    return arrays.unflatten(flat[..., head.action_slice], flat, shape)


Heads = Mapping[specs.Path, Head[Any]]


def heads_of_joint(parts: Sequence[Any], layout: Layout) -> Heads:
    """Each head of the joint's distributions by its path, in the order of the parameters."""
    assert isinstance(layout.spec, specs.Composite)
    heads, start = {}, 0
    for part, (key, _, place) in zip(parts, specs.slots(layout.spec), strict=True):
        for path, head in part.heads.items():
            slices = _shift(head.param_slice, start), _shift(head.action_slice, place.start)
            heads[(key, *path)] = Head(head.distribution, *slices, layout)
        start += part.param_size
    return heads


def _shift(place: slice, by: int) -> slice:
    return slice(place.start + by, place.stop + by)


def split(heads: Heads, parameters: tf.Tensor) -> list[tf.Tensor]:
    """Each head's parameters, in one op."""
    return tf.split(parameters, [head.distribution.param_size for head in heads.values()], -1)


def joined(parameters: Iterable[tf.Tensor]) -> tf.Tensor:
    """The inverse of `split`. The heads' batch shapes broadcast."""
    return tf.concat(arrays.broadcast_rows(arrays.promote(list(parameters))), -1)


def alike(heads: Heads) -> list[Heads]:
    """The heads in groups with equal formulas, which one call can serve. A user's stands alone."""
    groups: dict[Any, dict[specs.Path, Head[Any]]] = {}
    for path, head in heads.items():
        groups.setdefault(backend_of(head.distribution).dispatcher or path, {})[path] = head
    return list(groups.values())


def describe(heads: Heads) -> str:
    rows = [("head", "space", "family", "parameters", "actions")]
    for path, head in heads.items():
        backend = backend_of(head.distribution)
        places = [f"{at.start}:{at.stop}" for at in (head.param_slice, head.action_slice)]
        label = backend.dispatcher.family.label if backend.dispatcher else "custom"
        rows.append((str(path), str(backend.layout.spec), label, places[0], places[1]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
