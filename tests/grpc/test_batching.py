"""Calls of several clients in one batch."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from seed_dist import grpc
from seed_dist.grpc import _wire
from tests.grpc.helpers import doubling, taking, wait_for_rows


def telling_its_batch(size):
    @taking([size])
    def batch(x):
        return x, tf.tile(x[tf.newaxis], [size, 1])

    return batch


def test_rows_and_single_elements_share_a_batch_and_a_whole_one_overtakes(serve, address, submit):
    server, client = serve(telling_its_batch(4)), grpc.Client(address)
    single = submit(client.batch, 1)
    wait_for_rows(server, "batch", 1)
    pair = submit(client.batch, np.int32([2, 3]))
    wait_for_rows(server, "batch", 3)
    assert client.batch(np.int32([6, 7, 8, 9]))[1][0].numpy().tolist() == [6, 7, 8, 9]
    results = client.batch(np.int32([4])), single.result(30), pair.result(30)
    assert tf.nest.map_structure(lambda x: x.numpy().tolist(), results) == (
        ([4], [[1, 2, 3, 4]]),
        (1, [1, 2, 3, 4]),
        ([2, 3], [[1, 2, 3, 4]] * 2),
    )


def test_rows_that_do_not_fit_start_the_next_batch(serve, address, submit):
    server, client = serve(telling_its_batch(3)), grpc.Client(address)
    first = submit(client.batch, np.int32([1, 2]))
    wait_for_rows(server, "batch", 2)
    second = submit(client.batch, np.int32([3, 4]))
    assert first.result(30)[1].numpy().tolist() == [[1, 2, 3]] * 2
    assert client.batch(np.int32([5, 6]))[1].numpy().tolist() == [[4, 5, 6]] * 2
    assert second.result(30)[1].numpy().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_strings_are_batched(serve, address, submit):
    @taking([2], dtype=tf.string)
    def shout(x):
        return tf.strings.upper(x) + "\0"

    serve(shout)
    calls = [submit(grpc.Client(address).shout, word) for word in ("a", "bcd")]
    assert [call.result(30).numpy() for call in calls] == [b"A\0", b"BCD\0"]


def test_functions_take_batches_in_turn(serve, address, submit):
    def adding(amount):
        @taking([2])
        def add(x):
            return x + amount

        return add

    serve([adding(10), adding(20), adding(30)])
    client = grpc.Client(address)
    pairs = [
        [x.result(30) for x in (submit(client.add, 1), submit(client.add, 2))] for _ in range(4)
    ]
    assert np.array(pairs).tolist() == [[11, 12], [21, 22], [31, 32], [11, 12]]


def test_no_reply_is_lost_or_crossed(serve, address, submit):
    """Each round fills whole batches, with calls of 1 to 3 rows."""
    serve(doubling(4, 2))
    clients, rng = [grpc.Client(address) for _ in range(8)], np.random.default_rng(0)
    for _ in range(20):
        sent = [rng.integers(1000, size=(n, 2), dtype=np.int32) for n in (1, 1, 2, 2, 2, 2, 3, 3)]
        calls = [submit(client.double, x) for client, x in zip(clients, sent, strict=True)]
        for call, x in zip(calls, sent, strict=True):
            np.testing.assert_array_equal(call.result(30), 2 * x)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2,)], "Expects 2 arguments, but 1 is provided"),
        ([(), ()], r"arg\[0\] to have shape with 1 dimension\(s\), but had shape \[\]"),
        ([(1, 2), ()], r"arg\[1\] to have shape with 1 dimension"),
        ([(1, 5), (1,)], r"arg\[0\] to have shape with suffix \[2\], but had shape \[1,5\]"),
        ([(3, 2), (2,)], r"arg\[1\] to have shape with suffix \[3\]"),
        ([(1, 2), (2,)], r"arg\[1\] to start with the batching dimension 1"),
        ([(4, 2), (4,)], "1 to 3 rows, but 4"),
        ([(0, 2), (0,)], "1 to 3 rows, but 0"),
    ],
)
def test_wrong_shapes_are_refused_and_take_no_row(serve, address, shapes, message):
    @taking([3, 2], [3])
    def first(x, y):
        return x

    server = serve(first)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        grpc.Client(address).first(*(np.zeros(shape, np.int32) for shape in shapes))
    wait_for_rows(server, "first", 0)


def test_a_wrong_dtype_is_named_and_a_scalar_output_is_not_batched(serve, address):
    @taking([2])
    def total(x):
        return tf.reduce_sum(x)

    serve(total, doubling(2))
    client = grpc.Client(address)
    with pytest.raises(tf.errors.InvalidArgumentError, match="be int32 but float64 is provided"):
        client.double(np.zeros(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="1 dimension"):
        client.total(1)
    assert client.total(np.int32([3, 4])) == 7


@pytest.mark.parametrize(
    ("rank", "message"), [(0, "at least rank 1"), (1, "expected: 2 was: 1"), (-1, "must be >= 0")]
)
def test_each_client_of_a_batch_that_fails_gets_the_error(serve, address, submit, rank, message):
    @taking([2])
    def ones(ranks):
        return tf.ones(tf.ones(ranks[:1], tf.int32))

    serve(ones)
    for call in [submit(grpc.Client(address).ones, rank) for _ in range(2)]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            call.result(30)


ACTOR = f"""
import sys, time, grpc
def requests():
    yield bytes.fromhex(sys.argv[2])
    time.sleep(100)
channel = grpc.insecure_channel(sys.argv[1])
next(channel.stream_stream("/{_wire.SERVICE}/{_wire.CALL}")(requests()))
"""


def test_the_rows_of_a_killed_client_are_dropped(serve, address, submit):
    server, client = serve(telling_its_batch(3)), grpc.Client(address)
    survivor = submit(client.batch, 1)
    wait_for_rows(server, "batch", 1)
    request = _wire.encode([np.int32([2])], function="batch").hex()
    with subprocess.Popen([sys.executable, "-c", ACTOR, address, request]) as actor:
        wait_for_rows(server, "batch", 2)
        actor.kill()
    wait_for_rows(server, "batch", 1)
    client.batch(np.int32([2, 3]))
    assert survivor.result(30)[1].numpy().tolist() == [1, 2, 3]


def test_an_interrupted_call_loses_its_row_and_its_reply(serve, address, submit):
    server, client = serve(telling_its_batch(2)), grpc.Client(address)
    submit(lambda: (wait_for_rows(server, "batch", 1), signal.raise_signal(signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            client.batch(1)
    finally:
        signal.signal(signal.SIGINT, before)
    wait_for_rows(server, "batch", 0)
    assert client.batch(np.int32([5, 6]))[0].numpy().tolist() == [5, 6]
