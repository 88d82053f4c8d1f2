"""A family's formulas on tensors of any batch shape, under XLA where that pays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import choice, compiling
from seed_dist._src.families.base import (
    GIVE_ACTIONS,
    LOG_PROB,
    Family,
    Inputs,
    Wanted,
    reduce_to_fields,
)
from seed_dist._src.families.composite import merging
from seed_dist._src.kernels import inputs, padding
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

    def check_parameters(self, parameters: tf.Tensor) -> tf.Tensor:
        return inputs.check_last_axes(parameters, (self.family.param_size,), "Parameters")

    # How the bodies are run.

    def run_sample(
        self, parameters: tf.Tensor, key: tf.Tensor, scored: bool
    ) -> Sequence[tf.Tensor]:
        if self.family.all_discrete and not compiling.repays_compiling(parameters):
            return self._sample(scored, parameters, key)
        statics = self, scored
        if not compiling.shapes_keep_changing(statics, [parameters]):
            return compiling.run(Runner._sample, statics, parameters, key)
        (rows, *_), template = self._rows(Inputs(parameters))
        results = compiling.run(Runner._sample, statics, padding.pad(rows), key)
        return [padding.unpad(x, template) for x in results]

    def run_formula(self, formula: str, *tensors: tf.Tensor) -> Any:
        statics = self, formula
        if compiling.shapes_keep_changing(statics, tensors):
            return self._formula(formula, *tensors)
        return compiling.run(Runner._formula, statics, *tensors)

    def run_evaluate(
        self, wanted: Wanted, strict: bool, other: "Runner", tensors: list[tf.Tensor]
    ) -> Sequence[tf.Tensor]:
        if self.family.suits_plain_ops and compiling.in_plain_cpu_graph():
            return self._evaluate(wanted, strict, other, *tensors)
        positions = [i for i, x in enumerate(tensors) if x.dtype.is_floating]
        statics = self, wanted, strict, other
        if not compiling.shapes_keep_changing(statics, tensors):
            return compiling.run_recomputing(Runner._evaluate, statics, tensors, positions)
        rows, template = self._rows(Inputs.of(wanted, tensors), strict)
        if rows.actions is not None:
            rows = rows._replace(actions=tf.reshape(rows.actions, [-1, *self.event_shape]))
        padded = list(map(padding.pad, rows.tensors()))
        results = compiling.run_recomputing(Runner._evaluate, statics, padded, positions)
        return [padding.unpad(x, template) for x in results]

    # The bodies. Under XLA they run only while tracing, so their checks cost a call nothing.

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

    def _sample(self, scored: bool, parameters: tf.Tensor, key: tf.Tensor) -> Sequence[tf.Tensor]:
        """Actions, and their log-probs if `scored`."""
        (p, *_), template = self._rows(Inputs(parameters))
        uniforms = noise.uniform_rows(key, p, self.family.noise_size)
        drawn = self.merged.sample(p, uniforms)
        actions = self._as_actions(drawn, template)
        if not scored:
            return (actions,)
        # Floats are scored as the caller gets them, and integers before they grow to 64 bits.
        narrow = arrays.unflatten(drawn, template, self.event_shape)
        same = narrow if self.family.all_discrete else actions
        scores = self._evaluate(LOG_PROB, False, self, parameters, same)
        return actions, *scores

    def _formula(self, formula: str, parameters: tf.Tensor, *actions: tf.Tensor) -> Any:
        rows, template = self._rows(Inputs(parameters, None, *actions))
        of_rows = functools.partial(getattr(self.merged, formula), *rows.tensors())
        if formula in GIVE_ACTIONS:
            with choice.uncompiled():  # Plain ops, so that a user's greedy policy suits TFLite.
                return self._as_actions(of_rows(), template)
        return tf.nest.map_structure(
            lambda x: arrays.unflatten(x, template, tuple(x.shape[1:])), of_rows()
        )

    def _evaluate(
        self, wanted: Wanted, strict: bool, other: "Runner", *tensors: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        rows, template = self._rows(Inputs.of(wanted, tensors), strict)
        # Other std functions may be merged in other groups.
        family, old_family = [self.merged] * 2 if other == self else [self.family, other.family]
        results = family.evaluate_whole(wanted, rows, old_family)
        return tuple(arrays.unflatten(x, template, family.share_shape) for x in results)
