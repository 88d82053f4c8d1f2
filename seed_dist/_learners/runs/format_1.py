"""Reads checkpoints of format 1. That format is frozen, and so is this file.

It had MLPs only, and kept all weights in one vector, whose order is written down here.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from seed_dist._learners.errors import RunError

# What such a run did, as values of the flags that came later.
_IMPLIED_FLAGS = {
    "network": "mlp",
    "lstm_size": 0,
    "share_torso": False,
    "autoregressive": False,
    "exploration": "independent",
    "num_action_repeats": 1,
    "frame_stack": 1,
}
_VECTORS = "weights", "target", "momentum", "velocity"


def upgraded_header(header: dict[str, Any]) -> dict[str, Any]:
    """As format 2 has it."""
    return {
        "flags": {**_IMPLIED_FLAGS, **header["flags"]},
        "spaces": {**header["spaces"], "dtypes": [], "stacked": False},
        "network": None,
    }


def _names_in_order(flags: Mapping[str, Any]) -> Iterator[str]:
    """Format 2's name for each block of a vector."""
    depth = len(flags["hidden_sizes"].split(",")) if flags["hidden_sizes"] else 0

    def network(hidden: str, last: str) -> Iterator[str]:
        for layer in (*(f"{hidden}/dense{i}" for i in range(depth)), last):
            yield from (f"{layer}/kernel", f"{layer}/bias")

    yield from network("policy/torso", "policy/head")
    yield from ("policy/head/scales", "log_entropy_cost")
    if flags["agent"] == "sac":
        yield from (*network("critic0", "critic0/output"), *network("critic1", "critic1/output"))
    else:
        yield from network("value/torso", "value/output")


def upgraded(
    arrays: Mapping[str, np.ndarray],
    flags: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    with_critics: bool,
) -> dict[str, np.ndarray]:
    """The arrays, with each vector cut into those of its blocks that are in `shapes`.

    Unless `with_critics`, those are only the policy's, which come first.
    """
    result = dict(arrays)
    for vector in _VECTORS:
        names = [x for name in _names_in_order(flags) if (x := f"{vector}/{name}") in shapes]
        sizes = [math.prod(shapes[name]) for name in names]
        flat = result.pop(f"state.{vector}", np.zeros(0))
        if not names:
            continue
        flat = flat if with_critics else flat[: sum(sizes)]
        if flat.shape != (sum(sizes),):
            raise RunError(
                f"It does not fit its own header: state.{vector} is {flat.shape}, "
                f"not {(sum(sizes),)}."
            )
        for name, block in zip(names, np.split(flat, np.cumsum(sizes)[:-1]), strict=True):
            result[name] = block.reshape(shapes[name])
    return result
