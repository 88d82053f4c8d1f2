"""The sampling controls on a whole space: parameters `[..., param_size]` in and out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Family
from seed_dist._src.families.composite.product import rewrite
from seed_dist._src.families.discrete import controls
from seed_dist._src.families.discrete.categorical import Bernoulli, Categorical
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays

_SHARE = "from 0 to 1", lambda x: (x >= 0) & (x <= 1)
_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "temperature": ("finite and above 0", lambda x: (x > 0) & (x < np.inf)),
    "k": ("a whole number, at least 0", lambda x: (x >= 0) & (x % 1 == 0)),
    "p": _SHARE,
    "epsilon": _SHARE,
}


def with_setting(parameters: tf.Tensor, name: str, value: Any) -> list[tf.Tensor]:
    """Parameters `[..., param_size]` and a checked setting `[..., 1]`, with one batch shape."""
    rule, holds = _RULES[name]
    value = tf.convert_to_tensor(value, dtype_hint=parameters.dtype)
    if value.dtype != parameters.dtype:
        value = tf.cast(value, parameters.dtype)
    value = inputs.check_values(value, holds, f"{name} must be {rule}")
    column = inputs.refuse_column(parameters, value, name)[..., None]
    parameters, column = arrays.broadcast_rows([parameters, column])
    if tf.get_static_value(value) is None:  # XLA's mark of a broken rule.
        parameters = arrays.replace_where(tf.math.is_nan(column), np.nan, parameters)
    return [parameters, column]


def _on_rows(
    change: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    parameters: tf.Tensor,
    name: str,
    value: Any,
) -> tf.Tensor:
    width = parameters.shape[-1]
    parameters, setting = with_setting(parameters, name, value)
    rows = change(tf.reshape(parameters, [-1, width]), tf.reshape(setting, [-1, 1]))
    return arrays.unflatten(rows, parameters, (width,))


def _of_choices(
    formula: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], name: str, bits: bool
) -> Callable[[Family, tf.Tensor, Any], tf.Tensor]:
    """A control that applies `formula` to each categorical element, and to `bits` if so."""

    def control(family: Family, parameters: tf.Tensor, value: Any) -> tf.Tensor:
        def change(leaf: Family, own: tf.Tensor, setting: tf.Tensor) -> tf.Tensor:
            if not isinstance(leaf, Categorical) or (isinstance(leaf, Bernoulli) and not bits):
                return own
            return leaf.from_logits(formula(leaf.logits(own), leaf.for_each_element(setting)))

        return _on_rows(lambda *x: rewrite(family, change, *x), parameters, name, value)

    return control


def temper(family: Family, parameters: tf.Tensor, temperature: Any) -> tf.Tensor:
    return _on_rows(family.temper, parameters, "temperature", temperature)


top_k = _of_choices(controls.top_k, "k", bits=False)
top_p = _of_choices(controls.top_p, "p", bits=False)
epsilon_greedy = _of_choices(controls.epsilon_greedy, "epsilon", bits=True)
