"""Limits on spaces, checked before anything large is allocated."""

import numpy as np

from seed_dist._src.spaces import specs

MAX_PARAMETERS = 2**26
MAX_DEPTH = 64
MAX_INTEGER_BOX_VALUES = 2**16
MAX_FULL_COVARIANCE_ELEMENTS = 2**12
_FEWEST_VALUES = 256  # Of float32, between a Box's bounds.


def check(value: float, limit: int, what: str, path: specs.Path = ()) -> None:
    if value > limit:
        raise ValueError(
            f"The space at path {path} is past the limit of {limit:,} on {what}: got {value:,.0f}."
        )


def coarse_box(spec: specs.Spec, but: str | None = None) -> str | None:
    """Why float32 would round some Box's actions to a few values, for any dtype `but` one."""
    for _, leaf in specs.leaves(spec):
        if isinstance(leaf, specs.Floats) and leaf.dtype != but:
            low, high = leaf.low[leaf.bounded], leaf.high[leaf.bounded]
            for i in np.flatnonzero(is_coarse(low, high)):
                return too_narrow(low[i], high[i])
    return None


def too_narrow(low: float, high: float) -> str:
    return (
        f"Box({float(low)!r}, {float(high)!r}) is too narrow for float32. Rescale the "
        "environment's actions, as gymnasium.wrappers.RescaleAction does."
    )


def is_coarse(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether float32 has too few values between these finite bounds."""
    return high - low < _FEWEST_VALUES * np.spacing(np.maximum(abs(low), abs(high)).astype("f"))


def check_parameter_count(spec: specs.Spec) -> None:
    count = 0.0
    for path, leaf in specs.leaves(spec):
        if type(leaf) is specs.Integers:
            count += leaf.counts.sum(dtype=float)
        else:
            count += leaf.size * (2 if isinstance(leaf, specs.Floats) else 1)
        check(count, MAX_PARAMETERS, "parameters", path)


def largest_integer(dtype: str) -> int:
    """Up to which the dtype holds every integer."""
    floats = {"bool": 1, "bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
    return floats.get(dtype) or int(np.iinfo(dtype).max)


def check_joint_integers(spec: specs.Spec, dtype: str) -> None:
    """A joint action is one vector of `dtype`, and may be computed in float32."""
    limit = min(largest_integer(dtype), largest_integer("float32"))
    for path, leaf in specs.leaves(spec):
        if isinstance(leaf, specs.Integers):
            largest = max(-int(leaf.start.min()), int(leaf.last.max()))
            check(largest, limit, "the magnitude of an integer in a joint action", path)
