"""Checking a call's arguments, and gathering the rows of many clients into one call."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import grpc
import numpy as np
import tensorflow as tf

from seed_dist.grpc import _wire
from seed_dist.grpc._functions import BoundFunction, RunningCalls

Arrays = list[np.ndarray]
Shape = tuple[int | None, ...]


class _Rows(NamedTuple):
    """A client's share of one batch. Each of its arrays and of its outputs is `[size, ...]`."""

    client: grpc.ServicerContext
    arrays: Arrays
    size: int
    outputs: Future[Arrays]


class Method:
    """The functions that are bound under one name. They take the batches in turn."""

    def __init__(self, functions: Sequence[BoundFunction]) -> None:
        first = functions[0]
        if any((x.inputs, x.outputs) != (first.inputs, first.outputs) for x in functions):
            raise ValueError(f"The functions named '{first.name}' differ in inputs or outputs.")
        self.outputs, self._batch_size = first.outputs, first.batch_size
        self._dtypes = [_wire.DTYPES[x.dtype.name] for x in first.inputs]
        self._shapes = [None if x.shape.rank is None else tuple(x.shape) for x in first.inputs]
        self._functions = itertools.cycle(functions)
        self._lock = threading.Lock()
        self._waiting: list[_Rows] = []
        self._rows_waiting = 0

    def call(self, client: grpc.ServicerContext, arrays: Arrays, calls: RunningCalls) -> Arrays:
        """The outputs for one client. It blocks until other clients have filled the batch.

        Args:
            client: The stream that the call came on.
            arrays: The flat arguments: all that the function takes, some of its rows, or one row
                with no first dimension. The outputs have the same form.
            calls: Where the function is registered while it runs.
        """
        if len(arrays) != len(self._shapes):
            raise _wire.invalid(
                f"Expects {len(self._shapes)} arguments, but {len(arrays)} is provided"
            )
        if not self._batch_size or arrays[0].shape == self._shapes[0]:
            self._check(arrays, has_rows=True, shared_dimensions=0)
            return next(self._functions).run(arrays, calls)
        has_rows = arrays[0].ndim == len(self._shapes[0] or ())
        self._check(arrays, has_rows, shared_dimensions=1)
        if has_rows:
            return self._batched(client, arrays, self._count_rows(arrays), calls)
        outputs = self._batched(client, [x[np.newaxis] for x in arrays], 1, calls)
        return [x[0, ...] for x in outputs]

    def drop(self, client: grpc.ServicerContext) -> None:
        """Forgets the waiting rows of a client that has gone, and ends its call."""
        with self._lock:
            for rows in self._waiting:
                if rows.client is client:
                    self._rows_waiting -= rows.size
                    rows.outputs.set_exception(_client_has_gone())
            self._waiting = [rows for rows in self._waiting if rows.client is not client]

    def _check(self, arrays: Arrays, has_rows: bool, shared_dimensions: int) -> None:
        """Against the signature, but for the first dimension if clients share that."""
        for i, array in enumerate(arrays):
            if (shape := self._shapes[i]) is not None:
                _check_shape(i, array.shape, shape[shared_dimensions:], len(shape) - (not has_rows))
            if array.dtype != self._dtypes[i]:
                wanted, given = _wire.DTYPE_NAMES[self._dtypes[i]], _wire.DTYPE_NAMES[array.dtype]
                raise _wire.invalid(f"Expects arg[{i}] to be {wanted} but {given} is provided")

    def _count_rows(self, arrays: Arrays) -> int:
        size = len(arrays[0])
        if not 0 < size <= (self._batch_size or 0):
            raise _wire.invalid(f"Expects 1 to {self._batch_size} rows, but {size} are provided")
        for i, array in enumerate(arrays):
            if len(array) != size:
                raise _wire.invalid(
                    f"Expects arg[{i}] to start with the batching dimension {size} "
                    f"but had shape {_text(array.shape)}"
                )
        return size

    def _batched(
        self, client: grpc.ServicerContext, arrays: Arrays, size: int, calls: RunningCalls
    ) -> Arrays:
        """The call that fills a batch runs it. Rows that do not fit start the next one."""
        assert self._batch_size
        with self._lock:
            if not client.is_active():  # `drop` may have been and gone.
                raise _client_has_gone()
            room = self._batch_size - self._rows_waiting
            shares = [_Rows(client, arrays, size, Future())]
            if size > room:
                shares = [
                    _Rows(client, [x[:room] for x in arrays], room, Future()),
                    _Rows(client, [x[room:] for x in arrays], size - room, Future()),
                ]
            self._waiting.append(shares[0])
            self._rows_waiting = (self._rows_waiting + size) % self._batch_size
            if size >= room:
                batch, self._waiting, function = self._waiting, shares[1:], next(self._functions)
        if size >= room:
            _run_batch(function, batch, calls)
        try:
            return _joined([rows.outputs.result() for rows in shares])
        except Exception:
            self.drop(client)
            raise


def _run_batch(function: BoundFunction, batch: Sequence[_Rows], calls: RunningCalls) -> None:
    """Gives each client its rows of the outputs, or the error."""
    try:
        outputs = function.run(_joined([rows.arrays for rows in batch]), calls)
        for output in outputs:
            if not output.ndim:
                raise _wire.invalid("Output must be at least rank 1 when batching is enabled")
            if len(output) != function.batch_size:
                raise _wire.invalid(
                    "All outputs must have the same batch size as the inputs when batching is "
                    f"enabled, expected: {function.batch_size} was: {len(output)}"
                )
    except Exception as error:  # Whatever it is, no client may be left waiting.
        for rows in batch:
            rows.outputs.set_exception(error)
        return
    start = 0
    for rows in batch:
        rows.outputs.set_result([x[start : start + rows.size] for x in outputs])
        start += rows.size


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))


def _check_shape(index: int, given: Shape, suffix: Shape, rank: int) -> None:
    """`given` must have this rank, and end in `suffix`, where None stands for any size."""
    end = given[rank - len(suffix) :]
    if len(given) != rank:
        wanted = f"{rank} dimension(s)"
    elif end != suffix and not tf.TensorShape(suffix).is_compatible_with(end):
        wanted = f"suffix {_text(suffix)}"
    else:
        return
    raise _wire.invalid(
        f"Expects arg[{index}] to have shape with {wanted}, but had shape {_text(given)}"
    )


def _text(shape: Shape) -> str:
    """As TensorFlow's C++ prints it."""
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def _client_has_gone() -> tf.errors.OpError:
    return tf.errors.CancelledError(None, None, "The client has gone.")
