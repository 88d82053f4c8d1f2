"""Three jobs beside the code that a user would write by hand: a PPO loss, sampling from a
vocabulary, and a sampler at new batch sizes. All are plain `tf.function`s, with default settings.
"""

import statistics
import tempfile
import time

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from benchmarks.speed.report import markdown

tfd = tfp.distributions

ROUNDS, SECONDS_A_ROUND = 15, 0.1
CHOICES, DIMENSIONS = 18, 6
LOGITS, K, P, TEMPERATURE = (8, 32_000), 50, 0.9, 0.8


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(by_hand, ours):
    """Cells for each side's time, and the median of `by_hand` over `ours` in alternating rounds."""
    medians = {by_hand: [], ours: []}
    for i in range(ROUNDS):
        for call in (by_hand, ours)[:: -1 if i % 2 else 1]:
            times = []
            while sum(times) < SECONDS_A_ROUND:
                times.append(seconds_of(call))
            medians[call].append(statistics.median(times))
    ratio = np.median(np.divide(medians[by_hand], medians[ours]))
    return [*(f"{1e3 * np.median(x):.3g}" for x in medians.values()), f"{ratio:.2f}×"]


def traced(function, *tensors):
    graph = tf.function(function, autograph=False).get_concrete_function(*tensors)
    return lambda: graph(*tensors)


# Each head in TFP, from parameters and actions to log-probs and entropies.


def _normal(parameters):
    mean, raw = tf.split(parameters, 2, -1)
    return tfd.Normal(mean, tf.nn.softplus(raw) + 1e-3)


def categorical_by_hand(parameters, actions):
    policy = tfd.Categorical(parameters)
    return policy.log_prob(actions), policy.entropy()


def normal_by_hand(parameters, actions):
    policy = tfd.Independent(_normal(parameters), 1)
    return policy.log_prob(actions), policy.entropy()


def tanh_by_hand(parameters, actions):
    """Its entropy is estimated from one sample, as SEED RL's is."""
    normal, tanh = _normal(parameters), tfp.bijectors.Tanh()
    log_prob = tfd.TransformedDistribution(normal, tanh).log_prob(actions)
    entropy = normal.entropy() + tanh.forward_log_det_jacobian(normal.sample())
    return tf.reduce_sum(log_prob, -1), tf.reduce_sum(entropy, -1)


def tuple_by_hand(parameters, actions):
    first = categorical_by_hand(parameters[:, :CHOICES], tf.cast(actions[:, 0], tf.int32))
    second = tanh_by_hand(parameters[:, CHOICES:], actions[:, 1:])
    return first[0] + second[0], first[1] + second[1]


DISCRETE, BOX = spaces.Discrete(CHOICES), spaces.Box(-1, 1, (DIMENSIONS,))
HEADS = {
    "Discrete(18)": (DISCRETE, categorical_by_hand),
    "Tanh Box(6)": (BOX, tanh_by_hand),
    "Unbounded Box(6)": (spaces.Box(-np.inf, np.inf, (DIMENSIONS,)), normal_by_hand),
    "Tuple of the first two": (spaces.Tuple((DISCRETE, BOX)), tuple_by_hand),
}


def ppo_step(scores):
    def step(parameters, actions, old_log_prob, advantages):
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            log_prob, entropy = scores(parameters, actions)
            ratio = tf.exp(log_prob - old_log_prob)
            gain = tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 0.8, 1.2) * advantages)
            loss = -tf.reduce_mean(gain) - 0.01 * tf.reduce_mean(entropy)
        return loss, tape.gradient(loss, parameters)

    return step


def ppo_row(name, batch):
    space, by_hand = HEADS[name]
    policy = seed_dist.get_parametric_distribution_for_action_space(space)
    old = 0.3 * tf.random.stateless_normal([batch, policy.param_size], [1, 2])
    new = old + 0.03 * tf.random.stateless_normal(old.shape, [3, 4])
    actions = policy.sample(old, [5, 6])

    def ours(parameters, actions):
        return policy.log_prob(parameters, actions), policy.entropy(parameters)

    # All but the rare actions in the tanh's tail, which TFP scores by their density.
    agree = np.isclose(ours(new, actions)[0], by_hand(new, actions)[0], 1e-3, 1e-3)
    assert agree.mean() > 0.99, name
    advantages = tf.random.stateless_normal([batch], [7, 8])
    tensors = new, actions, policy.log_prob(old, actions), advantages
    calls = [traced(ppo_step(scores), *tensors) for scores in (by_hand, ours)]
    return [f"PPO loss, {name}, batch {batch:,}", *compare(*calls)]


def top_k_by_hand(logits):
    return tf.where(logits >= tf.math.top_k(logits, K).values[:, -1:], logits, -np.inf)


def token_by_hand(logits):
    best, tokens = tf.math.top_k(logits, K)
    best /= TEMPERATURE
    mass_before = tf.cumsum(tf.nn.softmax(best), -1, exclusive=True)
    drawn = tf.random.categorical(tf.where(mass_before < P, best, -np.inf), 1)
    return tf.gather(tokens, drawn[:, 0], batch_dims=1)


def vocabulary_rows():
    policy = seed_dist.categorical_distribution(LOGITS[1], tf.int32)
    logits = 3 * tf.random.stateless_normal(LOGITS, [1, 2])

    def top_k(logits):
        return policy.top_k(logits, K)

    def token(logits):
        return policy.sample(policy.top_p(top_k(policy.temper(logits, TEMPERATURE)), P))

    np.testing.assert_array_equal(top_k(logits), top_k_by_hand(logits))
    jobs = {
        "`top_k`": (top_k_by_hand, top_k),
        "`temper`, `top_k`, `top_p` and `sample`": (token_by_hand, token),
    }
    return [
        [f"{name}, 8 × 32,000 logits", *compare(*(traced(side, logits) for side in sides))]
        for name, sides in jobs.items()
    ]


def slowest_new_batch(sampler, size):
    """Seconds, over the batch sizes from 2 to 8, once the sampler has run on one row."""
    first, *others = (tf.zeros([batch, size]) for batch in range(1, 9))
    sampler(first)
    return max(seconds_of(lambda x=x: sampler(x)) for x in others)


def new_batch_rows():
    policy = seed_dist.get_parametric_distribution_for_action_space(BOX)
    spec = [tf.TensorSpec([None, policy.param_size])]
    module = tf.Module()
    module.by_hand = tf.function(lambda x: tf.tanh(_normal(x).sample()), spec, autograph=False)
    module.ours = tf.function(lambda x: policy.sample(x), spec, autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        loaded = tf.saved_model.load(folder)
    rows = []
    for name, holder in (("A sampler", module), ("Its SavedModel", loaded)):
        times = [slowest_new_batch(x, policy.param_size) for x in (holder.by_hand, holder.ours)]
        rows.append([f"{name}, slowest new batch size", *(f"{1e3 * x:.2g}" for x in times), ""])
    return rows


def main():
    rows = [ppo_row(name, batch) for name in HEADS for batch in (256, 4096)]
    rows += vocabulary_rows() + new_batch_rows()
    print(markdown(["Job", "By hand (ms)", "seed_dist (ms)", "By hand over seed_dist"], rows))


if __name__ == "__main__":
    main()
