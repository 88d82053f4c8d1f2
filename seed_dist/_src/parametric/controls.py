"""The sampling controls on a whole space: parameters `[..., param_size]` in and out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import compiling
from seed_dist._src.families.base import Family
from seed_dist._src.families.composite.product import rewrite
from seed_dist._src.families.discrete import controls
from seed_dist._src.families.discrete.categorical import Bernoulli, Categorical
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Kernels
from seed_dist._src.numerics import arrays

_COLDEST = 1e-12  # A lower temperature would push unequal logits to the same infinity.
_SHARE = "from 0 to 1", lambda x: (x >= 0) & (x <= 1)
_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "temperature": ("finite and above 0", lambda x: (x > 0) & (x < np.inf)),
    "k": ("a whole number, at least 0", lambda x: (x >= 0) & (x % 1 == 0)),
    "p": _SHARE,
    "epsilon": _SHARE,
}
# By the name of its setting, each control that acts on choices alone.
_OF_CHOICES = {"k": controls.top_k, "p": controls.top_p, "epsilon": controls.epsilon_greedy}


def checked(parameters: tf.Tensor, name: str, value: Any) -> tf.Tensor:
    """A setting, one for all rows or one for each, in the dtype of the parameters."""
    rule, holds = _RULES[name]
    value = tf.convert_to_tensor(value, dtype_hint=parameters.dtype)
    if value.dtype != parameters.dtype:
        value = tf.cast(value, parameters.dtype)
    value = inputs.check_values(value, holds, f"{name} must be {rule}")
    return inputs.refuse_column(parameters, value, name)


def paired(parameters: tf.Tensor, name: str, setting: tf.Tensor) -> list[tf.Tensor]:
    """Parameters `[..., param_size]` and a checked setting `[..., 1]`, with one batch shape."""
    if name == "temperature":
        setting = arrays.replace_where(setting < _COLDEST, _COLDEST, setting)
    parameters, column = arrays.broadcast_rows([parameters, tf.expand_dims(setting, -1)])
    # A NaN is XLA's mark of a broken rule.
    return [arrays.replace_where(tf.math.is_nan(column), np.nan, parameters), column]


def _control(kernels: Kernels, name: str, parameters: tf.Tensor, setting: tf.Tensor) -> tf.Tensor:
    def change(leaf: Family, own: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        if name == "temperature":
            return leaf.temper(own, column)
        if not isinstance(leaf, Categorical) or (isinstance(leaf, Bernoulli) and name != "epsilon"):
            return own
        return leaf.from_logits(_OF_CHOICES[name](leaf.logits(own), leaf.for_each_element(column)))

    width = kernels.family.param_size
    parameters, column = paired(parameters, name, setting)
    rows = tf.reshape(parameters, [-1, width]), tf.reshape(column, [-1, 1])
    return arrays.unflatten(rewrite(kernels.merged, change, *rows), parameters, (width,))


def apply(kernels: Kernels, name: str, parameters: tf.Tensor, value: Any) -> tf.Tensor:
    """The control whose setting has this name. Eager ops, one by one, would slow an actor."""
    statics, tensors = (kernels, name), (parameters, checked(parameters, name, value))
    if compiling.in_plain_cpu_graph() or compiling.shapes_keep_changing(statics, tensors):
        return _control(*statics, *tensors)
    return compiling.run(_control, statics, *tensors)
