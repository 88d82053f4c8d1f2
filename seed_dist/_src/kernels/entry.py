"""From what a caller passes to tensors, and to the target that is to run them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import compiling, dispatch, hooks
from seed_dist._src.backends.derivatives import Formula
from seed_dist._src.backends.dispatch import StockOps, Work
from seed_dist._src.families.base import Wanted, needs_actions, needs_old
from seed_dist._src.families.native.stand_in import work_of
from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.kernels.runner import Runner
from seed_dist._src.numerics import arrays
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.options import std_fns


class Dispatcher(Runner):
    """Converts a call's arguments, and runs the family's formula on the target that suits it.

    A distribution's methods and its TFP objects both call it.

    Every method is one of `sample`, `evaluate` and `apply`, so a new one adds nothing here.
    """

    @functools.cached_property
    def user_std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        found = self.family.std_columns()
        return [(c, fn) for c, fn in found if not isinstance(fn, std_fns.BuiltInStd)]

    @functools.cached_property
    def unfit_for_float32(self) -> str | None:
        """Why one of the space's Boxes cannot be computed in float32, if that is so."""
        return next(filter(None, (b.unfit_for_float32() for b in self.family.all_bounds())), None)

    def prepare(self, parameters: Any) -> tf.Tensor:
        """Parameters as the family reads them. A user's std function runs here, outside XLA."""
        parameters = as_float(parameters)
        if self.unfit_for_float32 and tf.float32 in (parameters.dtype, self.dtype):
            raise ValueError(self.unfit_for_float32)
        if not self.user_std_columns:
            return parameters
        parameters = self.check_parameters(parameters)
        pieces, columns = [], []
        for at, std_fn in self.user_std_columns:
            raw = arrays.take(parameters, at)
            std = tf.cast(tf.convert_to_tensor(std_fn(raw), dtype_hint=raw.dtype), raw.dtype)
            pieces.append(std + tf.zeros_like(raw))  # A fixed std may come as a scalar.
            columns.append(at)
        rest = np.setdiff1d(np.arange(self.family.param_size), np.concatenate(columns))
        return arrays.interleave([arrays.take(parameters, rest), *pieces], [rest, *columns])

    @functools.cached_property
    def work(self) -> Work:
        """What sampling and scoring consist of."""
        return work_of(self.family)

    def sample(self, parameters: Any, seed: Any, scored: bool = False) -> Sequence[tf.Tensor]:
        """Actions `[..., *event_shape]`, and then their log-probs `[...]` if `scored`."""
        parameters, formula = self.prepare(parameters), Formula(Runner.sample_body, (self, scored))
        target = dispatch.target_for(self.work, [parameters], formula)
        noise = seeds.key_or_uniforms(seed, parameters, self.family, target)
        return compiling.run(formula, target, [parameters, noise])

    def apply(self, formula: str, parameters: Any, actions: Any = None) -> Any:
        """Any method of `Family` that takes only parameters, or those and actions.

        Args:
            formula: Its name. It gives tensors `[rows, ...]`, alone or in a structure.
            parameters: `[..., param_size]`.
            actions: `[..., *event_shape]`, if it takes them.

        Returns:
            Its results, with the batch shape in place of the rows. Those of `GIVE_ACTIONS` get
            the shape and dtype of the space.
        """
        tensors = [self.prepare(parameters)]
        if actions is not None:
            tensors.append(inputs.as_actions(actions, tensors[0].dtype))
        # Exportable, so that a greedy policy suits TFLite under any choice of kernels.
        if formula == "mode" and self.work is dispatch.ONE_KERNEL:
            work = Work(True, StockOps.NONE, always_exportable=True)
        else:
            work = Work(False, max(self.work.stock_ops, StockOps.LIGHT), always_exportable=True)
        results = compiling.call(work, Formula(Runner.formula_body, (self, formula)), tensors)
        return results if isinstance(results, dict) else results[0]

    @hooks.no_autograph
    def evaluate(
        self,
        wanted: Wanted,
        new: Any,
        old: Any = None,
        actions: Any = None,
        active: tf.Tensor | None = None,
        *,
        old_dispatcher: "Dispatcher | None" = None,
        strict: bool = True,
    ) -> Sequence[tf.Tensor]:
        """Each wanted quantity, with the batch shape that all the inputs broadcast to.

        Args:
            wanted: Names from `QUANTITIES`, in that order.
            new: `[..., param_size]`.
            old: `[..., param_size]`, for the log-ratio and KL(old ‖ new).
            actions: `[..., *event_shape]`, for the log-prob and the log-ratio.
            active: Booleans `[..., heads]`, for a `ByHead` family.
            old_dispatcher: The one that `old` belongs to, if it is another distribution's.
            strict: Whether to refuse a column of discrete actions, which TFP objects broadcast.
        """
        other = self if old_dispatcher is None or old_dispatcher == self else old_dispatcher
        if other is not self and self.family.support_key != other.family.support_key:
            raise ValueError(
                "KL needs the same families, sizes and bounds on both sides, but got "
                f"{other.family.label} {list(other.event_shape)} and "
                f"{self.family.label} {list(self.event_shape)}."
            )
        tensors = [self.prepare(new)]
        if needs_old(wanted):
            tensors = arrays.promote([tensors[0], other.prepare(old)])
        if needs_actions(wanted):
            tensors.append(inputs.as_actions(actions, tensors[0].dtype))
        if active is not None:
            tensors.append(active)
        work = self.work if other is self else dispatch.HEAVY_OPS
        formula = Formula(Runner.evaluate_body, (self, wanted, strict, other))
        return compiling.call(work, formula, tensors)
