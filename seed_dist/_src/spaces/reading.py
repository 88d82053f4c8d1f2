"""Reads the spaces of gym and Gymnasium, and the specs of dm_env and TF-Agents. It imports none."""

import math
from collections.abc import Mapping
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


def _is_array_spec(space: Any) -> bool:
    """Arrays, and other libraries' spaces, have a shape and a dtype too."""
    has = [hasattr(space, name) for name in ("shape", "dtype", "__array__", "contains", "low")]
    return has == [True, True, False, False, False]


def read_space(space: Any, path: specs.Path = (), *, observation: bool = False) -> specs.Spec:
    """The spec of a space. Actions may also be array specs, and be nested in plain containers.

    In an `observation`, an integer Box holds quantities, not choices.
    """
    if isinstance(space, specs.Leaf | specs.Composite):
        return space
    limits.check(len(path), limits.MAX_DEPTH, "nesting depth", path[:4])
    kind, name = space_kind(space), type(space).__name__
    if kind in _LEAVES:
        return _read_leaf(space, kind, path, observation)
    if kind in _COMPOSITES:
        members = space.spaces
    elif isinstance(space, Mapping | list | tuple) and not observation:
        members, kind = space, "Dict" if isinstance(space, Mapping) else "Tuple"
    elif _is_array_spec(space) and not observation:
        return _read_array_spec(space, path)
    else:
        reason = "its values have no fixed size" if kind else "it is no gym or Gymnasium space"
        if kind == "Text" or getattr(getattr(space, "dtype", None), "kind", None) == "U":
            reason = "it is text, which has no fixed size"
        elif not (kind or observation):
            reason += ", and no array spec"
        raise ValueError(f"{name} at path {path} is not supported: {reason}.")
    items = dict(members if kind == "Dict" else enumerate(members))
    if not items:
        raise ValueError(f"{name} at path {path} is not supported: it is empty.")
    parts = [read_space(part, (*path, key), observation=observation) for key, part in items.items()]
    if isinstance(space, list) or hasattr(space, "_fields"):
        container = list if isinstance(space, list) else type(space)
        return specs.Tuple(tuple(items), tuple(parts), container)
    return _COMPOSITES[kind](tuple(items), tuple(parts))


def _read_array_spec(spec: Any, path: specs.Path) -> specs.Leaf:
    """Its `minimum` and `maximum`, if it has them, are inclusive and broadcast to its shape."""

    def refusal(reason: str) -> ValueError:
        return ValueError(f"{type(spec).__name__} at path {path} is not supported: {reason}.")

    dtype = np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))
    if dtype.kind not in "biuf":
        raise refusal(f"its dtype must be a NumPy integer, float or bool, but is {dtype.name}")
    if getattr(spec.shape, "rank", 0) is None or not all(n and n > 0 for n in spec.shape):
        raise refusal(f"its shape must be known, and not empty, but is {spec.shape}")
    shape = tuple(map(int, spec.shape))
    limits.check(math.prod(shape), limits.MAX_PARAMETERS, "parameters", path)
    if dtype.kind in "iu" and not (hasattr(spec, "minimum") and hasattr(spec, "maximum")):
        raise refusal("integers need a minimum and a maximum")
    widest = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    low = np.asarray(getattr(spec, "minimum", widest[0]), dtype)
    high = np.asarray(getattr(spec, "maximum", widest[1]), dtype)
    if not np.all(low <= high):
        raise refusal(f"its minimum, {low}, must be at most its maximum, {high}")
    if dtype.kind == "f":
        return specs.floats(shape, dtype.name, low, high)
    start, counts = _choices(low, high, limits.MAX_PARAMETERS, "parameters", path)
    if shape:
        return specs.integers(shape, dtype.name, start, counts)
    return specs.discrete(dtype.name, start, counts)


def _choices(
    low: np.ndarray, high: np.ndarray, most: int, what: str, path: specs.Path
) -> tuple[np.ndarray, np.ndarray]:
    """Each element's first choice and count of choices, which may be `most` of `what`."""
    limits.check(np.max(high.astype(np.float64) - low.astype(np.float64)) + 1, most, what, path)
    limits.check(int(high.max()), 2**63 - 1, "the magnitude of an integer", path)
    return low.astype(np.int64), high.astype(np.int64) - low.astype(np.int64) + 1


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
    limit = limits.MAX_INTEGER_BOX_VALUES, "values of an integer Box"
    return specs.integers(shape, dtype.name, *_choices(space.low, space.high, *limit, path))
