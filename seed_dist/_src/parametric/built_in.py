"""The backend of the library's own families, in which each method is one kernel."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.distributions import stock  # noqa: F401 (It registers KLs.)
from seed_dist._src.distributions.joint import tfp_object
from seed_dist._src.families.base import Inputs, Wanted
from seed_dist._src.families.composite.by_head import ByHead
from seed_dist._src.kernels import inputs
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics.arrays import as_float
from seed_dist._src.parametric import controls
from seed_dist._src.parametric.backend import Backend, backend_of
from seed_dist._src.parametric.heads import Heads
from seed_dist._src.parametric.per_head import Active, switches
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
        self._head_dispatchers: dict[tuple[bool, bool], Dispatcher] = {}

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
        return self.dispatcher.evaluate(wanted, *given)

    def score_heads(
        self, heads: Heads, wanted: Wanted, given: Inputs, active: Active, per_head: bool
    ) -> Sequence[tf.Tensor]:
        # With one switch for all, the whole space can be one head, whose leaves are merged.
        as_one = not per_head and isinstance(active, Mapping) and set(active) <= {()}
        on = switches([()] if as_one else list(heads), active, given.new)
        if (as_one, per_head) not in self._head_dispatchers:
            whole = self.dispatcher
            each = [whole] if as_one else [dispatcher_of(x.distribution) for x in heads.values()]
            family = ByHead.concatenate([dispatcher.family for dispatcher in each])
            self._head_dispatchers[as_one, per_head] = Dispatcher(
                dataclasses.replace(family, per_head=per_head), whole.event_shape, whole.dtype
            )
        return self._head_dispatchers[as_one, per_head].evaluate(wanted, *given._replace(active=on))

    @functools.cached_property
    def _relaxer(self) -> Relaxer:
        return Relaxer(self.layout, self.dispatcher)

    @no_autograph
    def relaxed_sample(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        return self._relaxer(parameters, temperature, key, straight_through)

    @no_autograph
    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.dispatcher.apply("named_parameters", parameters)

    @no_autograph
    def choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        spec = self.layout.spec
        if specs.has_one_of(spec) or not self.layout.logits.all():
            raise ValueError(
                "expectation needs a space of categorical heads only, with no MultiBinary, float "
                f"Box or OneOf, but got {spec}. Call it on one of `heads`."
            )
        return self.named_parameters(parameters)["probs"]

    def control(self, method: str, parameters: Any, name: str, value: Any) -> tf.Tensor:
        return controls.apply(self.dispatcher, name, self.checked(parameters), value)


def dispatcher_of(distribution: Any) -> Dispatcher:
    """That of a `ParametricDistribution` whose heads are all built in."""
    dispatcher = backend_of(distribution).dispatcher
    assert dispatcher is not None
    return dispatcher
