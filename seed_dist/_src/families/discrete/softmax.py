"""The formulas of one categorical choice: logits `[..., choices]` in, `[...]` out.

Logits are clipped to ±1e30, which stands for infinity and keeps every product finite.
A row whose logits are all −inf is idle: it adds nothing to any quantity or gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.numerics.arrays import clip, replace_where, select, zero_unless
from seed_dist._src.numerics.gradients import carry_gradient, returns_gradient
from seed_dist._src.numerics.special import exp_change, exp_remainder

HUGE = 1e30
_FORBIDDEN = -HUGE / 2
_VANISHING = -746.0  # This far below the largest logit, a probability is 0 even in float64.
_FUSED_WIDTHS = range(3, 513)


# Gradients here reuse the forward pass's softmax. Where forward and backward are separate
# kernels, as in a plain tf.function, computing it again would take most of their time.
_WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], Any]]


class Softmax(NamedTuple):
    logits: tf.Tensor
    top: tf.Tensor  # [..., 1], the largest logit.
    shifted: tf.Tensor
    weights: tf.Tensor  # exp(shifted).
    total: tf.Tensor  # [..., 1], NaN if any logit is.

    @property
    def idle(self) -> tf.Tensor:
        return (self.top <= -HUGE) & (self.total > 0)

    @property
    def possible(self) -> tf.Tensor:
        """False under either kind of mask: a logit of −inf, or one lowered by 1e9 or the like."""
        return ~(self.shifted < _VANISHING)

    @property
    def probs(self) -> tf.Tensor:
        return self.weights * (1 / self.total)

    @property
    def log_sum(self) -> tf.Tensor:
        """log Σ exp(logits), `[...]`."""
        return _flat(self.top + tf.math.log(self.total))


def _suits_one_kernel(logits: tf.Tensor, target: Target) -> bool:
    """Whether to write the formulas so that a GPU can take all their passes in one kernel.

    Its compiler does that around x − max(x), if nothing else reads that maximum, and as long as
    repeating the work for each output is cheap. On wider rows it would write the differences out.
    """
    return target.for_few_kernels and logits.shape[-1] in _FUSED_WIDTHS


def softmax(logits: tf.Tensor, target: Target) -> Softmax:
    logits = clip(logits, -HUGE, HUGE)
    top = tf.stop_gradient(_max(logits))
    shifted = logits - top
    if _suits_one_kernel(logits, target):
        # The same number, in a form that is not merged with the first.
        top = tf.stop_gradient(-tf.reduce_min(-logits, -1, keepdims=True))
    weights = tf.exp(shifted)
    return Softmax(logits, top, shifted, weights, _sum(weights))


def _sum(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, -1, keepdims=True)


def _max(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(x, -1, keepdims=True)


def _column(x: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(x, -1)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(x, -1)


def _pick(x: tf.Tensor, index: tf.Tensor, target: Target) -> tf.Tensor:
    """`x[..., index]`, as `[..., 1]`; −inf where the index is −1."""
    if target.for_accelerator:  # A comparison joins the other passes there.
        return _max(select(tf.range(x.shape[-1]) == _column(index), x, -np.inf))
    picked = tf.gather(x, tf.maximum(_column(index), 0), batch_dims=index.shape.rank)
    return replace_where(_column(index) < 0, -np.inf, picked)


@returns_gradient
def log_prob(logits: tf.Tensor, index: tf.Tensor, target: Target) -> _WithGradient:
    """log p[index]. Its gradient is one-hot(index) − p, and 0 where the value is −inf.

    Args:
        logits: `[..., choices]`.
        index: int32 `[...]`; −1 for an action that is no choice.
    """
    s = softmax(logits, target)
    chosen = _pick(s.shifted, index, target)
    value = zero_unless(
        ~s.idle, replace_where(chosen < _FORBIDDEN, -np.inf, chosen) - tf.math.log(s.total)
    )

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        upstream = zero_unless(~(s.idle | tf.math.is_inf(value)), _column(upstream))
        return upstream * (tf.one_hot(index, logits.shape[-1], dtype=logits.dtype) - s.probs), None

    return _flat(value), backward


@returns_gradient
def entropy(logits: tf.Tensor, target: Target) -> _WithGradient:
    """`[...]` from `[..., choices]`. Its gradient is p (E[logit] − logit)."""
    s = softmax(logits, target)
    mean = _sum(s.weights * s.shifted) * (1 / s.total)

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        return (
            s.weights
            * (mean - s.shifted)
            * (zero_unless(~s.idle, _column(upstream)) * (1 / s.total))
        )

    return _flat(zero_unless(~s.idle, tf.math.log(s.total) - mean)), backward


def _log_change(p: Softmax, q: Softmax) -> tf.Tensor:
    """log q − log p. Close logits are subtracted before shifting rounds them."""
    far = ~(tf.abs(q.top - p.top) < 1)
    change = (q.logits - zero_unless(far, q.top)) - (p.logits - zero_unless(far, p.top))
    return change - (
        zero_unless(~far, q.top - p.top) + (tf.math.log(q.total) - tf.math.log(p.total))
    )


def _normalising_error(d: tf.Tensor, p: Softmax, q: Softmax) -> tf.Tensor:
    """Σ (q − p). It is 0 but for the rounding of the normalisers: all of d's error, when small."""
    return _sum(exp_change(d, p.probs, q.probs))


