"""A bound `tf.function`: what it takes and gives, and running it so that it can be cancelled."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import cancellation, context, execute

from seed_dist.grpc import _wire


class RunningCalls:
    """The calls that a server is running, so that its shutdown can end those that are blocked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._managers: set[cancellation.CancellationManager] = set()
        self._is_cancelled = False

    @contextlib.contextmanager
    def one_more(self) -> Iterator[cancellation.CancellationManager]:
        """Each call has its own manager, since TensorFlow cancels it when an op fails."""
        manager = cancellation.CancellationManager()
        with self._lock:
            if self._is_cancelled:
                raise tf.errors.CancelledError(None, None, "The server has shut down.")
            self._managers.add(manager)
        try:
            yield manager
        finally:
            with self._lock:
                self._managers.remove(manager)

    def cancel(self) -> None:
        """Those that are running, and any later ones."""
        with self._lock:
            self._is_cancelled = True
            for manager in self._managers:
                manager.start_cancel()


class BoundFunction:
    """A traced `tf.function`, on flat lists of arrays.

    Attributes:
        inputs: The `tf.TensorSpec` of each argument, flattened.
        outputs: The nest of `tf.TensorSpec`s that it returns. It may be, or hold, None.
        batch_size: The first dimension of all of these, or None if calls cannot be batched.
    """

    def __init__(self, function: Any) -> None:
        signature = getattr(function, "input_signature", None)
        if signature is None:
            raise ValueError("tf.function must have input_signature set.")
        self.name: str = function.__name__
        self._function = function  # It keeps the function's variables alive.
        traced = function.get_concrete_function()
        self.inputs = [self._spec_of(x) for x in tf.nest.flatten(signature)]
        self.outputs = tf.nest.map_structure(
            lambda x: None if x is None else self._spec_of(tf.type_spec_from_value(x)),
            traced.structured_outputs,
        )
        self.batch_size = _batch_size(self.inputs, tensors_of(self.outputs))

        @tf.function(input_signature=self.inputs, autograph=False)
        def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
            return tensors_of(function(*tf.nest.pack_sequence_as(signature, tensors)))

        self._flat = flat.get_concrete_function()
        self._captures = self._flat.captured_inputs
        options = context.context().function_call_options.as_attrs()
        self._attributes = tuple(itertools.chain(*options.items()))

    def _spec_of(self, spec: tf.TypeSpec) -> tf.TensorSpec:
        """Without its name."""
        if not isinstance(spec, tf.TensorSpec) or spec.dtype.name not in _wire.DTYPES:
            raise ValueError(
                f"'{self.name}' must take and give dense tensors of numbers or strings, not {spec}."
            )
        return tf.TensorSpec(spec.shape, spec.dtype)

    def run(self, arrays: Sequence[np.ndarray], calls: RunningCalls) -> list[np.ndarray]:
        """The flat outputs, for arrays that match `inputs`. Ops with no device run on the CPU."""
        # `get_cancelable_function` gives its manager to every thread in TensorFlow 2.18.
        with calls.one_more() as manager, tf.device("/device:CPU:0"):
            outputs = execute.execute_with_cancellation(
                self._flat.name.decode(),
                len(self._flat.outputs),
                [*map(tf.constant, arrays), *self._captures],
                self._attributes,
                context.context(),
                manager,
            )
        return list(map(to_array, outputs or []))


def tensors_of(nest: Any) -> list[Any]:
    """The leaves that are not None."""
    return [leaf for leaf in tf.nest.flatten(nest) if leaf is not None]


def to_array(tensor: tf.Tensor) -> np.ndarray:
    """Of an eager tensor. Even a scalar string stays an array of objects."""
    if tensor.dtype.name not in _wire.DTYPES:
        raise _wire.invalid(f"Only numbers and strings can be sent, not {tensor.dtype.name}.")
    return np.asarray(tensor.numpy(), _wire.DTYPES[tensor.dtype.name])


def _batch_size(inputs: Sequence[tf.TensorSpec], outputs: Sequence[tf.TensorSpec]) -> int | None:
    if not inputs or not all(x.shape.is_fully_defined() and x.shape.rank for x in inputs):
        return None
    size = inputs[0].shape[0]
    shapes = [x.shape for x in (*inputs, *outputs) if x.shape.rank is not None]
    return size if all(x.rank and x[0] in (size, None) for x in shapes) else None
