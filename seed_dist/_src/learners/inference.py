"""The compiled call that serves actors."""

import numpy as np
import tensorflow as tf

from seed_dist._src.learners.policy import Policy, Scaling


class Inference:
    """Samples actions under the weights last published. One thread calls, another may publish."""

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self._key = np.array([rng.integers(2**62), 0])  # The second word counts calls.
        self._act = tf.function(policy.act, jit_compile=True, autograph=False)
        self._compiled = None

    def publish(self, weights: tf.Tensor, scaling: Scaling, version: int) -> None:
        self._snapshot = weights, scaling, version

    def __call__(
        self, observation: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int]:
        weights, scaling, version = self._snapshot
        self._key[1] += 1
        arguments = (
            weights,
            scaling,
            tf.constant(observation),
            tf.constant(mask),
            tf.constant(self._key),
        )
        if self._compiled is None:
            self._compiled = self._act.get_concrete_function(*arguments)
        actions, parameters = self._compiled(*arguments)
        return actions.numpy(), parameters.numpy(), version
