"""SAC's replay and losses, with twin critics and a tuned entropy cost.

It uses the exact entropy where the paper uses −log π of a sample. That has no noise, and it
still pulls a saturated policy back, which the thresholded log-prob does not.
"""

import fractions

import numpy as np
import tensorflow as tf

from seed_dist._src.actors.unrolls import Unroll
from seed_dist._src.agents.base import Agent
from seed_dist._src.agents.batches import Batch, Learner, Metrics, RewardScale, Shares, Work
from seed_dist._src.agents.replay import Replay
from seed_dist._src.agents.sac.critics import Critics
from seed_dist._src.agents.sac.settings import SacSettings
from seed_dist._src.errors import RunError
from seed_dist._src.networks.policy import Policy
from seed_dist._src.networks.weights import Weights
from seed_dist._src.spaces import specs

# Of the most entropy that the allowed choices can have, the share that SAC aims for by default.
_DISCRETE_SHARE = 0.3
# The most that it aims for under masks. All of it would take an infinite cost.
_HIGHEST_SHARE = 0.98


def _check(policy: Policy, settings: SacSettings) -> None:
    heads = [head.distribution for head in policy.distribution.heads.values()]
    for refused, what in (
        (specs.has_one_of(policy.spec.action), "a OneOf"),
        (policy.settings.autoregressive, "--autoregressive"),
        (
            any(isinstance(x._layout.spec, specs.Floats) and not x.reparametrizable for x in heads),
            "a mixture by --action_components",
        ),
    ):
        if refused:
            raise RunError(f"--agent='sac' cannot learn {what}. Use --agent=ppo or --agent=vtrace.")
    if policy.memory_size and settings.replay_size < settings.unroll_length * settings.num_envs:
        raise RunError("With --lstm_size, --replay_size must hold an unroll of each environment.")


class Sac(Agent):
    """Learns from a replay buffer. A row of its data is a transition, or with memory an unroll."""

    settings: SacSettings
    has_target = True

    def __init__(self, policy: Policy, settings: SacSettings) -> None:
        super().__init__(policy, settings)
        _check(policy, settings)
        leaves = [leaf for _, leaf in specs.leaves(policy.spec.action)]
        self._most_entropy = sum(
            specs.most_entropy(x) for x in leaves if isinstance(x, specs.Integers)
        )
        floats = sum(x.size for x in leaves if isinstance(x, specs.Floats))
        self._usual_entropy = _DISCRETE_SHARE * self._most_entropy - floats
        self.critics = Critics(policy)
        self._replay: Replay | None = None
        self._steps_per_frame = fractions.Fraction(str(settings.updates_per_frame))
        self._steps_owed = fractions.Fraction()

    @property
    def target_step(self) -> float:
        return self.settings.polyak

    @property
    def target_entropy(self) -> float:
        given = self.settings.target_entropy
        return self._usual_entropy if given is None else given

    @property
    def rows_per_step(self) -> int:
        assert self.settings.batch_size is not None
        length = self.settings.unroll_length if self.policy.memory_size else 1
        return max(1, self.settings.batch_size // length)

    def replay(self, workers: int) -> Replay:
        if self._replay is None:
            self._replay = Replay(-(-self.settings.replay_size // workers), self.policy.memory_size)
        return self._replay

    def drop_replay(self) -> None:
        self._replay = None

    def prepare(
        self,
        learner: Learner,
        unroll: Unroll,
        sent: Shares,
        scale_rewards: RewardScale,
        rng: np.random.Generator,
    ) -> Work | None:
        settings, workers, memory_size = self.settings, learner.workers, self.policy.memory_size
        replay = self.replay(workers)
        replay.add(unroll)
        if workers * len(replay) < min(settings.replay_start, settings.replay_size):
            return None
        self._steps_owed += workers * unroll.steps.reward.size * self._steps_per_frame
        steps, self._steps_owed = divmod(self._steps_owed, 1)
        if not steps:
            return None
        count = steps * self.rows_per_step // workers
        rows: Batch = (replay.sequences if memory_size else replay.transitions)(count, rng)
        rows["reward"] = scale_rewards(rows["reward"]).astype(np.float32)
        rows["ended"] = rows["terminated"] | rows.pop("truncated")
        for name in ("observation", "next_observation"):
            rows[name] = self.policy.encoder.split(rows[name])
        own = np.arange(count // learner.replicas).reshape(steps, -1)
        return Work(learner.send(rows), np.tile(own, (learner.replicas, 1, 1)))

    def critic_targets(
        self, weights: Weights, target: Weights, steps: Batch, memory: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        """The reward, and the soft value of what follows by the lesser target critic.

        `memory` is that after each step. The trailing weights take one step on from it.
        """
        policy, inputs = self.policy, steps["next_inputs"]
        own = policy.features(weights, inputs, memory).policy
        parameters = policy.chooser.parameters(weights, own, steps["next_mask"])
        features = policy.features(target, inputs, memory).critic
        value = self.critics.of_policy(target, features, parameters, key)
        value += self.entropy_cost(weights) * policy.entropy_on_unit_bounds(parameters)
        later = tf.where(steps["terminated"], 0.0, self.settings.discounting * value)
        return tf.stop_gradient(steps["reward"] + later)

    def _entropy_target(self, parameters: tf.Tensor, mask: tf.Tensor) -> tf.Tensor | float | None:
        """The default counts only the choices that masks allow, and no target asks for more."""
        if not (mask.shape[-1] and self._most_entropy):
            return self.target_entropy
        even = tf.zeros_like(parameters)
        entropy = self.distribution.entropy
        lost = entropy(even) - entropy(self.policy.chooser.masked(even, mask))
        if self.settings.target_entropy is None:
            return self.target_entropy - _DISCRETE_SHARE * tf.reduce_mean(lost)
        of_floats = specs.most_entropy(self.policy.spec.action) - self._most_entropy
        allowed = self._most_entropy - tf.reduce_mean(lost)
        return tf.minimum(self.target_entropy, _HIGHEST_SHARE * allowed + of_floats)

    def loss(
        self, weights: Weights, target: Weights, steps: Batch, key: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """The critics' squared error, less the value and the entropy bonus of fresh actions.

        Each step has a `mask`, an `action`, a `reward`, `terminated`, `next_inputs` and a
        `next_mask`. The policy's terms give the critics no gradient, nor the reverse.
        """
        frozen = {name: tf.stop_gradient(x) for name, x in weights.items()}
        features = self.features(weights, steps)
        memory = tf.stop_gradient(features.memory)
        targets = self.critic_targets(frozen, target, steps, memory, tf.bitwise.invert(key))
        errors = self.critics.of_actions(weights, features.critic, steps["action"]) - targets
        value_loss = tf.reduce_mean(tf.square(errors))

        parameters = self.policy.chooser.parameters(weights, features.policy, steps["mask"])
        worth = self.critics.of_policy(frozen, tf.stop_gradient(features.critic), parameters, key)
        policy_loss = -tf.reduce_mean(worth)
        aim = self._entropy_target(parameters, steps["mask"])
        entropy_loss, metrics = self.entropy_loss(weights, parameters, target=aim)
        loss = policy_loss + self.settings.baseline_cost * value_loss + entropy_loss
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}
