"""Adam with gradient clipping, as a pure function: a bad result can simply be dropped."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_BETA_2 = 0.999
_SHRINK = 2.0**-80  # Brings any float32 to where a sum of squares is finite.


class State(NamedTuple):
    """Tensors; or arrays, on the way to a device."""

    weights: Any
    target: Any  # A trailing average of the weights; empty if the agent has none.
    momentum: Any
    velocity: Any
    steps: Any

    @classmethod
    def initial(cls, weights: np.ndarray, has_target: bool) -> "State":
        zeros, steps = np.zeros_like(weights), np.zeros((), np.float32)
        return cls(weights, weights if has_target else weights[:0], zeros, zeros, steps)


def clip_by_norm(gradient: tf.Tensor, max_norm: float) -> tf.Tensor:
    """Unlike `tf.clip_by_global_norm`, it works where the squares overflow."""
    norm, shrunk_norm = tf.norm(gradient), tf.norm(gradient * _SHRINK)
    overflows = tf.math.is_inf(norm)
    factor = tf.where(overflows, max_norm / shrunk_norm, tf.minimum(1.0, max_norm / norm))
    return gradient * tf.where(overflows, _SHRINK, 1.0) * factor


def adam(
    state: State,
    gradient: tf.Tensor,
    learning_rate: tf.Tensor | float,
    beta_1: tf.Tensor | float,
    epsilon: tf.Tensor | float,
    constrain: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
    decay: tf.Tensor | None = None,
) -> State:
    """One step of Adam (Kingma and Ba 2015), which adds `epsilon` after the bias correction.

    `learning_rate` is a scalar, or one for each weight. `constrain` projects the new flat weights.
    `decay` is each weight's, apart from its gradient, as in AdamW (Loshchilov and Hutter 2019).
    """
    steps = state.steps + 1
    momentum = beta_1 * state.momentum + (1 - beta_1) * gradient
    velocity = _BETA_2 * state.velocity + (1 - _BETA_2) * gradient * gradient
    denominator = tf.sqrt(velocity * (1 / (1 - _BETA_2**steps))) + epsilon
    weights = state.weights if decay is None else state.weights * (1 - learning_rate * decay)
    weights = constrain(weights - learning_rate / (1 - beta_1**steps) * momentum / denominator)
    return State(weights, state.target, momentum, velocity, steps)
