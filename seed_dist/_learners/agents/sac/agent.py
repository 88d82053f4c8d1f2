"""SAC's replay and losses, with twin critics and a tuned entropy cost.

It uses the exact entropy where the paper uses −log π of a sample. That has no noise, and it
still pulls a saturated policy back, which the thresholded log-prob does not.
"""

import fractions
import math

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents import batches
from seed_dist._learners.agents.base import Agent, Stepped
from seed_dist._learners.agents.batches import (
    Batch,
    Collected,
    LearnerInterface,
    Metrics,
    UpdateData,
)
from seed_dist._learners.agents.extra_loss import Step
from seed_dist._learners.agents.optimizer import State
from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.agents.sac.critics import Critics
from seed_dist._learners.agents.sac.settings import SacSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.networks.policy_and_critic import Features
from seed_dist._learners.networks.policy_heads import Mask
from seed_dist._learners.networks.weights import Weights
from seed_dist._src.for_learners import specs
from seed_dist._src.for_learners.tensors import layout_of

# Of the most entropy that the allowed choices can have, the share that SAC aims for by default.
_DISCRETE_SHARE = 0.3
# The most that it aims for under masks. All of it would take an infinite cost.
_HIGHEST_SHARE = 0.98


def _box_target(box: specs.Floats) -> float:
    """−1 for each free element, as in the paper; less for a simplex, which is part of a cube."""
    log_fill = specs.log_simplex_volume(box.size, box.shape[-1]) if box.simplex else 0
    return log_fill - box.free_size


def _check(policy: Policy, settings: SacSettings) -> None:
    heads = [head.distribution for head in policy.distribution.heads.values()]
    for refused, what in (
        (specs.has_one_of(policy.spec.action), "a OneOf"),
        (policy.settings.autoregressive, "--autoregressive"),
        (
            any(
                isinstance(layout_of(x).spec, specs.Floats) and not x.reparametrizable
                for x in heads
            ),
            "a mixture by --action_components",
        ),
    ):
        if refused:
            raise RunError(f"--agent='sac' cannot learn {what}. Use --agent=ppo or --agent=vtrace.")
    if (
        policy.settings.lstm_size
        and settings.replay_size < settings.unroll_length * settings.num_envs
    ):
        raise RunError("With --lstm_size, --replay_size must hold an unroll of each environment.")


