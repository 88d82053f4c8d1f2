"""The `tfd.Blockwise` distributions that calling a joint gives."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.distributions.flat import (
    PolicyDistribution,
    handle_of,
    kl_policy_policy,
    sample_then_score,
)
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.kernels.recipes import JointDispatcher
from seed_dist._src.numerics import arrays

tfd = tfp.distributions


def tfp_object(dispatcher: Dispatcher, parameters: Any) -> PolicyDistribution:
    cls = JointPolicyDistribution if isinstance(dispatcher, JointDispatcher) else PolicyDistribution
    return cls(handle_of(dispatcher), parameters)


class JointPolicyDistribution(PolicyDistribution, tfd.Blockwise):  # type: ignore[name-defined]
    """A joint of built-in parts. It runs as one kernel, and builds its parts only if asked."""

    _dispatcher: JointDispatcher

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return PolicyDistribution._parameter_properties(dtype)

    @property
    def distributions(self) -> list[PolicyDistribution]:
        parts = self._dispatcher.parts
        pieces = tf.split(self._flat, [part.family.param_size for part in parts], -1)
        return [tfp_object(*pair) for pair in zip(parts, pieces, strict=True)]

    @property
    def _distribution(self) -> Any:
        """What Blockwise's own KL reads, when the other side is not of this class."""
        return tfd.Blockwise(self.distributions, self.dtype)._distribution

    def _parameter_control_dependencies(self, is_init: bool) -> list[Any]:
        return []


tfd.RegisterKL(JointPolicyDistribution, JointPolicyDistribution)(kl_policy_policy)


class MixedJoint(tfd.Blockwise):  # type: ignore[name-defined]
    """A joint with a user's distribution among its parts.

    Unlike Blockwise it has a mode, leaves log-probs in their own dtype, and lets built-in parts
    see an action before it is cast to an integer.
    """

    def __init__(
        self,
        distributions: Sequence[Any],
        dtype_override: tf.DType | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MixedJoint",
    ) -> None:
        arguments = dict(locals())
        super().__init__(distributions, dtype_override, validate_args, allow_nan_stats, name)
        self._parameters = self._no_dependency(arguments)

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return tfd.Blockwise._parameter_properties(dtype)

    def _split_actions(self, x: tf.Tensor) -> list[tf.Tensor]:
        sizes = [part.event_shape.num_elements() for part in self.distributions]
        x = inputs.check_last_axes(x, (sum(sizes),), "Actions")
        pieces = []
        for part, piece in zip(self.distributions, tf.split(x, sizes, -1), strict=True):
            piece = tf.reshape(piece, arrays.join_shapes(arrays.batch_shape(x), part.event_shape))
            ours = isinstance(part, PolicyDistribution | MixedJoint)
            pieces.append(piece if ours else tf.cast(piece, part.dtype))
        return pieces

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        pairs = zip(self.distributions, self._split_actions(x), strict=True)
        return _add([part.log_prob(piece) for part, piece in pairs])

    def _prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.exp(self._log_prob(x))

    _sample_and_log_prob = sample_then_score

    def _entropy(self) -> tf.Tensor:
        return _add([part.entropy() for part in self.distributions])

    def _mode(self) -> tf.Tensor:
        return self._flatten_and_concat_event([part.mode() for part in self.distributions])

    def _mean(self) -> tf.Tensor:
        if not all(part.dtype.is_floating for part in self.distributions):
            raise NotImplementedError("The mean of a discrete head is no action. Use mode().")
        return super()._mean()


def _add(terms: list[tf.Tensor]) -> tf.Tensor:
    return sum(arrays.promote(terms))


@tfd.RegisterKL(MixedJoint, MixedJoint)
def _kl_mixed_mixed(a: MixedJoint, b: MixedJoint, name: str | None = None) -> tf.Tensor:
    pairs = zip(a.distributions, b.distributions, strict=True)
    return _add([tfd.kl_divergence(p, q) for p, q in pairs])
