"""A policy whose second choice is masked by its first, trained with REINFORCE.

    python examples/dependent_choices.py

One of six targets is to be hit. The agent picks a unit, and then a target within that unit's reach.
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from gymnasium import spaces

import seed_dist

STEPS = flags.DEFINE_integer("steps", 300, "How many gradient steps to take.")
SEED = flags.DEFINE_integer("seed", 0, "The seed of the weights and the noise.")
REACH = np.array([[1, 1, 0, 0, 0, 0], [0, 1, 1, 1, 0, 0], [0, 0, 0, 1, 1, 1]], bool)
UNITS, TARGETS = REACH.shape
SPACE = spaces.Dict(unit=spaces.Discrete(UNITS), target=spaces.Discrete(TARGETS))
ORDER = [("unit",), ("target",)]


class Agent(keras.Model):
    def __init__(self):
        super().__init__()
        self.policy = seed_dist.get_parametric_distribution_for_action_space(SPACE)
        self.unit = seed_dist.ActionHead(SPACE["unit"])
        self.target = seed_dist.ActionHead(SPACE["target"])

    def parameters_fn(self, goal):
        """For goals `[batch]`, the function from the choices so far to the next head's logits."""
        features = tf.one_hot(goal, TARGETS)

        def parameters(path, earlier):
            if path == ("unit",):
                return self.unit(features)
            unit = earlier["unit",]
            logits = self.target(tf.concat([features, tf.one_hot(unit, UNITS)], -1))
            return self.target.distribution.apply_mask(logits, tf.gather(REACH, unit))

        return parameters


def main(_):
    keras.utils.set_random_seed(SEED.value)
    agent, optimizer = Agent(), keras.optimizers.Adam(0.05)
    policy = agent.policy

    @tf.function
    def act(goal):
        return policy.sample_autoregressive(agent.parameters_fn(goal), order=ORDER)[0]

    @tf.function
    def learn(goal, actions, reward):
        with tf.GradientTape() as tape:
            used = policy.autoregressive_parameters(agent.parameters_fn(goal), actions, order=ORDER)
            advantage = reward - tf.reduce_mean(reward)
            loss = -tf.reduce_mean(advantage * policy.log_prob(used, actions))
        optimizer.apply(tape.gradient(loss, agent.trainable_weights), agent.trainable_weights)

    illegal = 0
    for _ in range(STEPS.value):
        goal = np.random.randint(TARGETS, size=256)
        actions = act(goal)
        chosen = policy.to_env(actions)
        illegal += np.sum(~REACH[chosen["unit"], chosen["target"]])
        reward = np.float32(chosen["target"] == goal)
        learn(goal, actions, reward)
    print(f"hits: {reward.mean():.4f}")
    print(f"illegal actions: {illegal}")


if __name__ == "__main__":
    app.run(main)
