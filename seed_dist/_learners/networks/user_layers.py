"""What the layers of a user's torso expect of a run, and which of them it cannot serve.

A torso always runs with `training=False`, as a function of its weights alone. A policy that learned
with other statistics or noise than it acted with would have wrong probability ratios.
"""

import logging
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_dist._learners.errors import RunError


def expects_raw_inputs(model: keras.Model, has_bytes: bool) -> bool:
    """Whether it was fitted to the environment's own values, or scales them itself.

    Args:
        model: Built.
        has_bytes: Whether some of its inputs are bytes, which would explain a `Rescaling`.
    """
    frozen = set(map(id, model.non_trainable_weights))
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization) and layer.built:
            if np.any(layer.mean) or np.any(np.not_equal(layer.variance, 1)):
                return True
            frozen -= set(map(id, layer.weights))  # It was never adapted.
        scales_floats = isinstance(layer, keras.layers.Rescaling) and not has_bytes
        if scales_floats or isinstance(layer, keras.layers.Discretization):
            return True
    return bool(frozen)


def _name(layer: keras.Layer) -> str:
    return f"The network's {type(layer).__name__} {layer.name!r}"


def _effects(model: keras.Model, inputs: Any, training: bool) -> tuple[set[int], dict[int, int]]:
    """By `id`: the variables that a call would change, and how many losses each layer adds."""
    with keras.StatelessScope(collect_losses=True) as scope:
        model(inputs, training=training)
        losses = {id(layer): len(layer._get_own_losses()) for layer in model._flatten_layers()}
    return set(scope.state_mapping) - set(map(id, model.metrics_variables)), losses


def _needs_training(layer: keras.Layer, moved: set[int]) -> bool:
    """Whether it has statistics that are still all alike, or that rewrite a trainable weight."""
    statistics = [x.numpy() for x in layer.non_trainable_weights if id(x) in moved]
    is_fresh = all((x == x.flat[0]).all() for x in statistics)
    return bool(statistics) and (is_fresh or any(id(x) in moved for x in layer.trainable_weights))


def check_layers(model: keras.Model, inputs: Any) -> None:
    """Refuses a new torso that has a layer which would silently not do its job."""
    (acting, losses), (learning, training_losses) = (
        _effects(model, inputs, training) for training in (False, True)
    )
    for layer in reversed(model._flatten_layers()):  # The innermost first.
        if acting & set(map(id, layer.variables)) or getattr(layer, "stateful", False):
            raise RunError(
                f"{_name(layer)} changes its own state at each call, as a stateful RNN or a source "
                "of noise does. A torso keeps none: for memory, use --lstm_size."
            )
        if _needs_training(layer, learning):
            raise RunError(
                f"{_name(layer)} updates itself only with training=True, and a policy always runs "
                "with training=False, so it would do nothing. Use LayerNormalization or "
                "GroupNormalization, or a kernel_constraint; or pretrain the layer and freeze it."
            )
        if training_losses[id(layer)] != losses[id(layer)]:
            raise RunError(
                f"{_name(layer)} calls add_loss only with training=True, and a policy always runs "
                "with training=False. Call it in both."
            )


def warn_of_idle_noise(model: keras.Model) -> None:
    """A pretrained torso often has dropout, and is meant to run without it."""
    names = {type(layer).__name__ for layer in model._flatten_layers()}
    if idle := sorted(
        x for x in names if re.fullmatch(r"\w*Dropout\w*|GaussianNoise|Random\w+", x)
    ):
        logging.getLogger("seed_dist").warning(
            "The network always runs with training=False, so its %s adds no noise.",
            " and ".join(idle),
        )


def blame(model: keras.Model, error: tf.errors.OpError) -> None:
    """Raises RunError if XLA's `error` is about an op in one of the model's layers."""
    found = re.search(
        r"(\w+) \(No registered [^\n]*?\{\{node ([^}]+)\}\}", error.message, re.DOTALL
    )
    scopes = {re.sub(r"_\d+$", "", x) for x in found[2].split("/")} if found else set()
    for layer in reversed(model._flatten_layers()):
        if found and re.sub(r"_\d+$", "", layer.name) in scopes:
            raise RunError(
                f"{_name(layer)} has the op {found[1]}, which XLA cannot compile. Do that step in "
                "a wrapper of the environment."
            ) from None
