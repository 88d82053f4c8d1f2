"""Observations as rows of one array, in which bytes stay bytes."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from seed_dist._src.for_learners import specs, values

BYTES = ("uint8", "bool")


class Field(NamedTuple):
    """A leaf of an observation, or a whole OneOf.

    Attributes:
        dtype: The environment's, for integers and booleans; float32 for all else.
    """

    path: specs.Path
    spec: specs.Spec
    dtype: str = "float32"

    @property
    def is_bytes(self) -> bool:
        return isinstance(self.spec, specs.Floats) and self.dtype in BYTES


def fields_of(spec: specs.Spec, path: specs.Path = ()) -> Iterator[Field]:
    """In the order of the flat value, and all as float32."""
    if isinstance(spec, specs.Tuple | specs.Dict):
        for key, part, _ in specs.slots(spec):
            yield from fields_of(part, (*path, key))
    else:
        yield Field(path, spec)


def field_values(spec: specs.Spec, value: Any, path: specs.Path = ()) -> Iterator[Any]:
    """The value of each of `fields_of(spec)`."""
    if isinstance(spec, specs.Tuple | specs.Dict):
        entries = values.entries(spec, value, path)
        for key, part, entry in zip(spec.keys, spec.parts, entries, strict=True):
            yield from field_values(part, entry, (*path, key))
    else:
        yield value


def nested(spec: specs.Spec, each: Iterator[Any]) -> Any:
    """The inverse of `field_values`: dicts and tuples around one value for each field."""
    if not isinstance(spec, specs.Tuple | specs.Dict):
        return next(each)
    parts = {key: nested(part, each) for key, part, _ in specs.slots(spec)}
    return parts if isinstance(spec, specs.Dict) else tuple(parts.values())


def dtypes_of(spec: specs.Spec, space: Any, first: Any) -> tuple[str, ...]:
    """Each field's dtype. A Box of bytes whose `first` observation is not bytes is float32."""
    found = []
    for field in fields_of(spec):
        part, value = space, first
        for key in field.path:
            part = part.spaces[key]
            value = _entry(value, key)
        dtype = np.dtype(part.dtype if isinstance(field.spec, specs.Leaf) else float)
        misdeclared = field._replace(dtype=dtype.name).is_bytes and not np.can_cast(
            getattr(value, "dtype", float), dtype
        )
        found.append("float32" if dtype.kind == "f" or misdeclared else dtype.name)
    return tuple(found)


def _entry(value: Any, key: Any) -> Any:
    """None where an observation does not fit its space, which the actor reports."""
    try:
        return value[key]
    except (LookupError, TypeError):
        return None


def gymnasium_space(spec: specs.Spec, dtypes: Iterator[str]) -> gymnasium.Space[Any]:
    """The space of `nested` fields of these dtypes. A OneOf is a Box of its one-hot features."""
    spaces = gymnasium.spaces
    if isinstance(spec, specs.Tuple | specs.Dict):
        parts = [gymnasium_space(part, dtypes) for part in spec.parts]
        is_dict = isinstance(spec, specs.Dict)
        pairs: Any = list(zip(spec.keys, parts, strict=True))
        return spaces.Dict(pairs) if is_dict else spaces.Tuple(parts)
    dtype: Any = next(dtypes)
    if isinstance(spec, specs.Floats):
        with np.errstate(over="ignore"):
            low, high = (_bound(x, dtype).reshape(spec.shape) for x in (spec.low, spec.high))
        return spaces.Box(low, high, dtype=dtype)
    if isinstance(spec, specs.Bits):
        return spaces.MultiBinary(spec.shape)
    if not isinstance(spec, specs.Integers):
        return spaces.Box(-np.inf, np.inf, (specs.feature_size(spec),))
    if spec.scalar:
        return spaces.Discrete(spec.counts[0], start=spec.start[0])
    return spaces.MultiDiscrete(
        spec.counts.reshape(spec.shape), dtype, start=spec.start.reshape(spec.shape)
    )


