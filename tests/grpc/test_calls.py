"""What a client can send and get back, and how servers start and end."""

import collections
import gc
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from seed_dist import grpc
from tests.grpc.helpers import doubling, taking, wait_for_rows
from tests.running import wait_for

Step = collections.namedtuple("Step", "reward picture")
in_both_modes = pytest.mark.parametrize("mode", [lambda f: f, tf.function], ids=["eager", "graph"])


def free_ports():
    """Two addresses. Both are held at once, or the second could be the first again."""
    with socket.socket() as one, socket.socket() as other:
        for unused in (one, other):
            unused.bind(("127.0.0.1", 0))
        return [f"127.0.0.1:{unused.getsockname()[1]}" for unused in (one, other)]


@in_both_modes
def test_nests_keep_their_order_names_and_gaps(serve, address, mode):
    scalar = tf.TensorSpec([], tf.float32, "same_name")
    signature = [collections.OrderedDict(z=scalar, a=scalar), Step(scalar, [scalar])]

    @tf.function(input_signature=signature)
    def mix(named, step, scale=10.0):
        return {"step": Step(named["z"] - named["a"], None), "rest": (scale * step.picture[0], [])}

    serve(mix)
    client = grpc.Client(address)
    result = mode(lambda: client.mix({"a": 1.0, "z": 5.0}, Step(2.0, [3.0])))()
    assert result == {"step": Step(4, None), "rest": (30, [])}
    assert result["step"].reward.dtype == tf.float32


@in_both_modes
def test_a_function_with_no_output_runs_on_a_variable_of_its_own(serve, address, mode):
    def functions():
        total = tf.Variable(0)

        @taking([])
        def add(x):
            total.assign_add(x)

        @taking()
        def read():
            return total

        return add, read

    serve(*functions())
    gc.collect()
    client = grpc.Client(address)
    nothing, total = mode(lambda: (client.add(3) or client.add(4), client.read()))()
    assert (nothing, total) == (None, 7)


@in_both_modes
@pytest.mark.parametrize(
    "value", [b"", b"a\0b\0", "温度".encode(), [[b"a\0", b""], [b"\xff", b"bcd"]]], ids=repr
)
def test_strings_stay_whole(serve, address, mode, value):
    @taking(None, dtype=tf.string)
    def echo(x):
        return x, tf.strings.length(x)

    serve(echo)
    text, lengths = mode(grpc.Client(address).echo)(tf.constant(value))
    expected = np.array(value, object)
    assert np.array(text.numpy(), object).tolist() == value
    assert np.ravel(lengths).tolist() == [len(x) for x in expected.flat]


def test_a_tensor_past_grpcs_default_limit_goes_over_tcp_and_a_second_address(address):
    port, values = free_ports()[0], np.arange(2**21, dtype=np.int32)
    server = grpc.Server([port, address])
    server.bind(doubling(None))
    server.start()
    for each in (port, address):
        np.testing.assert_array_equal(grpc.Client(each).double(values[::-1]), 2 * values[::-1])
    server.shutdown()


def test_a_call_in_a_loop_of_a_graph(serve, address):
    serve(doubling())
    client = grpc.Client(address)

    @tf.function
    def power(times):
        x = 1
        for _ in tf.range(times):
            x = tf.ensure_shape(client.double(x), [])
        return x

    assert power(tf.constant(10)) == 1024


@in_both_modes
def test_an_error_in_the_function_reaches_the_caller_and_spoils_no_later_call(serve, address, mode):
    @taking([])
    def positive(x):
        tf.debugging.assert_positive(x, "It is too small.")
        return x

    serve(positive)
    call = mode(grpc.Client(address).positive)
    with pytest.raises(tf.errors.InvalidArgumentError, match="It is too small"):
        call(tf.constant(-1))
    assert call(tf.constant(2)) == 2


def test_only_bound_names_are_methods(serve, address):
    serve(doubling())
    with pytest.raises(AttributeError, match=r"no 'get_config', only \['double'\]"):
        grpc.Client(address).get_config()


