"""Keras models as pure functions of one flat weight vector.

With one vector, the optimiser, the reduction over replicas and the finiteness check are each
a single op, and a whole epoch can be one compiled loop.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

Weights = dict[str, tf.Tensor]
Initializer = Callable[[np.random.Generator], np.ndarray]
# For each float variable of a model, its name and how it starts.
Starts = Callable[[int, keras.Variable], tuple[str, Initializer | ArrayLike]]


class WeightLayout:
    """Named blocks of a flat vector, in the order in which they were added."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._initializers: list[Initializer] = []

    def add(
        self, name: str, shape: tuple[int, ...], initializer: Initializer | ArrayLike = 0.0
    ) -> None:
        draw = initializer if callable(initializer) else lambda _: np.full(shape, initializer)
        self.shapes[name] = shape
        self._initializers.append(draw)

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([draw(rng).ravel() for draw in self._initializers], dtype=np.float32)

    def unpack(self, flat: tf.Tensor) -> Weights:
        pieces = tf.split(flat, list(map(math.prod, self.shapes.values())))
        return dict(zip(self.shapes, map(tf.reshape, pieces, self.shapes.values()), strict=True))

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """`unpack` in NumPy."""
        pieces = np.split(flat, np.cumsum(list(map(math.prod, self.shapes.values())))[:-1])
        return dict(zip(self.shapes, map(np.reshape, pieces, self.shapes.values()), strict=True))

    def pack(self, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([named[name].ravel() for name in self.shapes], dtype=np.float32)


def orthogonal(shape: tuple[int, ...], gain: float) -> Initializer:
    """Saxe et al. 2014, for a kernel whose last axis is its outputs."""
    matrix = math.prod(shape[:-1]), shape[-1]

    def draw(rng: np.random.Generator) -> np.ndarray:
        q, r = np.linalg.qr(rng.normal(size=(max(matrix), min(matrix))))
        q *= gain * np.sign(np.diag(r))
        return (q if q.shape == matrix else q.T).reshape(shape)

    return draw


class Stateless:
    """A built Keras layer that reads its weights from the layout, and never changes them.

    It runs as in inference. Its non-trainable floats are in the layout too, with no gradient.

    Args:
        layout: To add the weights to.
        name: What their names start with.
        layer: Several of these may share one.
        starts: Called with the index of each variable, and the variable.
    """

    def __init__(self, layout: WeightLayout, name: str, layer: keras.Layer, starts: Starts) -> None:
        self._layer, self._trainable = layer, len(layer.trainable_variables)
        self._variables = layer.trainable_variables + layer.non_trainable_variables
        self._sources: list[str | np.ndarray] = []
        for i, variable in enumerate(self._variables):
            if keras.backend.is_float_dtype(variable.dtype):
                own_name, initializer = starts(i, variable)
                layout.add(f"{name}/{own_name}", tuple(variable.shape), initializer)
                self._sources.append(f"{name}/{own_name}")
            else:  # Such as a dropout's seed.
                self._sources.append(variable.numpy())

    def __call__(self, weights: Weights, inputs: Any) -> tf.Tensor:
        """The layer's output, as float32."""
        values = [weights[x] if isinstance(x, str) else tf.constant(x) for x in self._sources]
        values[self._trainable :] = map(tf.stop_gradient, values[self._trainable :])
        # In Keras 3.8, `stateless_call` would pass `training` to a layer that does not take it.
        with keras.StatelessScope(list(zip(self._variables, values, strict=True))):
            return tf.cast(self._layer(inputs, training=False), tf.float32)
