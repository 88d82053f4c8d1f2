"""The contenders that run on TensorFlow: ours, SEED RL's module, stock TFP, and the floor."""

import importlib.util
import os

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

from seed_dist import (
    ContinuousDistributionConfig,
    get_parametric_distribution_for_action_space,
    set_kernels,
)

tfd = tfp.distributions


def _distribution(row):
    parts = [
        spaces.MultiDiscrete([choices] * size) if choices else spaces.Box(-1, 1, (size,))
        for size, choices, _ in row.parts
    ]
    return get_parametric_distribution_for_action_space(
        parts[0] if len(parts) == 1 else spaces.Tuple(parts),
        ContinuousDistributionConfig(components=row.parts[0].components or 1),
    )


class Methods:
    """Our four methods, called as SEED RL's learners call theirs.

    The option 'per_head' adds up each head's share. 'active' switches a sixth of each head's rows
    off.
    """

    option = None

    def __init__(self, row=None, distribution=None):
        self.d = distribution or _distribution(row)
        self.mask = self.d.apply_mask if row and row.masked else lambda parameters, _: parameters

    def options(self, old):
        if self.option == "active":
            return {"active": {path: old[..., i] > -1 for i, path in enumerate(self.d.heads)}}
        return {"per_head": True} if self.option else {}

    def log_prob(self, parameters, actions):
        return self.d.log_prob(parameters, actions)

    def quantities(self, new, old, actions, mask, seed):
        d, new, old, options = self.d, self.mask(new, mask), self.mask(old, mask), self.options(old)
        found = [d.log_prob(new, actions, **options), d.log_prob(old, actions, **options)]
        found += [d.entropy(new, **options), d.kl_divergence(old, new, **options)]
        return [tf.add_n(list(x.values())) for x in found] if self.option == "per_head" else found

    def act(self, parameters, mask, seed=None):
        return self.d.sample_and_log_prob(self.mask(parameters, mask), seed)


class Fused(Methods):
    def quantities(self, new, old, actions, mask, seed):
        new, old = self.mask(new, mask), self.mask(old, mask)
        scores = self.d.evaluate_actions(new, actions, old, **self.options(old))
        old_log_prob = tf.stop_gradient(scores.log_prob - scores.log_ratio)
        return scores.log_prob, old_log_prob, scores.entropy, scores.kl


class Objects(Methods):
    def quantities(self, new, old, actions, mask, seed):
        new, old = self.d(self.mask(new, mask)), self.d(self.mask(old, mask))
        return new.log_prob(actions), old.log_prob(actions), new.entropy(), old.kl_divergence(new)


class SeedRl(Methods):
    """SEED RL's own module. It has no masks, so forbidden logits get -1e9, as the peers' do."""

    def __init__(self, row):
        def part(size, choices, _):
            if not choices:
                return self.module.normal_tanh_distribution(size)
            if size == 1:
                return self.module.categorical_distribution(choices, tf.int32)
            return self.module.multi_categorical_distribution(size, choices, tf.int32)

        parts = [part(*each) for each in row.parts]
        self.d = parts[0] if len(parts) == 1 else self.module.joint_distribution(parts)
        self.mask = lambda p, mask: tf.where(mask, p, -1e9) if row.masked else p
        self._scalar = row.parts == [(1, row.parts[0].choices, 0)]

    def quantities(self, new, old, actions, mask, seed):
        return super().quantities(
            new, old, actions[..., 0] if self._scalar else actions, mask, seed
        )

    def act(self, parameters, mask, seed=None):
        distribution = self.d(self.mask(parameters, mask))
        actions = distribution.sample()
        return actions, distribution.log_prob(actions)


def import_seed_rl(checkout):
    """Gives `SeedRl` its module."""
    path = os.path.join(checkout, "common", "parametric_distribution.py")
    spec = importlib.util.spec_from_file_location("seed_rl_parametric_distribution", path)
    SeedRl.module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(SeedRl.module)


class Stock:
    def __init__(self, row):
        self.row = row

    def _parts(self, parameters, mask, actions=None):
        if self.row.masked:
            parameters = tf.where(mask, parameters, -1e9)
        for (size, choices, _), p, a in self.row.split(parameters, actions):
            if choices:
                logits = tf.reshape(p, [*p.shape[:-1], size, choices])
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


