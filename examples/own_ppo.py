"""A small PPO around your own Keras network, with seed_dist for the distribution alone.

    python examples/own_ppo.py

It takes any environment whose observation is a vector, such as --env_name=Acrobot-v1.
"""

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import seed_dist

seed_dist.define_flags()
ENV_NAME = flags.DEFINE_string("env_name", "CartPole-v1", "A registered environment.")
FRAMES = flags.DEFINE_integer(
    "frames", 100_000, "How many steps of the environments to learn from."
)
SEED = flags.DEFINE_integer("seed", 0, "The seed of the weights, the noise and the environments.")
ENVS, UNROLL, EPOCHS, DISCOUNT, LAMBDA, CLIP = 8, 32, 20, 0.98, 0.8, 0.2


def network(observation_space, head):
    """From observations to the distribution's parameters and a value."""
    observation = keras.Input(observation_space.shape)

    def torso():
        return keras.Sequential([keras.layers.Dense(64, "tanh") for _ in range(2)])(observation)

    return keras.Model(observation, [head(torso()), keras.layers.Dense(1)(torso())[:, 0]])


def advantages(rewards, terminated, valid, values):
    """GAE `[UNROLL, ENVS]`. `values` has one more step."""
    errors = rewards + DISCOUNT * ~terminated * values[1:] - values[:-1]
    result = np.zeros_like(values)
    for t in reversed(range(UNROLL)):
        result[t] = valid[t] * (errors[t] + DISCOUNT * LAMBDA * result[t + 1])
    return result[:-1]


def main(_):
    keras.utils.set_random_seed(SEED.value)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.make_vec(ENV_NAME.value, ENVS, "sync"), buffer_length=20
    )
    head = seed_dist.ActionHead(envs.single_action_space, seed_dist.config_from_flags())
    model, policy = network(envs.single_observation_space, head), head.distribution
    updates = FRAMES.value // (ENVS * UNROLL)
    rate = keras.optimizers.schedules.PolynomialDecay(1e-3, updates * EPOCHS, 0.0)
    optimizer = keras.optimizers.Adam(rate, global_clipnorm=0.5)

    @tf.function
    def act(observation):
        parameters, value = model(observation)
        return policy.sample(parameters), parameters, value

    @tf.function
    def learn(observation, actions, old, valid, advantage, target):
        advantage = (advantage - tf.reduce_mean(advantage)) / (tf.math.reduce_std(advantage) + 1e-8)
        with tf.GradientTape() as tape:
            parameters, value = model(observation)
            ratio = tf.exp(policy.log_ratio(parameters, old, actions, active={(): valid}))
            clipped = tf.clip_by_value(ratio, 1 - CLIP, 1 + CLIP)
            gain = tf.minimum(ratio * advantage, clipped * advantage)
            loss = tf.reduce_mean(0.5 * tf.where(valid, tf.square(value - target), 0.0) - gain)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    # The step after an episode's end only resets the environment, so it is not valid.
    (observation, _), ended = envs.reset(seed=SEED.value), np.zeros(ENVS, bool)
    for _ in range(updates):
        steps = []
        for _ in range(UNROLL):
            acted = observation, *act(observation), ~ended
            observation, reward, terminated, truncated, _ = envs.step(policy.to_env(acted[1]))
            ended = terminated | truncated
            steps.append((*acted, reward, terminated))
        seen, actions, old, values, valid, rewards, ends = map(np.array, zip(*steps, strict=True))
        advantage = advantages(rewards, ends, valid, np.vstack([values, act(observation)[2]]))
        batch = seen, actions, old, valid, advantage, advantage + values
        for _ in range(EPOCHS):
            learn(*map(np.concatenate, batch))
    envs.close()
    print(f"return of the last episodes: {np.mean(envs.return_queue):.1f}")


if __name__ == "__main__":
    app.run(main)
