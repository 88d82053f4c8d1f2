"""Families whose formulas the native kernels stand in for."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends import dispatch, hooks, library, native
from seed_dist._src.backends.derivatives import Formula, Tensors
from seed_dist._src.backends.dispatch import StockOps, Work
from seed_dist._src.backends.library import Kernel, Task
from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import QUANTITIES, Cut, Family, Inputs, Wanted
from seed_dist._src.families.composite import merging
from seed_dist._src.families.composite.by_head import ByElement
from seed_dist._src.families.composite.mixture import Mixture
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.native import plans
from seed_dist._src.numerics import arrays, noise

_LOG_PROB_BIT = 1
_WHOLE, _SWITCHED, _PER_HEAD, _PER_ELEMENT = (n << len(QUANTITIES) for n in (1, 2, 4, 8))
_FIRST_OTHER = 1 + len(plans.Plan._fields)  # Inputs are the parameters, the plan, then the others.


def work_of(family: Family) -> Work:
    """What sampling or scoring this family consists of."""
    if plans.covers(family):
        return dispatch.ONE_KERNEL
    covered = list(map(plans.covers, _simple_parts(family)))
    return Work(any(covered), StockOps.LIGHT if all(covered) else StockOps.HEAVY)


def _simple_parts(family: Family) -> Iterator[Family]:
    if isinstance(family, Product):
        for part in family.parts:
            yield from _simple_parts(part)
    elif isinstance(family, Mixture):
        yield from _simple_parts(family.component)
    else:
        yield family


def with_native_parts(family: Family) -> Family:
    """`family` with a `Native` for each part that can have one; itself if there is none."""
    if plans.covers(family):
        return Native(family, (family.action_size,), whole=isinstance(family, ByElement))
    if isinstance(family, Mixture):
        component = with_native_parts(family.component)
        return family if component is family.component else Mixture(component, family.count)
    if not isinstance(family, Product) or isinstance(family, ByElement):
        return family
    parts = tuple(map(with_native_parts, family.parts))
    return family if parts == family.parts else dataclasses.replace(family, parts=parts)


def _of_formulas(name: str) -> Any:
    """A property of `Native` that is the same as that of its `formulas`."""
    return functools.cached_property(operator.attrgetter(f"formulas.{name}"))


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

    def __eq__(self, other: object) -> bool:
        """Equal ones share the traces of their formulas."""
        return isinstance(other, Native) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    param_size = _of_formulas("param_size")
    action_size = _of_formulas("action_size")
    noise_size = _of_formulas("noise_size")
    head_count = _of_formulas("head_count")
    share_shape = _of_formulas("share_shape")
    most_entropy = _of_formulas("most_entropy")
    reparametrizable = _of_formulas("reparametrizable")
    all_discrete = _of_formulas("all_discrete")
    any_discrete = _of_formulas("any_discrete")

    @functools.cached_property
    def sample_dtype(self) -> tf.DType:
        if not self.all_discrete:
            return tf.float32
        return self.dtype if self.dtype in library.ACTION_DTYPES else tf.int64

    @functools.cached_property
    def merged(self) -> Family:
        return merging.merged(self.formulas)

    @functools.cached_property
    def _options(self) -> int:
        """The bits that say how its scores are added up."""
        shares = _PER_HEAD if self.share_shape else 0
        if isinstance(self.formulas, Product):
            families = self.formulas, *self.formulas.parts
            shares = _PER_ELEMENT if any(isinstance(x, ByElement) for x in families) else shares
        return shares | _WHOLE * self.whole

    @functools.cached_property
    def _plan(self) -> plans.Plan:
        return plans.plan_for(self.formulas)

    @functools.cached_property
    def _eager_plan(self) -> list[tf.Tensor]:
        return list(map(hooks.tensor, self._plan))

    def _inputs(self, parameters: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        plan = self._eager_plan if tf.executing_eagerly() else map(tf.constant, self._plan)
        return [parameters, *plan, *others]

    def _call(
        self,
        kernel: Kernel,
        on_rows: Callable[..., Tensors],
        settings: tuple[Wanted | Cut, ...],
        tensors: Tensors,
        gradients: dict[int, Task | None],
    ) -> Tensors:
        """Runs the kernel, whose formula is `on_rows(family, *settings, *tensors as rows)`."""
        formula = Formula(_as_stock_ops, (self, kernel, on_rows, settings))
        return native.call(kernel, formula, self.target, self._inputs(*tensors), gradients)

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Family) -> Sequence[tf.Tensor]:
        if self.target.exportable and len(wanted) > 1:
            # The graph then drops what is unused, and cpp/fusion.h merges the rest again.
            return [self.evaluate((x,), given.needed_for((x,)), old_family)[0] for x in wanted]
        actions = given.actions
        if actions is not None and actions.dtype not in library.ACTION_DTYPES:
            actions = tf.cast(actions, tf.float32 if actions.dtype.is_floating else tf.int64)
        gradients: dict[int, Task | None] = {0: Task.PARAMETERS_GRADIENT}
        if given.old is not None:
            gradients[_FIRST_OTHER] = Task.OLD_GRADIENT
        if actions is not None and actions.dtype.is_floating and not self.all_discrete:
            gradients[_FIRST_OTHER + (given.old is not None)] = Task.ACTIONS_GRADIENT
        options = self._options | _SWITCHED * (given.active is not None)
        kernel = _evaluation(wanted, options, self.share_shape)
        on_rows = _evaluate_whole if self.whole else _evaluate
        tensors = given._replace(actions=actions).tensors()
        return self._call(kernel, on_rows, (wanted,), tensors, gradients)

    def evaluate_whole(
        self, wanted: Wanted, given: Inputs, old_family: Family
    ) -> Sequence[tf.Tensor]:
        evaluate = self.evaluate if self.whole else super().evaluate_whole
        return evaluate(wanted, given, old_family)

    def divergences(self, several: tf.Tensor) -> tf.Tensor:
        count = several.shape[-1] // self.param_size
        kernel = Kernel(Task.PAIRS, 0, (tf.float32,), ((count, count),))
        return self._call(kernel, _divergences, (), [several], {0: Task.PAIRS_GRADIENT})[0]

    def sample(self, parameters: tf.Tensor, noise_or_key: tf.Tensor) -> tf.Tensor:
        """Takes `[..., noise_size]` uniforms, or two int32 or int64 from which to draw them."""
        kernel = Kernel(Task.SAMPLE, 0, (self.sample_dtype,), (self.event_shape,))
        gradients: dict[int, Task | None] = {} if self.all_discrete else {0: Task.SAMPLE_GRADIENT}
        return self._call(kernel, _sample, (), [parameters, noise_or_key], gradients)[0]

    def sample_once(self, parameters: tf.Tensor, key: tf.Tensor, scored: bool) -> list[tf.Tensor]:
        """Actions, and their log-probs if `scored`, from one eager kernel with no gradient."""
        dtypes, events = (self.sample_dtype, tf.float32), (self.event_shape, ())
        wanted = _LOG_PROB_BIT if scored else 0
        kernel = Kernel(Task.SAMPLE, wanted, dtypes[: 1 + scored], events[: 1 + scored])
        return library.run(kernel, self._inputs(parameters, key))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        kernel = Kernel(Task.MODE, 0, (self.sample_dtype,), (self.event_shape,))
        return self._call(kernel, _mode, (), [parameters], {} if self.all_discrete else {0: None})[
            0
        ]

    def keep_best(self, parameters: tf.Tensor, setting: tf.Tensor, cut: Cut) -> tf.Tensor:
        kernel = Kernel(Task.KEEP_BEST, int(cut.by_mass), (tf.float32,), ((self.param_size,),))
        tensors = [parameters, setting]
        return self._call(kernel, _keep_best, (cut,), tensors, {0: Task.KEEP_BEST_GRADIENT})[0]


@functools.cache
def _evaluation(wanted: Wanted, options: int, shape: tuple[int, ...]) -> Kernel:
    bits, count = sum(1 << QUANTITIES.index(name) for name in wanted), len(wanted)
    return Kernel(Task.EVALUATE, bits | options, (tf.float32,) * count, (shape,) * count)


def _as_stock_ops(
    stand_in: Native,
    kernel: Kernel,
    on_rows: Callable[..., Tensors],
    settings: tuple[Wanted | Cut, ...],
    target: Target,
    *inputs: tf.Tensor,
) -> Tensors:
    """The kernel's outputs from its inputs, by a formula of `[rows, width]` tensors."""
    parameters, rank = inputs[0], inputs[0].shape.rank - 1

    def as_rows(x: tf.Tensor) -> tf.Tensor:
        is_key = on_rows is _sample and x.dtype.is_integer
        if is_key or (rank, x.shape.rank) == (1, 2):
            return x
        return tf.reshape(x, [-1, math.prod(x.shape[rank:])])

    rows = map(as_rows, [parameters, *inputs[_FIRST_OTHER:]])
    results = on_rows(stand_in.merged.on(target), *settings, *rows)
    return [
        arrays.unflatten(tf.cast(x, dtype), parameters, event)
        for x, dtype, event in zip(results, kernel.dtypes, kernel.events, strict=True)
    ]


# The formula of each task.


def _evaluate(family: Family, wanted: Wanted, *rows: tf.Tensor) -> Tensors:
    return family.evaluate(wanted, Inputs.of(wanted, rows), family)


def _evaluate_whole(family: Family, wanted: Wanted, *rows: tf.Tensor) -> Tensors:
    return family.evaluate_whole(wanted, Inputs.of(wanted, rows), family)


def _divergences(family: Family, several: tf.Tensor) -> Tensors:
    return [family.divergences(several)]


def _sample(family: Family, parameters: tf.Tensor, noise_or_key: tf.Tensor) -> Tensors:
    uniforms = noise.uniforms_for(noise_or_key, parameters, family.noise_size, family.target)
    return [family.sample(parameters, uniforms)]


def _mode(family: Family, parameters: tf.Tensor) -> Tensors:
    return [family.mode(parameters)]


def _keep_best(family: Family, cut: Cut, parameters: tf.Tensor, setting: tf.Tensor) -> Tensors:
    return [family.keep_best(parameters, setting, cut)]
