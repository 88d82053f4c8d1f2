"""Between flat arrays and an environment's own values, batched as Gymnasium batches them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seed_dist._src.spaces import specs

_ROUNDING = 1e-7  # Of a sum of float32 shares.


def batch_shape(shape: tuple[int, ...], event: tuple[int, ...], what: str) -> tuple[int, ...]:
    """The axes of `shape` before `event`."""
    rank = len(shape) - len(event)
    if rank < 0 or shape[rank:] != event:
        raise ValueError(
            f"{what} must have a shape ending in {list(event)}, but got {list(shape)}."
        )
    return shape[:rank]


def unflatten(spec: specs.Spec, flat: np.ndarray) -> Any:
    """`[..., spec.size]` as values of the space, cast and clipped into it."""
    if isinstance(spec, specs.Leaf):
        value = _clip(spec, flat).reshape(flat.shape[:-1] + spec.shape)
        # A single Discrete value is a NumPy scalar, which environments can use as a dict key.
        return value[()] if isinstance(spec, specs.Integers) and spec.scalar else value
    if isinstance(spec, specs.OneOf):
        if flat.ndim > 2:
            raise ValueError(
                f"OneOf takes at most one batch axis, but got {list(flat.shape[:-1])}."
            )
        if flat.ndim == 2:
            return tuple(unflatten(spec, row) for row in flat)
        index = unflatten(spec.selector, flat[:1])
        _, part, place = list(specs.slots(spec))[index]
        return index, unflatten(part, flat[place])
    return spec.nest(unflatten(part, flat[..., place]) for _, part, place in specs.slots(spec))


def to_env(spec: specs.Spec, actions: Any) -> Any:
    actions = np.asarray(actions)
    batch = batch_shape(actions.shape, spec.shape, "Actions")
    if actions.dtype.kind not in "iub" and np.isnan(actions).any():
        first = tuple(np.argwhere(np.isnan(actions))[0].tolist())
        raise ValueError(f"The action at index {first} is NaN. Call diagnose to find the cause.")
    return unflatten(spec, actions.reshape(*batch, spec.size))


def unbatch(spec: specs.Spec, batch: Any) -> Sequence[Any]:
    """Each value of a `to_env` result with one batch axis."""
    if isinstance(spec, specs.Leaf | specs.OneOf):
        boxed_scalars = spec.shape == () and not getattr(spec, "scalar", False)
        return list(map(np.asarray, batch)) if boxed_scalars else batch
    rows = zip(*(unbatch(part, batch[key]) for key, part, _ in specs.slots(spec)), strict=True)
    return list(map(spec.nest, rows))


def _clip(spec: specs.Leaf, flat: np.ndarray) -> np.ndarray:
    if isinstance(spec, specs.Floats):
        flat = np.minimum(np.maximum(flat, spec.finite_low), spec.finite_high)
        if spec.simplex:
            return _on_simplex(flat.reshape(-1, spec.shape[-1]), spec.dtype).reshape(flat.shape)
    elif isinstance(spec, specs.Integers):
        if flat.dtype.kind not in "iub":
            flat = np.rint(np.clip(flat, spec.start, spec.last))
        flat = np.minimum(np.maximum(flat.astype(np.int64, copy=False), spec.start), spec.last)
    return flat.astype(spec.dtype)


def _on_simplex(shares: np.ndarray, dtype: str) -> np.ndarray:
    """Float64 `[rows, count]` rescaled to add up to 1. The largest takes up the rounding."""
    shares = np.where(shares.any(-1, keepdims=True), shares, 1.0)
    totals = shares.sum(-1, keepdims=True)
    # Shares that only rounding keeps from 1 stay as they were drawn.
    shares = (shares / np.where(abs(totals - 1) < _ROUNDING, 1, totals)).astype(dtype)
    shares[np.arange(len(shares)), shares.argmax(-1)] += 1 - shares.sum(-1, np.float64)
    return shares


def _off_simplex(spec: specs.Floats, rows: np.ndarray, slack: float) -> np.ndarray:
    """Which rows of `[rows, spec.size]` have a sum that should be 1, and is not within `slack`."""
    if not spec.simplex:
        return np.zeros(len(rows), bool)
    totals = rows.reshape(len(rows), spec.size // spec.shape[-1], spec.shape[-1]).sum(-1, float)
    return (abs(totals - 1) > slack).any(-1)


def flatten(spec: specs.Spec, value: Any, dtype: Any, path: specs.Path = ()) -> np.ndarray:
    """Values of the space as `[..., spec.size]`. Checks their structure, and never clips."""
    if isinstance(spec, specs.Leaf):
        array = np.asarray(value)
        if array.dtype.kind not in "iubf":
            raise ValueError(f"The value at path {path} must be numeric, but got {value!r}.")
        batch = batch_shape(array.shape, spec.shape, f"The value at path {path}")
        with np.errstate(invalid="ignore"):
            flat = array.reshape(*batch, spec.size).astype(dtype)
        if flat.dtype.kind != "f" and (flat != array.reshape(flat.shape)).any():
            raise ValueError(f"The value at path {path} must fit {flat.dtype}, but got {value!r}.")
        return flat
    if isinstance(spec, specs.OneOf):
        return _flatten_one_of(spec, value, dtype, path)
    if isinstance(spec, specs.Dict) and isinstance(value, list | tuple) and value:
        return np.stack([flatten(spec, row, dtype, path) for row in value])
    each = zip(spec.keys, spec.parts, entries(spec, value, path), strict=True)
    pieces = [flatten(part, entry, dtype, (*path, key)) for key, part, entry in each]
    batches = [list(piece.shape[:-1]) for piece in pieces]
    if any(batch != batches[0] for batch in batches):
        raise ValueError(f"The parts at path {path} must share a batch shape, but got {batches}.")
    return np.concatenate(pieces, -1)


def entries(spec: specs.Composite, value: Any, path: specs.Path) -> list[Any]:
    """The value of each part, from a dict for a Dict and otherwise from a tuple."""
    if isinstance(spec, specs.Dict):
        if not isinstance(value, Mapping) or set(value) != set(spec.keys):
            given = list(value) if isinstance(value, Mapping) else value
            raise ValueError(
                f"The value at path {path} must be a dict with keys {list(spec.keys)}, "
                f"but got {given!r}."
            )
        return [value[key] for key in spec.keys]
    if not isinstance(value, Sequence) or len(value) != len(spec.parts):
        raise ValueError(
            f"The value at path {path} must be a tuple of {len(spec.parts)}, but got {value!r}."
        )
    return list(value)


def _flatten_one_of(spec: specs.OneOf, value: Any, dtype: Any, path: specs.Path) -> np.ndarray:
    if isinstance(value, Sequence) and all(isinstance(row, tuple | list) for row in value):
        rows = [_flatten_one_of(spec, row, dtype, path) for row in value]
        return np.array(rows, dtype).reshape(len(rows), spec.size)
    if not (isinstance(value, Sequence) and len(value) == 2 and value[0] in spec.keys):
        raise ValueError(
            f"The value at path {path} must be (index below {len(spec.parts)}, value), "
            f"but got {value!r}."
        )
    index = int(value[0])
    _, part, place = list(specs.slots(spec))[index]
    flat = np.zeros(spec.size, dtype)
    flat[0], flat[place] = index, flatten(part, value[1], dtype, (*path, index))
    return flat


def check_near(spec: specs.Spec, rows: np.ndarray, slack: float, path: specs.Path = ()) -> None:
    """Refuses `[rows, spec.size]` with a choice that does not exist, or a float far outside.

    Args:
        slack: How far a float may lie past a bound, as a share of the width between its two.
    """
    if isinstance(spec, specs.OneOf):
        check_near(spec.selector, rows[:, :1], slack, path)
    if isinstance(spec, specs.Composite):
        for i, (key, part, at) in enumerate(specs.slots(spec)):
            taken = rows[np.rint(rows[:, 0]) == i] if isinstance(spec, specs.OneOf) else rows
            check_near(part, taken[:, at], slack, (*path, key))
        return
    if isinstance(spec, specs.Integers):
        whole = np.rint(rows) if rows.dtype.kind == "f" else rows
        is_far, cure = (whole < spec.start) | (whole > spec.last), ""
    elif slack == np.inf:
        return
    else:
        assert isinstance(spec, specs.Floats)
        with np.errstate(invalid="ignore", over="ignore"):
            margin = np.where(spec.bounded, slack * (spec.high - spec.low), np.inf)
            is_far = (rows < spec.low - margin) | (rows > spec.high + margin)
        cure = " Clip it first, or rescale it."
        if (off := _off_simplex(spec, rows, slack)).any():
            raise ValueError(
                f"The action {rows[off][0]} at path {path} must add up to 1 along its last axis."
            )
    if is_far.any():
        raise ValueError(f"The action {rows[is_far][0]} at path {path} is outside {spec}.{cure}")


def outside(spec: specs.Spec, flat: np.ndarray, choices_only: bool = False) -> np.ndarray:
    """Which rows of `[rows, spec.size]` are not in the space.

    With `choices_only`, bits and floats may hold anything.
    """
    if isinstance(spec, specs.Composite):
        parts = [outside(part, flat[:, at], choices_only) for _, part, at in specs.slots(spec)]
        if isinstance(spec, specs.OneOf):
            parts = [part & (flat[:, 0] == i) for i, part in enumerate(parts)]
            parts.append(outside(spec.selector, flat[:, :1]))
        return np.any(parts, 0)
    if choices_only and type(spec) is not specs.Integers:
        return np.zeros(len(flat), bool)
    if isinstance(spec, specs.Integers):
        return ~((flat >= spec.start) & (flat <= spec.last) & (flat % 1 == 0)).all(-1)
    assert isinstance(spec, specs.Floats)
    with np.errstate(over="ignore"):  # A bound that was rounded to float32 is still that bound.
        low = np.minimum(spec.low, spec.low.astype(np.float32))
        high = np.maximum(spec.high, spec.high.astype(np.float32))
    inside = ((flat >= low) & (flat <= high) & np.isfinite(flat)).all(-1)
    return ~inside | _off_simplex(spec, flat, 1e-3)
