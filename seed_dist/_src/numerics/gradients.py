"""Ways to give a value a gradient other than that of the ops which computed it."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

TensorFn = Callable[..., tf.Tensor]


def with_gradient(backward: Callable[..., Any]) -> Callable[[TensorFn], TensorFn]:
    """Decorates `f(*tensors)` with the hand-derived gradient `backward(upstream, *tensors)`.

    `backward` starts again from the inputs. XLA merges what it repeats with the forward pass,
    and differentiating it gives the second derivatives.
    """

    def decorate(forward: TensorFn) -> TensorFn:
        @tf.custom_gradient
        def function(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
            return forward(*tensors), lambda upstream: backward(upstream, *tensors)

        return functools.wraps(forward)(lambda *tensors: function(*tensors))

    return decorate


def returns_gradient(function: Callable[..., tuple[tf.Tensor, Callable[..., Any]]]) -> TensorFn:
    """`tf.custom_gradient` for a function whose last argument is a setting, and no tensor."""

    @functools.wraps(function)
    def value(*arguments: Any) -> tf.Tensor:
        *tensors, setting = arguments
        return tf.custom_gradient(lambda *tensors: function(*tensors, setting))(*tensors)

    return value


@with_gradient(lambda upstream, value, source: (None, upstream))
def carry_gradient(value: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """`value`, with every derivative of `source`."""
    return tf.identity(value)
