"""The TFP distribution that calling a built-in `ParametricDistribution` gives."""

import dataclasses
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.families.base import ENTROPY, KL, LOG_PROB
from seed_dist._src.families.discrete.categorical import Bernoulli, Categorical
from seed_dist._src.kernels import inputs, recipes
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import all_equal, as_float, unflatten
from seed_dist._src.numerics.special import log_or_minus_inf

tfd = tfp.distributions


@dataclasses.dataclass(frozen=True)
class DispatcherHandle:
    """A dispatcher that holds a user's function. TFP passes a callable through `tf.function`."""

    dispatcher: Dispatcher

    def __call__(self) -> Dispatcher:
        return self.dispatcher


def handle_of(dispatcher: Dispatcher) -> str | DispatcherHandle:
    """The dispatcher as a parameter of a TFP object. Only as text can it be saved."""
    assert isinstance(dispatcher, recipes.Recipe)
    return dispatcher.text or DispatcherHandle(dispatcher)


class PolicyDistribution(tfd.AutoCompositeTensorDistribution):  # type: ignore[name-defined]
    """A distribution over whole actions, given flat parameters `[..., param_size]`."""

    def __init__(
        self,
        handle: str | DispatcherHandle,
        flat_parameters: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "PolicyDistribution",
    ) -> None:
        arguments = dict(locals())
        self._dispatcher = recipes.from_text(handle) if isinstance(handle, str) else handle()
        flat = flat_parameters
        # A variable is kept as it is, so that its gradients and later values arrive.
        self._flat = flat if isinstance(flat, tf.Variable) else tf.convert_to_tensor(flat)
        self._dispatcher.check_parameters(self._flat)
        computing = tf.float64 if self._flat.dtype == tf.float64 else tf.float32
        reparametrizable = self._dispatcher.family.reparametrizable
        tfd.Distribution.__init__(
            self,
            dtype=self._dispatcher.dtype or computing,
            reparameterization_type=(
                tfd.FULLY_REPARAMETERIZED if reparametrizable else tfd.NOT_REPARAMETERIZED
            ),
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=arguments,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {"flat_parameters": tfp.util.ParameterProperties(event_ndims=1)}

    @property
    def flat_parameters(self) -> tf.Tensor:
        return self._flat

    def _batch_shape(self) -> tf.TensorShape:
        return self._flat.shape[:-1]

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._flat)[:-1]

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self._dispatcher.event_shape)

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant(self._dispatcher.event_shape, tf.int32)

    def _repeated(self, sample_shape: Any) -> tf.Tensor:
        return inputs.repeated(as_float(self._flat), sample_shape)

    # The _call_ methods stand in for TFP's, which would cast an action of 1.7 to 1, and add
    # several uncompiled ops to each call.

    def _call_sample_n(self, sample_shape: Any, seed: Any) -> tf.Tensor:
        return self._dispatcher.sample(self._repeated(sample_shape), seed)[0]

    def _call_sample_and_log_prob(self, sample_shape: Any, seed: Any) -> tuple[tf.Tensor, ...]:
        return tuple(self._dispatcher.sample(self._repeated(sample_shape), seed, scored=True))

    def _call_log_prob(self, value: Any, name: str) -> tf.Tensor:
        return self._log_prob(value)

    def _call_prob(self, value: Any, name: str) -> tf.Tensor:
        return self._prob(value)

    def _sample_n(self, n: Any, seed: Any = None) -> tf.Tensor:
        return self._call_sample_n([n], seed)

    def _log_prob(self, value: Any) -> tf.Tensor:
        return self._dispatcher.evaluate(LOG_PROB, self._flat, actions=value, strict=False)[0]

    def _prob(self, value: Any) -> tf.Tensor:
        return tf.exp(self._log_prob(value))

    def _entropy(self) -> tf.Tensor:
        return self._dispatcher.evaluate(ENTROPY, self._flat)[0]

    def _mode(self) -> tf.Tensor:
        return self._dispatcher.apply("mode", self._flat)

    def _mean(self) -> tf.Tensor:
        if self._dispatcher.family.any_discrete:
            raise NotImplementedError("The mean of a discrete head is no action. Use mode().")
        return self._dispatcher.apply("mean", self._flat)

    def _variance(self) -> tf.Tensor:
        variance = self._dispatcher.apply("variance", self._flat)
        return unflatten(variance, variance, self._dispatcher.event_shape)

    def _stddev(self) -> tf.Tensor:
        variance = self._variance()  # That of a certain choice is 0, where the root has no slope.
        return tf.exp(0.5 * log_or_minus_inf(variance))

    def _call_log_cdf(self, value: Any, name: str) -> tf.Tensor:
        return self._log_cdf(value)

    def _call_cdf(self, value: Any, name: str) -> tf.Tensor:
        return tf.exp(self._log_cdf(value))

    def _call_survival_function(self, value: Any, name: str) -> tf.Tensor:
        return -tf.math.expm1(self._log_cdf(value))

    def _call_log_survival_function(self, value: Any, name: str) -> tf.Tensor:
        return log_or_minus_inf(self._call_survival_function(value, name))

    def _log_cdf(self, value: Any) -> tf.Tensor:
        return self._dispatcher.apply("log_cdf", self._flat, value)

    def _by_choice(self, flat: tf.Tensor, error: type[Exception]) -> tf.Tensor:
        """`[..., param_size]` as `tfd.Categorical` or `tfd.Bernoulli` shapes its logits."""
        family, shape = self._dispatcher.family, self._dispatcher.event_shape
        if not (isinstance(family, Categorical) and all_equal(family.counts)):
            raise error(
                f"Only bits and choices of one size have one array of logits, but this is "
                f"{family.label} {list(shape)}. Use head_parameters."
            )
        choices = () if isinstance(family, Bernoulli) else (int(family.counts[0]),)
        return unflatten(flat, flat, shape + choices)

    @property
    def logits(self) -> tf.Tensor:
        """As they were given, `[..., *event_shape, choices]`. Bits have no last axis."""
        return self._by_choice(as_float(self._flat), AttributeError)

    def logits_parameter(self, name: str | None = None) -> tf.Tensor:
        """`logits`."""
        return self._by_choice(as_float(self._flat), NotImplementedError)

    def probs_parameter(self, name: str | None = None) -> tf.Tensor:
        """The probabilities, in the shape of `logits`."""
        self.logits_parameter()  # Which says why, if there are none.
        probs = self._dispatcher.apply("named_parameters", self._flat)["probs"]
        return self._by_choice(probs, NotImplementedError)


def sample_then_score(distribution: Any, sample_shape: Any, seed: Any) -> tuple[tf.Tensor, ...]:
    """A `_sample_and_log_prob` that goes through `log_prob`, which TFP's own bypass."""
    sample = distribution.sample(sample_shape, seed)
    return sample, distribution.log_prob(sample)


@tfd.RegisterKL(PolicyDistribution, PolicyDistribution)
def kl_policy_policy(
    a: PolicyDistribution, b: PolicyDistribution, name: str | None = None
) -> tf.Tensor:
    return b._dispatcher.evaluate(
        KL, b.flat_parameters, a.flat_parameters, old_dispatcher=a._dispatcher
    )[0]
