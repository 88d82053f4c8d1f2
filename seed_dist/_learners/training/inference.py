"""The compiled call that serves actors."""

import numpy as np
import tensorflow as tf

from seed_dist._learners.environments.collector import Acted
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.networks.compiled_step import CompiledStep
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.policy_and_critic import PolicyAndCritic


class Inference:
    """Samples actions under the weights last published. One thread calls, another may publish.

    It runs on `device`, where those weights already are, and which is None for the host.
    """

    def __init__(
        self, networks: PolicyAndCritic, device: str | None, rng: np.random.Generator
    ) -> None:
        self.state_size, policy = networks.state_size, networks.policy
        self._step = policy.programs.get(
            ("explore", device),
            lambda: CompiledStep(networks.explore, networks.weight_layout, policy, device),
        )
        self._key = np.array([rng.integers(2**62), 0])  # The second word counts calls.

    def publish(self, weights: tf.Tensor, scaling: Scaling, version: int) -> None:
        self._snapshot = weights, scaling, version

    def __call__(self, observed: Observed, state: np.ndarray) -> Acted:
        weights, scaling, version = self._snapshot
        self._key[1] += 1
        actions, parameters, state = self._step(weights, scaling, observed, state, self._key)
        return actions, parameters, state, version
