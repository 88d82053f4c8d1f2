"""A family that the native library covers whole, on tensors of any batch shape."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.families.base import LOG_PROB, Inputs, Wanted
from seed_dist._src.families.native.stand_in import Native
from seed_dist._src.kernels.runner import Runner


class NativeRunner(Runner):
    """Nothing here is compiled.

    Tensors of one known batch shape go to the kernel as they are. Others go through the bodies,
    which broadcast and flatten them.
    """

    FORMULAS = ("mode",)  # Those of `Kernels.apply` that have a kernel.
    family: Native

    def _is_ready(self, given: Inputs) -> bool:
        new, old, actions, active = (None if x is None else hooks.static_shape(x) for x in given)
        if not new or new[-1] != self.family.param_size:
            return False
        if given.old is None and given.actions is None and given.active is None:
            return True
        return (
            None not in new
            and (given.old is None or old == new)
            and (given.actions is None or actions == new[:-1] + self.event_shape)
            and (given.active is None or (active is not None and active[:-1] == new[:-1]))
        )

    def _on_parameters(
        self, parameters: tf.Tensor, draw: Callable[[tf.Tensor], tf.Tensor]
    ) -> tf.Tensor:
        """The actions that `draw` gives for these parameters, in the space's dtype."""
        if self._is_ready(Inputs(parameters)):
            return tf.cast(draw(parameters), self.dtype or tf.float32)
        (rows, *_), template = self._rows(Inputs(parameters))
        return self._as_actions(draw(rows), template)

    def run_sample(
        self, parameters: tf.Tensor, key: tf.Tensor, scored: bool
    ) -> Sequence[tf.Tensor]:
        if key.dtype is not tf.int32:
            key = tf.cast(key, tf.int64)
        if (
            hooks.is_untracked()
            and self.family.sample_dtype is (self.dtype or tf.float32)
            and self._is_ready(Inputs(parameters))
        ):
            return self.family.sample_once(parameters, key, scored)
        actions = self._on_parameters(parameters, lambda p: self.family.sample(p, key))
        scores = self.run_evaluate(LOG_PROB, False, self, [parameters, actions]) if scored else ()
        return actions, *scores

    def run_formula(self, formula: str, *tensors: tf.Tensor) -> tf.Tensor:
        (parameters,) = tensors
        return self._on_parameters(parameters, getattr(self.family, formula))

    def run_evaluate(
        self, wanted: Wanted, strict: bool, other: Runner, tensors: list[tf.Tensor]
    ) -> Sequence[tf.Tensor]:
        given = Inputs.of(wanted, tensors)
        if self._is_ready(given):
            return self.family.evaluate(wanted, given, self.family)
        return self._evaluate(wanted, strict, self, *tensors)
