"""The server: binding functions, listening, and shutting down."""

import atexit
import concurrent.futures
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import grpc
import tensorflow as tf

from seed_dist.grpc import _wire
from seed_dist.grpc._batching import Method
from seed_dist.grpc._functions import BoundFunction, RunningCalls

_SHUTDOWN_SECONDS = 5.0  # For running functions to end, once they are cancelled.


class Server:
    """Calls `tf.function`s for its clients. It shuts down when it is deleted, or Python exits."""

    def __init__(self, server_addresses: Sequence[str]) -> None:
        """Takes the addresses to listen on, each as `HOST:PORT` or `unix:PATH`."""
        if not tf.executing_eagerly():
            raise ValueError("Only eager mode is currently supported.")
        addresses = tf.convert_to_tensor(server_addresses, tf.string)
        if addresses.shape.rank != 1 or not len(addresses):
            raise _wire.invalid(
                f"server_addresses must be a vector of one or more, got shape: {addresses.shape}"
            )
        self._addresses = [address.decode() for address in addresses.numpy()]
        self._methods: dict[str, Method] = {}
        self._listener: _Listener | None = None

    def bind(self, fn: Callable[..., Any] | Iterable[Callable[..., Any]]) -> None:
        """Traces a function, and makes it a method of each new client, under its own name.

        If all its inputs and outputs have the same first dimension, a client may send only some of
        those rows, or one row without that dimension. Its call then waits until other clients have
        filled the batch.

        Args:
            fn: A `tf.function` with an `input_signature`; or a list of them, of one name and one
                signature, which are called in turn.
        """
        functions = list(map(BoundFunction, fn if isinstance(fn, Iterable) else [fn]))
        methods = {}
        for name in {function.name for function in functions}:
            if name in self._methods:
                raise _wire.invalid(f"Function '{name}' was bound twice.")
            methods[name] = Method([function for function in functions if function.name == name])
        self._methods.update(methods)

    def start(self) -> None:
        """Starts to answer clients, in the background. It may be called again after `shutdown`."""
        if not self._methods:
            raise tf.errors.UnavailableError(None, None, "No function was bound")
        if self._listener:
            raise _wire.invalid("Server is already started")
        self._listener = _Listener(self._addresses, self._methods)
        # Garbage may be collected on one of the threads that stopping waits for.
        stopper = threading.Thread(target=self._listener.stop, daemon=True)
        self._on_deletion = weakref.finalize(self, stopper.start)
        self._on_deletion.atexit = False

    def shutdown(self) -> None:
        """Closes the connections, and cancels the calls that are waiting or running."""
        if listener := self._listener:
            self._listener = None
            self._on_deletion.detach()
            listener.stop()


class _Listener:
    """A server between its start and its shutdown. It does not keep the `Server` alive."""

    def __init__(self, addresses: Sequence[str], methods: dict[str, Method]) -> None:
        self._methods, self._calls, self._threads = methods, RunningCalls(), _DaemonThreads()
        handlers = {
            _wire.DESCRIBE: grpc.unary_unary_rpc_method_handler(self._describe),
            _wire.CALL: grpc.stream_stream_rpc_method_handler(self._answer_all),
        }
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(_wire.SERVICE, handlers)],
            # By default a second server would share the port, and take some of the clients.
            options=[*_wire.connection_options(), ("grpc.so_reuseport", 0)],
        )
        unusable = [address for address in addresses if not self._listens_on(address)]
        self._server.start()  # Only a server that has started can free its other addresses.
        atexit.register(self.stop)
        if unusable:
            self.stop()
            raise tf.errors.UnavailableError(
                None,
                None,
                f"Cannot listen on {unusable[0]!r}. It may be in use. An address is HOST:PORT for "
                "this host, or unix:PATH in a folder that exists.",
            )

    def _listens_on(self, address: str) -> bool:
        try:
            self._server.add_insecure_port(address)
        except RuntimeError:
            return False
        return True

    def stop(self) -> None:
        self._server.stop(grace=None).wait()
        self._calls.cancel()
        self._threads.join(_SHUTDOWN_SECONDS)
        atexit.unregister(self.stop)

    def _describe(self, request: bytes, client: grpc.ServicerContext) -> bytes:
        return _wire.encode_outputs({name: x.outputs for name, x in self._methods.copy().items()})

    def _answer_all(
        self, requests: Iterator[bytes], client: grpc.ServicerContext
    ) -> Iterator[bytes]:
        def drop_its_rows() -> None:
            for method in self._methods.copy().values():
                method.drop(client)

        client.add_callback(drop_its_rows)
        for request in requests:
            try:
                yield self._answer(request, client)
            except tf.errors.OpError as error:
                yield _wire.encode_error(error)

    def _answer(self, request: bytes, client: grpc.ServicerContext) -> bytes:
        header, arrays = _wire.decode(request)
        name = header.get("function")
        if not isinstance(name, str) or name not in self._methods:
            raise tf.errors.InternalError(None, None, f"Function {name} not found")
        return _wire.encode(self._methods[name].call(client, arrays, self._calls))


class _DaemonThreads(concurrent.futures.Executor):
    """A thread for each client. With a `ThreadPoolExecutor`, one client would keep Python open."""

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)
            finally:
                self._threads.remove(thread)

        thread = threading.Thread(target=run, name="seed_dist.grpc", daemon=True)
        self._threads.add(thread)
        thread.start()
        return future

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads.copy():
            thread.join(max(0.0, deadline - time.monotonic()))
