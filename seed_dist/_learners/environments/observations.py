"""Observations as trees of typed arrays, in which bytes stay bytes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from seed_dist._src.for_learners import specs, values

BYTES = ("uint8", "bool")

# One array or tensor `[..., size]` for each field of a `Tree`.
Observation = tuple[Any, ...]


class Observed(NamedTuple):
    """All that a policy is given. The mask is flat, `[..., param_size]`; or else `[..., 0]`."""

    observation: Observation
    mask: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return *self.observation, self.mask

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Observed":
        """The inverse of `arrays`."""
        return cls(tuple(arrays[:-1]), arrays[-1])

    def at(self, index: Any) -> "Observed":
        """Each array at a NumPy index."""
        return Observed(tuple([x[index] for x in self.observation]), self.mask[index])

    def put(self, index: Any, source: "Observed") -> None:
        for array, value in zip(self.arrays, source.arrays, strict=True):
            array[index] = value


@dataclasses.dataclass(frozen=True)
class Field:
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

    @property
    def storage(self) -> type:
        """The dtype of its array."""
        return np.uint8 if self.is_bytes else np.float32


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
        misdeclared = Field(field.path, field.spec, dtype.name).is_bytes and not np.can_cast(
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


def gymnasium_space(
    spec: specs.Spec, dtypes: Iterator[str], one_hot: bool = False
) -> gymnasium.Space[Any]:
    """The space of `nested` fields of these dtypes. A `one_hot` OneOf is a Box of its features."""
    spaces = gymnasium.spaces
    if isinstance(spec, specs.Tuple | specs.Dict):
        parts = [gymnasium_space(part, dtypes, one_hot) for part in spec.parts]
        is_dict = isinstance(spec, specs.Dict)
        pairs: Any = list(zip(spec.keys, parts, strict=True))
        return spaces.Dict(pairs) if is_dict else spaces.Tuple(parts)
    dtype: Any = next(dtypes)
    if isinstance(spec, specs.Floats):
        with np.errstate(over="ignore"):
            low, high = (_bound(x, dtype).reshape(spec.shape) for x in (spec.low, spec.high))
        return spaces.Box(low, high, dtype=dtype)
    if isinstance(spec, specs.Bits):
        return spaces.MultiBinary(spec.size if len(spec.shape) == 1 else spec.shape)
    if isinstance(spec, specs.OneOf) and not one_hot:
        return spaces.OneOf([gymnasium_space(x, Tree(x).space_dtypes()) for x in spec.parts])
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


class Tree:
    """The fields of an observation space, and how its values become their arrays.

    Args:
        spec: The space.
        dtypes: One for each field; empty if all are float32.
    """

    def __init__(self, spec: specs.Spec, dtypes: Sequence[str] = ()) -> None:
        self.spec, self.fields = spec, list(fields_of(spec))
        if dtypes:
            each = zip(self.fields, dtypes, strict=True)
            self.fields = [dataclasses.replace(field, dtype=dtype) for field, dtype in each]
        self.row_bytes = sum(x.spec.size * np.dtype(x.storage).itemsize for x in self.fields)
        # For each field, the dtypes of which its array can hold any value.
        self._fitting = [(field, _dtypes_that_fit(field)) for field in self.fields]

    def space_dtypes(self) -> Iterator[str]:
        """Each field's, as its space declares it: float64 too, which its array is not."""
        for field in self.fields:
            yield (
                getattr(field.spec, "dtype", field.dtype)
                if field.dtype == "float32"
                else field.dtype
            )

    def zeros(self, *batch: int) -> Observation:
        return tuple(np.zeros((*batch, x.spec.size), x.storage) for x in self.fields)

    def arrays(self, observation: Any, batch: tuple[int, ...] = ()) -> Observation:
        """The fields of one observation, or of a batch as a `VectorEnv` nests it.

        They may be views of it, in its own dtypes: assign them to arrays of the `storage` dtypes.

        Raises:
            ValueError: That names the leaf, if it does not fit the space.
        """
        if isinstance(self.spec, specs.Leaf):
            return (_flat(*self._fitting[0], observation, batch),)
        each = zip(self._fitting, field_values(self.spec, observation), strict=True)
        return tuple([_flat(field, dtypes, value, batch) for (field, dtypes), value in each])

    def is_finite(self, observation: Observation) -> bool:
        return all(x.dtype.kind != "f" or np.isfinite(x).all() for x in observation)


def _dtypes_that_fit(field: Field) -> set[np.dtype]:
    """Those of which the field's array can hold any value."""
    if not isinstance(field.spec, specs.Leaf):
        return set()
    return set(map(np.dtype, BYTES if field.is_bytes else ("float32", "float64", "int64", "int32")))


def _flat(field: Field, dtypes: set[np.dtype], value: Any, batch: tuple[int, ...]) -> np.ndarray:
    spec = field.spec
    if type(value) is np.ndarray and value.dtype in dtypes and value.shape == batch + spec.shape:
        return value if len(spec.shape) == 1 else value.reshape(*batch, spec.size)
    flat = values.flatten(spec, value, field.storage, field.path)
    if flat.shape[:-1] != batch and (batch or flat.size != field.spec.size):
        wanted = f"a batch of {list(batch)}" if batch else "one value"
        raise ValueError(
            f"The value at path {field.path} must be {wanted} of shape {list(field.spec.shape)}, "
            f"but is a batch of {list(flat.shape[:-1])}."
        )
    return flat.reshape(*batch, spec.size)
