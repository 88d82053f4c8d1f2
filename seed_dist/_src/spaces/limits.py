"""Limits on spaces, checked before anything large is allocated."""

import numpy as np

from seed_dist._src.spaces import specs

MAX_PARAMETERS = 2**26
MAX_DEPTH = 64
MAX_INTEGER_BOX_VALUES = 2**16
MAX_FULL_COVARIANCE_ELEMENTS = 2**12


def check(value: float, limit: int, what: str, path: specs.Path = ()) -> None:
    if value > limit:
        raise ValueError(
            f"The space at path {path} is past the limit of {limit:,} on {what}: got {value:,.0f}."
        )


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
