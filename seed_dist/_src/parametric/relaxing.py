"""A sample in the layout of `normalize`, through which discrete heads get gradients too."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import dispatch
from seed_dist._src.families.base import Family
from seed_dist._src.families.composite import merging
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.discrete import controls
from seed_dist._src.families.discrete.categorical import Categorical
from seed_dist._src.kernels import inputs, seeds
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.numerics import arrays, noise
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.parametric import features
from seed_dist._src.parametric.backend import Relaxation
from seed_dist._src.spaces import specs
from seed_dist._src.spaces.layout import Layout


def _opened(family: Family) -> Family:
    """The same, but each OneOf draws all its branches."""
    if not isinstance(family, Product):
        return family
    return Product(tuple(map(_opened, family.parts)), family.param_columns, family.action_columns)


def _weighted(spec: specs.Spec, x: tf.Tensor) -> tf.Tensor:
    """The features of an opened space, with each branch times its selector's entry."""
    if not (isinstance(spec, specs.Composite) and specs.has_one_of(spec)):
        return x
    sizes = list(map(specs.feature_size, spec.parts))
    selector, *pieces = tf.split(x, [x.shape[-1] - sum(sizes), *sizes], -1)
    pieces = list(map(_weighted, spec.parts, pieces))
    if isinstance(spec, specs.OneOf):
        pieces = [selector[:, i : i + 1] * piece for i, piece in enumerate(pieces)]
    return tf.concat([selector, *pieces], -1)


class Relaxer:
    """Relaxed samples of one distribution."""

    def __init__(self, layout: Layout, dispatcher: Dispatcher) -> None:
        self._spec = layout.spec
        leaves = tuple(leaf for _, leaf in specs.leaves(layout.spec))
        self._opened_spec = specs.Tuple(tuple(range(len(leaves))), leaves)
        self._dispatcher = dataclasses.replace(dispatcher, family=_opened(dispatcher.family))
        parts = merging.leaves(merging.whole(self._dispatcher.merged))
        self._discrete = [part for part in parts if isinstance(part.family, Categorical)]
        # A discrete head has a feature for each parameter, in the same order.
        discrete = np.concatenate(
            [np.full(specs.feature_size(x), isinstance(x, specs.Integers)) for x in leaves]
        )
        feature_of = np.zeros(layout.param_size, int)
        feature_of[layout.logits | layout.bits] = np.flatnonzero(discrete)
        self._columns = [feature_of[part.parameters] for part in self._discrete]
        self._continuous = np.flatnonzero(~discrete)

    def __call__(
        self, parameters: tf.Tensor, temperature: tf.Tensor, key: tf.Tensor, how: Relaxation
    ) -> tf.Tensor:
        """`[..., features]`, from parameters `[..., param_size]` and a temperature `[..., 1]`."""
        rows = tf.reshape(parameters, [-1, self._dispatcher.family.param_size])
        temperature = tf.reshape(temperature, [-1, 1])
        (actions,) = self._dispatcher.sample(rows, key)
        actions = inputs.flat_actions(actions, self._spec.shape)
        hard = features.features(self._opened_spec, actions, rows.dtype, rescale=True)
        pieces = [arrays.take(hard, self._continuous)]
        target = dispatch.target_for(dispatch.IN_PLACE)
        for i, (part, own, own_actions, _) in enumerate(self._discrete):
            family = part.on(target)
            assert isinstance(family, Categorical)
            logits = family.logits(arrays.take(rows, own))
            temperatures, shape = family.for_each_element(temperature), list(logits.shape[1:])
            if how.has_noise:
                index = family.index(arrays.take(actions, own_actions))
                flat = noise.uniform_rows(seeds.for_part(key, i), rows, math.prod(shape), target)
                uniforms = tf.reshape(flat, [-1, *shape])
                soft = controls.relax(logits, index, uniforms, temperatures, target)
            else:
                soft = controls.tempered_probs(logits, temperatures, target)
            pieces.append(family.flat(soft))
        relaxed = arrays.interleave(pieces, [self._continuous, *self._columns])
        result = _weighted(
            self._spec, carry_gradient(hard, relaxed) if how.straight_through else relaxed
        )
        return arrays.unflatten(result, parameters, (result.shape[-1],))
