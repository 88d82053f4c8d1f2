"""A policy with its weights and its normalisers as they were at one time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.base import Agent
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.networks import stored_models
from seed_dist._learners.networks.compiled_step import CompiledStep
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.fingerprints import Fingerprint
from seed_dist._learners.networks.normalizers import Normalizers
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.progress import FINGERPRINT
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners.tensors import devices

_BLOCK, _SMALL_NETWORK = 256, 2**14  # Rows, and weights.


def _key(rng: np.random.Generator | None) -> np.ndarray | None:
    return None if rng is None else rng.integers(2**62, size=2)


@dataclasses.dataclass(frozen=True, eq=False)
class FrozenPolicy:
    """The one way from weights to a policy. Acting, `predict`, evaluation and exports all take it.

    Attributes:
        policy: The network, in float32 however it was trained.
        settings, normalizers, frames: The run's.
        flat_weights: Those of an agent will do, since the policy's come first.
        add_critics: Gives the policy's agent and all of its weights. Acting never calls it.
    """

    policy: Policy
    settings: Settings
    normalizers: Normalizers
    frames: int
    flat_weights: Any
    add_critics: Callable[[], tuple[Agent, Any]]

    @functools.cached_property
    def weights(self) -> tf.Tensor:
        """The policy's own, flat."""
        return tf.constant(np.asarray(self.flat_weights)[: self.policy.weight_layout.size])

    @functools.cached_property
    def scaling(self) -> Scaling:
        arrays = self.policy.encoder.scaling(self.normalizers.observations)
        return Scaling(*map(tf.constant, arrays))

    @functools.cached_property
    def with_critics(self) -> tuple[Agent, tf.Tensor]:
        agent, weights = self.add_critics()
        return agent, tf.constant(np.asarray(weights))

    @property
    def reward_unit(self) -> np.float32:
        """What a value of the critics' is multiplied by, to be in the environment's rewards."""
        is_scaled = self.settings.agent.normalize_rewards
        return np.float32(self.normalizers.reward_unit if is_scaled else 1)

    @functools.cached_property
    def _steps(self) -> list[CompiledStep]:
        """One that compiles for each number of rows, and one for any. They suit any weights."""
        policy, device = self.policy, devices.accelerator()

        def act(*arguments: Any) -> tuple[tf.Tensor, tf.Tensor]:
            actions, _, state = policy.act(*arguments)
            return actions, state

        step = functools.partial(CompiledStep, act, policy.weight_layout, policy, device)
        return policy.programs.get(("act", device), lambda: [step(), step(any_size=True)])

    def first_state(self, rows: int, greedy: bool) -> np.ndarray:
        """For so many episodes: the memory of any LSTM, and for samples any noise of gSDE's."""
        noise = 0 if greedy else self.policy.head.noise_size
        return np.zeros((rows, self.policy.trunk.memory_size + noise), np.float32)

    def act(
        self, observed: Observed, state: np.ndarray, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """The actions, which are greedy without `rng`, and the next state.

        Args:
            observed: With one batch axis. It compiles for each size of that.
            state: From the call before, or `first_state`.
            rng: For a sample.
        """
        return self._steps[0](self.weights, self.scaling, observed, state, _key(rng))

    def act_on_any_batch(
        self, observed: Observed, state: np.ndarray, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """As `act`, but only the first call traces or compiles, whatever the sizes that follow.

        A small network takes less time for a padded block, compiled, than a plain graph for a row.
        """
        rows, policy = len(state), self.policy
        if not rows or policy.torso.convolves or policy.weight_layout.size > _SMALL_NETWORK:
            return self._steps[1](self.weights, self.scaling, observed, state, _key(rng))
        whole = [slice(start, start + _BLOCK) for start in range(0, rows - _BLOCK + 1, _BLOCK)]
        rest = np.arange(len(whole) * _BLOCK, rows)
        blocks: list[Any] = [*whole, np.resize(rest, _BLOCK)] if len(rest) else whole
        results = [self.act(observed.at(block), state[block], rng) for block in blocks]
        return [np.concatenate(each)[:rows] for each in zip(*results, strict=True)]

    def predict(self, observed: Observed, memory: np.ndarray) -> list[np.ndarray]:
        """The greedy actions' parameters, the values in the environment's rewards, and the memory.

        The memory is that of `PolicyAndCritic`.
        """
        (agent, weights), policy, device = self.with_critics, self.policy, devices.accelerator()
        step = policy.programs.get(
            ("predict", device),
            lambda: CompiledStep(agent.act, agent.weight_layout, policy, device, any_size=True),
        )
        _, parameters, memory, value = step(weights, self.scaling, observed, memory, None)
        return [parameters, value * self.reward_unit, memory]

    def checkpoint(self) -> Checkpoint:
        """With all the weights and the normalisers, but not what only resuming needs."""
        (agent, weights), policy, config = self.with_critics, self.policy, None
        named = agent.weight_layout.named(weights.numpy())
        arrays = {f"weights/{name}": x for name, x in named.items()} | self.normalizers.to_arrays()
        arrays["frames"] = np.array(self.frames)
        if self.settings.network.network_factory:
            config = stored_models.to_config(policy.torso.model)
            if (features := Fingerprint(policy).of(weights.numpy())) is not None:
                arrays[FINGERPRINT] = features
        return Checkpoint(self.settings, policy.spec, arrays, config)
