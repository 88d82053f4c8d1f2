"""Cloning demonstrations that have two modes, with a mixture.

    python examples/clone_two_modes.py                         # A mixture of 2.
    python examples/clone_two_modes.py --action_components=1   # One normal, which fills the gap.

A driver sees an obstacle and steers round it, to the left or to the right. Steering straight at it
is the one thing that no demonstration does.
"""

import keras
import tensorflow as tf
from absl import app, flags
from gymnasium import spaces

import seed_dist

seed_dist.define_flags()
flags.FLAGS.set_default("action_components", 2)
STEPS = flags.DEFINE_integer("steps", 1000, "How many gradient steps to take.")
SEED = flags.DEFINE_integer("seed", 0, "The seed of the weights and the data.")
SWERVE, GAP = 0.5, 0.25


def demonstrations(count):
    """Where the obstacle is, and how the driver steered. Both are `[count, 1]`."""
    obstacle = tf.random.uniform([count, 1], -0.2, 0.2)
    side = tf.sign(tf.random.normal([count, 1]))
    return obstacle, obstacle + SWERVE * side + tf.random.normal([count, 1], stddev=0.05)


def main(_):
    keras.utils.set_random_seed(SEED.value)
    head = seed_dist.ActionHead(spaces.Box(-1, 1, (1,)), seed_dist.config_from_flags())
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(32, "tanh"), head])
    policy, optimizer = head.distribution, keras.optimizers.Adam(0.01)

    @tf.function
    def learn():
        obstacle, steering = demonstrations(256)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(policy.log_prob(model(obstacle), steering))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for _ in range(STEPS.value):
        learn()
    obstacle, _ = demonstrations(100)
    offsets = (policy.sample(model(obstacle), sample_shape=100) - obstacle).numpy()
    print(f"in the gap: {(abs(offsets) < GAP).mean():.4f}")
    print(f"to the left: {(offsets < 0).mean():.4f}")


if __name__ == "__main__":
    app.run(main)
