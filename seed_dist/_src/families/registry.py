"""Which family models a leaf of a space."""

import dataclasses
from collections.abc import Callable

import numpy as np

from seed_dist._src.families.base import Family
from seed_dist._src.families.composite.mixture import Mixture
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.continuous.beta import Beta
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.censored import CensoredNormal
from seed_dist._src.families.continuous.clipped import ClippedNormal
from seed_dist._src.families.continuous.deterministic import Constant, Deterministic
from seed_dist._src.families.continuous.dirichlet import Dirichlet
from seed_dist._src.families.continuous.full_covariance import FullCovariance
from seed_dist._src.families.continuous.normal import Normal
from seed_dist._src.families.continuous.one_bound import SoftplusNormal
from seed_dist._src.families.continuous.tanh import TanhNormal
from seed_dist._src.families.continuous.truncated import TruncatedNormal
from seed_dist._src.families.continuous.uniform import Uniform
from seed_dist._src.families.discrete.categorical import (
    Bernoulli,
    BitFeatures,
    Categorical,
    SoftTargets,
)
from seed_dist._src.options import std_fns
from seed_dist._src.options.config import ContinuousDistributionConfig, check, std_fn_of
from seed_dist._src.spaces import limits, specs

_BOUNDED_NORMALS: dict[str, Callable[[int, std_fns.StdFn, Bounds], Normal]] = {
    "Tanh": TanhNormal,
    "ClippedIdentity": ClippedNormal,
    "Censored": CensoredNormal,
    "Truncated": TruncatedNormal,
}

_Group = tuple[Family, np.ndarray, np.ndarray]  # With its parameter and action columns.


def family_for(spec: specs.Leaf, config: ContinuousDistributionConfig, path: specs.Path) -> Family:
    if isinstance(spec, specs.Bits):
        return Bernoulli(spec.start, spec.counts)
    if isinstance(spec, specs.Integers):
        return _joined(_categorical_groups(spec))
    assert isinstance(spec, specs.Floats)
    check(config)  # It is mutable.
    if config.base == "dirichlet":
        family: Family = _dirichlet(spec, path)
    else:
        family = _joined(_box_groups(spec, config, path))
    if config.components > 1:
        family = Mixture(family, int(config.components))
        limits.check(family.param_size, limits.MAX_PARAMETERS, "parameters", path)
    return family


def family_of_space(spec: specs.Leaf) -> Family:
    """The leaf with no policy. Its parameters are the features of `normalize`.

    Its mode is the action that they encode, and at zeros its samples are uniform.
    """
    if isinstance(spec, specs.Bits):
        return BitFeatures(spec.start, spec.counts)
    if isinstance(spec, specs.Integers):
        return _joined(_categorical_groups(spec))
    assert isinstance(spec, specs.Floats)
    return Uniform.of(spec)


def with_soft_targets(family: Family) -> Family:
    """A family of categorical choices alone, with the cross-entropy in place of its KL."""
    if isinstance(family, Product):
        return dataclasses.replace(family, parts=tuple(map(with_soft_targets, family.parts)))
    assert isinstance(family, Categorical)
    return SoftTargets(family.start, family.counts)


def _joined(groups: list[_Group]) -> Family:
    return groups[0][0] if len(groups) == 1 else Product(*zip(*groups, strict=True))


def _dirichlet(spec: specs.Floats, path: specs.Path) -> Dirichlet:
    if (spec.low != 0).any() or (spec.high != 1).any() or spec.shape[-1:] < (2,):
        raise ValueError(
            "Base 'dirichlet' needs a Box from 0 to 1 with at least 2 elements on its last axis, "
            f"but the one at path {path} is {spec}."
        )
    return Dirichlet(spec.size, spec.shape[-1])


def _full_covariance(marginal: Normal, path: specs.Path) -> FullCovariance:
    limit = limits.MAX_FULL_COVARIANCE_ELEMENTS
    limits.check(marginal.size, limit, "elements with a full covariance", path)
    return FullCovariance(marginal)


def _categorical_groups(spec: specs.Integers) -> list[_Group]:
    """Groups elements by power of two, so that padding at most doubles the memory."""
    octaves = np.ceil(np.log2(spec.counts)).astype(np.int8)
    of_parameter = np.repeat(octaves, spec.counts)
    groups: list[_Group] = []
    for octave in np.unique(octaves):
        elements = np.flatnonzero(octaves == octave)
        family = Categorical(spec.start[elements], spec.counts[elements])
        groups.append((family, np.flatnonzero(of_parameter == octave), elements))
    return groups


def _box_groups(
    spec: specs.Floats, config: ContinuousDistributionConfig, path: specs.Path
) -> list[_Group]:
    """Groups elements by the bounds that they have."""
    is_deterministic = config.base == "deterministic"
    # A std function that goes unused must not tell equal families apart.
    std_fn = std_fn_of(ContinuousDistributionConfig() if is_deterministic else config)

    def bounded(at: np.ndarray) -> Family:
        bounds = Bounds(spec.low[at], spec.high[at])
        if config.base == "beta":
            return Beta(len(at), bounds)
        normal = _BOUNDED_NORMALS[config.postprocessor](len(at), std_fn, bounds)
        return _full_covariance(normal, path) if config.base == "full_covariance" else normal

    has_low, has_high = spec.has_low, spec.has_high
    kinds: list[tuple[np.ndarray, Callable[[np.ndarray], Family]]] = [
        (has_low & has_high, bounded),
        (has_low & ~has_high, lambda at: SoftplusNormal(len(at), std_fn, spec.low[at], 1.0)),
        (has_high & ~has_low, lambda at: SoftplusNormal(len(at), std_fn, spec.high[at], -1.0)),
        (~(has_low | has_high | spec.constant), lambda at: Normal(len(at), std_fn)),
        (spec.constant, lambda at: Constant(len(at), spec.low[at])),
    ]
    groups: list[_Group] = []
    for members, build in kinds:
        at = np.flatnonzero(members)
        if not len(at):
            continue
        family = build(at)
        if is_deterministic:
            assert isinstance(family, Normal | Constant)
            groups.append((Deterministic(len(at), family), at, at))
        else:
            extra = 2 * spec.size + np.arange(family.param_size - 2 * len(at))
            groups.append((family, np.concatenate([at, spec.size + at, extra]), at))
    return groups


# By the names that saved models hold. Only format 1 has "deterministic_tanh".
MAKERS: dict[str, Callable[[specs.Leaf, ContinuousDistributionConfig, specs.Path], Family]] = {
    "space": family_for,
    "deterministic_tanh": lambda spec, _, path: family_for(
        spec, ContinuousDistributionConfig(base="deterministic"), path
    ),
    "full_covariance_normal": lambda spec, config, path: _full_covariance(
        Normal(spec.size, std_fn_of(config)), path
    ),
}
