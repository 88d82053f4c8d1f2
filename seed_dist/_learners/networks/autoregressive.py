"""A policy whose action's later parts depend on its earlier ones.

A stage is one discrete element, or a whole float Box or OneOf. One masked hidden layer (Germain
et al. 2015, "MADE") lets each stage's parameters see the stages before it. So scoring takes one
pass, and only choosing takes one for each stage.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.policy_heads import Mask, PolicyHead
from seed_dist._learners.networks.weights import WeightLayout, Weights, orthogonal
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import ActionHead, layout_of
from seed_dist.parametric_distribution import ParametricDistribution

_MOST_STAGES = 256
_LEAST_UNITS, _UNITS_A_STAGE = 64, 8
_NAME = "policy/autoregressive"


def _stages(distribution: ParametricDistribution) -> Iterator[tuple[int, int, int]]:
    """How many parameters, action elements and `normalize` features each stage has."""
    for head in distribution.heads.values():
        spec = layout_of(head.distribution).spec
        if isinstance(spec, specs.Bits):
            yield from [(1, 1, 1)] * spec.size
        elif isinstance(spec, specs.Integers):
            yield from ((count, 1, count) for count in spec.counts.tolist())
        else:
            yield head.distribution.param_size, spec.size, specs.feature_size(spec)


class Autoregressive(PolicyHead):
    """Adds to the head's parameters what the earlier stages' actions say."""

    def __init__(self, weight_layout: WeightLayout, layer: ActionHead, width: int) -> None:
        super().__init__(weight_layout, layer, width)
        spec, sizes = self.action_layout.spec, list(_stages(self.distribution))
        self._count = count = len(sizes)
        if not 2 <= count <= _MOST_STAGES:
            raise RunError(
                f"--autoregressive needs an action of 2 to {_MOST_STAGES} parts, but {spec} has "
                f"{count}. A part is a discrete element, or a whole float Box or OneOf."
            )
        of_parameter, of_element, of_feature = (
            np.repeat(np.arange(count), each) for each in zip(*sizes, strict=True)
        )
        self._stage_of_element = of_element.reshape(spec.shape).astype(np.int32)
        units = max(_LEAST_UNITS, _UNITS_A_STAGE * (count - 1))
        self._stage_of_feature, self._stage_of_parameter = of_feature, of_parameter
        self._last_seen = np.arange(units) % (count - 1)
        for name, shape, gain in (
            ("from_features", (width, units), 1.0),
            ("from_actions", (len(of_feature), units), (units / len(of_feature)) ** 0.5),
            ("to_parameters", (units, len(of_parameter)), 0.01),
        ):
            weight_layout.add(f"{_NAME}/{name}", shape, orthogonal(shape, gain))
        weight_layout.add(f"{_NAME}/bias", (units,))

    @property
    def _reads(self) -> np.ndarray:
        """Which features of the actions each hidden unit sees, `[features, units]`."""
        return (self._stage_of_feature[:, None] <= self._last_seen).astype(np.float32)

    @property
    def _writes(self) -> np.ndarray:
        """Which parameters each hidden unit adds to, `[units, param_size]`."""
        writes = (self._last_seen[:, None] < self._stage_of_parameter).astype(np.float32)
        writes[:, self.shared_columns] = 0
        return writes

    def parameters(
        self, weights: Weights, features: tf.Tensor, mask: Mask, actions: tf.Tensor | None = None
    ) -> tf.Tensor:
        earlier = self.distribution.normalize(actions)
        hidden = features @ weights[f"{_NAME}/from_features"] + weights[f"{_NAME}/bias"]
        hidden += earlier @ (weights[f"{_NAME}/from_actions"] * self._reads)
        shift = tf.tanh(hidden) @ (weights[f"{_NAME}/to_parameters"] * self._writes)
        return self.masked(self._layer(weights, features) + shift, mask)

    def choose(
        self, weights: Weights, features: tf.Tensor, mask: Mask, key: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def one_stage(stage: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            stage_key = key  # Of uniforms, each stage reads columns of its own.
            if key is not None and key.dtype.is_integer:
                stage_key = key + tf.cast(tf.stack([stage, 0]), key.dtype)
            drawn = self._draw(self.parameters(weights, features, mask, actions), stage_key)
            chosen = tf.where(tf.equal(self._stage_of_element, stage), drawn, actions)
            return stage + 1, tf.ensure_shape(chosen, actions.shape)

        spec = self.distribution.action_spec
        blank = tf.zeros([tf.shape(features)[0], *spec.shape], spec.dtype)
        blank = tf.ensure_shape(blank, [features.shape[0], *spec.shape])
        _, actions = tf.while_loop(lambda stage, _: stage < self._count, one_stage, (0, blank))
        return actions, self.parameters(weights, features, mask, actions)
