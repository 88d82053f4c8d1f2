"""A torso with an optional LSTM after it."""

from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.networks.torsos import Torso
from seed_dist._learners.networks.weights import Stateless, WeightLayout, Weights, orthogonal


class Lstm:
    """The weights and arithmetic of `keras.layers.LSTM`, which cannot reset within a sequence.

    A memory is the output, and then the cell: `[..., 2 * size]`.
    """

    def __init__(self, weight_layout: WeightLayout, name: str, inputs: int, size: int) -> None:
        self._name, self._size = name, size
        for part, rows in (("kernel", inputs), ("recurrent_kernel", size)):
            weight_layout.add(f"{name}/{part}", (rows, 4 * size), orthogonal((rows, 4 * size), 1.0))
        weight_layout.add(f"{name}/bias", (4 * size,), lambda _: np.repeat([0, 1, 0, 0], size))

    def _step(self, weights: Weights, memory: tf.Tensor, drive: tf.Tensor) -> tf.Tensor:
        output, cell = tf.split(memory, 2, -1)
        gates = drive + output @ weights[f"{self._name}/recurrent_kernel"]
        admit, keep, candidate, emit = tf.split(gates, 4, -1)
        cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(candidate)
        return tf.concat([tf.sigmoid(emit) * tf.tanh(cell), cell], -1)

    def __call__(
        self, weights: Weights, x: tf.Tensor, memory: tf.Tensor, ended: tf.Tensor | None
    ) -> tf.Tensor:
        """The memory after each step. The arguments are as for `Trunk`."""
        drive = x @ weights[f"{self._name}/kernel"] + weights[f"{self._name}/bias"]
        if ended is None or ended.shape[1] == 1:
            return self._step(weights, memory, drive)
        drives = tf.transpose(tf.reshape(drive, [*ended.shape, -1]), [1, 0, 2])
        goes_on = 1 - tf.pad(tf.transpose(tf.cast(ended[:, :-1], tf.float32)), [[1, 0], [0, 0]])
        memories = tf.scan(
            lambda memory, step: self._step(weights, memory * step[1], step[0]),
            (drives, goes_on[..., None]),
            memory,
        )
        return tf.reshape(tf.transpose(memories, [1, 0, 2]), [-1, 2 * self._size])


class Trunk:
    """Its weights are under `name` in the layout.

    Attributes:
        torso: Its first part, as a function of the weights and the inputs.
        width: Of its features.
        memory_size: The floats that it carries from step to step; 0 without an LSTM.
    """

    def __init__(
        self, weight_layout: WeightLayout, name: str, torso: Torso, lstm_size: int
    ) -> None:
        self.torso = Stateless(weight_layout, f"{name}/torso", torso.model, torso.starts)
        self._lstm = (
            Lstm(weight_layout, f"{name}/lstm", torso.width, lstm_size) if lstm_size else None
        )
        self.width, self.memory_size = lstm_size or torso.width, 2 * lstm_size

    def __call__(
        self, weights: Weights, inputs: Any, memory: tf.Tensor, ended: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Features `[B * T, width]`, and the memory after each step, before any reset.

        Args:
            weights: By name.
            inputs: From the encoder: T steps of one sequence, then T of the next, B times.
            memory: Before each sequence, `[B, memory_size]`.
            ended: `[B, T]`, where an episode ended, so that the next step starts from zeros.
                None if T is 1.
        """
        features = self.torso(weights, inputs)
        if self._lstm is None:
            return features, features[:, :0]
        memories = self._lstm(weights, features, memory, ended)
        return memories[:, : self.width], memories
