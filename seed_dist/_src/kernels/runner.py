"""A family's formulas on tensors of any batch shape, for a given target."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import (
    GIVE_ACTIONS,
    LOG_PROB,
    Family,
    Inputs,
    Wanted,
    reduce_to_fields,
)
from seed_dist._src.families.composite import merging
from seed_dist._src.families.native import plans
from seed_dist._src.families.native.stand_in import Native, with_native_parts
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays, noise


@dataclasses.dataclass(frozen=True, eq=False)
class Runner:
    """Runs a family on prepared parameters.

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
        return isinstance(other, Runner) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    __reduce__ = reduce_to_fields

    @functools.cached_property
    def merged(self) -> Family:
        return merging.merged(self.family)

    @functools.cached_property
    def _by_target(self) -> dict[Target, Family]:
        return {}

    def family_on(self, target: Target) -> Family:
        """The family as it runs there: with alike leaves merged, and any native stand-ins."""
        if target not in self._by_target:
            if target.native and plans.covers(self.family):
                family: Family = Native(self.family, self.event_shape, True, self.dtype)
            else:
                family = with_native_parts(self.merged) if target.native else self.merged
            self._by_target[target] = family.on(target)
        return self._by_target[target]

    def check_parameters(self, parameters: tf.Tensor) -> tf.Tensor:
        return inputs.check_last_axes(parameters, (self.family.param_size,), "Parameters")

    def _takes_as_given(self, family: Family, given: Inputs) -> bool:
        """Whether this is one kernel, and the tensors are known to have one batch shape."""
        if not isinstance(family, Native):
            return False
        new, old, actions, active = (None if x is None else hooks.static_shape(x) for x in given)
        if not new or new[-1] != family.param_size:
            return False
        if given.old is None and given.actions is None and given.active is None:
            return True
        return (
            None not in new
            and (given.old is None or old == new)
            and (given.actions is None or actions == new[:-1] + self.event_shape)
            and (given.active is None or (active is not None and active[:-1] == new[:-1]))
        )

    def _rows(self, given: Inputs, strict: bool = False) -> tuple[Inputs, tf.Tensor]:
        """All broadcast to one batch and flattened to `[rows, width]`, and a batch template."""
        new, old, actions, active = given
        if actions is not None:
            if strict and self.event_shape == () and self.family.any_discrete:
                actions = inputs.refuse_column(new, actions, "Actions")
            actions = inputs.flat_actions(actions, self.event_shape)
        old = None if old is None else self.check_parameters(old)
        flat = Inputs(self.check_parameters(new), old, actions, active)
        tensors = arrays.broadcast_rows(flat.tensors())
        widths = [self.family.param_size] * 2 + [self.family.action_size, self.family.head_count]
        each = iter(tensors)
        rows = [
            None if x is None else tf.reshape(next(each), [-1, width])
            for x, width in zip(flat, widths, strict=True)
        ]
        return Inputs(*rows), tensors[0]

    def _as_actions(self, rows: tf.Tensor, template: tf.Tensor) -> tf.Tensor:
        actions = tf.cast(rows, self.dtype or template.dtype)
        return arrays.unflatten(actions, template, self.event_shape)

    # The bodies, each a `derivatives.Formula`. In a function of ours they run only while tracing,
    # so their checks cost a call nothing.

    def sample_body(
        self, scored: bool, target: Target, parameters: tf.Tensor, noise_or_key: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        """Actions, and their log-probs if `scored`."""
        family, dtype = self.family_on(target), self.dtype or parameters.dtype
        if isinstance(family, Native) and noise_or_key.dtype not in (tf.int32, tf.float32):
            noise_or_key = tf.cast(noise_or_key, tf.int64)
        if self._takes_as_given(family, Inputs(parameters)):
            assert isinstance(family, Native)
            if hooks.is_untracked() and family.sample_dtype is dtype:
                return family.sample_once(parameters, noise_or_key, scored)
            drawn = family.sample(parameters, noise_or_key)
            actions = tf.cast(drawn, dtype)
            if not scored:
                return (actions,)
            same = drawn if family.all_discrete else actions
            return actions, *family.evaluate(LOG_PROB, Inputs(parameters, None, same), family)

        (rows, *_), template = self._rows(Inputs(parameters))
        drawn = family.sample(
            rows, noise.uniforms_for(noise_or_key, rows, family.noise_size, target)
        )
        actions = self._as_actions(drawn, template)
        if not scored:
            return (actions,)
        # Floats are scored as the caller gets them, and integers before they grow to 64 bits.
        same = drawn if self.family.all_discrete else tf.cast(drawn, dtype)
        (log_prob,) = family.evaluate_whole(LOG_PROB, Inputs(rows, None, same), family)
        return actions, arrays.unflatten(log_prob, template)

    def formula_body(
        self, name: str, target: Target, parameters: tf.Tensor, *actions: tf.Tensor
    ) -> Any:
        """A dict of results, or a tuple of one."""
        if name in GIVE_ACTIONS and target.for_cpu_compiler:
            target = target._replace(under_xla=False)  # With no barriers, it converts to TFLite.
        family, given = self.family_on(target), Inputs(parameters, None, *actions)
        if self._takes_as_given(family, given):
            return (tf.cast(getattr(family, name)(parameters), self.dtype or tf.float32),)
        rows, template = self._rows(given)
        results = getattr(family, name)(*rows.tensors())
        if name in GIVE_ACTIONS:
            return (self._as_actions(results, template),)
        return tf.nest.map_structure(
            lambda x: arrays.unflatten(x, template, tuple(x.shape[1:])),
            results if isinstance(results, dict) else (results,),
        )

    def evaluate_body(
        self, wanted: Wanted, strict: bool, other: "Runner", target: Target, *tensors: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        """`other` has the family of the old parameters."""
        given = Inputs.of(wanted, tensors)
        if other == self:
            family = old_family = self.family_on(target)
        else:  # Other std functions may be merged in other groups.
            family, old_family = self.family.on(target), other.family.on(target)
        if self._takes_as_given(family, given):
            return family.evaluate(wanted, given, family)
        rows, template = self._rows(given, strict)
        results = family.evaluate_whole(wanted, rows, old_family)
        return tuple(arrays.unflatten(x, template, family.share_shape) for x in results)
