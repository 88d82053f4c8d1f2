"""SAC's twin critics, for continuous, discrete and mixed actions.

A critic takes an action's floats as inputs, and is linear in its one-hot choices and bits. So its
expectation over those is exact, and needs no sample (Christodoulou 2019, for one Discrete).
"""

import numpy as np
import tensorflow as tf

from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.weights import Weights
from seed_dist._src.numerics.arrays import take
from seed_dist._src.spaces import specs


class Critics:
    """Their methods take features `[rows, width]`, and give `[2, rows]`."""

    def __init__(self, policy: Policy) -> None:
        self._distribution = policy.distribution
        leaves = [leaf for _, leaf in specs.leaves(policy.spec.action)]
        is_float = [isinstance(leaf, specs.Floats) for leaf in leaves]
        is_float = np.repeat(is_float, list(map(specs.feature_size, leaves))).tolist()
        self._floats, self._choices = np.flatnonzero(is_float), np.flatnonzero(np.invert(is_float))
        width = policy.add_critic_trunk("critics", has_layers=True) + len(self._floats)
        sizes, outputs = policy.settings.hidden_sizes, 1 + len(self._choices)
        self._twins = [policy.add_mlp(f"critic{i}", width, sizes, outputs) for i in range(2)]

    def _values(
        self, weights: Weights, features: tf.Tensor, unit: tf.Tensor, choices: tf.Tensor
    ) -> tf.Tensor:
        inputs = tf.concat([features, take(unit, self._floats)], -1)
        outputs = tf.stack([twin(weights, [inputs]) for twin in self._twins])
        if not len(self._choices):
            return outputs[..., 0]
        return outputs[..., 0] + tf.reduce_sum(outputs[..., 1:] * choices, -1)

    def of_actions(self, weights: Weights, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """They see floats rescaled to ±1, whatever the bounds."""
        unit = self._distribution.normalize(actions)
        return self._values(weights, features, unit, take(unit, self._choices))

    def of_policy(
        self, weights: Weights, features: tf.Tensor, parameters: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        """For a sample of the floats, and in expectation over the rest."""
        distribution, unit = self._distribution, features[:, :0]
        if len(self._floats):
            unit = distribution.normalize(distribution.sample(parameters, key))
        heads = distribution.head_parameters(parameters).values() if len(self._choices) else ()
        probs = [features[:, :0], *(head["probs"] for head in heads if "probs" in head)]
        return self._values(weights, features, unit, tf.concat(probs, -1))
