"""The part of a normal inside [−1, 1], which the truncated and the censored family share.

Its closed forms cancel when the loc is far outside or the std is large. So it is integrated by
Gauss–Legendre over the stretch that holds the mass, which is accurate to rounding everywhere.

A place is an offset from the densest point, the peak; u is that offset over the stretch's length.
The log density is quadratic in u, so one pass over the nodes, for the moments of u, gives the rest
in closed form. The stretch is a constant to autodiff, as the true limits are.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.continuous.gaussian import Moments
from seed_dist._src.numerics import special
from seed_dist._src.numerics.arrays import clip
from seed_dist._src.numerics.gradients import carry_gradient

# By dtype: how far the log density falls at the ends of the stretch, and the node count.
_RULES = {tf.float32: (20.0, 32), tf.float64: (38.0, 64)}
# From so many elements, the nodes are taken one at a time: all at once, a step needs hundreds of
# times the memory of its parameters on a CPU. Accelerators fuse those sums, and a loop would not.
_LARGE_FOR_CPU, _LARGE_FOR_ACCELERATOR = 2**14, 2**20


class _Quadratic(NamedTuple):
    """a u² + b u."""

    a: tf.Tensor
    b: tf.Tensor

    def at(self, u: tf.Tensor) -> tf.Tensor:
        return u * (self.a * u + self.b)


def _quadrature(
    terms: Callable[[tf.Tensor, tf.Tensor], list[tf.Tensor]],
    count: int,
    like: tf.Tensor,
    target: Target,
) -> list[tf.Tensor]:
    """The sums of `terms(node, weight)` over the rule on [0, 1]. Not to be differentiated.

    Args:
        terms: Gives `count` tensors.
        count: How many sums there are.
        like: Has their shape and dtype.
    """
    length = _RULES[like.dtype][1]
    rule = [tf.constant(x, like.dtype) for x in special.legendre_rule(length)]
    size = like.shape.num_elements()
    if target.on_cpu:
        at_once = size is not None and size < _LARGE_FOR_CPU
    else:
        at_once = size is None or size < _LARGE_FOR_ACCELERATOR
    if at_once:
        nodes, weights = (tf.reshape(x, [-1] + [1] * like.shape.rank) for x in rule)
        return [tf.reduce_sum(x, 0) for x in terms(nodes, weights)]

    def add_node(i: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return i + 1, list(map(tf.add, sums, terms(*(x[i] for x in rule))))

    start = 0, [tf.zeros_like(like)] * count
    return tf.while_loop(lambda i, _: i < length, add_node, start, parallel_iterations=1)[1]


def _frozen(quadratic: _Quadratic) -> _Quadratic:
    return _Quadratic(*map(tf.stop_gradient, quadratic))


def _integrals(
    log_drop: _Quadratic,
    start: tf.Tensor,
    count: int,
    target: Target,
    known: Sequence[tf.Tensor] = (),
) -> Sequence[tf.Tensor]:
    """Iₖ = ∫ uᵏ exp(−log_drop) du for k < `count`.

    Its slopes in a and b are −Iₖ₊₂ and −Iₖ₊₁, so the gradient is this function again. One pass over
    the nodes serves both.

    Args:
        log_drop: Its coefficients have one shape, which is that of each result.
        start: The lower limit, of that shape too, and a constant to autodiff. The upper is 1 more.
        count: How many to give.
        known: Their values, if an earlier pass has them.
    """

    @tf.custom_gradient
    def integrate(
        a: tf.Tensor, b: tf.Tensor, start: tf.Tensor, *known: tf.Tensor
    ) -> tuple[list, Callable]:
        drop, first = _frozen(_Quadratic(a, b)), tf.stop_gradient(start)

        def terms(node: tf.Tensor, weight: tf.Tensor) -> list[tf.Tensor]:
            u = first + node
            mass = weight * tf.exp(-drop.at(u))
            return list(itertools.accumulate([u] * (count + 1), tf.multiply, initial=mass))

        values = known or _quadrature(terms, count + 2, a, target)

        def backward(*upstream: tf.Tensor) -> list[tf.Tensor | None]:
            higher = _integrals(_Quadratic(a, b), start, count + 2, target, () if known else values)
            slopes = [
                -tf.add_n([x * higher[k + n] for k, x in enumerate(upstream)]) for n in (2, 1)
            ]
            return [*slopes, *[None] * (1 + len(known))]

        return list(map(tf.identity, values[:count])), backward

    return integrate(*log_drop, start, *known)


class Window:
    """Elementwise: every tensor has the shape of the loc.

    Without `with_means` it has only densities, and takes fewer integrals.

    Attributes:
        peak: The densest point.
        tilt: The peak's distance from the loc, in stds.
        start, stop, length: Of the stretch, as offsets.
        log_drop: How far the log density lies below the peak's, as a function of u.
        log_total: The log of the mass, with the density scaled to 1 at the peak.
    """

    def __init__(self, p: Moments, target: Target, with_means: bool = True) -> None:
        last_drop = _RULES[p.loc.dtype][0]
        self._target = target
        self.loc, self.std = p
        self.peak = tf.stop_gradient(clip(p.loc, -1.0, 1.0))
        self.tilt = (self.peak - p.loc) / p.std
        steep = tf.abs(self.tilt)
        reach = tf.stop_gradient(
            p.std * (2 * last_drop / (tf.sqrt(steep**2 + 2 * last_drop) + steep))
        )
        self.start, self.stop = tf.maximum(-1 - self.peak, -reach), tf.minimum(1 - self.peak, reach)
        self.length = self.stop - self.start

        self.length_in_stds = stds = self.length / p.std
        self.log_drop = _Quadratic(0.5 * stds * stds, stds * self.tilt)
        self.first_u = self.start / self.length
        self.total, *moments = _integrals(
            self.log_drop, self.first_u, 3 if with_means else 1, target
        )
        if with_means:
            self.mean_u, self.mean_square_u = (x / self.total for x in moments)
        self.log_total = tf.math.log(self.total * self.length)

    def log_density(self, offset: tf.Tensor) -> tf.Tensor:
        t = offset / self.std
        return -t * (0.5 * t + self.tilt) - self.log_total

    def mean_of(self, log_drop: _Quadratic) -> tf.Tensor:
        return log_drop.a * self.mean_square_u + log_drop.b * self.mean_u

    def mean_offset(self) -> tf.Tensor:
        return self.length * self.mean_u

    def mean(self) -> tf.Tensor:
        return self.peak + self.mean_offset()

    def entropy(self) -> tf.Tensor:
        return self.log_total + self.mean_of(self.log_drop)

    def reparameterise(self, offset: tf.Tensor) -> tf.Tensor:
        """Gives a sampled offset its implicit gradient, −∇cdf / pdf, from the nearer tail."""
        offset = tf.stop_gradient(offset)
        end = tf.where(offset > self.mean_offset(), self.stop, self.start)
        span, log_pdf = tf.stop_gradient(end - offset), self.log_density(offset)
        stds = span / self.std
        log_drop = _Quadratic(0.5 * stds * stds, stds * (offset / self.std + self.tilt))
        (tail,) = _integrals(log_drop, tf.zeros_like(span), 1, self._target)
        return carry_gradient(offset, span * tail * tf.exp(log_pdf - tf.stop_gradient(log_pdf)))


class Comparison:
    """Window q against window p, from the differences of their moments when they are close.

    Attributes:
        close: Where the two log densities, both 0 at p's peak, are within 1 all over p's stretch.
        log_total_change: The change of log mass under that scaling. Holds where `close`.

    What holds only there is a value, whose gradient must come from elsewhere.
    """

    def __init__(self, p: Moments, q: Moments, std_change: tf.Tensor, target: Target) -> None:
        self.p, self.q = own, _ = Window(p, target), Window(q, target, with_means=False)
        shrink = -std_change / q.std
        tilt_change = (p.loc - q.loc) / q.std + own.tilt * shrink
        # How much further q's log density falls than p's, in p's u.
        self._extra = extra = _Quadratic(
            own.log_drop.a * shrink * (2 + shrink),
            own.length_in_stds * (shrink * (own.tilt + tilt_change) + tilt_change),
        )
        farthest = tf.maximum(-own.first_u, own.first_u + 1)
        self.close = _Quadratic(*map(tf.abs, extra)).at(farthest) < 1

        # With d the centred log-ratio, KL = log E eᵈ = log(1 + E[eᵈ − 1 − d]).
        mean, first = map(tf.stop_gradient, (own.mean_of(extra), own.first_u))
        drop, extra = _frozen(own.log_drop), _frozen(extra)

        def terms(node: tf.Tensor, weight: tf.Tensor) -> list[tf.Tensor]:
            u = first + node
            d = mean - extra.at(u)
            return [weight * tf.exp(-drop.at(u)) * special.exp_remainder(d, 1.0, tf.exp(d))]

        self._close_kl = tf.math.log1p(_quadrature(terms, 1, mean, target)[0] / own.total)
        self.log_total_change = self._close_kl - mean

    def close_log_ratio(self, offset: tf.Tensor) -> tf.Tensor:
        """log q − log p at an offset from p's peak. Holds where `close`."""
        return -self._extra.at(offset / self.p.length) - self.log_total_change

    def kl(self) -> tf.Tensor:
        p, q = self.p, self.q
        # q's log density is quadratic: its mean is its value at p's mean, less the spread.
        spread = 0.5 * tf.square(p.length / q.std) * (p.mean_square_u - p.mean_u * p.mean_u)
        plain = spread - q.log_density(p.mean_offset() + (p.peak - q.peak)) - p.entropy()
        return carry_gradient(tf.where(self.close, self._close_kl, tf.abs(plain)), plain)
