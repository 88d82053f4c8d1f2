"""What `per_element` adds to a learner step, and the cross-entropy and the Dirichlet beside
TensorFlow's and TFP's. Ours are plain `tf.function`s with default settings. A peer is timed both as
that and under XLA, and the faster counts.
"""

import functools

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist
from benchmarks.speed.by_hand import compare
from benchmarks.speed.report import markdown

tfd = tfp.distributions
for_space = seed_dist.get_parametric_distribution_for_action_space

BATCHES = 256, 3200
SPACES = {
    "Discrete(18)": spaces.Discrete(18),
    "MultiDiscrete 8×11": spaces.MultiDiscrete([11] * 8),
    "Box(17)": spaces.Box(-1, 1, (17,)),
}
SPACES["Tuple of those"] = spaces.Tuple(SPACES.values())
CHOICES = {"Discrete(18)": [18], "Discrete(4672)": [4672], "MultiDiscrete 8×11": [11] * 8}
SHARES = 5, 50


def normal(seed, *shape):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def step(terms, *tensors, xla=False):
    """A call that gives the sum of all the terms, and its gradient by the first tensor."""

    def value_and_gradient(first, *others):
        with tf.GradientTape() as tape:
            tape.watch(first)
            total = tf.add_n(list(map(tf.reduce_sum, tf.nest.flatten(terms(first, *others)))))
        return total, tape.gradient(total, first)

    function = tf.function(value_and_gradient, jit_compile=xla, autograph=False)
    return functools.partial(function.get_concrete_function(*tensors), *tensors)


def agreeing(first, second):
    for a, b in zip(first(), second(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)
    return first, second


def beside_peer(peer, ours, *tensors):
    """Cells for the peer's two times and ours, and the faster of the peer's over ours."""
    own = step(ours, *tensors)
    plain, xla = (compare(*agreeing(step(peer, *tensors, xla=x), own)) for x in (False, True))
    closest = min(plain, xla, key=lambda cells: float(cells[2][:-1]))
    return [plain[0], xla[0], *closest[1:]]


def per_element(space, batch):
    policy = for_space(space)
    old = normal(0, batch, policy.param_size)
    tensors = old + 0.1 * normal(1, *old.shape), policy.sample(old, [1, 2]), old
    split = step(functools.partial(policy.evaluate_actions, per_element=True), *tensors)
    return compare(*agreeing(split, step(policy.evaluate_actions, *tensors)))


def cross_entropy(counts, batch):
    def head_by_head(logits, targets):
        heads = zip(tf.split(targets, counts, -1), tf.split(logits, counts, -1), strict=True)
        return tf.add_n([tf.nn.softmax_cross_entropy_with_logits(*head) for head in heads])

    policy = for_space(spaces.MultiDiscrete(counts))
    targets = policy.head_parameters(normal(1, batch, sum(counts)))[()]["probs"]
    return beside_peer(head_by_head, policy.cross_entropy, normal(0, *targets.shape), targets)


def dirichlet(size, batch):
    def with_tfp(new, actions, old):
        q, p = (tfd.Dirichlet(1 + tf.nn.softplus(x)) for x in (new, old))
        log_prob = q.log_prob(actions)
        return log_prob, q.entropy(), log_prob - p.log_prob(actions), p.kl_divergence(q)

    config = seed_dist.continuous_action_config(action_base="dirichlet")
    policy, old = for_space(spaces.Box(0, 1, (size,)), config), normal(0, batch, size)
    tensors = old + 0.1 * normal(1, batch, size), policy.sample(old, [1, 2]), old
    return beside_peer(with_tfp, policy.evaluate_actions, *tensors)


def rows(job, cases):
    return [
        [f"{name}, batch {batch:,}", *job(case, batch)]
        for name, case in cases.items()
        for batch in BATCHES
    ]


def main():
    header = ["Learner step", "`per_element` (ms)", "Plain (ms)", "Ratio"]
    print(markdown(header, rows(per_element, SPACES)), end="\n\n", flush=True)
    lines = rows(cross_entropy, {f"Cross-entropy, {name}": x for name, x in CHOICES.items()})
    lines += rows(dirichlet, {f"Learner step, Dirichlet({size})": size for size in SHARES})
    header = ["Job", "Peer (ms)", "Peer under XLA (ms)", "seed_dist (ms)", "Faster peer over ours"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