def log_changes(new: tf.Tensor, old: tf.Tensor, target: Target) -> tf.Tensor:
    """The log-ratio of every choice, `[..., choices]`. Not to be differentiated."""
    p, q = softmax(old, target), softmax(new, target)
    d = _log_change(p, q)
    return d - _normalising_error(d, p, q)


def _either_idle(p: Softmax, q: Softmax) -> tf.Tensor:
    return (p.idle | q.idle) & (p.total + q.total > 0)


@returns_gradient
def kl(logits_p: tf.Tensor, logits_q: tf.Tensor, target: Target) -> _WithGradient:
    """KL(p ‖ q), `[...]`, from two sets of logits `[..., choices]`.

    With d = log q − log p, its gradients are p (E_p[d] − d) and q − p, and 0 where it is infinite.
    """
    p, q = softmax(logits_p, target), softmax(logits_q, target)
    d, fused = _log_change(p, q), _suits_one_kernel(logits_q, target)
    lost = (d < _FORBIDDEN) & p.possible
    terms = replace_where(lost, np.inf, exp_remainder(d, p.probs, q.probs))
    value = zero_unless(~_either_idle(p, q), _sum(terms))

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Asking the value would make a fused gradient repeat all its terms.
        infinite = _max(tf.cast(lost, d.dtype)) > 0 if fused else value == np.inf
        upstream = zero_unless(~(_either_idle(p, q) | infinite), _column(upstream))
        # The mean of d is −KL, but summed afresh it stays differentiable at infinite logits.
        return upstream * p.probs * (_sum(p.probs * d) - d), upstream * (q.probs - p.probs)

    return _flat(value), backward


@returns_gradient
def cross_entropy(targets: tf.Tensor, logits: tf.Tensor, target: Target) -> _WithGradient:
    """−Σ targets × log p, `[...]`, from two tensors `[..., choices]`.

    Its gradients are −log p and p Σ targets − targets, and 0 where it is infinite.
    """
    s = softmax(logits, target)
    forbidden = s.shifted < _FORBIDDEN
    surprisals = zero_unless(~forbidden, tf.math.log(s.total) - s.shifted)
    terms = replace_where(forbidden & (targets > 0), np.inf, targets * surprisals)
    value = zero_unless(~s.idle, _sum(terms))

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        upstream = zero_unless(~(s.idle | (value == np.inf)), _column(upstream))
        return upstream * surprisals, upstream * (s.probs * _sum(targets) - targets)

    return _flat(value), backward


def log_ratio(new: tf.Tensor, old: tf.Tensor, index: tf.Tensor, target: Target) -> tf.Tensor:
    """`log_prob` under `new` less that under `old`, with the gradient of that difference."""
    p, q = softmax(old, target), softmax(new, target)
    log_p, log_q = log_prob(old, index, target), log_prob(new, index, target)
    plain = log_q - log_p
    d = _log_change(p, q)
    exact = _flat(_pick(d, index, target) - _normalising_error(d, p, q))
    void = _flat(_either_idle(p, q)) | (tf.math.is_inf(log_p) & tf.math.is_inf(log_q))
    value = zero_unless(~void, select(tf.abs(plain) < np.inf, exact, plain))
    return carry_gradient(value, zero_unless(~(void | tf.math.is_inf(plain)), plain))


def normalized(logits: tf.Tensor, target: Target) -> tuple[tf.Tensor, tf.Tensor]:
    """Every choice's log-probability and probability. Forbidden ones pass on no gradient."""
    s = softmax(logits, target)
    forbidden = (s.shifted < _FORBIDDEN) | s.idle
    log_probs = replace_where(forbidden, -np.inf, s.shifted - tf.math.log(s.total))
    return log_probs, zero_unless(~forbidden, s.probs)


def branch_log_probs(logits: tf.Tensor, target: Target) -> tf.Tensor:
    """The finite log-probabilities of the branches of a selector. An idle one takes its first."""
    s = softmax(logits, target)
    first = tf.one_hot(0, logits.shape[-1], 0.0, -HUGE)
    return tf.where(s.idle, tf.cast(first, logits.dtype), s.shifted - tf.math.log(s.total))


def mean_over_branches(logits: tf.Tensor, values: tf.Tensor, target: Target) -> tf.Tensor:
    """Σ probability × value, `[...]`. A value of +inf counts only if its branch is possible."""
    log_probs, infinite = branch_log_probs(logits, target), tf.math.is_inf(values)
    terms = tf.exp(log_probs) * zero_unless(~infinite, values)
    return tf.reduce_sum(replace_where(~(log_probs < _VANISHING) & infinite, np.inf, terms), -1)


def mode(logits: tf.Tensor) -> tf.Tensor:
    return tf.argmax(replace_where(tf.math.is_nan(logits), -np.inf, logits), -1, tf.int32)