class Sac(Agent):
    """Learns from a replay buffer. A row of its data is a transition, or with memory an unroll."""

    settings: SacSettings
    critic_name, critic_has_layers, has_target = "critics", True, True

    def __init__(self, policy: Policy, settings: SacSettings) -> None:
        super().__init__(policy, settings)
        _check(policy, settings)
        leaves = [leaf for _, leaf in specs.leaves(policy.action_layout.spec)]
        self._most_entropy = sum(
            specs.most_entropy(x) for x in leaves if isinstance(x, specs.Integers)
        )
        of_floats = sum(_box_target(x) for x in leaves if isinstance(x, specs.Floats))
        self._default_target_entropy = _DISCRETE_SHARE * self._most_entropy + of_floats
        self.critics = Critics(self.networks)
        self._steps_per_frame = fractions.Fraction(str(settings.updates_per_frame))
        self._steps_owed = fractions.Fraction()

    @property
    def target_entropy(self) -> float:
        given = self.settings.target_entropy
        return self._default_target_entropy if given is None else given

    @property
    def rows_per_step(self) -> int:
        assert self.settings.batch_size is not None
        length = self.settings.unroll_length if self.networks.memory_size else 1
        return max(1, self.settings.batch_size // length)

    def make_replay(self, workers: int) -> Replay:
        return Replay(-(-self.settings.replay_size // workers), self.networks.memory_size)

    def prepare(self, learner: LearnerInterface, collected: Collected) -> UpdateData | None:
        unroll, transitions, _, scale_rewards, rng, replay = collected
        settings, workers, memory_size = self.settings, learner.workers, self.networks.memory_size
        assert replay is not None
        replay.add(unroll)
        held = workers * learner.pooled(RunningMoments.of(np.array([len(replay)]))).mean
        if held < min(settings.replay_start, settings.replay_size):
            return None
        if not (steps := self._steps_due(transitions, workers * unroll.steps.reward.size)):
            return None
        count = steps * self.rows_per_step // workers
        rows: Batch = (replay.sequences if memory_size else replay.transitions)(count, rng)
        rows["reward"] = scale_rewards(rows["reward"]).astype(np.float32)
        is_transition = rows.pop("is_transition")
        rows["ended"] = rows["terminated"] | rows.pop("truncated") | ~is_transition
        rows["weight"] = is_transition / np.float32(is_transition.mean() or 1)
        in_order = np.arange(count // learner.replicas).reshape(steps, -1)
        return UpdateData(learner.send(rows), np.tile(in_order, (learner.replicas, 1, 1)))

    def _steps_due(self, transitions: int, batch_steps: int) -> int:
        """How many gradient steps to take now, after a batch with so many transitions.

        Each count compiles anew. So it is that of a batch with no gap, rounded either way, or 0.
        """
        self._steps_owed += transitions * self._steps_per_frame
        usual = batch_steps * self._steps_per_frame
        steps = min(math.floor(self._steps_owed), math.ceil(usual))
        steps = steps if steps >= math.floor(usual) else 0
        self._steps_owed -= steps
        return steps

    def critic_targets(
        self, weights: Weights, target: Weights, steps: Batch, memory: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        """The reward, and the soft value of what follows by the lesser target critic.

        `memory` is that after each step. The trailing weights take one step on from it.
        """
        policy, inputs = self.policy, steps["next_inputs"]
        head_inputs = self.networks.features(weights, inputs, memory).policy
        parameters = policy.head.parameters(weights, head_inputs, steps["next_mask"])
        features = self.networks.features(target, inputs, memory).critic
        value = self.critics.of_policy(target, features, parameters, key)
        value += self.entropy_cost(weights) * policy.entropy_on_unit_bounds(parameters)
        next_value = tf.where(steps["terminated"], 0.0, self.settings.discounting * value)
        return tf.stop_gradient(steps["reward"] + next_value)

    def _entropy_target(self, parameters: tf.Tensor, steps: Batch) -> tf.Tensor | float | None:
        """The default counts only the choices that masks allow, and no target asks for more."""
        if not ((mask := steps["mask"]).shape[-1] and self._most_entropy):
            return self.target_entropy
        uniform = tf.zeros_like(parameters)
        entropy = self.distribution.entropy
        masked_entropy = entropy(uniform) - entropy(self.policy.head.masked(uniform, mask))
        masked_entropy = batches.mean(masked_entropy, steps["weight"])
        if self.settings.target_entropy is None:
            return self.target_entropy - _DISCRETE_SHARE * masked_entropy
        of_floats = specs.most_entropy(self.policy.action_layout.spec) - self._most_entropy
        allowed = self._most_entropy - masked_entropy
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
        values = self.critics.of_actions(weights, features.critic, steps["action"])
        value_loss = tf.reduce_mean(tf.square(values - targets), 0)

        parameters = self.policy.head.parameters(weights, features.policy, steps["mask"])
        policy_values = self.critics.of_policy(
            frozen, tf.stop_gradient(features.critic), parameters, key
        )
        policy_loss = -policy_values
        target_entropy = self._entropy_target(parameters, steps)
        entropy_loss, metrics = self.entropy_loss(weights, parameters, target=target_entropy)
        loss = policy_loss + self.settings.baseline_cost * value_loss + entropy_loss
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, **metrics}
        value = tf.reduce_min(values, 0)
        step = Step(steps["observation"], features.trunk, parameters, steps["action"], value)
        return self.with_extra_loss(loss, metrics, step)

    def greedy_value(self, weights: Weights, features: Features, mask: Mask) -> tf.Tensor:
        """The smaller Q of the greedy action."""
        actions, _ = self.policy.head.choose(weights, features.policy, mask, None)
        return tf.reduce_min(self.critics.of_actions(weights, features.critic, actions), 0)

    def step(self, state: State, gradient: tf.Tensor, metrics: Metrics) -> Stepped:
        """The target critics then move `polyak` of the way to the new weights."""
        state, _ = super().step(state, gradient, metrics)
        target = state.target + self.settings.polyak * (state.weights - state.target)
        return state._replace(target=target), None
