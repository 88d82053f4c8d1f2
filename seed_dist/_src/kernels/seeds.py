"""From any seed that TFP takes to a stateless key, or to fresh uniforms."""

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
from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Family
from seed_dist._src.kernels import inputs
from seed_dist._src.numerics import arrays
from seed_dist._src.numerics.noise import UNIFORM_STEP

_SYSTEM_RANDOM = random.SystemRandom()
_ODD_SALT = 0x9E3779B1  # Its multiples take nearby seeds far apart.
# For each call of `tf.random.set_seed`, a count of the draws traced since.
_TRACED: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()


def is_stateful(seed: Any) -> bool:
    """Whether this seed asks for fresh noise on each call."""
    return seed is None or isinstance(seed, numbers.Integral)


def key_or_uniforms(seed: Any, parameters: tf.Tensor, family: Family, target: Target) -> tf.Tensor:
    """The noise of a sample: `stateless_key`, or else uniforms `[..., noise_size]`.

    TFLite has no stateless random op. So a plain graph that may be exported draws fresh noise as
    TensorFlow's own uniforms, unless it runs on several replicas, whose keys must differ.
    """
    if callable(seed):  # A SeedStream.
        seed = seed()
    if not (target.exportable and target.on_cpu and is_stateful(seed)) or hooks.in_xla():
        return stateless_key(seed)
    replica = tf.distribute.get_replica_context()
    if not family.noise_size or (replica and replica.num_replicas_in_sync > 1):
        return stateless_key(seed)
    # With an op seed and no global one, every process would draw the same numbers.
    op_seed = tf.compat.v1.get_seed(None)[1]
    if op_seed is not None:
        op_seed ^= _salt_of(seed) ^ _salt_of_draw("")
    shape = arrays.join_shapes(arrays.batch_shape(parameters), [family.noise_size])
    uniforms = tf.random.uniform(shape, seed=op_seed) + UNIFORM_STEP / 2
    uniforms.set_shape(parameters.shape[:-1].concatenate([family.noise_size]))
    return tf.cast(uniforms, parameters.dtype)


def stateless_key(seed: Any) -> tf.Tensor:
    """A `[2]` integer tensor for a seed as TFP takes it. A stateful seed gives a fresh one."""
    if callable(seed):  # A SeedStream.
        seed = seed()
    if is_stateful(seed):
        return _fresh_key(_salt_of(seed))
    if isinstance(seed, tf.random.Generator):
        return _on_this_replica(seed.make_seeds()[:, 0])
    if hasattr(seed, "next") and hasattr(seed, "state"):  # A keras.random.SeedGenerator.
        return _on_this_replica(seed.next())
    key = seed if isinstance(seed, tf.Tensor) else tf.convert_to_tensor(seed)
    if not key.dtype.is_integer or not key.shape.is_compatible_with([2]):
        raise ValueError(
            "seed must be None, a Python int, two integers or a generator of seeds, "
            f"but got {key.dtype.name} of shape {key.shape}."
        )
    return inputs.check_last_axes(key, (2,), "The seed")


def _on_this_replica(key: tf.Tensor) -> tf.Tensor:
    """Replicas may share a generator's state, and must not share its noise."""
    context = tf.distribute.get_replica_context()
    replica = tf.cast(0 if context is None else context.replica_id_in_sync_group, tf.int64)
    return tf.bitwise.bitwise_xor(tf.cast(key, tf.int64), tf.stack([replica * _ODD_SALT, 0]))


def for_part(key: tf.Tensor, index: int) -> tf.Tensor:
    """A key for one of several draws under `key`. Its noise is apart from that of `key` too."""
    salt = zlib.crc32(f"part {index}".encode()) % 2**31
    return tf.bitwise.bitwise_xor(tf.cast(key, tf.int64), [salt, 0])


def tfp_seed(seed: Any) -> tf.Tensor | None:
    """The seed to give a distribution that is not ours."""
    # Under a global seed, TensorFlow's own ops repeat their noise in each function that is traced.
    is_fresh = seed is None and (tf.executing_eagerly() or tf.compat.v1.get_seed(None)[0] is None)
    return None if is_fresh else tf.cast(stateless_key(seed), tf.int32)


def _salt_of(seed: Any) -> int:
    return 0 if seed is None else (int(seed) + 1) % 2**31


def _salt_of_draw(op_name: str) -> int:
    """Another number for each draw that is traced, since stateful ops can draw the same numbers.

    Under a global seed, those of different functions or loop bodies do; and in TensorFlow 2.18, all
    those of a process's first XLA function.
    """
    seeding = hooks.seeding()
    count = 0 if seeding is None else next(_TRACED.setdefault(seeding, itertools.count()))
    return zlib.crc32(f"{op_name} {count}".encode()) % 2**31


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
    salt ^= _salt_of_draw(key.op.name)
    context = tf.distribute.get_replica_context()
    replica = 0 if context is None else context.replica_id_in_sync_group
    return tf.bitwise.bitwise_xor(key, tf.stack([salt, replica]))
