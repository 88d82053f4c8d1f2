"""Where each part of a space sits in the flat parameters, and how masks map onto them."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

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


class Piece(NamedTuple):
    """Part of a mask, which covers the next `width` parameters.

    Attributes:
        values: `[..., width]`, nonzero where allowed. They count only at `Layout.logits`. A NumPy
            array has been checked; a symbolic tensor has not.
        path: The part of the space that it is addressed to.
        must_allow_all: Whether that part has nothing to mask, so that forbidding is a mistake.
    """

    values: Any
    width: int
    path: specs.Path = ()
    must_allow_all: bool = False

    @property
    def rule(self) -> str:
        if self.must_allow_all:
            return "The space has no categorical logits, so a flat mask must be all true"
        return f"The mask at path {self.path} must be boolean or 0/1"


def mask_pieces(layout: Layout, mask: Any) -> list[Piece]:
    """A mask of any accepted form, as pieces that cover the parameters in order."""
    bare = not layout.parts and not layout.logits.any() and type(layout.spec) is not specs.Leaf
    if bare and _is_flat(layout, mask):
        # Every space takes a flat mask. But if it forbids something here, it is a mistake.
        piece = _checked(mask, layout.param_size, ())
        if not isinstance(piece.values, np.ndarray) or piece.values.all():
            return [piece._replace(must_allow_all=True)]
    return list(_pieces(layout, mask, ()))


def flat_mask(layout: Layout, mask: Any) -> np.ndarray:
    """A NumPy mask of any accepted form as booleans `[..., param_size]`."""
    return join_pieces(mask_pieces(layout, mask)) | ~layout.logits


def join_pieces(pieces: list[Piece]) -> np.ndarray:
    batch = np.broadcast_shapes(*{piece.values.shape[:-1] for piece in pieces})
    return np.concatenate([np.broadcast_to(p.values != 0, (*batch, p.width)) for p in pieces], -1)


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


def _checked(mask: Any, width: int, path: specs.Path) -> Piece:
    if isinstance(mask, tuple | list) or not hasattr(mask, "shape") or hasattr(mask, "numpy"):
        try:
            mask = np.asarray(mask)
        except NotImplementedError:  # Symbolic, inside a trace.
            if isinstance(mask, tuple | list):
                raise ValueError(f"The mask at path {path} must be one tensor: stack it.") from None
    piece = Piece(mask, width, path)
    numbers = isinstance(mask, np.ndarray) and mask.dtype != bool
    if numbers and not ((mask == 0) | (mask == 1)).all():
        raise ValueError(f"{piece.rule}, but got {mask}.")
    if not len(mask.shape) or mask.shape[-1] not in (width, None):
        raise ValueError(
            f"The mask at path {path} must have shape [..., {width}], but got {list(mask.shape)}."
        )
    return piece


def _all_allowed(width: int) -> Piece:
    return Piece(np.ones(width, bool), width)


def _entries(mask: Any, count: int, path: specs.Path) -> Any:
    if not isinstance(mask, tuple | list) or len(mask) != count:
        raise ValueError(f"The mask at path {path} must be a tuple of {count}, but got {mask!r}.")
    return mask


def _by_key(spec: specs.Composite, mask: Any, path: specs.Path) -> list[Any]:
    if not isinstance(mask, Mapping):
        return list(_entries(mask, len(spec.keys), path))
    known = set(spec.keys)
    for key in mask:
        if key not in known:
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


def _pieces(layout: Layout, mask: Any, path: specs.Path) -> Iterator[Piece]:
    spec = layout.spec
    if mask is None:
        yield _all_allowed(layout.param_size)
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
            yield _all_allowed(count) if entry is None else _checked(entry, count, (*path, i))
    else:
        assert isinstance(spec, specs.Composite)
        parts = layout.parts
        if isinstance(spec, specs.OneOf):
            selector, mask = _entries(mask, 2, path)
            yield from _pieces(parts[0], selector, path)
            parts, mask = parts[1:], {} if mask is None else mask
        for key, part, entry in zip(spec.keys, parts, _by_key(spec, mask, path), strict=True):
            yield from _pieces(part, entry, (*path, key))