class StockMixture:
    """`MixtureSameFamily` has no entropy or KL, so these are our bounds, from its components'."""

    def __init__(self, row):
        ((self.size, _, self.count),) = row.parts

    def _mixture(self, parameters):
        """The tanh goes outside the mixture, so that it is inverted once."""
        logits, rest = tf.split(parameters, [self.count, -1], -1)
        loc, raw = tf.split(tf.reshape(rest, [-1, self.count, 2 * self.size]), 2, -1)
        selector, normal = tfd.Categorical(logits), tfd.Normal(loc, tf.nn.softplus(raw) + 1e-3)
        mixture = tfd.MixtureSameFamily(selector, tfd.Independent(normal, 1))
        return tfd.TransformedDistribution(mixture, tfp.bijectors.Tanh()), selector, normal

    def log_prob(self, parameters, actions):
        return self._mixture(parameters)[0].log_prob(actions)

    def quantities(self, new, old, actions, mask, seed):
        (p, selector, normal), (q, old_selector, old_normal) = (
            self._mixture(new),
            self._mixture(old),
        )
        slopes = p.bijector.forward_log_det_jacobian(normal.sample(seed=seed))
        pairs = tf.reduce_sum(normal[:, :, None].kl_divergence(normal[:, None]), -1)
        overlaps = tf.reduce_logsumexp(tf.nn.log_softmax(selector.logits)[:, None] - pairs, -1)
        entropies = tf.reduce_sum(normal.entropy() + slopes, -1) - overlaps
        entropy = tf.reduce_sum(selector.probs_parameter() * entropies, -1)
        kls = tf.reduce_sum(old_normal.kl_divergence(normal), -1)
        within = tf.reduce_sum(old_selector.probs_parameter() * kls, -1)
        kl = old_selector.kl_divergence(selector) + within
        return p.log_prob(actions), q.log_prob(actions), entropy, kl

    def act(self, parameters, mask, seed=None):
        return self._mixture(parameters)[0].experimental_sample_and_log_prob(seed=seed)


def imitation_step(model):
    def step(new, old, actions, mask, seed=None):
        with tf.GradientTape() as tape:
            tape.watch(new)
            log_prob = model.log_prob(new, actions)
        return log_prob, tape.gradient(log_prob, new)

    return step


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
        return parameters[..., : sum(part.size for part in row.parts)] + 1, tf.reduce_sum(
            masked, -1
        )

    return learner if row.step == "learner" else actor


# For each contender: its model, how the step is run, and our choice of kernels.
_CONTENDERS = {
    "seed_dist": (Fused, "graph", "auto"),
    "methods": (Methods, "graph", "auto"),
    "objects": (Objects, "graph", "auto"),
    "XLA": (Fused, "xla", "auto"),
    "XLA, native": (Fused, "xla", "native"),
    "SEED RL": (SeedRl, "graph", "auto"),
    "TFP eager": (Stock, "eager", "auto"),
    "TFP tf.function": (Stock, "graph", "auto"),
    "TFP XLA": (Stock, "xla", "auto"),
    "floor": (None, "xla", "auto"),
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
    name, _, option = name.partition(" + ")
    cls, mode, kernels = _CONTENDERS[name]
    set_kernels(kernels)
    if cls is None:
        step = floor_step(row)
    else:
        model = (StockMixture if cls is Stock and row.parts[0].components else cls)(row)
        model.option = option
        steps = {"learner": learner_step(model), "imitation": imitation_step(model)}
        step = steps.get(row.step, model.act)
    tensors = [tf.constant(x) for x in arrays]
    if row.loop:
        specs = [tf.TensorSpec(x.shape[1:], x.dtype) for x in tensors]
        like = tf.function(step, autograph=False).get_concrete_function(*specs).outputs
        step = _looped(step, row, like)
    if name == "seed_dist" and row.step == "actor" and not row.loop:
        mode = "eager"
    if mode != "eager":
        function = tf.function(lambda *x: step(*x), jit_compile=mode == "xla", autograph=False)
        compiled = function.get_concrete_function(*tensors)
        return lambda: compiled(*tensors), np.asarray
    return lambda: step(*tensors), np.asarray
