"""The sampling controls on a whole space: parameters `[..., param_size]` in and out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import compiling, dispatch
from seed_dist._src.backends.derivatives import Formula
from seed_dist._src.backends.dispatch import StockOps, Work
from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Cut
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics import arrays

_COLDEST = 1e-12  # A lower temperature would push unequal logits to the same infinity.
_SHARE = "from 0 to 1", lambda x: (x >= 0) & (x <= 1)
_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "temperature": ("finite and at least 0", lambda x: (x >= 0) & (x < np.inf)),
    "k": ("a whole number, at least 0", lambda x: (x >= 0) & (x % 1 == 0)),
    "p": _SHARE,
    "epsilon": _SHARE,
    "share": _SHARE,
}
_FORMULAS = {"temperature": "temper", "epsilon": "epsilon_greedy", "share": "mix_uniform"}


def checked(parameters: tf.Tensor, name: str, value: Any) -> tf.Tensor:
    """A setting, one for all rows or one for each, in the dtype of the parameters."""
    rule, holds = _RULES[name]
    value = inputs.check_values(
        arrays.as_dtype(value, parameters.dtype), holds, f"{name} must be {rule}"
    )
    return inputs.refuse_column(parameters, value, name)


def paired(parameters: tf.Tensor, name: str, setting: tf.Tensor) -> list[tf.Tensor]:
    """Parameters `[..., param_size]` and a checked setting `[..., 1]`, with one batch shape."""
    is_checked = tf.get_static_value(setting) is not None
    if name == "temperature":
        setting = arrays.replace_where(setting < _COLDEST, _COLDEST, setting)
    parameters, column = arrays.broadcast_rows([parameters, tf.expand_dims(setting, -1)])
    if not is_checked:  # A NaN is XLA's mark of a broken rule.
        parameters += arrays.nan_or_zero(column)
    return [parameters, column]


def _control(
    dispatcher: Dispatcher,
    name: str,
    cut: Cut | None,
    target: Target,
    parameters: tf.Tensor,
    setting: tf.Tensor,
) -> tuple[tf.Tensor]:
    family, width = dispatcher.family_on(target), dispatcher.family.param_size
    parameters, column = paired(parameters, name, setting)
    rows = tf.reshape(parameters, [-1, width]), tf.reshape(column, [-1, 1])
    changed = family.keep_best(*rows, cut) if cut else getattr(family, _FORMULAS[name])(*rows)
    return (arrays.unflatten(changed, parameters, (width,)),)


def _bound_on(k: tf.Tensor) -> int | None:
    """A power of two, so that a schedule of k has few traces; None if k is not known yet."""
    known = tf.get_static_value(k)
    return None if known is None else 1 << (int(np.max(known, initial=1)) - 1).bit_length()


def apply(dispatcher: Dispatcher, name: str, parameters: tf.Tensor, value: Any) -> tf.Tensor:
    """The control whose setting has this name. Eager ops, one by one, would slow an actor."""
    setting, work, cut = checked(parameters, name, value), dispatch.LIGHT_OPS, None
    if name in ("k", "p"):
        work = Work(dispatcher.work.has_kernels, min(dispatcher.work.stock_ops, StockOps.LIGHT))
        cut = Cut(by_mass=True) if name == "p" else Cut(False, _bound_on(setting))
    return compiling.call(work, Formula(_control, (dispatcher, name, cut)), [parameters, setting])[
        0
    ]
