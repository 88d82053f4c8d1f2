"""The backend of a user's `create_dist`, which runs as plain TFP."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.backends import hooks
from seed_dist._src.distributions.joint import MixedJoint
from seed_dist._src.families.base import LOG_RATIO, Inputs, Wanted, needs_actions, needs_old
from seed_dist._src.families.composite.by_head import total
from seed_dist._src.kernels import seeds
from seed_dist._src.numerics.arrays import promote
from seed_dist._src.parametric import inspecting
from seed_dist._src.parametric.backend import Backend, backend_of, by_public_methods
from seed_dist._src.parametric.heads import Head, Heads, heads_of_joint, uncast_actions
from seed_dist._src.parametric.per_head import Active, switches
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout

tfd = tfp.distributions


class CustomBackend(Backend):
    """It counts as one head. What it derives from other methods, it asks of the distribution."""

    def __init__(self, param_size: int, create_dist: Callable[[Any], Any]) -> None:
        self.param_size, self._create_dist = param_size, create_dist

    def __str__(self) -> str:
        return "a create_dist"

    def _at_zero(self) -> Any:
        return self._create_dist(tf.zeros([self.param_size]))

    @property
    def reparametrizable(self) -> bool:  # type: ignore[override]
        return self._at_zero().reparameterization_type == tfd.FULLY_REPARAMETERIZED

    @property
    def action_spec(self) -> tf.TensorSpec:
        distribution = self._at_zero()
        return tf.TensorSpec(distribution.event_shape, distribution.dtype)

    @functools.cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        action = self.action_spec
        return Layout(specs.Leaf(tuple(action.shape), action.dtype.name), self.param_size)

    @hooks.no_autograph
    def tfp_object(self, parameters: Any) -> Any:
        return hooks.with_callers_autograph(self._create_dist)(self.checked(parameters))

    def sample(self, parameters: tf.Tensor, seed: Any, scored: bool) -> Sequence[tf.Tensor]:
        if not scored:
            return [self.distribution(parameters).sample(seed=seeds.tfp_seed(seed))]
        actions = self.distribution.sample(parameters, seed)
        return actions, self.distribution.log_prob(parameters, actions)

    def mode(self, parameters: Any) -> tf.Tensor:
        return self.distribution(parameters).mode()

    def score(self, wanted: Wanted, given: Inputs) -> Sequence[tf.Tensor]:
        (name,), (new, old, actions, _), distribution = wanted, given, self.distribution
        if name == "entropy":
            return [distribution(new).entropy()]
        if name == "kl":
            return [tfd.kl_divergence(distribution(old), distribution(new))]
        if name == "log_ratio":
            a, b = distribution.log_prob(new, actions), distribution.log_prob(old, actions)
            return [tf.where(tf.math.is_inf(a) & (a == b), tf.zeros_like(a), a - b)]
        # A copy, or a bijector's cache would score a sampled tensor otherwise than its value.
        actions = tf.identity(actions) if tf.is_tensor(actions) else actions
        return [distribution(new).log_prob(actions)]

    def score_heads(
        self, heads: Heads, wanted: Wanted, given: Inputs, active: Active, per_head: bool
    ) -> Sequence[tf.Tensor]:
        on = switches(list(heads), active, given.new)
        each_on = [None] * len(heads) if on is None else tf.unstack(on, len(heads), -1)
        pairs = zip(heads.values(), each_on, strict=True)
        by_head = [_score_head(head, wanted, given, is_on) for head, is_on in pairs]
        results = [tf.stack(promote(scores), -1) for scores in zip(*by_head, strict=True)]
        return results if per_head else list(map(total, wanted, results))

    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        if not self.reparametrizable:
            raise NotImplementedError(
                "relaxed_sample needs a create_dist whose samples are reparameterised, since it "
                "cannot tell which of the parameters are logits."
            )
        return self.distribution.normalize(self.distribution.sample(parameters, key))

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return inspecting.named_parameters(self.distribution(parameters), parameters)

    def choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        return inspecting.choice_probs(self.distribution(parameters), parameters)

    def control(self, method: str, parameters: Any, name: str, value: Any) -> tf.Tensor:
        raise NotImplementedError(
            f"{method} rewrites parameters, and cannot tell what those of a create_dist mean."
        )


def _score_head(head: Head, wanted: Wanted, given: Inputs, on: tf.Tensor | None) -> list[tf.Tensor]:
    """One head's quantities `[...]` from the whole space's inputs; 0 where `on` is false."""

    def switched(x: tf.Tensor, event_rank: int = 0) -> tf.Tensor:
        return x if on is None else tf.where(on[(..., *[None] * event_rank)], x, tf.zeros_like(x))

    backend, actions = backend_of(head.distribution), None
    new = switched(head.parameters(given.new), 1)
    old = switched(head.parameters(given.old), 1) if needs_old(wanted) else None
    if needs_actions(wanted):
        actions = switched(uncast_actions(head, given.actions), len(backend.layout.spec.shape))
        if not backend.dispatcher:  # A built-in head must see an action of 1.7, to refuse it.
            actions = tf.cast(actions, head.distribution(new).dtype)
    scores = by_public_methods(head.distribution, wanted, Inputs(new, old, actions))
    return [switched(score) for score in scores]


class CustomJointBackend(CustomBackend):
    """A joint with a user's part. Each built-in part still runs its own kernels."""

    def __init__(self, layout: Layout, parts: Sequence[Any], dtype: tf.DType) -> None:
        super().__init__(layout.param_size, self._join)
        self.layout, self.parts, self._dtype = layout, tuple(parts), dtype

    def _split(self, parameters: tf.Tensor) -> list[tuple[Backend, tf.Tensor]]:
        pieces = tf.split(parameters, [part.param_size for part in self.parts], -1)
        return list(zip(map(backend_of, self.parts), pieces, strict=True))

    @hooks.no_autograph
    def _join(self, parameters: tf.Tensor) -> MixedJoint:
        objects = [part.distribution(x) for part, x in self._split(parameters)]
        return MixedJoint(objects, self._dtype)

    def score(self, wanted: Wanted, given: Inputs) -> Sequence[tf.Tensor]:
        if wanted != LOG_RATIO:
            return super().score(wanted, given)
        # Head by head, since a built-in one's is more accurate than a difference of log-probs.
        return self.score_heads(heads_of_joint(self.parts, self.layout), wanted, given, None, False)

    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        pieces = [
            part.relaxed_sample(x, temperature, seeds.for_part(key, i), straight_through)
            for i, (part, x) in enumerate(self._split(parameters))
        ]
        return tf.concat(promote(pieces), -1)

    def choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.concat([part.choice_probs(x) for part, x in self._split(parameters)], -1)
