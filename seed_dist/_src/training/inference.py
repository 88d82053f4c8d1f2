"""The compiled call that serves actors."""

from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Acted
from seed_dist._src.networks.encoders import Scaling
from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.stepping import CompiledStep


class Inference:
    """Samples actions under the weights last published. One thread calls, another may publish.

    It runs on `device`, where those weights already are, and which is None for the host.
    """

    def __init__(self, policy: Policy, device: str | None, rng: np.random.Generator) -> None:
        def explore(flat_weights: tf.Tensor, *rest: Any) -> tuple[tf.Tensor, ...]:
            return policy.explore(policy.layout.unpack(flat_weights), *rest)

        self.state_size = policy.state_size
        self._step = policy.programs.get(
            ("explore", device), lambda: CompiledStep(explore, policy, device)
        )
        self._key = np.array([rng.integers(2**62), 0])  # The second word counts calls.

    def publish(self, weights: tf.Tensor, scaling: Scaling, version: int) -> None:
        self._snapshot = weights, scaling, version

    def __call__(self, observation: np.ndarray, mask: np.ndarray, state: np.ndarray) -> Acted:
        weights, scaling, version = self._snapshot
        self._key[1] += 1
        actions, parameters, state = self._step(
            weights, scaling, observation, mask, state, self._key
        )
        return actions, parameters, state, version
