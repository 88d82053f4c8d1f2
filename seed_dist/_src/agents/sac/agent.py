"""SAC's replay and losses, with twin critics and a tuned entropy cost.

It uses the exact entropy where the paper uses −log π of a sample. That has no noise, and it
still pulls a saturated policy back, which the thresholded log-prob does not.
"""

import fractions

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.collector import Unroll
from seed_dist._src.agents.base import Agent, Batch, Metrics
from seed_dist._src.agents.replay import Replay
from seed_dist._src.agents.sac.settings import SacSettings
from seed_dist._src.errors import RunError
from seed_dist._src.networks.mlp import Weights
from seed_dist._src.networks.normalizers import RunningMoments, scale_rewards
from seed_dist._src.networks.policy import Policy, Scaling

_STORED = ("observation", "action", "reward", "terminated", "next_observation")


class Sac(Agent):
    """Learns from a replay buffer. A row of its data is one transition."""

    settings: SacSettings

    def __init__(self, policy: Policy, settings: SacSettings) -> None:
        super().__init__(policy, settings)
        if not self.distribution.reparametrizable:
            raise RunError(
                f"--agent='sac' needs reparametrizable actions, but {policy.spec.action} has a "
                "discrete head, or a mixture by --action_components. Use --agent=ppo or "
                "--agent=vtrace."
            )
        size = policy.spec.action.size
        if self.target_entropy is None:
            self.target_entropy = -float(size)
        self._critics = [policy.add_network(f"critic{i}", 1, extra_inputs=size) for i in range(2)]
        self.target_step = settings.polyak
        self._replay = Replay(settings.replay_size)
        self._steps_per_frame = fractions.Fraction(str(settings.updates_per_frame))
        self._steps_owed = fractions.Fraction()

    @property
    def rows_per_step(self) -> int:
        assert self.settings.batch_size is not None
        return self.settings.batch_size

    def prepare(
        self,
        weights: tf.Tensor,
        scaling: Scaling,
        return_moments: RunningMoments | None,
        unroll: Unroll,
        rng: np.random.Generator,
    ) -> tuple[Batch, np.ndarray] | None:
        self._replay.add({name: np.concatenate(getattr(unroll, name)) for name in _STORED})
        if len(self._replay) < min(self.settings.replay_start, self.settings.replay_size):
            return None
        self._steps_owed += unroll.reward.size * self._steps_per_frame
        steps, self._steps_owed = divmod(self._steps_owed, 1)
        if not steps:
            return None
        rows = np.arange(steps * self.rows_per_step)
        sample = self._replay.sample(len(rows), rng)
        sample["reward"] = scale_rewards(return_moments, sample["reward"])  # By today's scale.
        data = {name: tf.constant(x) for name, x in sample.items()}
        return self.with_inputs(scaling, data), rows.reshape(steps, -1)

    def _q_values(self, weights: Weights, inputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """`[2, rows]`. The critics see actions rescaled to ±1, whatever the bounds."""
        pairs = tf.concat([inputs, self.distribution.normalize(actions)], -1)
        return tf.stack([critic(weights, pairs)[:, 0] for critic in self._critics])

    def critic_targets(
        self, weights: Weights, target: Weights, batch: Batch, key: tf.Tensor
    ) -> tf.Tensor:
        """`[rows]`: the reward, and the soft value of what follows by the lesser target critic."""
        parameters = self.policy.parameters(weights, batch["next_inputs"], None)
        actions = self.distribution.sample(parameters, key)
        value = tf.reduce_min(self._q_values(target, batch["next_inputs"], actions), 0)
        value += self.entropy_cost(weights) * self.policy.entropy_on_unit_bounds(parameters)
        return batch["reward"] + tf.where(
            batch["terminated"], 0.0, self.settings.discounting * value
        )

    def loss(
        self, weights: Weights, target: Weights, batch: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The critics' squared error, less the value and the entropy bonus of fresh actions.

        The batch has `inputs` and `next_inputs`, `[rows, features]`; `action`; and `reward` and
        `terminated`, `[rows]`. The policy's terms give the critics no gradient, nor the reverse.
        """
        frozen = {name: tf.stop_gradient(x) for name, x in weights.items()}
        targets = self.critic_targets(frozen, target, batch, tf.bitwise.invert(key))
        errors = self._q_values(weights, batch["inputs"], batch["action"]) - targets
        value_loss = tf.reduce_mean(tf.square(errors))

        parameters = self.policy.parameters(weights, batch["inputs"], None)
        actions = self.distribution.sample(parameters, key)
        q_values = self._q_values(frozen, batch["inputs"], actions)
        policy_loss = -tf.reduce_mean(tf.reduce_min(q_values, 0))
        entropy_loss, metrics = self.entropy_loss(weights, parameters)
        loss = policy_loss + self.settings.baseline_cost * value_loss + entropy_loss
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}
