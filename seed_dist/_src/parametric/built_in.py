"""The library's own kinds of `ParametricDistribution`, and how they are put together."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.distributions import stock  # noqa: F401 (It registers KLs.)
from seed_dist._src.distributions.joint import MixedJoint, tfp_object
from seed_dist._src.families.base import (
    ENTROPY,
    KL,
    LOG_PROB,
    LOG_RATIO,
    QUANTITIES,
    Inputs,
    Wanted,
)
from seed_dist._src.families.composite.by_head import ByHead
from seed_dist._src.kernels import inputs, recipes, seeds
from seed_dist._src.kernels.entry import Kernels
from seed_dist._src.numerics.arrays import as_float, promote
from seed_dist._src.options.config import ContinuousDistributionConfig
from seed_dist._src.parametric import shares
from seed_dist._src.parametric.base import Evaluation, ParametricDistribution
from seed_dist._src.parametric.relaxing import Relaxer
from seed_dist._src.parametric.shares import Active, Shares
from seed_dist._src.spaces import limits, specs
from seed_dist._src.spaces.layout import Layout


class CompiledDistribution(ParametricDistribution):
    """Every head is built in, so each method is one kernel.

    The base class documents the methods, and runs a user's `create_dist` through AutoGraph, which
    these skip.
    """

    _kernels: Kernels

    def __init__(
        self, layout: Layout, kernels: Kernels, parts: Sequence[ParametricDistribution] = ()
    ) -> None:
        super().__init__(layout.param_size, functools.partial(tfp_object, kernels))
        self._layout, self._kernels, self._parts = layout, kernels, tuple(parts)
        self._by_head_kernels: dict[tuple[bool, bool], Kernels] = {}

    @no_autograph
    def __call__(self, params: Any) -> Any:
        return self.create_dist(params)

    @property
    def reparametrizable(self) -> bool:
        return self._kernels.family.reparametrizable

    @property
    def action_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec(self._kernels.event_shape, self._kernels.dtype or tf.float32)

    @no_autograph
    def sample(self, parameters: Any, seed: Any = None, *, sample_shape: Any = ()) -> tf.Tensor:
        return self._kernels.sample(inputs.repeated(as_float(parameters), sample_shape), seed)[0]

    @no_autograph
    def sample_and_log_prob(
        self, parameters: Any, seed: Any = None, *, sample_shape: Any = ()
    ) -> tuple[tf.Tensor, tf.Tensor]:
        parameters = inputs.repeated(as_float(parameters), sample_shape)
        actions, log_prob = self._kernels.sample(parameters, seed, scored=True)
        return actions, log_prob

    @no_autograph
    def mode(self, parameters: Any) -> tf.Tensor:
        return self._kernels.apply("mode", parameters)

    @no_autograph
    def log_prob(
        self, parameters: Any, actions: Any, *, per_head: bool = False, active: Active = None
    ) -> Shares:
        return self._evaluate(LOG_PROB, Inputs(parameters, None, actions), per_head, active)[0]

    @no_autograph
    def log_ratio(
        self,
        parameters_new: Any,
        parameters_old: Any,
        actions: Any,
        *,
        per_head: bool = False,
        active: Active = None,
    ) -> Shares:
        given = Inputs(parameters_new, parameters_old, actions)
        return self._evaluate(LOG_RATIO, given, per_head, active)[0]

    @no_autograph
    def entropy(self, parameters: Any, *, per_head: bool = False, active: Active = None) -> Shares:
        return self._evaluate(ENTROPY, Inputs(parameters), per_head, active)[0]

    @no_autograph
    def kl_divergence(
        self, parameters_a: Any, parameters_b: Any, *, per_head: bool = False, active: Active = None
    ) -> Shares:
        return self._evaluate(KL, Inputs(parameters_b, parameters_a), per_head, active)[0]

    @no_autograph
    def evaluate_actions(
        self, parameters: Any, actions: Any, old_parameters: Any = None, *, active: Active = None
    ) -> Evaluation:
        new = as_float(parameters)
        old = None if old_parameters is None else as_float(old_parameters)
        actions = inputs.as_actions(actions, new.dtype)
        action_shape = new.shape[:-1].concatenate(self._kernels.event_shape)
        same = old is None or (old.shape == new.shape and old.dtype == new.dtype)
        if not (same and actions.shape == action_shape):  # Each quantity broadcasts on its own.
            return super().evaluate_actions(new, actions, old, active=active)
        wanted = LOG_PROB + ENTROPY if old is None else QUANTITIES
        return Evaluation(*self._evaluate(wanted, Inputs(new, old, actions), False, active))

    def _evaluate(
        self, wanted: Wanted, given: Inputs, per_head: bool, active: Active
    ) -> Sequence[Shares]:
        if per_head or active is not None:
            return self._by_head(wanted, given, per_head, active)
        return self._kernels.evaluate(wanted, *given)

    def _shares(
        self, wanted: Wanted, given: Inputs, apart: bool, active: Active
    ) -> Sequence[tf.Tensor]:
        # With one switch for all, the whole space can be one head, whose leaves are merged.
        as_one = not apart and isinstance(active, Mapping) and set(active) <= {()}
        on = shares.switches([()] if as_one else list(self._heads), active, given.new)
        if (as_one, apart) not in self._by_head_kernels:
            heads = [self] if as_one else [head.distribution for head in self._heads.values()]
            family = ByHead.concatenate([head._kernels.family for head in heads if head._kernels])
            self._by_head_kernels[as_one, apart] = Kernels(
                dataclasses.replace(family, apart=apart),
                self._kernels.event_shape,
                self._kernels.dtype,
            )
        return self._by_head_kernels[as_one, apart].evaluate(wanted, *given._replace(active=on))

    @functools.cached_property
    def _relaxer(self) -> Relaxer:
        return Relaxer(self._layout, self._kernels)

    @no_autograph
    def _relax(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        return self._relaxer(parameters, temperature, key, straight_through)

    @no_autograph
    def _named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._kernels.apply("named_parameters", parameters)

    @no_autograph
    def _choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        spec = self._layout.spec
        if specs.has_one_of(spec) or not self._layout.logits.all():
            raise ValueError(
                "expectation needs a space of categorical heads only, with no MultiBinary, float "
                f"Box or OneOf, but got {spec}. Call it on one of `heads`."
            )
        return self._named_parameters(parameters)["probs"]

    def __repr__(self) -> str:
        return f"<ParametricDistribution of {self.param_size} parameters over {self._layout.spec}>"


class _MixedDistribution(ParametricDistribution):
    """A joint with a user's part. Each built-in part still runs its own kernels."""

    def __init__(
        self, layout: Layout, parts: Sequence[ParametricDistribution], dtype: tf.DType
    ) -> None:
        super().__init__(layout.param_size, self._join)
        self._layout, self._parts, self._dtype = layout, tuple(parts), dtype

    def _split(self, parameters: Any) -> list[tf.Tensor]:
        return tf.split(self._checked(parameters), [part.param_size for part in self._parts], -1)

    def _join(self, parameters: Any) -> MixedJoint:
        pairs = zip(self._parts, self._split(parameters), strict=True)
        return MixedJoint([part(piece) for part, piece in pairs], self._dtype)

    def log_ratio(
        self,
        parameters_new: Any,
        parameters_old: Any,
        actions: Any,
        *,
        per_head: bool = False,
        active: Active = None,
    ) -> Shares:
        given = Inputs(parameters_new, parameters_old, actions)
        return self._by_head(LOG_RATIO, given, per_head, active)[0]

    def _relax(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, straight_through: bool
    ) -> tf.Tensor:
        each = enumerate(zip(self._parts, self._split(parameters), strict=True))
        pieces = [
            part._relax(own, temperature, seeds.for_part(key, i), straight_through)
            for i, (part, own) in each
        ]
        return tf.concat(promote(pieces), -1)

    def _choice_probs(self, parameters: tf.Tensor) -> tf.Tensor:
        each = zip(self._parts, self._split(parameters), strict=True)
        return tf.concat([part._choice_probs(own) for part, own in each], -1)


