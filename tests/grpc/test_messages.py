"""The wire format, and messages that no client of ours would send."""

import contextlib
import json
import pickle
import struct

import grpc as grpcio
import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from seed_dist import grpc
from seed_dist.grpc import _wire
from tests.grpc.helpers import doubling, taking


def message(header, body=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<I", len(text)) + text + body


def request(tensors, body=b"", function="double"):
    return message({"function": function, "tensors": tensors}, body)


def replies_to(address, *requests):
    with grpcio.insecure_channel(address) as channel:
        return list(channel.stream_stream("/seed_dist.v1.Functions/Call")(iter(requests)))


def test_the_format_is_as_its_module_describes_it():
    tensors = [["int16", [2, 2]], ["string", [2]], ["bool", []]]
    body = struct.pack("<4h2I3s?", 1, 3, 2, -4, 1, 2, b"a\0b", True)
    values = [np.int16([[1, 2], [3, -4]]).T, np.array([b"a", b"\0b"], object), np.array(True)]
    assert _wire.encode(values, function="f") == request(tensors, body, "f")
    (stray,) = _wire.decode(request([["bool", [1]]], b"\x07"))[1]
    assert stray.tobytes() == b"\x01"


SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)


@hypothesis.given(
    st.sampled_from(sorted(set(_wire.DTYPES) - {"bool", "string"})), SHAPES, st.data()
)
def test_every_dtype_and_shape_keeps_its_bits(name, shape, data):
    dtype = tf.as_dtype(name)
    size = dtype.size * int(np.prod(shape))
    bits = data.draw(st.binary(min_size=size, max_size=size))
    sent = np.frombuffer(bits, dtype.as_numpy_dtype).reshape(shape)
    (received,) = _wire.decode(_wire.encode([sent]))[1]
    assert (tf.constant(received).dtype, received.shape, received.tobytes()) == (dtype, shape, bits)


@hypothesis.given(st.integers(0, 80), st.integers(0, 4), st.binary(max_size=4))
def test_an_altered_message_is_read_or_refused(start, length, inserted):
    good = _wire.encode([np.ones((2, 1), np.int8), np.array([b"ab"], object)], function="f")
    altered = good[:start] + inserted + good[start + length :]
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        header, values = _wire.decode(altered)
        assert [list(x.shape) for x in values] == [list(shape) for _, shape in header["tensors"]]


MALFORMED = [
    b"",
    b"\xff" * 9,
    pickle.dumps({"function": "double"}),
    message(b"{"),
    message(b"[" * 100_000),
    message(b" " * 2**20 + b'{"tensors": []}'),
    message([]),
    message({}),
    request(3),
    request([["int32", []]], b"123"),
    request([["int32", []]], b"12345"),
    request([["int32", [-1]]], b"1234"),
    request([["int32", [1.0]]], b"1234"),
    request([["int32", [1] * 100]], b"1234"),
    request([["int32", [2**40, 2**40]]]),
    request([["int32", [0, 2**70]]]),
    request([["string", [2**30]]]),
    request([["string", []]], b"\xff\xff\xff\xff"),
    request([["object", []]], bytes(8)),
    request([["variant", []]], bytes(8)),
    request([[["int32"], []]], b"1234"),
]


def test_a_malformed_message_gets_an_error_and_its_stream_goes_on(serve, address):
    serve(doubling())
    *refusals, last = replies_to(address, *MALFORMED, request([["int32", []]], b"\x03\0\0\0"))
    assert len(refusals) == len(MALFORMED)
    for refusal in refusals:
        with pytest.raises(tf.errors.InvalidArgumentError, match="malformed"):
            _wire.decode_reply(refusal)
    assert _wire.decode_reply(last) == [6]


@pytest.mark.parametrize("name", ["shutdown", "__class__", None, ["double"]])
def test_the_server_calls_only_what_was_bound(serve, address, name):
    serve(doubling())
    (reply,) = replies_to(address, request([], function=name))
    with pytest.raises(tf.errors.InternalError, match="not found"):
        _wire.decode_reply(reply)


def test_a_message_past_the_limit_is_refused_at_either_end(serve, address, monkeypatch):
    @taking([])
    def zeros(size):
        return tf.zeros([size], tf.uint8)

    monkeypatch.setattr(_wire, "MAX_MESSAGE_BYTES", 1000)
    serve(zeros, doubling(None))
    client = grpc.Client(address)
    for call in (lambda: client.zeros(1000), lambda: client.double(np.zeros(250, np.int32))):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="past the limit of 1,000"):
            call()
    with pytest.raises(grpcio.RpcError, match="larger than max"):
        replies_to(address, request([["int32", [250]]], bytes(1000)))
    assert client.zeros(900).shape == [900]


def test_the_stated_limit_is_refused_before_anything_is_copied():
    with pytest.raises(tf.errors.ResourceExhaustedError, match="limit of 1,073,741,824"):
        _wire.encode([np.broadcast_to(np.uint8(0), [2**40])])