def test_what_cannot_be_bound(address):
    server, wide = grpc.Server([address]), doubling(3)
    ragged = taking([2])(lambda x: tf.ragged.range(x))
    for function, message in [
        (lambda x: x, "must have input_signature"),
        (tf.function(lambda x: x), "must have input_signature"),
        (ragged, "dense tensors"),
        ([doubling(2), wide], "differ in inputs or outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            server.bind(function)
    with pytest.raises(tf.errors.UnavailableError, match="No function was bound"):
        server.start()
    server.bind(wide)
    with pytest.raises(tf.errors.InvalidArgumentError, match="'double' was bound twice"):
        server.bind(wide)


def test_wrong_addresses(address):
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be a vector"):
        grpc.Server(address)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be a scalar"):
        grpc.Client([address])


def test_a_port_in_use_is_refused_and_the_other_addresses_are_freed():
    taken, other = free_ports()
    first, second, third = map(grpc.Server, [[taken], [other, taken], [other]])
    for server in (first, second, third):
        server.bind(doubling())
    first.start()
    with pytest.raises(tf.errors.InvalidArgumentError, match="already started"):
        first.start()
    with pytest.raises(tf.errors.UnavailableError, match=f"Cannot listen on '{taken}'"):
        second.start()
    third.start()
    assert grpc.Client(taken).double(1) + grpc.Client(other).double(2) == 6


def test_a_client_waits_for_its_server_and_that_can_start_again(serve, address, submit):
    waiting = submit(grpc.Client, address)
    time.sleep(0.2)
    assert not waiting.done()
    server = serve(doubling())
    client = waiting.result(30)
    assert client.double(4) == 8
    server.shutdown()
    with pytest.raises(tf.errors.UnavailableError, match="server closed"):
        client.double(4)
    with pytest.raises(tf.errors.CancelledError, match="server_closed"):
        tf.function(client.double)(4)
    server.start()
    assert grpc.Client(address).double(5) == 10


@pytest.mark.parametrize("ending", ["shutdown", "deletion"])
def test_the_end_of_a_server_cancels_a_blocked_function_and_a_waiting_row(address, submit, ending):
    queue, server = tf.queue.FIFOQueue(1, tf.int32), grpc.Server([address])

    @taking([])
    def put_three(x):
        queue.enqueue_many([tf.fill([3], x)])

    server.bind([put_three, doubling(2)])
    server.start()
    client, threads = grpc.Client(address), server._listener._threads._threads
    calls = submit(client.put_three, 7), submit(client.double, 1)
    assert queue.dequeue() == 7
    wait_for_rows(server, "double", 1)
    if ending == "shutdown":
        server.shutdown()
    else:
        del server
    for call in calls:
        with pytest.raises(tf.errors.UnavailableError, match="server closed"):
            call.result(30)
    wait_for(lambda: not threads, seconds=30)
    queue.dequeue()
    assert queue.size() == 0  # The third was never put.


def test_a_client_that_is_dropped_leaves_no_thread(serve, address):
    serve(doubling())
    before = threading.active_count()
    assert [grpc.Client(address).double(i) for i in range(5)] == [0, 2, 4, 6, 8]
    wait_for(lambda: threading.active_count() <= before, seconds=30)


LEARNER_THAT_FAILS = """
import sys, tensorflow as tf
from seed_dist import grpc

queue = tf.queue.FIFOQueue(1, tf.int32)

@tf.function(input_signature=[])
def put_three():
    queue.enqueue_many([[1, 2, 3]])

server = grpc.Server([sys.argv[1]])
server.bind(put_three)
server.start()
queue.dequeue()
sys.exit(3)
"""


@pytest.mark.slow
def test_a_process_ends_while_its_server_has_a_blocked_call(address):
    with subprocess.Popen([sys.executable, "-c", LEARNER_THAT_FAILS, address]) as learner:
        with pytest.raises(tf.errors.UnavailableError, match="server closed"):
            grpc.Client(address).put_three()
        assert learner.wait(30) == 3
