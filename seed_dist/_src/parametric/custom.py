"""The backend of a user's `create_dist`, which runs as plain TFP."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from seed_dist._src.backends import hooks
from seed_dist._src.distributions.joint import MixedJoint
from seed_dist._src.families.base import LOG_RATIO, Inputs, Wanted, needs_actions
from seed_dist._src.families.composite.by_head import total
from seed_dist._src.kernels import seeds
from seed_dist._src.kernels.inputs import flat_actions, flatten_event
from seed_dist._src.numerics.arrays import promote, unflatten, zero_unless
from seed_dist._src.parametric import inspecting, scoring
from seed_dist._src.parametric.backend import (
    CROSS_ENTROPY,
    Backend,
    Relaxation,
    backend_of,
    by_public_methods,
)
from seed_dist._src.parametric.heads import Head, Heads, heads_of_joint, uncast_actions
from seed_dist._src.parametric.per_head import Active, Scores, Split, switches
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
        (name,), (new, old, actions, _) = wanted, given
        if name == "log_ratio":  # By the public method, which a subclass may have overridden.
            return [
                scoring.log_ratio(*(self.distribution.log_prob(x, actions) for x in (new, old)))
            ]
        if name == "cross_entropy":
            return [tf.reduce_sum(self._cross_entropy_terms(new, old), -1)]
        return [_score(name, self.distribution, given)]

    def _cross_entropy_terms(self, parameters: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """`[..., param_size]`, one for each choice."""
        logits = self.choices(parameters)["logits"]
        return -targets * zero_unless((targets != 0) | ~tf.math.is_inf(logits), logits)

    def score_heads(
        self, heads: Heads, wanted: Wanted, given: Inputs, active: Active, split: Split
    ) -> Sequence[Scores]:
        on = switches(list(heads), active, given.new)
        each_on = [None] * len(heads) if on is None else tf.unstack(on, len(heads), -1)
        pairs = zip(heads.values(), each_on, strict=True)
        by_head = [_score_head(head, wanted, given, is_on, split) for head, is_on in pairs]
        results = [promote(scores) for scores in zip(*by_head, strict=True)]
        if split:
            return [dict(zip(heads, shares, strict=True)) for shares in results]
        return [total(name, tf.stack(x, -1)) for name, x in zip(wanted, results, strict=True)]

    def score_elements(self, wanted: Wanted, given: Inputs) -> list[tf.Tensor]:
        """One head's quantities `[..., elements]`. Only a `tfd.Independent` has several."""
        base = self._at_zero()
        if not (isinstance(base, tfd.Independent) and base.distribution.event_shape == []):
            return [x[..., None] for x in by_public_methods(self.distribution, wanted, given)]
        shape = base.event_shape
        if wanted == CROSS_ENTROPY:
            terms = self._cross_entropy_terms(given.new, given.old)
            count = shape.num_elements()
            return [tf.reduce_sum(unflatten(terms, terms, (count, self.param_size // count)), -1)]
        scores = [_score(x, lambda p: self.distribution(p).distribution, given) for x in wanted]
        return [flatten_event(x, len(shape), shape.num_elements()) for x in scores]

    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, how: Relaxation
    ) -> tf.Tensor:
        if not self.reparametrizable:
            raise NotImplementedError(
                "relaxed_sample needs a create_dist whose samples are reparameterised, since it "
                "cannot tell which of the parameters are logits."
            )
        return self.distribution.normalize(self.distribution.sample(parameters, key))

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return inspecting.named_parameters(self.distribution(parameters), parameters)

    def from_named(self, path: specs.Path, named: Any) -> tf.Tensor:
        raise NotImplementedError(
            f"parameters_from cannot invert the create_dist of the head {path}."
        )

    def check_categorical(self, method: str) -> None:
        inspecting.check_categorical(self._at_zero(), method)

    def denormalize(self, features: tf.Tensor) -> tf.Tensor:
        spec = self.action_spec
        if not spec.dtype.is_floating:
            features = tf.cast(tf.round(features), spec.dtype)
        return unflatten(features, features, tuple(spec.shape))

    def sample_uniform(self, shape: Any, seed: Any) -> Sequence[tf.Tensor]:
        raise NotImplementedError(
            "sample_uniform needs a space, and cannot tell the support of a create_dist."
        )

    def control(self, method: str, parameters: Any, name: str, value: Any) -> tf.Tensor:
        raise NotImplementedError(
            f"{method} rewrites parameters, and cannot tell what those of a create_dist mean."
        )


def _score(name: str, create_dist: Callable[[Any], Any], given: Inputs) -> tf.Tensor:
    """One of `QUANTITIES`, by TFP."""
    new, old, actions, _ = given
    if name == "entropy":
        return create_dist(new).entropy()
    if name == "kl":
        return tfd.kl_divergence(create_dist(old), create_dist(new))
    # A copy, or a bijector's cache would score a sampled tensor otherwise than its value.
    actions = tf.identity(actions) if tf.is_tensor(actions) else actions
    log_prob = create_dist(new).log_prob(actions)
    if name == "log_prob":
        return log_prob
    return scoring.log_ratio(log_prob, create_dist(old).log_prob(actions))


def _score_head(
    head: Head, wanted: Wanted, given: Inputs, on: tf.Tensor | None, split: Split
) -> list[tf.Tensor]:
    """One head's quantities from the whole space's inputs; 0 where `on`, `[...]`, is false."""

    def switched(x: tf.Tensor, event_rank: int = 0) -> tf.Tensor:
        return x if on is None else tf.where(on[(..., *[None] * event_rank)], x, tf.zeros_like(x))

    backend, actions = backend_of(head.distribution), None
    new = switched(head.parameters(given.new), 1)
    old = None if given.old is None else switched(head.parameters(given.old), 1)
    if needs_actions(wanted):
        actions = switched(uncast_actions(head, given.actions), len(backend.layout.spec.shape))
        if not backend.dispatcher:  # A built-in head must see an action of 1.7, to refuse it.
            actions = tf.cast(actions, head.distribution(new).dtype)
    own = Inputs(new, old, actions)
    if split is not Split.ELEMENTS:
        return list(map(switched, by_public_methods(head.distribution, wanted, own)))
    if isinstance(backend, CustomBackend):
        return [switched(x, 1) for x in backend.score_elements(wanted, own)]
    scores = backend.score_heads(head.distribution.heads, wanted, own, None, split)
    return [switched(x[()], 1) for x in scores]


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
        heads = heads_of_joint(self.parts, self.layout)
        return self.score_heads(heads, wanted, given, None, Split.NONE)

    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, how: Relaxation
    ) -> tf.Tensor:
        pieces = [
            part.relaxed_sample(x, temperature, seeds.for_part(key, i), how)
            for i, (part, x) in enumerate(self._split(parameters))
        ]
        return tf.concat(promote(pieces), -1)

    def check_categorical(self, method: str) -> None:
        for part in self.parts:
            backend_of(part).check_categorical(method)

    def choices(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        each = [part.choices(x) for part, x in self._split(parameters)]
        return {name: tf.concat([x[name] for x in each], -1) for name in ("logits", "probs")}

    def denormalize(self, features: tf.Tensor) -> tf.Tensor:
        parts = [backend_of(part) for part in self.parts]
        pieces = tf.split(features, [specs.feature_size(part.layout.spec) for part in parts], -1)
        flat = [
            tf.cast(flat_actions(part.denormalize(x), part.layout.spec.shape), self._dtype)
            for part, x in zip(parts, pieces, strict=True)
        ]
        return tf.concat(flat, -1)
