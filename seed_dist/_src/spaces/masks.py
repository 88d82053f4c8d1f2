"""The forms that a mask may take, and how each maps onto the flat parameters."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout

FREE = 2  # In Gymnasium's mask of a MultiBinary, where 0 and 1 force a bit.


class Kind(enum.Enum):
    """What the values of a piece mean."""

    ALLOWED = enum.auto()  # Nonzero where allowed. They count only at `Layout.logits`.
    BITS = enum.auto()  # Gymnasium's, for a MultiBinary.
    VOID = enum.auto()  # A flat mask with nothing to mask, so that forbidding is a mistake.


class Piece(NamedTuple):
    """Part of a mask, which covers the next parameters, as many as `shape` holds.

    Attributes:
        values: `[..., *shape]`. A NumPy array has been checked; a symbolic tensor has not.
        path: The part of the space that it is addressed to.
    """

    values: Any
    shape: tuple[int, ...]
    path: specs.Path = ()
    kind: Kind = Kind.ALLOWED

    @property
    def rule(self) -> str:
        return {
            Kind.ALLOWED: f"The mask at path {self.path} must be boolean or 0/1",
            Kind.BITS: f"The mask of the MultiBinary at path {self.path} must be numbers: 0 to "
            "force a bit off, 1 to force it on, 2 to leave it free",
            Kind.VOID: "The space has no categorical logits, so a flat mask must be all true. "
            "To force bits, use mask_from_gymnasium",
        }[self.kind]

    def keeps_rule(self, values: Any) -> Any:
        """Elementwise, for NumPy or TensorFlow."""
        if self.kind is Kind.VOID:
            return values == 1
        binary = (values == 0) | (values == 1)
        return binary | (values == FREE) if self.kind is Kind.BITS else binary


def pieces(layout: Layout, mask: Any) -> list[Piece]:
    """A mask of any accepted form, as pieces that cover the parameters in order."""
    spec = layout.spec
    bare = not layout.parts and type(spec) in (specs.Bits, specs.Floats)
    if not (bare and _is_flat(layout, mask)):
        return list(_pieces(layout, mask, ()))
    # Every space takes a flat mask. Gymnasium's is told from one by its shape, or by a 2.
    mask = _array(mask, ())
    if type(spec) is specs.Bits and (
        _last_axes(mask, 1) not in ((spec.size,), (None,))
        or (isinstance(mask, np.ndarray) and (mask == FREE).any())
    ):
        return [_checked(Piece(mask, spec.shape, (), Kind.BITS))]
    return [_checked(Piece(mask, (layout.param_size,), (), Kind.VOID))]


def flat_mask(layout: Layout, mask: Any) -> np.ndarray:
    """A NumPy mask as booleans `[..., param_size]`, which cannot hold a forced bit."""
    found = pieces(layout, mask)
    for piece in found:
        if piece.kind is Kind.BITS and (piece.values != FREE).any():
            raise ValueError(f"It forces a bit at path {piece.path}, which the learners cannot do.")
    allowed = join(list(map(as_allowed, found)))
    if not allowed[..., layout.bits].all():
        raise ValueError("It has a 0 for a bit of a MultiBinary, which a flat mask cannot forbid.")
    return allowed | ~layout.logits


def allows(layout: Layout, mask: np.ndarray, action: np.ndarray) -> bool:
    """Whether a `flat_mask`, `[param_size]`, allows one flat action, `[spec.size]`."""
    spec = layout.spec
    if not layout.parts:
        if type(spec) is not specs.Integers:
            return True
        firsts = np.cumsum(spec.counts) - spec.counts
        return bool(mask[firsts + action.astype(np.int64) - spec.start].all())
    masks = np.split(mask, np.cumsum([part.param_size for part in layout.parts])[:-1])
    actions = np.split(action, np.cumsum([part.spec.size for part in layout.parts])[:-1])
    taken = (0, 1 + int(action[0])) if isinstance(spec, specs.OneOf) else range(len(masks))
    return all(allows(layout.parts[i], masks[i], actions[i]) for i in taken)


def as_allowed(piece: Piece) -> Piece:
    """The piece, or for bits one that allows everything."""
    return _all_allowed(int(np.prod(piece.shape))) if piece.kind is Kind.BITS else piece


def join(allowed: list[Piece]) -> np.ndarray:
    batch = np.broadcast_shapes(*{piece.values.shape[:-1] for piece in allowed})
    return np.concatenate([np.broadcast_to(p.values != 0, batch + p.shape) for p in allowed], -1)


def from_gymnasium(spec: specs.Spec, mask: Any, path: specs.Path = ()) -> Any:
    """A mask that follows the space, from one for its `sample`."""
    if mask is None:
        return None
    if isinstance(spec, specs.Leaf):
        # On its own, an array for a MultiBinary could be a flat mask.
        return {(): mask} if type(spec) is specs.Bits and not path else mask
    each = zip(spec.keys, spec.parts, _by_key(spec, mask, path), strict=True)
    parts = {key: from_gymnasium(part, entry, (*path, key)) for key, part, entry in each}
    if isinstance(spec, specs.Dict):
        return parts
    return (None, tuple(parts.values())) if isinstance(spec, specs.OneOf) else tuple(parts.values())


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


def _array(mask: Any, path: specs.Path) -> Any:
    """A NumPy array, or else a symbolic tensor."""
    if isinstance(mask, tuple | list) or not hasattr(mask, "shape") or hasattr(mask, "numpy"):
        try:
            return np.asarray(mask)
        except NotImplementedError:  # Symbolic, inside a trace.
            if isinstance(mask, tuple | list):
                raise ValueError(f"The mask at path {path} must be one tensor: stack it.") from None
    return mask


def _last_axes(mask: Any, count: int) -> tuple[int | None, ...]:
    """Fewer if there are no more. A symbolic tensor's may be unknown, and even its rank."""
    if getattr(mask.shape, "rank", 0) is None:
        return (None,) * count
    return tuple(mask.shape)[-count:] if count else ()


