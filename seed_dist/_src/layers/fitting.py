"""The loss and the metric with which Keras's `fit` clones actions."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_dist._src.backends.hooks import no_autograph
from seed_dist._src.kernels import inputs
from seed_dist._src.layers.stored import SavesDistribution
from seed_dist._src.numerics import arrays
from seed_dist._src.parametric.per_head import Active
from seed_dist._src.spaces import specs


def _labels(y_true: Any, parameters: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """`[..., *shape]`. As elsewhere in Keras, a last axis of 1 may be there or not."""
    labels = inputs.as_actions(y_true, parameters.dtype)
    extra = labels.shape.rank - (parameters.shape.rank - 1 + len(shape))
    if extra == 1 and labels.shape[-1] == 1:
        labels = labels[..., 0]
    elif extra == -1 and shape[-1:] == (1,):
        labels = labels[..., None]
    elif extra:
        raise ValueError(
            f"Labels must be flat actions of shape {parameters.shape[:-1] + shape}, but got "
            f"{labels.shape}. Give each choice as its value, and not one-hot."
        )
    return inputs.check_last_axes(labels, shape, "Labels")


def _row_weights(sample_weight: Any, parameters: tf.Tensor) -> tf.Tensor:
    """With the rank of the batch. One for each sequence holds for all its steps."""
    weights = arrays.as_dtype(1 if sample_weight is None else sample_weight, parameters.dtype)
    missing = parameters.shape.rank - 1 - weights.shape.rank
    return tf.squeeze(weights, -1) if missing == -1 else weights[(..., *[None] * missing)]


def _mask_of(y_pred: Any) -> tf.Tensor | None:
    return getattr(y_pred, "_keras_mask", None)


@keras.saving.register_keras_serializable(package="seed_dist")
class ActionLoss(SavesDistribution, keras.losses.Loss):
    """Minus the log-prob of flat actions, given parameters. `ActionHead.loss` makes one."""

    @no_autograph
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        """Keras multiplies a row that it leaves out by 0, so that row's loss must be finite."""
        mask, parameters = _mask_of(y_pred), arrays.as_dtype(y_pred, tf.as_dtype(self.dtype))
        labels = _labels(y_true, parameters, tuple(self.distribution.action_spec.shape))
        active: Active = None
        if mask is not None or sample_weight is not None:
            weights = _row_weights(sample_weight, parameters)
            sample_weight = tf.broadcast_to(weights, tf.shape(parameters)[:-1])
            active = {(): (sample_weight != 0) & (True if mask is None else tf.cast(mask, tf.bool))}
        losses = -self.distribution.log_prob(parameters, labels, active=active)
        losses._keras_mask = mask
        return super().__call__(losses, losses, sample_weight)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Both are the rows' losses, which Keras goes on to weight and reduce."""
        return y_pred

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dtype": self.dtype}


def _branches(spec: specs.Spec, start: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """For each OneOf, where its selector is in a flat action, and the branch of what follows."""
    if isinstance(spec, specs.OneOf):
        yield start, np.repeat(np.arange(len(spec.parts)), [part.size for part in spec.parts])
    if isinstance(spec, specs.Composite):
        for _, part, place in specs.slots(spec):
            yield from _branches(part, start + place.start)


@keras.saving.register_keras_serializable(package="seed_dist")
class ActionAccuracy(SavesDistribution, keras.metrics.Mean):
    """The share of the labels' discrete elements that the mode has, for `ActionHead.accuracy`.

    In a OneOf only the label's branch counts, and it is all wrong if the mode takes another.
    """

    def __init__(self, *distribution_arguments: Any, **keras_kwargs: Any) -> None:
        super().__init__(*distribution_arguments, **keras_kwargs)
        self._direction = "up"  # For EarlyStopping and ModelCheckpoint.
        leaves = [leaf for _, leaf in specs.leaves(self._stored.spec)]
        is_discrete = [isinstance(leaf, specs.Integers) for leaf in leaves]
        if not any(is_discrete):
            raise ValueError(f"accuracy needs discrete elements, but got {self._stored.spec}.")
        self._is_discrete = np.repeat(is_discrete, [leaf.size for leaf in leaves])

    @no_autograph
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        spec, parameters = self._stored.spec, arrays.as_float(y_pred)
        labels = inputs.flat_actions(_labels(y_true, parameters, spec.shape), spec.shape)
        modes = inputs.flat_actions(self.distribution.mode(parameters), spec.shape)
        if labels.dtype.is_floating or modes.dtype.is_floating:
            labels, modes = arrays.promote([labels, modes])
        else:
            labels, modes = tf.cast(labels, tf.int64), tf.cast(modes, tf.int64)
        right, counts = labels == modes, tf.constant(self._is_discrete)
        for at, branches in _branches(spec):
            branch = np.full(spec.size, -1)
            branch[at + 1 : at + 1 + len(branches)] = branches
            counts &= (labels[..., at : at + 1] == branch) | (branch < 0)
            right &= right[..., at : at + 1] | (branch < 0)
        if (mask := _mask_of(y_pred)) is not None:
            counts &= tf.cast(mask, tf.bool)[..., None]
        weights = arrays.zero_unless(counts, _row_weights(sample_weight, parameters)[..., None])
        weights = tf.broadcast_to(weights, tf.shape(right))
        super().update_state(
            tf.reshape(tf.cast(right, self.dtype), [-1]), tf.reshape(weights, [-1])
        )
