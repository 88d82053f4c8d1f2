"""Distrax under `jax.jit`."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np


def _parts(row, parameters, mask, actions=None):
    if row.masked:
        parameters = jnp.where(mask, parameters, -1e9)
    for (size, choices, _), p, a in row.split(parameters, actions):
        if choices:
            yield (
                distrax.Categorical(p.reshape(*p.shape[:-1], size, choices)),
                None if a is None else a.astype(int),
            )
        else:
            normal = distrax.Normal(p[..., :size], jax.nn.softplus(p[..., size:]) + 1e-3)
            yield distrax.Transformed(normal, distrax.Tanh()), a


def _learner(row, new, old, actions, mask, key):
    def total(new):
        terms = []
        pairs = zip(_parts(row, new, mask, actions), _parts(row, old, mask), strict=True)
        for (p, a), (q, _) in pairs:
            if isinstance(p, distrax.Categorical):
                entropy, kl = p.entropy(), q.kl_divergence(p)
            else:
                base = p.distribution
                entropy = base.entropy() + p.bijector.forward_log_det_jacobian(
                    base.sample(seed=key)
                )
                kl = q.distribution.kl_divergence(base)
            terms.append([x.sum(-1) for x in (p.log_prob(a), q.log_prob(a), entropy, kl)])
        quantities = [sum(column) for column in zip(*terms, strict=True)]
        return sum(quantities).sum(), quantities

    gradient, quantities = jax.grad(total, has_aux=True)(new)
    return [*quantities, gradient]


def _actor(row, parameters, mask, key):
    keys = jax.random.split(key, len(row.parts)) if len(row.parts) > 1 else [key]
    draws = [
        p.sample_and_log_prob(seed=k)
        for (p, _), k in zip(_parts(row, parameters, mask), keys, strict=True)
    ]
    actions = jnp.concatenate([a.astype(jnp.float32) for a, _ in draws], -1)
    return [actions, sum(log_prob.sum(-1) for _, log_prob in draws)]


def _mixture(row, parameters):
    """The tanh goes outside the mixture, so that it is inverted once."""
    ((size, _, count),) = row.parts
    each = parameters[..., count:].reshape(-1, count, 2 * size)
    normal = distrax.Normal(each[..., :size], jax.nn.softplus(each[..., size:]) + 1e-3)
    selector = distrax.Categorical(parameters[..., :count])
    mixture = distrax.MixtureSameFamily(selector, distrax.Independent(normal, 1))
    return distrax.Transformed(mixture, distrax.Block(distrax.Tanh(), 1)), selector, normal


def _mixture_learner(row, new, old, actions, mask, key):
    def total(new):
        (p, selector, normal), (q, old_selector, old_normal) = (
            _mixture(row, new),
            _mixture(row, old),
        )
        slopes = distrax.Tanh().forward_log_det_jacobian(normal.sample(seed=key))
        pairs = normal[:, :, None].kl_divergence(normal[:, None]).sum(-1)
        overlaps = jax.nn.logsumexp(selector.logits[:, None] - pairs, -1)
        entropy = (selector.probs * ((normal.entropy() + slopes).sum(-1) - overlaps)).sum(-1)
        within = (old_selector.probs * old_normal.kl_divergence(normal).sum(-1)).sum(-1)
        kl = old_selector.kl_divergence(selector) + within
        quantities = p.log_prob(actions), q.log_prob(actions), entropy, kl
        return sum(quantities).sum(), quantities

    gradient, quantities = jax.grad(total, has_aux=True)(new)
    return [*quantities, gradient]


def _mixture_imitation(row, new, old, actions, mask, key):
    log_prob, backward = jax.vjp(lambda new: _mixture(row, new)[0].log_prob(actions), new)
    return [log_prob, *backward(jnp.ones_like(log_prob))]


def _mixture_actor(row, parameters, mask, key):
    return list(_mixture(row, parameters)[0].sample_and_log_prob(seed=key))


def build(name, row, arrays):
    steps = {"learner": _learner, "actor": _actor}
    if row.parts[0].components:
        steps = {
            "learner": _mixture_learner,
            "imitation": _mixture_imitation,
            "actor": _mixture_actor,
        }
    step = steps[row.step]

    def loop(key, *stacks):
        def once(i):
            return step(row, *(x[i % 2] for x in stacks), jax.random.fold_in(key, i))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(once, 0))
        return jax.lax.fori_loop(
            0, row.iterations, lambda i, totals: jax.tree.map(jnp.add, totals, once(i)), zeros
        )

    function = jax.jit(loop if row.loop else lambda key, *x: step(row, *x, key))
    arguments = jax.random.key(0), *map(jnp.asarray, arrays)
    return lambda: jax.block_until_ready(function(*arguments)), np.asarray
