"""Telling whether two of a user's torsos are the same: by their features, or by their graphs.

Weights and a Keras config do not show everything: not the code of a subclass or a Lambda, nor
state that a layer holds outside its variables.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._learners.networks.encoders import Encoder
from seed_dist._learners.networks.policy import Policy
from seed_dist._src.for_learners import specs

_ROWS = 4
_MOST_VALUES = 2**26  # In all the tensors of one call. A larger torso gets no fingerprint.
_TOLERANCE = 0.05  # Of the largest feature. It leaves room for layers in bfloat16.


class Fingerprint:
    """The features for a few fixed observations, which a checkpoint keeps.

    They are computed on the CPU, as a plain graph, so that hosts agree on them.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def of(self, weights: np.ndarray) -> np.ndarray | None:
        """Features `[rows, width]` under the flat weights; None if they cannot be repeated."""
        if self._function is None:
            return None
        arrays = weights[: self._policy.weight_layout.size], *_observations(self._policy.encoder)
        try:
            with tf.device("CPU"):
                tensors = list(map(tf.constant, arrays))
                once, again = (self._function(*tensors).numpy() for _ in range(2))
        except tf.errors.OpError:  # Some convolutions run only on a GPU.
            return None
        return once if _agree(once, again, 1e-4) else None

    def matches(self, weights: np.ndarray, saved: np.ndarray) -> bool:
        features = self.of(weights)
        return features is None or _agree(features, saved, _TOLERANCE)

    @functools.cached_property
    def _function(self) -> Any:
        policy = self._policy
        function = _traced(
            policy, lambda weights, x: policy.trunk.torso(policy.weight_layout.unpack(weights), x)
        )
        tensors = [x for op in function.graph.get_operations() for x in op.outputs]
        values = sum(x.shape.num_elements() or 0 for x in tensors if x.shape[:1] == [_ROWS])
        largest = max(x.shape.num_elements() or 0 for x in tensors)
        fits = values <= _MOST_VALUES and largest <= max(_MOST_VALUES, policy.weight_layout.size)
        return function if fits else None


def _traced(policy: Policy, function: Callable[[tf.Tensor, Any], Any]) -> Any:
    """`function(flat_weights, torso_inputs)`, as a graph of the weights and a few observations."""
    encoder = policy.encoder
    shapes = [tf.TensorSpec([_ROWS, x.spec.size], x.storage) for x in encoder.tree.fields]

    def of_observed(weights: tf.Tensor, *observation: tf.Tensor) -> Any:
        return function(weights, encoder(encoder.scaling(), observation))

    return tf.function(of_observed, autograph=False).get_concrete_function(
        tf.TensorSpec([policy.weight_layout.size]), *shapes
    )


def graph_digest(policy: Policy) -> Hashable:
    """Equal only for torsos whose features, penalties and constraints are the same ops.

    A loop, a custom gradient or a variable from outside makes it equal to no other.
    """

    def everything(weights: tf.Tensor, inputs: Any) -> Any:
        named, torso = policy.weight_layout.unpack(weights), policy.trunk.torso
        return (
            torso(named, inputs),
            torso.penalties(named, inputs),
            policy.weight_layout.constrained(weights),
        )

    graph, digest = _traced(policy, everything).graph, hashlib.sha256()
    places = {op: i for i, op in enumerate(graph.get_operations())}
    for op in places:
        node = op.node_def  # A copy. Keras numbers its names by what else has been built.
        node.name, node.input[:] = "", [f"{places[x.op]}:{x.value_index}" for x in op.inputs]
        digest.update(node.SerializeToString(deterministic=True))
    for captured in graph.external_captures:
        if not captured.dtype.is_numeric:
            return object()
        digest.update(captured.numpy().tobytes())
    return digest.digest(), *policy.weight_layout.shapes


def _agree(features: np.ndarray, saved: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(saved[np.isfinite(saved)]).max(initial=1e-3)
    return features.shape == saved.shape and np.allclose(
        features, saved, 0, tolerance * scale, True
    )


def _observations(encoder: Encoder) -> list[np.ndarray]:
    """One array for each field. They are part of the checkpoint format."""

    def pattern(leaf: specs.Leaf, start: int) -> np.ndarray:
        """Uneven whole numbers from 0 to 250, `[rows, leaf.size]`."""
        places = start + np.arange(_ROWS * leaf.size).reshape(_ROWS, leaf.size)
        return (places % 251) ** 3 * 89 % 251

    def numbers(leaf: specs.Leaf, start: int) -> np.ndarray:
        if isinstance(leaf, specs.Integers):
            return leaf.start + pattern(leaf, start) % leaf.counts
        assert isinstance(leaf, specs.Floats)
        return np.clip(pattern(leaf, start) / 50 - 2.5, leaf.low, leaf.high)

    def whole_bytes(leaf: Any, start: int) -> np.ndarray:
        return (leaf.low + pattern(leaf, start) % (leaf.high - leaf.low + 1)).astype(np.uint8)

    starts = itertools.count(1, 7)  # For each leaf that is not bytes.
    return [
        whole_bytes(field.spec, i)
        if field.is_bytes
        else np.hstack([numbers(x, next(starts)) for _, x in specs.leaves(field.spec)], dtype="f")
        for i, field in enumerate(encoder.tree.fields)
    ]