def _bound(bound: np.ndarray, dtype: str) -> np.ndarray:
    """A spec holds bounds as float64, which rounds the largest int64 up and out of its range."""
    if np.dtype(dtype).kind in "iu":
        bound = np.minimum(bound, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    return bound.astype(dtype)


class Packing:
    """A row is the flat float32 value. With fields of bytes it is uint8: the others, then those.

    Args:
        spec: The observation.
        dtypes: One for each field; empty if all are float32.

    Attributes:
        numbers_spec: `spec` without the fields of bytes, which is what `numbers` gives.
    """

    def __init__(self, spec: specs.Spec, dtypes: Sequence[str] = ()) -> None:
        self.spec, self.fields = spec, list(fields_of(spec))
        if dtypes:
            self.fields = [x._replace(dtype=d) for x, d in zip(self.fields, dtypes, strict=True)]
        self._places, ends = [], {False: 0, True: 0}
        for field in self.fields:
            start = ends[field.is_bytes]
            ends[field.is_bytes] += field.spec.size
            self._places.append(slice(start, ends[field.is_bytes]))
        self._has_bytes, self._first_byte = bool(ends[True]), 4 * ends[False]
        self.dtype = np.dtype(np.uint8 if self._has_bytes else np.float32)
        self.row_bytes = self._first_byte + ends[True]
        self.width = self.row_bytes // self.dtype.itemsize
        self.numbers_spec = _without(spec, {x.path for x in self.fields if x.is_bytes})

    def pack(self, observation: Any) -> np.ndarray:
        """`[width]` for one observation. Raises ValueError if it does not fit the space."""
        if not self._has_bytes:
            flat = values.flatten(self.spec, observation, np.float32)
            return flat if flat.ndim == 1 else _only_row(flat)
        pieces: dict[bool, list[np.ndarray]] = {False: [], True: []}
        for field, value in zip(self.fields, field_values(self.spec, observation), strict=True):
            dtype = np.uint8 if field.is_bytes else np.float32
            flat = values.flatten(field.spec, value, dtype, field.path)
            pieces[field.is_bytes].append(
                (flat if flat.ndim == 1 else _only_row(flat)).view(np.uint8)
            )
        return np.concatenate(pieces[False] + pieces[True])

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """float32 `[..., numbers_spec.size]`."""
        if not self._has_bytes:
            return rows
        if not self._first_byte:
            return np.zeros((*rows.shape[:-1], 0), np.float32)
        return np.ascontiguousarray(rows[..., : self._first_byte]).view(np.float32)

    def take(self, rows: np.ndarray, index: int) -> np.ndarray:
        """One field, `[..., size]`: uint8 if it is bytes, and otherwise float32."""
        is_bytes = self.fields[index].is_bytes
        holder = rows[..., self._first_byte :] if is_bytes else self.numbers(rows)
        return holder[..., self._places[index]]

    def flat(self, rows: np.ndarray, indices: Sequence[int]) -> np.ndarray:
        """These fields in order, side by side, as float32."""
        if not self._has_bytes and len(indices) == len(self.fields):
            return rows
        pieces = [rows[..., :0], *(self.take(rows, index) for index in indices)]
        return np.concatenate(pieces, -1, dtype=np.float32)


def _only_row(flat: np.ndarray) -> np.ndarray:
    if flat.size != flat.shape[-1]:
        raise ValueError(f"It is a batch of {list(flat.shape[:-1])}.")
    return flat.ravel()


def _without(spec: specs.Spec, paths: Collection[specs.Path], path: specs.Path = ()) -> specs.Spec:
    """The spec with the leaves at these paths emptied."""
    if path in paths:
        return specs.floats((0,), "float32", 0, 0)
    if not (paths and isinstance(spec, specs.Tuple | specs.Dict)):
        return spec
    parts = (_without(part, paths, (*path, key)) for key, part, _ in specs.slots(spec))
    return dataclasses.replace(spec, parts=tuple(parts))
