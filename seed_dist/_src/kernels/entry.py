"""From what a caller passes to tensors, and to the runner that is to take them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import building, choice, hooks
from seed_dist._src.families.base import Wanted, needs_actions, needs_old
from seed_dist._src.families.native import plans
from seed_dist._src.families.native.stand_in import Native, with_native_parts
from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.kernels.native_runner import NativeRunner
from seed_dist._src.kernels.runner import Runner
from seed_dist._src.numerics import arrays
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.options import std_fns


class Kernels(Runner):
    """What the methods of a distribution and its TFP objects both call.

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
    def _native(self) -> Runner:
        """The twin that uses the native library wherever it can; this one if that is nowhere."""
        if plans.covers(self.family):
            whole = Native(self.family, self.event_shape, True, self.dtype)
            return NativeRunner(whole, self.event_shape, self.dtype)
        family = with_native_parts(self.merged) if building.WORKS_IN_XLA else self.merged
        return self if family is self.merged else Runner(family, self.event_shape, self.dtype)

    def _chosen(self, parameters: tf.Tensor) -> Runner:
        """The twin that a call made here, on these prepared parameters, is to use."""
        possible = parameters.dtype is tf.float32 and self._native is not self
        return self._native if possible and choice.use_native() else self

    def sample(self, parameters: Any, seed: Any, scored: bool = False) -> Sequence[tf.Tensor]:
        """Actions `[..., *event_shape]`, and then their log-probs `[...]` if `scored`."""
        parameters = self.prepare(parameters)
        return self._chosen(parameters).run_sample(parameters, seeds.stateless_key(seed), scored)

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
        parameters = self.prepare(parameters)
        if actions is not None:
            return self.run_formula(
                formula, parameters, inputs.as_actions(actions, parameters.dtype)
            )
        # In a graph it is stock ops under any choice, so that a greedy policy suits TFLite.
        native = formula in NativeRunner.FORMULAS and tf.executing_eagerly()
        return (self._chosen(parameters) if native else self).run_formula(formula, parameters)

    @hooks.no_autograph
    def evaluate(
        self,
        wanted: Wanted,
        new: Any,
        old: Any = None,
        actions: Any = None,
        active: tf.Tensor | None = None,
        *,
        old_kernels: "Kernels | None" = None,
        strict: bool = True,
    ) -> Sequence[tf.Tensor]:
        """Each wanted quantity, with the batch shape that all the inputs broadcast to.

        Args:
            wanted: Names from `QUANTITIES`, in that order.
            new: `[..., param_size]`.
            old: `[..., param_size]`, for the log-ratio and KL(old ‖ new).
            actions: `[..., *event_shape]`, for the log-prob and the log-ratio.
            active: Booleans `[..., heads]`, for a `ByHead` family.
            old_kernels: Those that `old` belongs to, if it is another distribution's.
            strict: Whether to refuse a column of discrete actions, which TFP objects broadcast.
        """
        other = self if old_kernels is None or old_kernels == self else old_kernels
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
        if other is not self:
            return self.run_evaluate(wanted, strict, other, tensors)
        chosen = self._chosen(tensors[0])
        return chosen.run_evaluate(wanted, strict, chosen, tensors)
