"""The formulas of a Dirichlet distribution with concentrations of at least 1. Beta has two.

Concentrations `c`, and the shares `x` that add up to 1, come as `Parts`. Each result has the shape
of one part.
"""

from collections.abc import Sequence

import tensorflow as tf

from seed_dist._src.numerics import gamma, special
from seed_dist._src.numerics.arrays import replace_where
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.options import std_fns

# One tensor with the parts along its first axis; or two, which unlike a stack fuse into one loop.
Parts = Sequence[tf.Tensor]

EXCESS = std_fns.SoftplusStd(shift=0.0, min_std=0.0)  # From a parameter to a concentration less 1.
RAW_SHIFT = 3.0  # It moves a Beta's mean about as far as a loc of 1 moves that of a tanh.


def total(parts: Parts) -> tf.Tensor:
    return parts[0] + parts[1] if len(parts) == 2 else tf.reduce_sum(parts[0], 0)


def _dot(a: Parts, b: Parts) -> tf.Tensor:
    return total([x * y for x, y in zip(a, b, strict=True)])


def _log_product(parts: Parts) -> tf.Tensor:
    return tf.math.log(parts[0] * parts[1]) if len(parts) == 2 else total([tf.math.log(*parts)])


def concentrations(raw: Parts) -> Parts:
    return [1 + EXCESS(each) for each in raw]


def proportions(parts: Parts) -> Parts:
    """Of concentrations, these are the means."""
    return [each / total(parts) for each in parts]


def mode_weights(raw: Parts) -> Parts:
    """The mode is in their proportion."""
    excess = [EXCESS(each) for each in raw]
    flat = total(excess) < 1e-7  # All concentrations round to 1.
    return [replace_where(flat, 1.0, each) for each in excess]


def _step(start: Parts, end: Parts) -> Parts:
    """The change of the concentrations, from two sets of parameters."""
    pairs = zip(start, end, strict=True)
    return [EXCESS.difference(b, a, EXCESS(b) - EXCESS(a)) for a, b in pairs]


def _over_means(c: Parts, x: Parts) -> Parts:
    return [share * (total(c) / each) for each, share in zip(c, x, strict=True)]


def _log_mean_gaps(c: Parts) -> Parts:
    """E log x − log E x."""
    of_total = gamma.digamma_remainder(total(c))
    return [gamma.digamma_remainder(each) - of_total for each in c]


def _log_height(c: Parts) -> tf.Tensor:
    """log(pdf(x) Π x) at the mean."""
    stirling = gamma.lgamma_remainder(total(c)) - total(list(map(gamma.lgamma_remainder, c)))
    if len(c) == 2:  # One logarithm serves.
        free, spread = 1, tf.math.log(c[0] / total(c) * c[1])
    else:
        free, spread = c[0].shape[0] - 1, _log_product(c) - tf.math.log(total(c))
    return 0.5 * spread - free * special.LOG_SQRT_2PI + stirling


def _drop_from_mean(c: Parts, x: Parts) -> tf.Tensor:
    """How far log(pdf(x) Π x) is below its value at the mean."""
    return _dot(c, [special.exp_remainder(tf.math.log(r), 1.0, r) for r in _over_means(c, x)])


def _close_kl(c: Parts, step: Parts) -> tuple[tf.Tensor, tf.Tensor]:
    """KL from `c` to `c + step` as an integral of the Fisher information, and where it holds."""
    pairs, squares, whole = list(zip(c, step, strict=True)), [x * x for x in step], total(step)
    # How each part turns against the whole, which is the same all along the way.
    turns = [tf.square(change * total(c) - each * whole) for each, change in pairs]

    def information(node: float) -> tf.Tensor:
        along, whole_along = [a + node * b for a, b in pairs], total(c) + node * whole
        return (
            _dot(turns, [1 / each for each in along]) * tf.square(1 / whole_along)
            + _dot(squares, list(map(gamma.trigamma_remainder, along)))
            - whole * whole * gamma.trigamma_remainder(whole_along)
        )

    rule = zip(*special.legendre_rule(special.by_precision(whole, 3, 8)), strict=True)
    kl = tf.add_n([weight * (1 - node) * information(node) for node, weight in rule])
    near = [tf.abs(change) < 0.2 * each for each, change in pairs]
    return kl, near[0] & near[1] if len(c) == 2 else tf.reduce_all(near[0], 0)


# The scores take the raw parameters.


def log_density(raw: Parts, x: Parts) -> tf.Tensor:
    c = concentrations(raw)
    return _log_height(c) - _drop_from_mean(c, x) - _log_product(x)


def log_ratio(new: Parts, old: Parts, x: Parts) -> tf.Tensor:
    plain = log_density(new, x) - log_density(old, x)
    # In an exponential family, log q − log p = Δθ · (T(x) − E_p T) − KL(p ‖ q).
    c, step = concentrations(old), _step(old, new)
    divergence, close = _close_kl(c, step)
    pairs = zip(_over_means(c, x), _log_mean_gaps(c), strict=True)
    exact = _dot(step, [tf.math.log(ratio) - gap for ratio, gap in pairs]) - divergence
    return carry_gradient(tf.where(close, exact, plain), plain)


def entropy(raw: Parts) -> tf.Tensor:
    c = concentrations(raw)
    gaps = _dot([each - 1 for each in c], _log_mean_gaps(c))
    return _log_product(proportions(c)) - gaps - _log_height(c)


def kl(p: Parts, q: Parts) -> tf.Tensor:
    a, b = concentrations(p), concentrations(q)
    gaps = _dot([x - y for x, y in zip(a, b, strict=True)], _log_mean_gaps(a))
    plain = _drop_from_mean(b, proportions(a)) + gaps + _log_height(a) - _log_height(b)
    exact, close = _close_kl(a, _step(p, q))
    return carry_gradient(tf.abs(tf.where(close, exact, plain)), plain)
