"""Where each part of a space sits in the flat parameters, and how masks map onto them."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from seed_dist._src.spaces import specs


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """A spec with its parameter count. The parts of a OneOf start with its selector."""

    spec: specs.Spec
    param_size: int
    parts: tuple["Layout", ...] = ()

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """For each parameter, whether it is a categorical logit."""
        if self.parts:
            return np.concatenate([part.logits for part in self.parts])
        return np.full(self.param_size, type(self.spec) is specs.Integers)


def mask_pieces(layout: Layout, mask: Any) -> list[Any]:
    """A mask of any accepted form as arrays or tensors that cover the parameters in order.

    A piece is `[..., width]`, true or nonzero where allowed, and holds only at `layout.logits`.
    """
    bare = not layout.parts and not layout.logits.any() and type(layout.spec) is not specs.Leaf
    if bare and _is_flat(layout, mask):
        # Every space takes a flat mask. But if it forbids something here, it is a mistake.
        piece = _checked(mask, layout.param_size, ())
        if not isinstance(piece, np.ndarray) or piece.all():
            return [piece]
    return list(_pieces(layout, mask, ()))


def flat_mask(layout: Layout, mask: Any) -> np.ndarray:
    """A NumPy mask of any accepted form as booleans `[..., param_size]`."""
    return join_pieces(mask_pieces(layout, mask)) | ~layout.logits


def join_pieces(pieces: list[np.ndarray]) -> np.ndarray:
    batch = np.broadcast_shapes(*{piece.shape[:-1] for piece in pieces})
    return np.concatenate([np.broadcast_to(p != 0, (*batch, p.shape[-1])) for p in pieces], -1)


def _is_flat(layout: Layout, mask: Any) -> bool:
    if mask is None or isinstance(mask, Mapping):
        return False
    if not isinstance(mask, tuple | list) or all(np.isscalar(entry) for entry in mask):
        return True
    if not layout.parts and layout.spec.shape == ():
        return True
    if isinstance(mask, tuple):
        return False
    try:  # A list is either the rows of a batch, or a tuple by another name.
        array = np.asarray(mask)
    except (ValueError, TypeError, NotImplementedError):
        return False
    return array.dtype != object and array.shape[-1] == layout.param_size


def _checked(mask: Any, width: int, path: specs.Path) -> Any:
    if isinstance(mask, tuple | list) or not hasattr(mask, "shape") or hasattr(mask, "numpy"):
        try:
            mask = np.asarray(mask)
        except NotImplementedError:  # Symbolic, inside a trace.
            if isinstance(mask, tuple | list):
                raise ValueError(f"The mask at path {path} must be one tensor: stack it.") from None
    if (
        isinstance(mask, np.ndarray)
        and mask.dtype != bool
        and not ((mask == 0) | (mask == 1)).all()
    ):
        raise ValueError(f"The mask at path {path} must be boolean or 0/1, but got {mask}.")
    if not len(mask.shape) or mask.shape[-1] not in (width, None):
        raise ValueError(
            f"The mask at path {path} must have shape [..., {width}], but got {list(mask.shape)}."
        )
    return mask


def _entries(mask: Any, count: int, path: specs.Path) -> Any:
    if not isinstance(mask, tuple | list) or len(mask) != count:
        raise ValueError(f"The mask at path {path} must be a tuple of {count}, but got {mask!r}.")
    return mask


def _by_key(spec: specs.Composite, mask: Any, path: specs.Path) -> list[Any]:
    if not isinstance(mask, Mapping):
        return list(_entries(mask, len(spec.keys), path))
    for key in mask:
        if key not in spec.keys:
            raise ValueError(
                f"The mask at path {path} has the unknown key {key!r}; expected {list(spec.keys)}."
            )
    return [mask.get(key) for key in spec.keys]


def _per_element(mask: Any, shape: tuple[int, ...], path: specs.Path) -> list[Any]:
    """The entries of a MultiDiscrete mask, nested as Gymnasium nests them or in one tuple."""
    if len(shape) > 1 and isinstance(mask, tuple | list) and len(mask) == shape[0]:
        nested = len(mask) != np.prod(shape) or all(
            isinstance(row, tuple) and not np.isscalar(row[0]) for row in mask
        )
        if nested:
            return [entry for row in mask for entry in _per_element(row, shape[1:], path)]
    return list(_entries(mask, int(np.prod(shape)), path))


def _pieces(layout: Layout, mask: Any, path: specs.Path) -> Iterator[Any]:
    spec = layout.spec
    if mask is None:
        yield np.ones(layout.param_size, bool)
    elif not layout.parts and type(spec) is not specs.Integers:
        raise ValueError(
            f"A mask is addressed to {spec} at path {path}, which has no categorical logits. "
            "Give None there."
        )
    elif _is_flat(layout, mask):
        yield _checked(mask, layout.param_size, path)
    elif isinstance(spec, specs.Integers):
        entries = _per_element(mask, spec.shape, path)
        for i, (entry, count) in enumerate(zip(entries, spec.counts.tolist(), strict=True)):
            yield np.ones(count, bool) if entry is None else _checked(entry, count, (*path, i))
    else:
        assert isinstance(spec, specs.Composite)
        parts = layout.parts
        if isinstance(spec, specs.OneOf):
            selector, mask = _entries(mask, 2, path)
            yield from _pieces(parts[0], selector, path)
            parts, mask = parts[1:], {} if mask is None else mask
        for key, part, entry in zip(spec.keys, parts, _by_key(spec, mask, path), strict=True):
            yield from _pieces(part, entry, (*path, key))
