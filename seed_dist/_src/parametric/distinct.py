"""`sample_distinct`: several different actions of one categorical choice."""

import functools
import numbers
from typing import Any

import tensorflow as tf

from seed_dist._src.families.discrete.distinct import Distinct
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.backend import Backend
from seed_dist._src.spaces import limits, specs


@functools.lru_cache(maxsize=256)
def _dispatcher(start: int, choices: int, draws: int, dtype: tf.DType) -> Dispatcher:
    return Dispatcher(Distinct(start, choices, draws), (draws,), dtype)


def sample(backend: Backend, parameters: tf.Tensor, k: Any, seed: Any) -> tf.Tensor:
    """`[k, ..., *action_spec.shape]`, from parameters `[..., param_size]`."""
    backend.check_categorical("sample_distinct")
    spec, action = backend.layout.spec, backend.action_spec
    if spec.size != 1:
        raise ValueError(
            f"sample_distinct needs one categorical choice, but {spec} has {spec.size}. Call it on "
            "one of `heads`."
        )
    draws = tf.get_static_value(k) if tf.is_tensor(k) else k
    if not (isinstance(draws, numbers.Integral) and 1 <= int(draws) <= limits.MAX_PARAMETERS):
        raise ValueError(
            f"k must be an integer from 1 to {limits.MAX_PARAMETERS:,} that is known while "
            f"tracing, but got {k!r}."
        )
    ((_, leaf),), count = specs.leaves(spec), int(draws)
    start = int(leaf.start[0]) if isinstance(leaf, specs.Integers) else 0
    logits = parameters if backend.dispatcher else backend.choices(parameters)["logits"]
    choices = logits.shape[-1] or backend.param_size  # Even the rank may be unknown.
    (drawn,) = _dispatcher(start, choices, count, action.dtype).sample(logits, seed)
    shape = arrays.join_shapes(arrays.batch_shape(parameters), action.shape)
    by_draw = tf.transpose(tf.reshape(drawn, [-1, count]))
    actions = tf.reshape(by_draw, tf.concat([[count], tf.cast(shape, tf.int32)], 0))
    actions.set_shape(tf.TensorShape([count]) + parameters.shape[:-1] + action.shape)
    return actions
