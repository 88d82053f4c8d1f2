"""The contenders that run on TensorFlow: ours, stock TFP, and the floor."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

import seed_dist

tfd = tfp.distributions


class Ours:
    def __init__(self, row):
        parts = [
            spaces.MultiDiscrete([choices] * size) if choices else spaces.Box(-1, 1, (size,))
            for size, choices in row.parts
        ]
        space = parts[0] if len(parts) == 1 else spaces.Tuple(parts)
        self.d = seed_dist.get_parametric_distribution_for_action_space(space)
        self.mask = self.d.apply_mask if row.masked else lambda parameters, _: parameters

    def quantities(self, new, old, actions, mask, seed):
        d, new, old = self.d, self.mask(new, mask), self.mask(old, mask)
        log_probs = d.log_prob(new, actions), d.log_prob(old, actions)
        return *log_probs, d.entropy(new), d.kl_divergence(old, new)

    def act(self, parameters, mask, seed=None):
        return self.d.sample_and_log_prob(self.mask(parameters, mask), seed)


class OurObjects(Ours):
    def quantities(self, new, old, actions, mask, seed):
        new, old = self.d(self.mask(new, mask)), self.d(self.mask(old, mask))
        return new.log_prob(actions), old.log_prob(actions), new.entropy(), old.kl_divergence(new)

    def act(self, parameters, mask, seed=None):
        return self.d(self.mask(parameters, mask)).experimental_sample_and_log_prob(seed=seed)


class Stock:
    def __init__(self, row):
        self.row = row

    def _parts(self, parameters, mask, actions=None):
        if self.row.masked:
            parameters = tf.where(mask, parameters, -1e9)
        for (size, choices), p, a in self.row.split(parameters, actions):
            if choices:
                logits = tf.reshape(p, [-1, size, choices])
                yield tfd.Categorical(logits), None if a is None else tf.cast(a, tf.int32)
            else:
                loc, raw = tf.split(p, 2, -1)
                normal = tfd.Normal(loc, tf.nn.softplus(raw) + 1e-3)
                yield tfd.TransformedDistribution(normal, tfp.bijectors.Tanh()), a

    def quantities(self, new, old, actions, mask, seed):
        terms = []
        pairs = zip(self._parts(new, mask, actions), self._parts(old, mask), strict=True)
        for (p, a), (q, _) in pairs:
            if isinstance(p, tfd.Categorical):
                entropy, kl = p.entropy(), q.kl_divergence(p)
            else:
                base = p.distribution
                entropy = base.entropy() + p.bijector.forward_log_det_jacobian(
                    base.sample(seed=seed)
                )
                kl = q.distribution.kl_divergence(base)
            terms.append(
                [tf.reduce_sum(x, -1) for x in (p.log_prob(a), q.log_prob(a), entropy, kl)]
            )
        return [tf.add_n(column) for column in zip(*terms, strict=True)]

    def act(self, parameters, mask, seed=None):
        actions, log_probs = [], []
        for i, (p, _) in enumerate(self._parts(parameters, mask)):
            a, log_prob = p.experimental_sample_and_log_prob(
                seed=None if seed is None else seed + i
            )
            actions.append(tf.cast(a, tf.float32))
            log_probs.append(tf.reduce_sum(log_prob, -1))
        return tf.concat(actions, -1), tf.add_n(log_probs)


def learner_step(model):
    def step(new, old, actions, mask, seed=None):
        with tf.GradientTape() as tape:
            tape.watch(new)
            quantities = model.quantities(new, old, actions, mask, seed)
            total = tf.reduce_sum(tf.add_n(quantities))
        return *quantities, tape.gradient(total, new)

    return step


def floor_step(row):
    """Reads every input and writes every output once, with next to no arithmetic."""

    def learner(new, old, actions, mask, seed=None):
        total = tf.reduce_sum(tf.cast(actions, tf.float32), -1)
        gradient = tf.where(mask, new, old) if row.masked else new + old
        return total, total + 1, total + 2, total + 3, gradient

    def actor(parameters, mask, seed=None):
        masked = tf.where(mask, parameters, 0.0) if row.masked else parameters
        return parameters[:, : sum(part.size for part in row.parts)] + 1, tf.reduce_sum(masked, -1)

    return learner if row.step == "learner" else actor


# For each contender: its model, and how the step is run.
_CONTENDERS = {
    "seed_dist": (Ours, "xla"),
    "seed_dist objects": (OurObjects, "xla"),
    "seed_dist in tf.function": (Ours, "graph"),
    "TFP eager": (Stock, "eager"),
    "TFP tf.function": (Stock, "graph"),
    "TFP XLA": (Stock, "xla"),
    "floor": (None, "xla"),
}


def _looped(step, row, like):
    def loop(*stacks):
        def body(i, totals):
            results = step(*(x[i % 2] for x in stacks), tf.stack([i, 0]))
            return i + 1, [total + x for total, x in zip(totals, results, strict=True)]

        zeros = [tf.zeros(x.shape, x.dtype) for x in like]
        return tf.while_loop(lambda i, _: i < row.iterations, body, (0, zeros))[1]

    return loop


def build(name, row, arrays):
    """A function of no arguments that does the row's work, and one that fetches its results."""
    cls, mode = _CONTENDERS[name]
    if cls is None:
        step = floor_step(row)
    else:
        step = learner_step(cls(row)) if row.step == "learner" else cls(row).act
    tensors = [tf.constant(x) for x in arrays]
    if row.loop:
        specs = [tf.TensorSpec(x.shape[1:], x.dtype) for x in tensors]
        like = tf.function(step, autograph=False).get_concrete_function(*specs).outputs
        step = _looped(step, row, like)
    elif name == "seed_dist" and row.step == "actor" and not row.masked:
        mode = "eager"  # One method call, which is compiled as it is.
    if mode != "eager":
        function = tf.function(lambda *x: step(*x), jit_compile=mode == "xla", autograph=False)
        compiled = function.get_concrete_function(*tensors)
        return lambda: compiled(*tensors), np.asarray
    return lambda: step(*tensors), np.asarray
