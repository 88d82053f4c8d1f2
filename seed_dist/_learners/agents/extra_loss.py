"""A user's own terms of the loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from seed_dist._learners.errors import RunError
from seed_dist._learners.user_code import UserFunction


class Step(NamedTuple):
    """What `--extra_loss` is given. Every tensor has one row for each step of a minibatch.

    Attributes:
        observation: Nested as its space is, in the environment's units.
        features: What the policy's torso and LSTM give, `[rows, width]`.
        parameters: The policy's, masked, `[rows, param_size]`.
        action: The flat action that was taken.
        value: The critic's, in the rewards that it learns from. For SAC, the action's smaller Q.
    """

    observation: Any
    features: tf.Tensor
    parameters: tf.Tensor
    action: tf.Tensor
    value: tf.Tensor


def terms(function: UserFunction, step: Step) -> dict[str, tf.Tensor]:
    """By the name of its metric, each term as `[rows]`; or as a scalar, if it has no such axis."""
    given = function.call(step)
    if not isinstance(given, Mapping):
        raise RunError(
            f"--extra_loss={function.name!r} must return a dict from names to tensors, but gave a "
            f"{type(given).__name__}."
        )
    found = {}
    for name, term in given.items():
        try:
            term = tf.cast(tf.convert_to_tensor(term), tf.float32)
        except (ValueError, TypeError):
            raise RunError(f"--extra_loss gave {name!r} as {term!r}, which is no tensor.") from None
        is_by_step = term.shape[:1] == step.value.shape
        axes = list(range(1, term.shape.rank)) if is_by_step else None
        found[f"loss/{name}"] = tf.reduce_mean(term, axes)
    return found
