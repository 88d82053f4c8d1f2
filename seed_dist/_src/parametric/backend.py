"""What `ParametricDistribution` asks of the code that computes for it."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._src.families.base import Inputs, Wanted
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.parametric.per_head import Active, Scores, Split
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout

CROSS_ENTROPY = ("cross_entropy",)  # Wanted alone, with the targets as the old parameters.


class Relaxation(NamedTuple):
    """The settings of `relaxed_sample`. Without `has_noise`, its estimator is 'probs'."""

    straight_through: bool
    has_noise: bool


class Backend(abc.ABC):
    """There are two: `built_in.py` runs our families, and `custom.py` a user's `create_dist`.

    A method with the name of a public one has its arguments, with parameters `[..., param_size]`.

    Attributes:
        distribution: The `ParametricDistribution` that it serves.
        layout: The space, and where each of its parts sits in the parameters.
        dispatcher: What runs the formulas; None if any head is a user's.
        parts: The `ParametricDistribution`s of a joint; empty for one head.
    """

    distribution: Any
    param_size: int
    layout: Layout
    action_spec: tf.TensorSpec
    reparametrizable: bool
    dispatcher: Dispatcher | None = None
    parts: tuple[Any, ...] = ()

    def checked(self, parameters: Any) -> tf.Tensor:
        """The parameters as floats. Raises ValueError for a wrong width."""
        return inputs.check_last_axes(as_float(parameters), (self.param_size,), "Parameters")

    def for_one_pass(self, given: Inputs) -> Inputs | None:
        """The inputs as tensors, if one call of `score` can give all quantities; else None."""
        return None

    @abc.abstractmethod
    def tfp_object(self, parameters: Any) -> Any: ...

    @abc.abstractmethod
    def sample(self, parameters: tf.Tensor, seed: Any, scored: bool) -> Sequence[tf.Tensor]:
        """Actions, and then their log-probs `[...]` if `scored`."""

    @abc.abstractmethod
    def mode(self, parameters: Any) -> tf.Tensor: ...

    @abc.abstractmethod
    def score(self, wanted: Wanted, given: Inputs) -> Sequence[tf.Tensor]:
        """Each wanted quantity, `[...]`: a log-prob, entropy, log-ratio, KL or cross-entropy.

        Several are wanted only of inputs from `for_one_pass`.
        """

    @abc.abstractmethod
    def score_heads(
        self,
        heads: Mapping[specs.Path, Any],
        wanted: Wanted,
        given: Inputs,
        active: Active,
        split: Split,
    ) -> Sequence[Scores]:
        """As `score`, over the active heads. Once it is split, each is a dict by path."""

    @abc.abstractmethod
    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, how: Relaxation
    ) -> tf.Tensor:
        """`temperature` is `[..., 1]`, and `key` a stateless seed."""

    @abc.abstractmethod
    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """One head's entry of `head_parameters`."""

    @abc.abstractmethod
    def from_named(self, path: specs.Path, named: Any) -> tf.Tensor:
        """The inverse of `named_parameters`, for the head at this path."""

    @abc.abstractmethod
    def check_categorical(self, method: str) -> None:
        """Raises, naming the public method, unless every head is categorical."""

    def choices(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """The `logits` and `probs` of all choices, `[..., param_size]`, if all are categorical."""
        return self.named_parameters(parameters)

    @abc.abstractmethod
    def denormalize(self, features: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def sample_uniform(self, shape: Any, seed: Any) -> Sequence[tf.Tensor]: ...

    @abc.abstractmethod
    def control(self, method: str, parameters: Any, name: str, value: Any) -> tf.Tensor:
        """The sampling control `method`, whose setting `name` has this value."""


def backend_of(distribution: Any) -> Backend:
    """That of a `ParametricDistribution`."""
    return distribution._backend


def by_public_methods(distribution: Any, wanted: Wanted, given: Inputs) -> list[tf.Tensor]:
    """Each quantity by its own method, which a user's subclass may have overridden."""
    new, old, actions, _ = given
    methods = {
        "log_prob": lambda: distribution.log_prob(new, actions),
        "entropy": lambda: distribution.entropy(new),
        "log_ratio": lambda: distribution.log_ratio(new, old, actions),
        "kl": lambda: distribution.kl_divergence(old, new),
        "cross_entropy": lambda: distribution.cross_entropy(new, old),
    }
    return [methods[name]() for name in wanted]
