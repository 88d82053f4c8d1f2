"""A family's formulas as compiled calls on tensors of any batch shape."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src import inputs, std_fns
from seed_dist._src.families.base import Family, reduce_to_fields
from seed_dist._src.numerics import arrays, compiling, noise
from seed_dist._src.numerics.gradients import carry_gradient

# AutoGraph has nothing to convert here, and would take longer over it than tracing does.
_entry = tf.autograph.experimental.do_not_convert


@dataclasses.dataclass(frozen=True, eq=False)
class Kernels:
    """What the methods of a distribution and its TFP objects both call.

    Equal instances share their traces.

    Attributes:
        family: The formulas.
        event_shape: The shape of one action.
        dtype: The dtype of actions; None for the computing dtype.
    """

    family: Family
    event_shape: tuple[int, ...]
    dtype: tf.DType | None = None

    @functools.cached_property
    def _key(self) -> str:
        return f"{type(self).__name__} {self.family.key} {self.event_shape} {self.dtype}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernels) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    __reduce__ = reduce_to_fields

    @functools.cached_property
    def _user_std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        found = self.family.std_columns()
        return [(c, fn) for c, fn in found if not isinstance(fn, std_fns.BuiltInStd)]

    def check_parameters(self, parameters: tf.Tensor) -> None:
        inputs.check_last_axes(parameters, (self.family.param_size,), "Parameters")

    def prepare(self, parameters: Any) -> tf.Tensor:
        """Parameters as the family reads them. A user's std function runs here, outside XLA."""
        parameters = std_fns.as_float(parameters)
        if not self._user_std_columns:
            return parameters
        parameters = self._sized(parameters)
        pieces, columns = [], []
        for at, std_fn in self._user_std_columns:
            raw = arrays.take(parameters, at)
            std = tf.cast(tf.convert_to_tensor(std_fn(raw), dtype_hint=raw.dtype), raw.dtype)
            pieces.append(std + tf.zeros_like(raw))  # A fixed std may come as a scalar.
            columns.append(at)
        rest = np.setdiff1d(np.arange(self.family.param_size), np.concatenate(columns))
        return arrays.interleave([arrays.take(parameters, rest), *pieces], [rest, *columns])

    @_entry
    def sample(self, parameters: Any, seed: Any) -> tf.Tensor:
        key = inputs.stateless_key(seed)
        return compiling.run(Kernels._sample, (self,), self.prepare(parameters), key)

    @_entry
    def sample_and_log_prob(self, parameters: Any, seed: Any) -> tuple[tf.Tensor, tf.Tensor]:
        key = inputs.stateless_key(seed)
        return compiling.run(Kernels._sample_and_log_prob, (self,), self.prepare(parameters), key)

    @_entry
    def mode(self, parameters: Any) -> tf.Tensor:
        return compiling.run(Kernels._mode, (self,), self.prepare(parameters))

    @_entry
    def mean(self, parameters: Any) -> tf.Tensor:
        if not self.family.reparametrizable:
            raise NotImplementedError("The mean of a discrete head is no action. Use mode().")
        return compiling.run(Kernels._mean, (self,), self.prepare(parameters))

    @_entry
    def log_prob(self, parameters: Any, actions: Any, strict: bool = False) -> tf.Tensor:
        """`strict` refuses a column of discrete actions, which TFP objects must broadcast."""
        parameters = self.prepare(parameters)
        actions = inputs.as_actions(actions, parameters.dtype)
        return compiling.run(Kernels._log_prob, (self, strict), parameters, actions)

    @_entry
    def log_ratio(self, new: Any, old: Any, actions: Any) -> tf.Tensor:
        new, old = _promote(self.prepare(new), self.prepare(old))
        actions = inputs.as_actions(actions, new.dtype)
        return compiling.run(Kernels._log_ratio, (self,), new, old, actions)

    @_entry
    def entropy(self, parameters: Any) -> tf.Tensor:
        return compiling.run(Kernels._entropy, (self,), self.prepare(parameters))

    @_entry
    def kl(self, p: Any, other: "Kernels", q: Any) -> tf.Tensor:
        if other is not self and self.family.support_key != other.family.support_key:
            raise ValueError(
                "KL needs the same families, sizes and bounds on both sides, but got "
                f"{self.family.label} {list(self.event_shape)} and "
                f"{other.family.label} {list(other.event_shape)}."
            )
        return compiling.run(
            Kernels._kl, (self, other), *_promote(self.prepare(p), other.prepare(q))
        )

    @_entry
    def statistics(self, parameters: Any) -> dict[str, tf.Tensor]:
        """`Family.statistics`, with the batch flattened to rows."""
        return compiling.run(Kernels._statistics, (self,), self.prepare(parameters))

    # The bodies. They run only while tracing, so their checks cost a call nothing.

    def _sized(self, parameters: tf.Tensor) -> tf.Tensor:
        self.check_parameters(parameters)
        return inputs.flatten_event(parameters, 1, self.family.param_size)

    def _rows(self, *parameters: tf.Tensor, actions: tf.Tensor | None = None) -> list[tf.Tensor]:
        """All broadcast to one batch and flattened to `[rows, width]`, then a batch template."""
        tensors = [self._sized(p) for p in parameters]
        if actions is not None:
            inputs.check_last_axes(actions, self.event_shape, "Actions")
            tensors.append(
                inputs.flatten_event(actions, len(self.event_shape), self.family.action_size)
            )
        widths = [self.family.param_size] * len(parameters) + [self.family.action_size]
        tensors = arrays.broadcast_rows(tensors)
        return [
            *(tf.reshape(x, [-1, w]) for x, w in zip(tensors, widths, strict=False)),
            tensors[0],
        ]

    def _as_actions(self, rows: tf.Tensor, template: tf.Tensor) -> tf.Tensor:
        return _unflatten(tf.cast(rows, self.dtype or template.dtype), template, self.event_shape)

    def _sample(self, parameters: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        p, template = self._rows(parameters)
        shape = arrays.join_shapes(arrays.batch_shape(p), [self.family.noise_size])
        uniforms = tf.ensure_shape(
            noise.uniforms(key, shape, p.dtype), [None, self.family.noise_size]
        )
        return self._as_actions(self.family.sample(p, uniforms), template)

    def _sample_and_log_prob(self, p: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        actions = self._sample(p, key)
        return actions, self._log_prob(False, p, actions)

    def _mode(self, parameters: tf.Tensor) -> tf.Tensor:
        p, template = self._rows(parameters)
        with compiling.uncompiled():  # Plain ops, so that a user's own greedy policy suits TFLite.
            return self._as_actions(self.family.mode(p), template)

    def _mean(self, parameters: tf.Tensor) -> tf.Tensor:
        p, template = self._rows(parameters)
        with compiling.uncompiled():
            return self._as_actions(self.family.mean(p), template)

    def _refuse_column(self, parameters: tf.Tensor, actions: tf.Tensor) -> None:
        if self.event_shape == () and not self.family.reparametrizable:
            inputs.refuse_column_of_actions(parameters, actions)

    def _log_prob(self, strict: bool, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        if strict:
            self._refuse_column(parameters, actions)
        p, a, template = self._rows(parameters, actions=actions)
        return _unflatten(self.family.log_prob(p, a), template)

    def _log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        self._refuse_column(new, actions)
        new, old, a, template = self._rows(new, old, actions=actions)
        ratio = self.family.log_ratio(new, old, a)
        zero = tf.reduce_all(new == old, -1)
        if not self.family.reparametrizable:
            # ∞ − ∞: each policy forbids a different element, so both forbid the action.
            given = tf.concat([new, old, tf.cast(a, new.dtype)], -1)
            zero |= tf.math.is_nan(ratio) & ~tf.reduce_any(tf.math.is_nan(given), -1)
            ratio = arrays.show_nan(given[:, : -a.shape[-1]], ratio)
        return _unflatten(carry_gradient(arrays.keep(~zero, ratio), ratio), template)

    def _entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        p, template = self._rows(parameters)
        return _unflatten(self.family.entropy(p), template)

    def _kl(self, other: "Kernels", p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        p, q, template = self._rows(p, q)
        return _unflatten(self.family.kl(p, other.family, q), template)

    def _statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.family.statistics(self._rows(parameters)[0])


def _promote(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return (a, b) if a.dtype is b.dtype else (tf.cast(a, tf.float64), tf.cast(b, tf.float64))


def _unflatten(rows: tf.Tensor, template: tf.Tensor, event: tuple[int, ...] = ()) -> tf.Tensor:
    result = tf.reshape(rows, arrays.join_shapes(arrays.batch_shape(template), event))
    result.set_shape(template.shape[:-1].concatenate(event))
    return result
