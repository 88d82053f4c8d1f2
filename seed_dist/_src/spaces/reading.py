"""From gym and Gymnasium spaces to specs, without importing either."""

import math
from typing import Any

import numpy as np

from seed_dist._src.spaces import limits, specs

_COMPOSITES = {"Tuple": specs.Tuple, "Dict": specs.Dict, "OneOf": specs.OneOf}
_LEAVES = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")
_UNSIZED = ("Text", "Graph", "Sequence")


def space_kind(space: Any) -> str | None:
    """The name of the gym or Gymnasium class that `space` is an instance of."""
    for cls in type(space).__mro__:
        known = cls.__name__ in (*_COMPOSITES, *_LEAVES, *_UNSIZED)
        if known and cls.__module__.partition(".")[0] in ("gym", "gymnasium"):
            return cls.__name__
    return None


def read_space(space: Any, path: specs.Path = (), *, observation: bool = False) -> specs.Spec:
    """The spec of a space. In an `observation`, an integer Box holds quantities, not choices."""
    if isinstance(space, specs.Leaf | specs.Composite):
        return space
    limits.check(len(path), limits.MAX_DEPTH, "nesting depth", path[:4])
    kind = space_kind(space)
    if kind in _LEAVES:
        return _read_leaf(space, kind, path, observation)
    if kind not in _COMPOSITES:
        reason = "its values have no fixed size" if kind else "it is no gym or Gymnasium space"
        if kind == "Text" or getattr(getattr(space, "dtype", None), "kind", None) == "U":
            reason = "it is text, which has no fixed size"
        raise ValueError(f"{type(space).__name__} at path {path} is not supported: {reason}.")
    items = dict(space.spaces if kind == "Dict" else enumerate(space.spaces))
    if not items:
        raise ValueError(f"{kind} at path {path} is not supported: it is empty.")
    parts = [read_space(part, (*path, key), observation=observation) for key, part in items.items()]
    return _COMPOSITES[kind](tuple(items), tuple(parts))


def _read_leaf(space: Any, kind: str, path: specs.Path, observation: bool) -> specs.Leaf:
    shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype)
    if not math.prod(shape):
        raise ValueError(f"{kind} at path {path} is not supported: it is empty.")
    limits.check(math.prod(shape), limits.MAX_PARAMETERS, "parameters", path)
    if kind == "MultiBinary":
        return specs.bits(shape, dtype.name)
    if kind == "Discrete":
        return specs.discrete(dtype.name, getattr(space, "start", 0), space.n)
    if kind == "MultiDiscrete":
        return specs.integers(shape, dtype.name, getattr(space, "start", 0), space.nvec)
    if not np.all(space.low <= space.high):
        raise ValueError(f"Box at path {path} must have low <= high, but got {space}.")
    if dtype.kind == "f" or observation:
        return specs.floats(
            shape, dtype.name if dtype.kind == "f" else "float32", space.low, space.high
        )
    widest = np.max(space.high.astype(np.float64) - space.low.astype(np.float64)) + 1
    limits.check(widest, limits.MAX_INTEGER_BOX_VALUES, "values of an integer Box", path)
    limits.check(int(space.high.max()), 2**63 - 1, "the magnitude of an integer", path)
    low, high = space.low.astype(np.int64), space.high.astype(np.int64)
    return specs.integers(shape, dtype.name, low, high - low + 1)
