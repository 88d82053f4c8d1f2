"""Plain descriptions of spaces, free of gym and Gymnasium."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

Path = tuple[Hashable, ...]

# Rescaling to a wider range than this overflows float32, so such a bound counts as none.
_LARGEST_BOUND = 1e37


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """A space whose value is one array. On its own, the actions of a user's `create_dist`."""

    shape: tuple[int, ...]
    dtype: str

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"custom{list(self.shape)}"


@dataclasses.dataclass(frozen=True, eq=False)
class Integers(Leaf):
    """Discrete, MultiDiscrete or an integer Box: element i is in `start[i] + range(counts[i])`."""

    start: np.ndarray
    counts: np.ndarray
    scalar: bool = False  # Discrete, as opposed to an array of shape ().

    @functools.cached_property
    def last(self) -> np.ndarray:
        return self.start + (self.counts - 1)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in [{self.start.min()}, {self.last.max()}]"


@dataclasses.dataclass(frozen=True, eq=False)
class Bits(Integers):
    """MultiBinary."""


@dataclasses.dataclass(frozen=True, eq=False)
class Floats(Leaf):
    """A float Box. The bounds are flat and float64. On a `simplex` the last axis adds up to 1."""

    low: np.ndarray
    high: np.ndarray
    simplex: bool = False

    @property
    def free_size(self) -> int:
        """How many elements can vary on their own."""
        return self.size - (self.size // self.shape[-1] if self.simplex else 0)

    @functools.cached_property
    def _limit(self) -> float:
        return min(float(np.finfo(self.dtype).max), _LARGEST_BOUND)

    @functools.cached_property
    def finite_low(self) -> np.ndarray:
        return np.maximum(self.low, np.finfo(self.dtype).min)

    @functools.cached_property
    def finite_high(self) -> np.ndarray:
        return np.minimum(self.high, np.finfo(self.dtype).max)

    @property
    def constant(self) -> np.ndarray:
        return self.low == self.high

    @property
    def has_low(self) -> np.ndarray:
        return (self.low > -self._limit) & ~self.constant

    @property
    def has_high(self) -> np.ndarray:
        return (self.high < self._limit) & ~self.constant

    @property
    def bounded(self) -> np.ndarray:
        return self.has_low & self.has_high

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in [{self.low.min():g}, {self.high.max():g}]"


@dataclasses.dataclass(frozen=True, eq=False)
class Composite:
    """A space made of others. Its flat value is theirs, in order."""

    keys: tuple[Hashable, ...]
    parts: tuple["Spec", ...]

    @functools.cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def nest(self, values: Iterable[Any]) -> Any:
        """One value for each part, in the container that the space's own values have."""
        return tuple(values)

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.parts))})"


@dataclasses.dataclass(frozen=True, eq=False)
class Tuple(Composite):
    """Keys are the indices. Its values are of the class `container`: also a list or named tuple."""

    container: Any = tuple

    def nest(self, values: Iterable[Any]) -> Any:
        return getattr(self.container, "_make", self.container)(values)


class Dict(Composite):
    """Keys are in the space's own order."""

    def nest(self, values: Iterable[Any]) -> Any:
        return dict(zip(self.keys, values, strict=True))


class OneOf(Composite):
    """Its flat value is the branch index, then every branch, with 0 in those not chosen."""

    @functools.cached_property
    def size(self) -> int:
        return 1 + sum(part.size for part in self.parts)

    @property
    def selector(self) -> Integers:
        return discrete("int64", 0, len(self.parts))


Spec = Leaf | Composite


def integers(shape: tuple[int, ...], dtype: str, start: Any, counts: Any) -> Integers:
    return Integers(shape, dtype, _flat(start, shape, np.int64), _flat(counts, shape, np.int64))


def discrete(dtype: str, start: Any, count: Any) -> Integers:
    return dataclasses.replace(integers((), dtype, start, count), scalar=True)


def bits(shape: tuple[int, ...], dtype: str) -> Bits:
    return Bits(shape, dtype, _flat(0, shape, np.int64), _flat(2, shape, np.int64))


def floats(shape: tuple[int, ...], dtype: str, low: Any, high: Any) -> Floats:
    return Floats(shape, dtype, _flat(low, shape, np.float64), _flat(high, shape, np.float64))


def _flat(values: Any, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    return np.broadcast_to(np.array(values, dtype), shape).reshape(-1)


def slots(spec: Composite) -> Iterator[tuple[Hashable, Spec, slice]]:
    """Each part's key, spec and place in the flat value."""
    start = int(isinstance(spec, OneOf))
    for key, part in zip(spec.keys, spec.parts, strict=True):
        yield key, part, slice(start, start + part.size)
        start += part.size


def leaves(spec: Spec, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """All arrays of the flat value in order, OneOf's selectors and branches included."""
    if isinstance(spec, Leaf):
        yield path, spec
        return
    if isinstance(spec, OneOf):
        yield path, spec.selector
    for key, part, _ in slots(spec):
        yield from leaves(part, (*path, key))


def has_one_of(spec: Spec) -> bool:
    return isinstance(spec, OneOf) or any(map(has_one_of, getattr(spec, "parts", ())))


def feature_size(spec: Spec) -> int:
    """The width of a value with its choices one-hot."""
    return sum(
        int(leaf.counts.sum()) if type(leaf) is Integers else leaf.size for _, leaf in leaves(spec)
    )


def log_simplex_volume(size: int, count: int) -> float:
    """Of `size` shares, of which each `count` add up to 1, over all but the last of each."""
    return -(size // count) * math.lgamma(count)


def most_entropy(spec: Spec) -> float:
    """That of the uniform distribution, with ±1 for finite bounds; infinite without them."""
    if isinstance(spec, Composite):
        parts = list(map(most_entropy, spec.parts))
        return float(np.logaddexp.reduce(parts)) if isinstance(spec, OneOf) else sum(parts)
    if isinstance(spec, Integers):
        return float(np.log(spec.counts).sum())
    assert isinstance(spec, Floats)
    if spec.simplex:
        return spec.free_size * math.log(2) + log_simplex_volume(spec.size, spec.shape[-1])
    is_finite = (spec.bounded | spec.constant).all()
    return int(spec.bounded.sum()) * math.log(2) if is_finite else math.inf


def joined(alike: Sequence[Leaf]) -> Leaf:
    """One flat leaf with the elements of several, which have one class and dtype."""
    arrays = [name for name in ("start", "counts", "low", "high") if hasattr(alike[0], name)]
    shape = (sum(leaf.size for leaf in alike),)
    values = (np.concatenate([getattr(leaf, name) for leaf in alike]) for name in arrays)
    return type(alike[0])(shape, alike[0].dtype, *values)


def on_unit_bounds(spec: Spec) -> Spec:
    """The same space, with ±1 for the bounds of each float element that has two."""
    if isinstance(spec, Composite):
        return dataclasses.replace(spec, parts=tuple(map(on_unit_bounds, spec.parts)))
    if not isinstance(spec, Floats):
        return spec
    low, high = np.where(spec.bounded, -1, spec.low), np.where(spec.bounded, 1, spec.high)
    return dataclasses.replace(spec, low=low, high=high)


def on_simplices(spec: Spec) -> Spec:
    """The same space, in which the last axis of each float Box adds up to 1."""
    if isinstance(spec, Composite):
        return dataclasses.replace(spec, parts=tuple(map(on_simplices, spec.parts)))
    return (
        dataclasses.replace(spec, simplex=True) if isinstance(spec, Floats) and spec.shape else spec
    )
