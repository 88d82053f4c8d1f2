"""Constructors of built-in distributions: from a space, or from sizes."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.kernels import recipes
from seed_dist._src.options import std_fns
from seed_dist._src.options.config import ContinuousDistributionConfig
from seed_dist._src.options.std_fns import softplus_default_std_fn
from seed_dist._src.parametric.backend import backend_of
from seed_dist._src.parametric.built_in import BuiltInBackend, dispatcher_of
from seed_dist._src.parametric.custom import CustomJointBackend
from seed_dist._src.parametric.distribution import ParametricDistribution, with_backend
from seed_dist._src.spaces import limits, reading, specs
from seed_dist._src.spaces.layout import Layout

ConfigsByPath = Mapping[specs.Path, ContinuousDistributionConfig]
Configs = ContinuousDistributionConfig | ConfigsByPath | None


def get_parametric_distribution_for_action_space(
    action_space: Any, continuous_config: Configs = None
) -> ParametricDistribution:
    """The distribution for an action space, in the environment's own units.

    Args:
        action_space: A Discrete, MultiDiscrete, MultiBinary, Box, Tuple, Dict or OneOf of gym or
            Gymnasium; an array spec of dm_env or TF-Agents; or a dict, list or tuple of those.
        continuous_config: How to model float Boxes. Either one config, or a mapping from path to
            config, in which the longest matching prefix wins and `()` is the default.
    """
    spec = read_action_space(action_space)
    return _build(spec, configs_by_path(spec, continuous_config), ())


def read_action_space(action_space: Any) -> specs.Spec:
    """Its spec, checked. A stored spec passes however narrow its Boxes are, so that it opens."""
    spec = reading.read_space(action_space)
    limits.check_parameter_count(spec)
    if spec is not action_space and (reason := limits.coarse_box(spec, but="float64")):
        raise ValueError(reason)
    return spec


def configs_by_path(spec: specs.Spec, given: Configs) -> ConfigsByPath:
    if not isinstance(given, Mapping):
        given = {} if given is None else {(): given}
    paths = list(_paths(spec, ()))
    known = set(paths)  # By hash: NumPy compares a number with a tuple elementwise.
    for path, config in given.items():
        if path not in known:
            raise ValueError(f"The config path {path!r} is not in the space, which has {paths}.")
        if not isinstance(config, ContinuousDistributionConfig):
            raise ValueError(f"Expected a ContinuousDistributionConfig, but got {config!r}.")
    return {(): ContinuousDistributionConfig(), **given}


def _paths(spec: specs.Spec, path: specs.Path) -> Iterator[specs.Path]:
    yield path
    if isinstance(spec, specs.Composite):
        for key, part, _ in specs.slots(spec):
            yield from _paths(part, (*path, key))


def _build(spec: specs.Spec, configs: ConfigsByPath, path: specs.Path) -> ParametricDistribution:
    if isinstance(spec, specs.Leaf):
        prefix = next(path[:n] for n in range(len(path), -1, -1) if path[:n] in configs)
        return _leaf(spec, configs[prefix], "space", path)
    parts = [_build(part, configs, (*path, key)) for key, part, _ in specs.slots(spec)]
    if isinstance(spec, specs.OneOf):
        return _one_of(spec, parts)
    return _joint(spec, parts)


def _leaf(
    spec: specs.Leaf, config: ContinuousDistributionConfig, maker: str, path: specs.Path = ()
) -> ParametricDistribution:
    """The arguments are those of `recipes.leaf`."""
    dispatcher = recipes.leaf(spec, config, maker, path)
    space = specs.on_simplices(spec) if config.base == "dirichlet" else spec
    return with_backend(BuiltInBackend(Layout(space, dispatcher.family.param_size), dispatcher))


def _composite_layout(
    like: specs.Composite,
    parts: Sequence[ParametricDistribution],
    dtype: tf.DType,
    selector: Sequence[Layout] = (),
) -> Layout:
    layouts = [backend_of(part).layout for part in parts]
    spec = dataclasses.replace(like, parts=tuple(layout.spec for layout in layouts))
    param_size = sum(layout.param_size for layout in (*selector, *layouts))
    limits.check(param_size, limits.MAX_PARAMETERS, "parameters")
    limits.check_joint_integers(spec, dtype.name)
    return Layout(spec, param_size, (*selector, *layouts))


def _joint(
    like: specs.Composite,
    parts: Sequence[ParametricDistribution],
    dtype: tf.DType = tf.float32,
) -> ParametricDistribution:
    layout = _composite_layout(like, parts, dtype)
    if not all(backend_of(part).dispatcher for part in parts):
        return with_backend(CustomJointBackend(layout, parts, dtype))
    dispatcher = recipes.joint(list(map(dispatcher_of, parts)), dtype)
    return with_backend(BuiltInBackend(layout, dispatcher, parts))


def _one_of(
    spec: specs.OneOf, branches: Sequence[ParametricDistribution]
) -> ParametricDistribution:
    selector = Layout(spec.selector, len(branches))
    layout = _composite_layout(spec, branches, tf.float32, [selector])
    return with_backend(BuiltInBackend(layout, recipes.one_of(list(map(dispatcher_of, branches)))))


def _size(value: Any, name: str) -> int:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, but got {value!r}.")
    limits.check(int(value), limits.MAX_PARAMETERS, "parameters")
    return int(value)


def _choice_dtype(dtype: Any, count: int) -> str:
    dtype = tf.as_dtype(dtype)
    if count - 1 > limits.largest_integer(dtype.name):
        raise ValueError(f"dtype must hold the action {count - 1}, but got {dtype.name}.")
    return dtype.name


def _box(num_actions: int, bound: float) -> specs.Floats:
    return specs.floats((_size(num_actions, "num_actions"),), "float32", -bound, bound)


def categorical_distribution(n_actions: int, dtype: Any) -> ParametricDistribution:
    """One choice. Parameters are its logits `[..., n_actions]`, and actions are `[...]`.

    Args:
        n_actions: How many choices there are.
        dtype: That of the actions: a TensorFlow or NumPy dtype, or its name.
    """
    count = _size(n_actions, "n_actions")
    spec = specs.discrete(_choice_dtype(dtype, count), 0, count)
    return get_parametric_distribution_for_action_space(spec)


def multi_categorical_distribution(
    n_dimensions: int, n_actions_per_dim: int, dtype: Any
) -> ParametricDistribution:
    """Independent choices. Parameters are the logits of dimension 0, then of 1, and so on.

    Args:
        n_dimensions: How many choices make an action, which is `[..., n_dimensions]`.
        n_actions_per_dim: How many values each can take.
        dtype: That of the actions: a TensorFlow or NumPy dtype, or its name.
    """
    count = _size(n_actions_per_dim, "n_actions_per_dim")
    shape = (_size(n_dimensions, "n_dimensions"),)
    spec = specs.integers(shape, _choice_dtype(dtype, count), 0, count)
    return get_parametric_distribution_for_action_space(spec)


def normal_tanh_distribution(
    num_actions: int, gaussian_std_fn: std_fns.StdFn = softplus_default_std_fn
) -> ParametricDistribution:
    """The tanh of a normal sample. Parameters are `[all locs, all raw scales]`.

    Args:
        num_actions: How many elements an action has. Parameters have twice as many.
        gaussian_std_fn: Maps raw scales to stds, elementwise.
    """
    config = ContinuousDistributionConfig(gaussian_std_fn)
    return get_parametric_distribution_for_action_space(_box(num_actions, 1.0), config)


def normal_clipped_distribution(
    num_actions: int, gaussian_std_fn: std_fns.StdFn = softplus_default_std_fn
) -> ParametricDistribution:
    """A normal sample clipped to ±1. `log_prob`, entropy and KL are the plain normal's.

    Args:
        num_actions: How many elements an action has. Parameters are as many locs, then as many raw
            scales.
        gaussian_std_fn: Maps raw scales to stds, elementwise.
    """
    config = ContinuousDistributionConfig(gaussian_std_fn, "ClippedIdentity")
    return get_parametric_distribution_for_action_space(_box(num_actions, 1.0), config)


def deterministic_tanh_distribution(num_actions: int) -> ParametricDistribution:
    """The action is the tanh of the parameters. Both are `[..., num_actions]`."""
    config = ContinuousDistributionConfig(base="deterministic")
    return get_parametric_distribution_for_action_space(_box(num_actions, 1.0), config)


def full_covariance_normal_distribution(
    num_actions: int, gaussian_std_fn: std_fns.StdFn = softplus_default_std_fn
) -> ParametricDistribution:
    """An unbounded normal.

    Parameters are `[locs, raw diagonal of the Cholesky factor, entries below it by rows]`.

    Args:
        num_actions: How many elements an action has. With n of them there are n (n + 3) / 2
            parameters.
        gaussian_std_fn: Maps the raw diagonal to the factor's, elementwise.
    """
    config = ContinuousDistributionConfig(gaussian_std_fn)
    return _leaf(_box(num_actions, np.inf), config, "full_covariance_normal")


def joint_distribution(
    parametric_distributions: Iterable[ParametricDistribution], dtype_override: Any = tf.float32
) -> ParametricDistribution:
    """Independent parts, with their parameters and their flattened actions concatenated.

    Args:
        parametric_distributions: The parts, built in or your own.
        dtype_override: That of the joint action. With None, the parts must share one.
    """
    parts = list(parametric_distributions)
    if not parts or not all(isinstance(part, ParametricDistribution) for part in parts):
        raise ValueError(f"Expected one or more ParametricDistributions, but got {parts!r}.")
    if dtype_override is None:
        dtypes = {part.action_spec.dtype for part in parts}
        if len(dtypes) > 1:
            raise ValueError(f"Without dtype_override the parts must share a dtype: got {dtypes}.")
        (dtype_override,) = dtypes
    return _joint(specs.Tuple(tuple(range(len(parts))), ()), parts, tf.as_dtype(dtype_override))


def check_multi_discrete_space(space: Any) -> None:
    """Raises ValueError unless all dimensions are equal, as SEED RL's own code needs them."""
    if np.min(space.nvec) != np.max(space.nvec):
        raise ValueError(f"All dimensions must have the same size, but got nvec {space.nvec}.")


def check_box_space(space: Any) -> None:
    """Raises ValueError unless the Box is 1-D with bounds ±1, as SEED RL's own code needs it."""
    if len(space.shape) != 1:
        raise ValueError(f"The Box must have one axis, but got shape {space.shape}.")
    if np.any(space.low != -1) or np.any(space.high != 1):
        raise ValueError(f"The bounds must be -1 and 1, but got {space.low} and {space.high}.")