def _checked(piece: Piece) -> Piece:
    mask, shape = _array(piece.values, piece.path), piece.shape
    boolean = mask.dtype.name == "bool"
    if boolean and piece.kind is Kind.BITS:  # True would force a bit on, and not allow it.
        raise ValueError(f"{piece.rule}, but got booleans.")
    needs_check = isinstance(mask, np.ndarray) and (piece.kind is Kind.VOID or not boolean)
    if needs_check and not np.all(piece.keeps_rule(mask)):
        raise ValueError(f"{piece.rule}, but got {mask}.")
    last = _last_axes(mask, len(shape))
    if len(last) != len(shape) or any(a not in (b, None) for a, b in zip(last, shape, strict=True)):
        raise ValueError(
            f"The mask at path {piece.path} must have shape [..., {', '.join(map(str, shape))}], "
            f"but got {list(mask.shape)}."
        )
    return piece._replace(values=mask)


def _allowed(mask: Any, width: int, path: specs.Path) -> Piece:
    return _checked(Piece(mask, (width,), path))


def _all_allowed(width: int) -> Piece:
    return Piece(np.ones(width, bool), (width,))


def _entries(mask: Any, count: int, path: specs.Path) -> Any:
    if not isinstance(mask, tuple | list) or len(mask) != count:
        raise ValueError(f"The mask at path {path} must be a tuple of {count}, but got {mask!r}.")
    return mask


def _by_key(spec: specs.Composite, mask: Any, path: specs.Path) -> list[Any]:
    if not isinstance(mask, Mapping):
        return list(_entries(mask, len(spec.keys), path))
    known = set(spec.keys)
    for key in mask:
        # Beside each key of a vector's `info`, Gymnasium adds one that says which rows have it.
        if key not in known and not (str(key).startswith("_") and str(key)[1:] in mask):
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
    elif type(spec) is specs.Bits:
        addressed = isinstance(mask, Mapping) and list(mask) == [()]
        yield _checked(Piece(mask[()] if addressed else mask, spec.shape, path, Kind.BITS))
    elif not layout.parts and type(spec) is not specs.Integers:
        raise ValueError(
            f"A mask is addressed to {spec} at path {path}, which has no categorical logits. "
            "Give None there."
        )
    elif _is_flat(layout, mask):
        yield _allowed(mask, layout.param_size, path)
    elif isinstance(spec, specs.Integers):
        entries = _per_element(mask, spec.shape, path)
        for i, (entry, count) in enumerate(zip(entries, spec.counts.tolist(), strict=True)):
            yield _all_allowed(count) if entry is None else _allowed(entry, count, (*path, i))
    else:
        assert isinstance(spec, specs.Composite)
        parts = layout.parts
        if isinstance(spec, specs.OneOf):
            selector, mask = _entries(mask, 2, path)
            yield from _pieces(parts[0], selector, path)
            parts, mask = parts[1:], {} if mask is None else mask
        for key, part, entry in zip(spec.keys, parts, _by_key(spec, mask, path), strict=True):
            yield from _pieces(part, entry, (*path, key))
