"""A family as the table of segments that the native kernels read. cpp/plan.h is its other half."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from seed_dist._src.families.base import Family
from seed_dist._src.families.composite import merging
from seed_dist._src.families.composite.by_head import ByElement, ByHead
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.clipped import ClippedNormal
from seed_dist._src.families.continuous.deterministic import Constant
from seed_dist._src.families.continuous.normal import BoundedNormal, Normal
from seed_dist._src.families.continuous.one_bound import SoftplusNormal
from seed_dist._src.families.continuous.tanh import TanhNormal
from seed_dist._src.families.discrete import drawing
from seed_dist._src.families.discrete.categorical import Bernoulli, Categorical, SoftTargets
from seed_dist._src.options import std_fns

# By exact class, since a subclass has formulas of its own.
_DISCRETE = Categorical, Bernoulli, SoftTargets
_CONTINUOUS = Normal, ClippedNormal, TanhNormal, SoftplusNormal, Constant
_KINDS = {cls: kind for kind, cls in enumerate(_DISCRETE + _CONTINUOUS)}
_STD_KINDS: dict[type, int] = {std_fns.SoftplusStd: 1, std_fns.SafeExpStd: 2}
_GIVEN_STD = 0

_FIELDS = [
    "kind",
    "head",
    "size",
    "parameter_column",
    "action_column",
    "noise_column",
    "choices",
    "start",
    "block",
    "scale_column",
    "std_kind",
    "floats_offset",
    "bounds_width",
]
# Each `Bound` of cpp/plan.h, with its value for a normal that has no bounds.
_BOUNDS = {
    "low": -np.inf,
    "high": np.inf,
    "middle": 0,
    "half": 1,
    "inverse_half": 1,
    "log_half": 0,
    "low_tail": np.nan,
    "high_tail": np.nan,
    "tail_edge": 0,
    "log_tail_width": 0,
}


class Plan(NamedTuple):
    integers: np.ndarray  # The sizes of parameters, actions and noise, then each segment's fields.
    floats: np.ndarray  # The constants of the continuous segments.


def covers(family: Family) -> bool:
    """Whether the native kernels have all of this family."""
    if isinstance(family, Product) and type(family) in (Product, ByHead, ByElement):
        # A segment's noise is one run of columns.
        return not family.noise_columns and all(map(covers, family.parts))
    return type(family) in _KINDS


def plan_for(family: Family) -> Plan:
    """The plan of a family that the kernels cover."""
    integers = [np.array([family.param_size, family.action_size, family.noise_size])]
    floats = [np.zeros(1)]  # Never empty, for XLA's sake.
    offset = 1
    heads = merging.parts(family) if isinstance(family, ByHead) else [merging.whole(family)]
    leaves = [(i, leaf) for i, head in enumerate(heads) for leaf in _leaves(head)]
    for head, columns in leaves:
        leaf = columns.family
        if isinstance(leaf, Categorical):
            fields = _discrete_segments(leaf, columns)
        else:
            assert isinstance(leaf, Normal | Constant)
            fields, constants = _continuous_segments(leaf, columns, offset)
            floats.append(constants)
            offset += len(constants)
        fields |= {"kind": _KINDS[type(leaf)], "head": head}
        table = np.broadcast_arrays(*(fields.get(name, 0) for name in _FIELDS))
        integers.append(np.stack(table, -1).ravel())
    with np.errstate(over="ignore"):
        return Plan(np.concatenate(integers, dtype=np.int64), np.concatenate(floats, dtype="f"))


def _leaves(head: merging.Placed) -> Iterator[merging.Placed]:
    if isinstance(family := head.family, ByElement):
        summed = Product(family.parts, family.param_columns, family.action_columns)
        head = head._replace(family=summed)
    return merging.leaves(head)


def _runs(continues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first element and the size of each run, given which elements follow on from the last."""
    first = np.flatnonzero(np.concatenate([[True], ~continues]))
    return first, np.diff(first, append=len(continues) + 1)


def _discrete_segments(family: Categorical, at: merging.Placed) -> dict:
    counts, start = family.counts, family.start
    widths = np.ones_like(counts) if isinstance(family, Bernoulli) else counts
    columns = at.parameters[np.cumsum(widths) - widths]
    same = (counts[1:] == counts[:-1]) & (start[1:] == start[:-1])
    first, size = _runs(same & (np.diff(columns) == widths[:-1]) & (np.diff(at.actions) == 1))
    return {
        "size": size,
        "parameter_column": columns[first],
        "action_column": at.actions[first],
        "noise_column": at.noise[first * (family.noise_size // family.action_size)],
        "choices": counts[first],
        "start": start[first],
        "block": drawing.block_width(int(counts.max())),
    }


def _continuous_segments(
    family: Normal | Constant, at: merging.Placed, offset: int
) -> tuple[dict, np.ndarray]:
    """Also the segments' floats, which are to be placed at `offset`."""
    locs, scales = np.split(at.parameters, 2)
    first, size = _runs((np.diff([locs, scales, at.actions]) == 1).all(0))
    std = family.std_fn if isinstance(family, Normal) else None
    scalars: list[float] = [0, 0, np.inf]
    if isinstance(std, std_fns.BuiltInStd):
        scalars = [std.shift, std.min_std, std.max_std or np.inf]
    scalars.append(family.sign if isinstance(family, SoftplusNormal) else 0)
    bounds = np.array(np.broadcast_arrays([0], *(_BOUNDS | _bounds(family)).values())[1:], float)
    if bounds.shape[1] == 1:
        blocks, widths = [bounds[:, 0]], np.ones(1, int)
    else:
        blocks, widths = [block.ravel() for block in np.split(bounds, first[1:], 1)], size
    lengths = len(scalars) + len(bounds) * widths
    fields = {
        "size": size,
        "parameter_column": locs[first],
        "action_column": at.actions[first],
        "noise_column": at.noise[first] if family.noise_size else 0,
        "scale_column": scales[first],
        "std_kind": _STD_KINDS.get(type(std), _GIVEN_STD),
        "floats_offset": offset + np.cumsum(lengths) - lengths,
        "bounds_width": widths,
    }
    return fields, np.concatenate([x for block in blocks for x in (scalars, block)])


def _bounds(family: Normal | Constant) -> dict[str, Any]:
    """Those of `_BOUNDS` that this family has: one value for all elements, or one for each."""
    at = slice(1 if family.shares_constants else None)
    if isinstance(family, Constant):
        return {"middle": family.value[at]}
    if isinstance(family, SoftplusNormal):
        bound, margin = family.bound[at], family.margin[at]
        return {
            "middle": bound,
            "low_tail" if family.sign > 0 else "high_tail": bound + family.sign * margin,
            "tail_edge": -(margin + np.log(-np.expm1(-margin))),
            "log_tail_width": np.log(margin),
        }
    if not isinstance(family, BoundedNormal):
        return {}
    b = Bounds(family.bounds.low[at], family.bounds.high[at])
    found: dict[str, Any] = {"low": b.low, "high": b.high, "middle": b.middle, "half": b.half}
    found |= {"inverse_half": 1 / b.half, "log_half": np.log(b.half)}
    if isinstance(family, TanhNormal):
        found["low_tail"], found["high_tail"] = b.edges(family.threshold)
        found["tail_edge"] = math.atanh(family.threshold)
        found["log_tail_width"] = math.log(1 - family.threshold)
    return found
