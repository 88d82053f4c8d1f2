"""Heads whose parameters depend on the actions chosen before them."""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.heads import Heads, in_own_dtype, joined
from seed_dist._src.spaces import specs

Path = specs.Path
ParametersFn = Callable[[Path, dict[Path, tf.Tensor]], Any]
Order = Iterable[Path] | None


def _paths(heads: Heads, order: Order) -> list[Path]:
    paths = list(heads if order is None else order)
    if not all(isinstance(path, tuple) for path in paths) or (
        len(paths) != len(heads) or set(paths) != set(heads)
    ):
        raise ValueError(f"order must list each of {list(heads)} once, but got {paths}.")
    return paths


def _ask(
    heads: Heads, parameters_fn: ParametersFn, path: Path, earlier: dict[Path, tf.Tensor]
) -> tf.Tensor:
    parameters, what = parameters_fn(path, dict(earlier)), f"The parameters of the head {path}"
    if parameters is None:
        raise ValueError(f"{what} are missing: parameters_fn returned None.")
    size = heads[path].distribution.param_size
    return inputs.check_last_axes(arrays.as_float(parameters), (size,), what)


def _with_batch_of(first: tf.Tensor, parameters: tf.Tensor, size: int, path: Path) -> tf.Tensor:
    """A later head may not add rows, which would all share one draw of the first."""
    batch = first.shape[:-1]
    both = arrays.broadcast_rows([first, parameters])[0].shape[:-1]
    if not both.is_compatible_with(batch):
        raise ValueError(
            f"The parameters of the head {path} must broadcast to the first head's batch shape, "
            f"{batch}, but got {parameters.shape[:-1]}."
        )
    result = tf.broadcast_to(parameters, arrays.join_shapes(arrays.batch_shape(first), [size]))
    result.set_shape(batch.concatenate([size]))
    return result


def sample(
    heads: Heads,
    parameters_fn: ParametersFn,
    seed: Any,
    order: Order,
    greedy: bool,
    joint_dtype: tf.DType | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Flat actions and parameters. `joint_dtype` is None if the space is one head."""
    key = None if greedy else seeds.stateless_key(seed)
    used: dict[Path, tf.Tensor] = {}
    earlier: dict[Path, tf.Tensor] = {}
    flat: dict[Path, tf.Tensor] = {}
    for i, path in enumerate(_paths(heads, order)):
        parameters, d = _ask(heads, parameters_fn, path, earlier), heads[path].distribution
        if used:
            parameters = _with_batch_of(next(iter(used.values())), parameters, d.param_size, path)
        actions = d.mode(parameters) if greedy else d.sample(parameters, seeds.for_part(key, i))
        if joint_dtype is None:
            return actions, parameters
        # Later heads see the actions as they are stored, so that scoring sees the same.
        stored, spec = tf.cast(actions, joint_dtype), d.action_spec
        used[path], earlier[path] = parameters, in_own_dtype(heads[path], stored)
        flat[path] = inputs.flat_actions(stored, tuple(spec.shape))
    return tf.concat([flat[path] for path in heads], -1), joined(map(used.__getitem__, heads))


def parameters_of(
    heads: Heads, parameters_fn: ParametersFn, actions: Any, order: Order
) -> tf.Tensor:
    """The flat parameters that `parameters_fn` gives after these flat actions."""
    used: dict[Path, tf.Tensor] = {}
    earlier: dict[Path, tf.Tensor] = {}
    for path in _paths(heads, order):
        used[path] = _ask(heads, parameters_fn, path, earlier)
        earlier[path] = heads[path].actions(actions)
    return joined(map(used.__getitem__, heads))
