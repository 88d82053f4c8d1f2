"""The client: a method for each of a server's functions, in eager code and in graphs."""

import functools
import queue
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import grpc
import numpy as np
import tensorflow as tf

from seed_dist.grpc import _wire
from seed_dist.grpc._functions import tensors_of, to_array

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new client owes no wait for an old one's failures.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
# The Python errors that `tf.numpy_function` turns into each of these.
_THROUGH_A_GRAPH = {
    tf.errors.InvalidArgumentError: ValueError,
    tf.errors.ResourceExhaustedError: MemoryError,
    tf.errors.OutOfRangeError: StopIteration,
    tf.errors.UnimplementedError: NotImplementedError,
}


class Client:
    """Has a method for each function that its server had bound when it connected.

    A method takes nests of tensors, arrays or Python values, and returns the function's nest of
    tensors. It raises the function's `tf.errors`, or `UnavailableError` if the server has closed.
    Threads may share a client.
    """

    def __init__(self, server_address: str) -> None:
        """Waits, with no time limit, for a server at `HOST:PORT` or `unix:PATH`."""
        if not tf.executing_eagerly():
            raise ValueError("Only eager mode is currently supported.")
        address = tf.convert_to_tensor(server_address, tf.string)
        if address.shape.rank != 0:
            raise _wire.invalid(f"server_address must be a scalar, got shape: {address.shape}")
        connection = _Connection(address.numpy().decode())
        self.__methods = {
            name: _method(connection, name, outputs) for name, outputs in connection.outputs.items()
        }

    def __getattr__(self, name: str) -> Callable[..., Any]:
        methods = vars(self).get("_Client__methods", {})
        if name not in methods:
            raise AttributeError(f"The server has bound no {name!r}, only {sorted(methods)}.")
        return methods[name]


class _Stream:
    """One request at a time, each followed by its reply. Deleting it closes it."""

    def __init__(self, start: grpc.StreamStreamMultiCallable) -> None:
        self.requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.replies = start(iter(self.requests.get, None))
        weakref.finalize(self, self.requests.put, None)  # This ends the thread that sends them.


class _Connection:
    """A channel to a server, with a stream for each thread that is calling.

    Attributes:
        outputs: By the name of each function, the nest of `tf.TensorSpec`s that it returns.
    """

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, [*_wire.connection_options(), *_OPTIONS])
        self._start_stream = self._channel.stream_stream(f"/{_wire.SERVICE}/{_wire.CALL}")
        self._idle: list[_Stream] = []
        describe = self._channel.unary_unary(f"/{_wire.SERVICE}/{_wire.DESCRIBE}")
        try:
            self.outputs = _wire.decode_outputs(describe(b"", wait_for_ready=True))
        except grpc.RpcError as error:
            message = f"No seed_dist server answers at {address!r}: {error.details()}"
            raise tf.errors.UnavailableError(None, None, message) from None

    def call(self, name: str, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        request = _wire.encode(arrays, function=name)
        try:
            stream = self._idle.pop()
        except IndexError:
            stream = _Stream(self._start_stream)
        try:
            stream.requests.put(request)
            reply = next(stream.replies)
        except (grpc.RpcError, StopIteration):
            message = f"The call failed, is the server closed? {stream.replies.details()}"
            raise tf.errors.UnavailableError(None, None, message) from None
        except BaseException:  # After Ctrl-C the reply would reach the next call.
            stream.replies.cancel()
            raise
        self._idle.append(stream)
        return _wire.decode_reply(reply)


def _method(connection: _Connection, name: str, outputs: Any) -> Callable[..., Any]:
    call, leaves = functools.partial(connection.call, name), tf.nest.flatten(outputs)
    dtypes = [spec.dtype for spec in tensors_of(outputs)]

    @tf.autograph.experimental.do_not_convert
    def method(*arguments: Any) -> Any:
        flat = tf.nest.flatten(arguments)
        if tf.executing_eagerly():
            tensors = [tf.constant(x) for x in call(list(map(_as_array, flat)))]
        else:
            tensors = _call_in_a_graph(call, flat, dtypes)
        rest = iter(tensors)
        return tf.nest.pack_sequence_as(outputs, [x if x is None else next(rest) for x in leaves])

    return method


def _as_array(value: Any) -> np.ndarray:
    """With the dtype that TensorFlow would give it."""
    if (
        isinstance(value, np.ndarray)
        and value.dtype.kind != "O"
        and value.dtype in _wire.DTYPE_NAMES
    ):
        return value
    return to_array(tf.convert_to_tensor(value))


def _call_in_a_graph(
    call: Callable[[list[np.ndarray]], list[np.ndarray]],
    arguments: Sequence[Any],
    dtypes: Sequence[tf.DType],
) -> list[tf.Tensor]:
    """Outputs of unknown shapes, from a stateful op.

    No op that calls Python can raise `UnavailableError`. A closed server gives `CancelledError`
    here, which SEED RL's actor treats alike, by writing to a closed queue.
    """

    def in_python(*values: Any) -> list[np.ndarray]:
        arrays = [np.array(x, object) if type(x) is bytes else np.asarray(x) for x in values]
        try:
            return [np.array(False), *call(arrays)]
        except (tf.errors.UnavailableError, tf.errors.CancelledError):
            return [np.array(True), *(np.zeros(0, x.as_numpy_dtype) for x in dtypes)]
        except tf.errors.OpError as error:
            raise _THROUGH_A_GRAPH.get(type(error), RuntimeError)(error.message) from None

    tensors = list(map(tf.convert_to_tensor, arguments))
    is_closed, *outputs = tf.numpy_function(in_python, tensors, [tf.bool, *dtypes])
    # Writing no element succeeds, even to a closed queue.
    check = _closed_queue().enqueue_many(
        tf.fill([tf.cast(is_closed, tf.int32)], True), "server_closed"
    )
    with tf.control_dependencies([check]):
        return list(map(tf.identity, outputs))


@functools.cache
def _closed_queue() -> tf.queue.FIFOQueue:
    with tf.init_scope(), tf.device("/device:CPU:0"):
        closed = tf.queue.FIFOQueue(1, tf.bool, shapes=[()])
        closed.close()
    return closed
