"""The messages between a client and a server, and the settings of their connection.

A message is the length of its header in 4 bytes, the header as a JSON object, and then the elements
of each tensor, row-major and little-endian. A tensor of strings is their lengths in 4 bytes each,
and then their bytes. The header's "tensors" lists each `[dtype, shape]`. A request's header also
has a "function", and a failed call's reply has an "error": `[code, message]`.
"""

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2

SERVICE = "seed_dist.v1.Functions"
# The first gives each function's outputs. The second is a stream with one reply for each request.
DESCRIBE, CALL = "Describe", "Call"

MAX_MESSAGE_BYTES = 2**30
MAX_HEADER_BYTES = 2**20
_MAX_ERROR_CHARACTERS = 50_000
_LENGTH = np.dtype("<u4")

_NUMBERS = (
    *("bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
# By TensorFlow's names. An array of strings holds `bytes` objects.
DTYPES = {name: np.dtype(tf.as_dtype(name).as_numpy_dtype) for name in (*_NUMBERS, "string")}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def connection_options() -> list[tuple[str, int]]:
    """For both ends."""
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        # A host that vanishes closes no connection, so each end pings the other.
        ("grpc.keepalive_time_ms", 20_000),
        ("grpc.http2.ping_timeout_ms", 40_000),
        ("grpc.keepalive_timeout_ms", 40_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
    ]


def invalid(message: str) -> tf.errors.OpError:
    return tf.errors.InvalidArgumentError(None, None, message)


def encode(arrays: Sequence[np.ndarray] = (), **header: Any) -> bytes:
    """One message. Raises `tf.errors.ResourceExhaustedError` if it would be too large."""
    header["tensors"] = [(DTYPE_NAMES[array.dtype], array.shape) for array in arrays]
    text = json.dumps(header).encode()
    blocks = [block for array in arrays for block in _blocks_of(array)]
    size = _LENGTH.itemsize + len(text) + sum(block.nbytes for block in blocks)
    _check_size("message", size, MAX_MESSAGE_BYTES)
    _check_size("message's header", len(text), MAX_HEADER_BYTES)
    length = len(text).to_bytes(_LENGTH.itemsize, "little")
    return b"".join([length, text, *(block.ravel().view(np.uint8).data for block in blocks)])


def _blocks_of(array: np.ndarray) -> list[np.ndarray]:
    if array.dtype != object:
        return [array]
    strings = list(array.flat)
    return [np.array(list(map(len, strings)), _LENGTH), np.frombuffer(b"".join(strings), np.uint8)]


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        message = f"A {what} of {size:,} bytes is past the limit of {limit:,}."
        raise tf.errors.ResourceExhaustedError(None, None, message)


def decode(message: bytes) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header, and the tensors as read-only arrays. No shape makes it allocate memory.

    Raises `tf.errors.InvalidArgumentError` if the message is malformed.
    """
    try:
        offset = _LENGTH.itemsize + int.from_bytes(message[: _LENGTH.itemsize], "little")
        if offset > min(len(message), _LENGTH.itemsize + MAX_HEADER_BYTES):
            raise ValueError("its header is too long")
        header, arrays = json.loads(message[_LENGTH.itemsize : offset]), []
        for dtype, shape in header["tensors"]:
            array, offset = _read_array(message, offset, DTYPES[dtype], shape)
            arrays.append(array)
        if offset != len(message):
            raise ValueError("its size is not that of its tensors")
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise invalid(f"The message is malformed: {type(error).__name__}: {error}") from None
    return header, arrays


def _read_array(
    message: bytes, offset: int, dtype: np.dtype, shape: list[int]
) -> tuple[np.ndarray, int]:
    """The array that starts at `offset`, and where it ends."""
    if len(shape) > 32 or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("a shape is not a list of at most 32 sizes")
    count = math.prod(shape)
    if dtype.kind == "O":
        lengths = np.frombuffer(message, _LENGTH, count, offset)
        bounds = list(itertools.accumulate(lengths.tolist(), initial=offset + lengths.nbytes))
        strings = [message[start:end] for start, end in itertools.pairwise(bounds)]
        return np.array(strings, object).reshape(shape), bounds[-1]
    array = np.frombuffer(message, dtype, count, offset)
    if dtype.kind == "b":  # TensorFlow assumes that each byte is 0 or 1.
        array = array.view(np.uint8) != 0
    return array.reshape(shape), offset + array.nbytes


def encode_error(error: tf.errors.OpError) -> bytes:
    return encode(error=(error.error_code, error.message[:_MAX_ERROR_CHARACTERS]))


def decode_reply(message: bytes) -> list[np.ndarray]:
    """The outputs of a call. If it failed, this raises the error that the server met."""
    header, arrays = decode(message)
    if "error" in header:
        code, text = header["error"]
        raise tf.compat.v1.errors.exception_type_from_error_code(code)(None, None, text)
    return arrays


def encode_outputs(outputs: dict[str, Any]) -> bytes:
    """Each function's nest of `tf.TensorSpec`s, by its name, as a SavedModel would describe it."""
    return tf.__internal__.saved_model.encode_structure(outputs).SerializeToString()


def decode_outputs(message: bytes) -> dict[str, Any]:
    return tf.__internal__.saved_model.decode_proto(struct_pb2.StructuredValue.FromString(message))