def leaf(
    spec: specs.Leaf, config: ContinuousDistributionConfig, maker: str, path: specs.Path = ()
) -> CompiledDistribution:
    """The arguments are those of `recipes.leaf`."""
    kernels = recipes.leaf(spec, config, maker, path)
    return CompiledDistribution(Layout(spec, kernels.family.param_size), kernels)


def _compose(
    cls: type[specs.Composite],
    keys: Sequence[Hashable],
    parts: Sequence[ParametricDistribution],
    dtype: tf.DType,
    selector: Sequence[Layout] = (),
) -> Layout:
    spec = cls(tuple(keys), tuple(part._layout.spec for part in parts))
    layouts = (*selector, *(part._layout for part in parts))
    param_size = sum(layout.param_size for layout in layouts)
    limits.check(param_size, limits.MAX_PARAMETERS, "parameters")
    limits.check_joint_integers(spec, dtype.name)
    return Layout(spec, param_size, layouts)


def joint(
    cls: type[specs.Composite],
    keys: Sequence[Hashable],
    parts: Sequence[ParametricDistribution],
    dtype: tf.DType = tf.float32,
) -> ParametricDistribution:
    layout = _compose(cls, keys, parts, dtype)
    kernels = tuple(part._kernels for part in parts if part._kernels)
    if len(kernels) < len(parts):
        return _MixedDistribution(layout, parts, dtype)
    return CompiledDistribution(layout, recipes.joint(kernels, dtype), parts)


def one_of(spec: specs.OneOf, branches: Sequence[ParametricDistribution]) -> CompiledDistribution:
    selector = Layout(spec.selector, len(branches))
    layout = _compose(specs.OneOf, spec.keys, branches, tf.float32, [selector])
    return CompiledDistribution(
        layout, recipes.one_of([b._kernels for b in branches if b._kernels])
    )
