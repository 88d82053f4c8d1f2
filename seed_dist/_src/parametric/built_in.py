"""The backend of the library's own families, in which each method is one kernel."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.distributions import stock  # noqa: F401 (It registers KLs.)
from seed_dist._src.distributions.joint import tfp_object
from seed_dist._src.families import registry
from seed_dist._src.families.base import KL, Family, Inputs, Wanted
from seed_dist._src.families.composite.by_head import ByElement, ByHead
from seed_dist._src.families.composite.one_of import OneOf
from seed_dist._src.families.composite.product import Product
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.parametric import controls, inverting
from seed_dist._src.parametric.backend import CROSS_ENTROPY, Backend, Relaxation, backend_of
from seed_dist._src.parametric.heads import Heads
from seed_dist._src.parametric.per_head import Active, Scores, Split, switches
from seed_dist._src.parametric.relaxing import Relaxer
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout


class BuiltInBackend(Backend):
    dispatcher: Dispatcher

    def __init__(self, layout: Layout, dispatcher: Dispatcher, parts: Sequence[Any] = ()) -> None:
        self.layout, self.dispatcher, self.parts = layout, dispatcher, tuple(parts)
        self.param_size = layout.param_size
        self.action_spec = tf.TensorSpec(dispatcher.event_shape, dispatcher.dtype or tf.float32)
        self.reparametrizable = dispatcher.family.reparametrizable
        self._head_dispatchers: dict[tuple[bool, Split, bool], Dispatcher] = {}

    def __str__(self) -> str:
        return str(self.layout.spec)

    @no_autograph
    def tfp_object(self, parameters: Any) -> Any:
        return tfp_object(self.dispatcher, parameters)

    def sample(self, parameters: tf.Tensor, seed: Any, scored: bool) -> Sequence[tf.Tensor]:
        return self.dispatcher.sample(parameters, seed, scored)

    def mode(self, parameters: Any) -> tf.Tensor:
        return self.dispatcher.apply("mode", parameters)

    def for_one_pass(self, given: Inputs) -> Inputs | None:
        """They must have one batch shape, since each quantity broadcasts only its own inputs."""
        new, old = as_float(given.new), None if given.old is None else as_float(given.old)
        actions = inputs.as_actions(given.actions, new.dtype)
        action_shape = new.shape[:-1].concatenate(self.dispatcher.event_shape)
        same = old is None or (old.shape == new.shape and old.dtype == new.dtype)
        return Inputs(new, old, actions) if same and actions.shape == action_shape else None

    def score(self, wanted: Wanted, given: Inputs) -> Sequence[tf.Tensor]:
        if wanted == CROSS_ENTROPY:
            return self._soft_targets.evaluate(KL, *given)
        return self.dispatcher.evaluate(wanted, *given)

    def score_heads(
        self, heads: Heads, wanted: Wanted, given: Inputs, active: Active, split: Split
    ) -> Sequence[Scores]:
        # With one switch for all, the whole space can be one head, whose leaves are merged.
        as_one = not split and isinstance(active, Mapping) and set(active) <= {()}
        on = switches([()] if as_one else list(heads), active, given.new)
        is_soft = wanted == CROSS_ENTROPY
        if (key := (as_one, split, is_soft)) not in self._head_dispatchers:
            each = [self.distribution] if as_one else [x.distribution for x in heads.values()]
            self._head_dispatchers[key] = self._by_head(each, split, is_soft)
        dispatcher = self._head_dispatchers[key]
        scores = dispatcher.evaluate(KL if is_soft else wanted, *given._replace(active=on))
        if not split:
            return scores
        assert isinstance(dispatcher.family, ByHead)
        if split is Split.HEADS:
            shares = [tf.unstack(x, len(heads), -1) for x in scores]
        else:
            counts = dispatcher.family.share_counts
            shares = [tf.split(x, counts, -1) if len(counts) > 1 else [x] for x in scores]
        return [dict(zip(heads, each, strict=True)) for each in shares]

    def _by_head(self, distributions: Sequence[Any], split: Split, is_soft: bool) -> Dispatcher:
        families = [dispatcher_of(distribution).family for distribution in distributions]
        if is_soft:
            families = list(map(registry.with_soft_targets, families))
        if split is Split.ELEMENTS:
            families = list(map(ByElement.of, families))
        return self._running(
            dataclasses.replace(ByHead.concatenate(families), per_head=bool(split))
        )

    def _running(self, family: Family) -> Dispatcher:
        """Of another family with the same actions."""
        return Dispatcher(family, self.dispatcher.event_shape, self.dispatcher.dtype)

    @functools.cached_property
    def _soft_targets(self) -> Dispatcher:
        return self._running(registry.with_soft_targets(self.dispatcher.family))

    @functools.cached_property
    def _space(self) -> Dispatcher:
        return self._running(_family_of_space(self.layout.spec))

    def denormalize(self, features: tf.Tensor) -> tf.Tensor:
        return self._space.apply("mode", features)

    def sample_uniform(self, shape: Any, seed: Any) -> Sequence[tf.Tensor]:
        for path, leaf in specs.leaves(self.layout.spec):
            if isinstance(leaf, specs.Floats) and not (leaf.bounded | leaf.constant).all():
                raise ValueError(
                    f"sample_uniform needs finite bounds, but the Box at path {path} is {leaf}."
                )
        zeros = inputs.repeated(tf.zeros([self._space.family.param_size]), shape)
        return self._space.sample(zeros, seed, scored=True)

    @functools.cached_property
    def _relaxer(self) -> Relaxer:
        return Relaxer(self.layout, self.dispatcher)

    @no_autograph
    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, how: Relaxation
    ) -> tf.Tensor:
        return self._relaxer(parameters, temperature, key, how)

    @no_autograph
    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.dispatcher.apply("named_parameters", parameters)

    def from_named(self, path: specs.Path, named: Any) -> tf.Tensor:
        if isinstance(self.layout.spec, specs.OneOf):
            raise ValueError(
                f"parameters_from cannot rebuild the OneOf at path {path}: head_parameters gives "
                "only its selector's weights."
            )
        return inverting.parameters_of_head(self.dispatcher.family, path, named)

    @functools.cached_property
    def _is_categorical(self) -> bool:
        return not specs.has_one_of(self.layout.spec) and bool(self.layout.logits.all())

    def check_categorical(self, method: str) -> None:
        if not self._is_categorical:
            raise ValueError(
                f"{method} needs a space of categorical heads only, with no MultiBinary, float "
                f"Box or OneOf, but got {self.layout.spec}. Call it on one of `heads`."
            )

    def control(self, method: str, parameters: Any, name: str, value: Any) -> tf.Tensor:
        return controls.apply(self.dispatcher, name, self.checked(parameters), value)


def _family_of_space(spec: specs.Spec) -> Family:
    if isinstance(spec, specs.Leaf):
        return registry.family_of_space(spec)
    if isinstance(spec, specs.OneOf):
        return OneOf.concatenate(list(map(_family_of_space, (spec.selector, *spec.parts))))
    return Product.concatenate(list(map(_family_of_space, spec.parts)))


def dispatcher_of(distribution: Any) -> Dispatcher:
    """That of a `ParametricDistribution` whose heads are all built in."""
    dispatcher = backend_of(distribution).dispatcher
    assert dispatcher is not None
    return dispatcher
