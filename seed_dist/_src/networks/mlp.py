"""Networks as pure functions of one flat weight vector.

With one vector, the optimiser, the reduction over replicas and the finiteness check are each
a single op, and a whole epoch can be one compiled loop.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

Weights = dict[str, tf.Tensor]
Initializer = Callable[[np.random.Generator], np.ndarray]


class WeightLayout:
    """Named blocks of a flat vector, in the order in which they were added."""

    def __init__(self) -> None:
        self._blocks: dict[str, tuple[tuple[int, ...], Initializer]] = {}

    def add(
        self, name: str, shape: tuple[int, ...], initializer: Initializer | ArrayLike = 0.0
    ) -> None:
        draw = initializer if callable(initializer) else lambda _: np.full(shape, initializer)
        self._blocks[name] = shape, draw

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape, _ in self._blocks.values())

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        blocks = [draw(rng).ravel() for _, draw in self._blocks.values()]
        return np.concatenate(blocks, dtype=np.float32)

    def unpack(self, flat: tf.Tensor) -> Weights:
        shapes = [shape for shape, _ in self._blocks.values()]
        pieces = tf.split(flat, [math.prod(shape) for shape in shapes])
        return dict(zip(self._blocks, map(tf.reshape, pieces, shapes), strict=True))


def _orthogonal(shape: tuple[int, int], gain: float) -> Initializer:
    def draw(rng: np.random.Generator) -> np.ndarray:
        q, r = np.linalg.qr(rng.normal(size=(max(shape), min(shape))))
        q *= gain * np.sign(np.diag(r))
        return q if q.shape == shape else q.T

    return draw


class Mlp:
    """Dense layers of the given widths, from input to output.

    The last one starts with weights of this `gain`, and with this `bias`.
    """

    def __init__(
        self,
        layout: WeightLayout,
        name: str,
        sizes: Sequence[int],
        activation: str,
        gain: float,
        bias: ArrayLike,
    ) -> None:
        self._activation = {"tanh": tf.tanh, "relu": tf.nn.relu}[activation]
        self._layers = [f"{name}/{i}" for i in range(len(sizes) - 1)]
        for layer, shape in zip(self._layers, itertools.pairwise(sizes), strict=True):
            last = layer == self._layers[-1]
            layout.add(f"{layer}/kernel", shape, _orthogonal(shape, gain if last else 2**0.5))
            layout.add(f"{layer}/bias", shape[1:], bias if last else 0.0)

    def __call__(self, weights: Weights, x: tf.Tensor) -> tf.Tensor:
        """`[rows, inputs]` to `[rows, outputs]`."""
        for i, layer in enumerate(self._layers):
            x = self._activation(x) if i else x
            x = x @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"]
        return x
