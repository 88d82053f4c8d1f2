"""SAC's twin critics, for continuous, discrete and mixed actions.

A critic takes an action's floats as inputs, and is linear in its one-hot choices and bits. So its
expectation over those is exact, and needs no sample (Christodoulou 2019, for one Discrete).
"""

import numpy as np
import tensorflow as tf

from seed_dist._learners.networks.built_in import add_mlp
from seed_dist._learners.networks.policy_and_critic import PolicyAndCritic
from seed_dist._learners.networks.weights import Weights
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import take


class Critics:
    """Their methods take features `[rows, width]`."""

    def __init__(self, networks: PolicyAndCritic) -> None:
        policy = networks.policy
        self._distribution = policy.distribution
        leaves = [leaf for _, leaf in specs.leaves(policy.spec.action)]
        is_float = [isinstance(leaf, specs.Floats) for leaf in leaves]
        is_float = np.repeat(is_float, list(map(specs.feature_size, leaves))).tolist()
        self._floats, self._choices = np.flatnonzero(is_float), np.flatnonzero(np.invert(is_float))
        discrete = [(type(x), x.size) for x in leaves if not isinstance(x, specs.Floats)]
        self._is_one_choice = discrete == [(specs.Integers, 1)]
        width, outputs = networks.critic_width + len(self._floats), 1 + len(self._choices)
        layers = policy.settings.hidden_sizes, policy.settings.activation, outputs
        self._twins = [
            add_mlp(networks.weight_layout, f"critic{i}", width, *layers) for i in (0, 1)
        ]

    def _outputs(self, weights: Weights, features: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        """`[2, rows, 1 + choices]`: each twin's common value, and what each choice adds to it."""
        inputs = tf.concat([features, take(unit, self._floats)], -1)
        return tf.stack([twin(weights, [inputs]) for twin in self._twins])

    def _values(self, outputs: tf.Tensor, choices: tf.Tensor) -> tf.Tensor:
        if not len(self._choices):
            return outputs[..., 0]
        return outputs[..., 0] + tf.reduce_sum(outputs[..., 1:] * choices, -1)

    def of_actions(self, weights: Weights, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Each twin's value, `[2, rows]`. They see floats rescaled to ±1, whatever the bounds."""
        unit = self._distribution.normalize(actions)
        return self._values(self._outputs(weights, features, unit), take(unit, self._choices))

    def of_policy(
        self, weights: Weights, features: tf.Tensor, parameters: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        """The lesser twin's value, `[rows]`: for a sample of the floats, and over all choices.

        With one choice that is E[min Q]. Several have too many combinations, and take min E[Q].
        """
        distribution, unit = self._distribution, features[:, :0]
        if len(self._floats):
            unit = distribution.normalize(distribution.sample(parameters, key))
        heads = distribution.head_parameters(parameters).values() if len(self._choices) else ()
        probs = tf.concat([features[:, :0], *(x["probs"] for x in heads if "probs" in x)], -1)
        outputs = self._outputs(weights, features, unit)
        if self._is_one_choice:
            return tf.reduce_sum(probs * tf.reduce_min(outputs[..., :1] + outputs[..., 1:], 0), -1)
        return tf.reduce_min(self._values(outputs, probs), 0)
