"""From any seed that TFP takes to a stateless key."""

import itertools
import numbers
import random
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from seed_dist._src.backends import hooks
from seed_dist._src.kernels import inputs

_SYSTEM_RANDOM = random.SystemRandom()
# For each call of `tf.random.set_seed`, a count of the draws traced since.
_TRACED: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()


def stateless_key(seed: Any) -> tf.Tensor:
    """A `[2]` integer tensor for a seed as TFP takes it. A stateful seed gives a fresh one."""
    if callable(seed):  # A SeedStream.
        seed = seed()
    if seed is None or isinstance(seed, numbers.Integral):
        return _fresh_key(0 if seed is None else (int(seed) + 1) % 2**31)
    key = seed if isinstance(seed, tf.Tensor) else tf.convert_to_tensor(seed)
    if not key.dtype.is_integer or not key.shape.is_compatible_with([2]):
        raise ValueError(
            "seed must be None, a Python int or two integers, "
            f"but got {key.dtype.name} of shape {key.shape}."
        )
    return inputs.check_last_axes(key, (2,), "The seed")


def for_part(key: tf.Tensor, index: int) -> tf.Tensor:
    """A key for one of several draws under `key`. Its noise is apart from that of `key` too."""
    salt = zlib.crc32(f"part {index}".encode()) % 2**31
    return tf.bitwise.bitwise_xor(tf.cast(key, tf.int64), [salt, 0])


def tfp_seed(seed: Any) -> tf.Tensor | None:
    """The seed to give a distribution that is not ours."""
    return None if seed is None else tf.cast(stateless_key(seed), tf.int32)


def _fresh_key(salt: int) -> tf.Tensor:
    if tf.executing_eagerly():
        # These are the op seeds that follow from tf.random.set_seed. Running a stateful op with
        # each would build and cache a new kernel on every call.
        first = tf.compat.v1.get_seed(None)[1]
        if first is None:
            first, second = divmod(_SYSTEM_RANDOM.getrandbits(62), 2**31)
        else:
            second = tf.compat.v1.get_seed(None)[1]
        return hooks.tensor(np.array([first ^ salt, second], np.int32))
    key = tf.random.uniform([2], tf.int32.min, tf.int32.max, tf.int32)
    # Such ops can draw the same numbers: under a global seed, those of different functions or loop
    # bodies; and in TensorFlow 2.18, all those of a process's first XLA function.
    seeding = hooks.seeding()
    count = 0 if seeding is None else next(_TRACED.setdefault(seeding, itertools.count()))
    salt ^= zlib.crc32(f"{key.op.name} {count}".encode()) % 2**31
    context = tf.distribute.get_replica_context()
    replica = 0 if context is None else context.replica_id_in_sync_group
    return tf.bitwise.bitwise_xor(key, tf.stack([salt, replica]))
