"""The JSON form of a spec, as checkpoints and `ActionHead` store it. It keeps a Dict's order."""

import collections
import dataclasses
import enum
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from seed_dist._src.spaces import limits, specs


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """Stands for a member of an Enum, as a dict key too, so that loading imports no class."""

    owner: str
    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Member | enum.Enum) and key_to_json(other) == key_to_json(self)

    def __hash__(self) -> int:
        return hash(self.name)  # As an Enum's.

    def __repr__(self) -> str:
        return f"{self.owner}.{self.name}"


def key_to_json(key: Hashable) -> Any:
    """A Dict's key, or a tuple of keys, as JSON data."""
    if isinstance(key, tuple):
        return list(map(key_to_json, key))
    if isinstance(key, np.generic):
        key = key.item()
    if key is None or isinstance(key, str | int | float):  # Enums of these equal their values.
        return key.value if isinstance(key, enum.Enum) else key
    if isinstance(key, enum.Enum | Member):
        return {
            "enum": key.owner if isinstance(key, Member) else type(key).__name__,
            "name": key.name,
        }
    raise ValueError(
        f"The key {key!r} cannot be saved. Use text, numbers, Enum members or tuples of them."
    )


def key_from_json(data: Any) -> Any:
    """A key that equals the one that was saved."""
    if isinstance(data, list | tuple):
        return tuple(map(key_from_json, data))
    return Member(data["enum"], data["name"]) if isinstance(data, dict) else data


def to_json(spec: specs.Spec) -> dict[str, Any]:
    def compact(values: np.ndarray) -> Any:
        # As text, since JSON has no infinity.
        if (values == values[0]).all():
            return str(values[0])
        return values.astype(str).reshape(spec.shape).tolist()

    kind = "Discrete" if isinstance(spec, specs.Integers) and spec.scalar else type(spec).__name__
    if isinstance(spec, specs.Composite):
        data = {"kind": kind, "keys": key_to_json(spec.keys), "parts": [*map(to_json, spec.parts)]}
        if isinstance(spec, specs.Tuple) and spec.container is not tuple:
            data["container"] = [spec.container.__name__, *getattr(spec.container, "_fields", ())]
        return data
    data = {"kind": kind, "shape": list(spec.shape), "dtype": spec.dtype}
    if isinstance(spec, specs.Floats):
        return {**data, "low": compact(spec.low), "high": compact(spec.high)}
    assert isinstance(spec, specs.Integers)
    return {**data, "start": compact(spec.start), "counts": compact(spec.counts)}


def difference(saved: specs.Spec, now: specs.Spec, name: str) -> str | None:
    """The first part in which two spaces differ, for a message; None if they are stored alike."""
    if to_json(saved) == to_json(now):
        return None
    if isinstance(saved, specs.Composite) and type(now) is type(saved):
        if key_to_json(saved.keys) != key_to_json(now.keys):
            return f"its {name} had the keys {list(saved.keys)}, and not {list(now.keys)}"
        parts = zip(saved.keys, saved.parts, now.parts, strict=True)
        return next(filter(None, (difference(a, b, f"{name}[{key!r}]") for key, a, b in parts)))
    return f"its {name} was {saved}, and not {now}"


def from_json(data: dict[str, Any]) -> specs.Spec:
    kind = data["kind"]
    if "parts" in data:
        cls = {"Tuple": specs.Tuple, "Dict": specs.Dict, "OneOf": specs.OneOf}[kind]
        keys, parts = key_from_json(data["keys"]), tuple(map(from_json, data["parts"]))
        if "container" not in data:
            return cls(keys, parts)
        name, *fields = data["container"]
        container = collections.namedtuple(name, fields, rename=True) if fields else list
        return specs.Tuple(keys, parts, container)
    shape, dtype = tuple(data["shape"]), data["dtype"]
    # One value for all elements takes no memory. Nothing else may be spread over the shape.
    limits.check(math.prod(map(int, shape)), limits.MAX_PARAMETERS, "parameters")
    for name in data.keys() & {"low", "high", "start", "counts"}:
        if np.shape(data[name]) not in ((), shape):
            raise ValueError(f"A space of shape {shape} has a {name} of another shape.")
    if kind == "Floats":
        return specs.floats(shape, dtype, data["low"], data["high"])
    if kind == "Discrete":
        return specs.discrete(dtype, data["start"], data["counts"])
    if kind == "Bits":
        return specs.bits(shape, dtype)
    return specs.integers(shape, dtype, data["start"], data["counts"])
