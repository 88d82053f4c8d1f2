"""Families whose formulas the native kernels stand in for."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import hooks, library, native
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.families.base import QUANTITIES, Family, Inputs, Wanted
from seed_dist._src.families.composite import merging
from seed_dist._src.families.composite.mixture import Mixture
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.native import plans
from seed_dist._src.numerics import arrays, noise

_LOG_PROB_BIT = 1
_WHOLE_BIT, _SWITCHED_BIT, _APART_BIT = (n << len(QUANTITIES) for n in (1, 2, 4))
_FIRST_OTHER = 1 + len(plans.Plan._fields)  # Inputs are the parameters, the plan, then the others.


def with_native_parts(family: Family) -> Family:
    """`family` with a `Native` for each part that can have one; itself if there is none."""
    if plans.covers(family):
        return Native(family, (family.action_size,))
    if isinstance(family, Mixture):
        component = with_native_parts(family.component)
        return family if component is family.component else Mixture(component, family.count)
    if not isinstance(family, Product):
        return family
    parts = tuple(map(with_native_parts, family.parts))
    return family if parts == family.parts else dataclasses.replace(family, parts=parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Native(Family):
    """Runs `formulas` as one kernel. Its tensors may have any batch shape, if they all share it.

    Attributes:
        formulas: A family that `plans.covers`.
        event_shape: The shape in which it takes and gives one action.
        whole: Whether it is the whole space. It then applies the rules of `evaluate_whole`.
        dtype: The dtype to give actions in, if the kernels can. Else, as `formulas` gives them.
    """

    formulas: Family
    event_shape: tuple[int, ...]
    whole: bool = False
    dtype: tf.DType | None = None

    @functools.cached_property
    def param_size(self) -> int:
        return self.formulas.param_size

    @property
    def action_size(self) -> int:
        return self.formulas.action_size

    @property
    def noise_size(self) -> int:
        return self.formulas.noise_size

    @property
    def suits_plain_ops(self) -> bool:
        return True

    @property
    def head_count(self) -> int:
        return self.formulas.head_count

    @property
    def share_shape(self) -> tuple[int, ...]:
        return self.formulas.share_shape

    @functools.cached_property
    def reparametrizable(self) -> bool:
        return self.formulas.reparametrizable

    @functools.cached_property
    def all_discrete(self) -> bool:
        return self.formulas.all_discrete

    @functools.cached_property
    def any_discrete(self) -> bool:
        return self.formulas.any_discrete

    @functools.cached_property
    def sample_dtype(self) -> tf.DType:
        if not self.all_discrete:
            return tf.float32
        return self.dtype if self.dtype in library.ACTION_DTYPES else tf.int64

    @functools.cached_property
    def _merged(self) -> Family:
        return merging.merged(self.formulas)

    @functools.cached_property
    def _plan(self) -> plans.Plan:
        return plans.plan_for(self.formulas)

    @functools.cached_property
    def _eager_plan(self) -> list[tf.Tensor]:
        return list(map(hooks.tensor, self._plan))

    def _inputs(self, parameters: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        plan = self._eager_plan if tf.executing_eagerly() else map(tf.constant, self._plan)
        return [parameters, *plan, *others]

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Family) -> Sequence[tf.Tensor]:
        actions = given.actions
        if actions is not None and actions.dtype not in library.ACTION_DTYPES:
            actions = tf.cast(actions, tf.float32 if actions.dtype.is_floating else tf.int64)
        inputs = self._inputs(*given._replace(actions=actions).tensors())
        gradients = {0: Task.PARAMETERS_GRADIENT}
        if given.old is not None:
            gradients[_FIRST_OTHER] = Task.OLD_GRADIENT
        if actions is not None and actions.dtype.is_floating and not self.all_discrete:
            gradients[_FIRST_OTHER + (given.old is not None)] = Task.ACTIONS_GRADIENT

        def formula(*rows: tf.Tensor) -> Sequence[tf.Tensor]:
            evaluate = self._merged.evaluate_whole if self.whole else self._merged.evaluate
            return evaluate(wanted, Inputs.of(wanted, rows), self._merged)

        kernel = _evaluation(wanted, self.whole, given.active is not None, self.share_shape)
        return native.call(kernel, inputs, _on_rows(formula, kernel), gradients)

    def evaluate_whole(
        self, wanted: Wanted, given: Inputs, old_family: Family
    ) -> Sequence[tf.Tensor]:
        evaluate = self.evaluate if self.whole else super().evaluate_whole
        return evaluate(wanted, given, old_family)

    def divergences(self, several: tf.Tensor) -> tf.Tensor:
        count = several.shape[-1] // self.param_size
        kernel = Kernel(Task.PAIRS, 0, (tf.float32,), ((count, count),))
        formula = _on_rows(lambda rows: [self._merged.divergences(rows)], kernel)
        return native.call(kernel, self._inputs(several), formula, {0: Task.PAIRS_GRADIENT})[0]

    def sample(self, parameters: tf.Tensor, noise_or_key: tf.Tensor) -> tf.Tensor:
        """Takes `[..., noise_size]` uniforms, or two int32 or int64 from which to draw them."""

        def formula(rows: tf.Tensor, given: tf.Tensor) -> Sequence[tf.Tensor]:
            if given.dtype.is_integer:
                given = noise.uniform_rows(given, rows, self.noise_size)
            return [self._merged.sample(rows, given)]

        kernel = Kernel(Task.SAMPLE, 0, (self.sample_dtype,), (self.event_shape,))
        batched = 2 if noise_or_key.dtype.is_floating else 1
        gradients = {} if self.all_discrete else {0: Task.SAMPLE_GRADIENT}
        inputs = self._inputs(parameters, noise_or_key)
        return native.call(kernel, inputs, _on_rows(formula, kernel, batched), gradients)[0]

    def sample_once(self, parameters: tf.Tensor, key: tf.Tensor, scored: bool) -> list[tf.Tensor]:
        """Actions, and their log-probs if `scored`, from one eager kernel with no gradient."""
        dtypes, events = (self.sample_dtype, tf.float32), (self.event_shape, ())
        wanted = _LOG_PROB_BIT if scored else 0
        kernel = Kernel(Task.SAMPLE, wanted, dtypes[: 1 + scored], events[: 1 + scored])
        return library.run(kernel, self._inputs(parameters, key))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        """A kernel in eager code that takes no gradient, and else plain ops."""
        kernel = Kernel(Task.MODE, 0, (self.sample_dtype,), (self.event_shape,))
        inputs = self._inputs(parameters)
        if hooks.is_untracked():
            return library.run(kernel, inputs)[0]
        return _on_rows(lambda rows: [self._merged.mode(rows)], kernel)(*inputs)[0]


@functools.cache
def _evaluation(wanted: Wanted, whole: bool, switched: bool, shape: tuple[int, ...]) -> Kernel:
    bits, count = sum(1 << QUANTITIES.index(name) for name in wanted), len(wanted)
    bits |= whole * _WHOLE_BIT | switched * _SWITCHED_BIT | bool(shape) * _APART_BIT
    return Kernel(Task.EVALUATE, bits, (tf.float32,) * count, (shape,) * count)


def _on_rows(
    formula: Callable[..., Sequence[tf.Tensor]], kernel: Kernel, batched: int | None = None
) -> native.Formula:
    """From a formula of `[rows, width]` tensors to one with the kernel's inputs and outputs.

    Only the first `batched` tensors have the batch shape, if that is given.
    """

    def of_inputs(parameters: tf.Tensor, _: Any, __: Any, *others: tf.Tensor) -> list[tf.Tensor]:
        tensors, rank = [parameters, *others], parameters.shape.rank - 1
        rows = [tf.reshape(x, [-1, math.prod(x.shape[rank:])]) for x in tensors[:batched]]
        results = formula(*rows, *tensors[len(rows) :])
        return [
            arrays.unflatten(tf.cast(x, dtype), parameters, event)
            for x, dtype, event in zip(results, kernel.dtypes, kernel.events, strict=True)
        ]

    return of_inputs
