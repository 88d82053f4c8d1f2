"""What `ParametricDistribution` asks of the code that computes for it."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.families.base import Inputs, Wanted
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.parametric.per_head import Active
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout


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
        """Each wanted quantity, `[...]`: the log-prob, entropy, log-ratio or KL(old ‖ new).

        Several are wanted only of inputs from `for_one_pass`.
        """

    @abc.abstractmethod
    def score_heads(
        self,
        heads: Mapping[specs.Path, Any],
        wanted: Wanted,
        given: Inputs,
        active: Active,
        per_head: bool,
    ) -> Sequence[tf.Tensor]:
        """As `score`, over the active heads: `[..., heads]` if `per_head`, and else their sum."""

    @abc.abstractmethod
    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        """`temperature` is `[..., 1]`, and `key` a stateless seed."""

    @abc.abstractmethod
    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """One head's entry of `head_parameters`."""

    @abc.abstractmethod
    def choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        """The probability of each logit's choice, `[..., param_size]`, if all are categorical."""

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
    }
    return [methods[name]() for name in wanted]
