"""The data that agents learn from, and what they may ask of the devices that hold it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.networks.encoders import Scaling
from seed_dist._learners.networks.normalizers import RunningMoments

# Arrays `[rows, T, ...]`: each row is a sequence, which may be of one step. An observation is a
# tuple of them, one for each field. Only `memory`, that before each sequence, has no axis of T.
# `weight` is each step's in a mean: 0 where it is no transition, and on average 1.
Batch = dict[str, Any]
# One batch for each of this process's replicas, on its device.
Shards = list[Batch]
Metrics = dict[str, tf.Tensor]


class Collected(NamedTuple):
    """What an agent makes an update of.

    Attributes:
        unroll: This worker's, with the environment's own rewards.
        transitions: How many of its steps are transitions, with those of all other workers.
        shards: The agent's `rows_of` that unroll, on the replicas.
        scale_rewards: From the environment's rewards to those to learn from.
        rng: For shuffling and replay.
        replay: From the agent's `make_replay`.
    """

    unroll: Unroll
    transitions: int
    shards: Shards
    scale_rewards: Callable[[np.ndarray], np.ndarray]
    rng: np.random.Generator
    replay: Replay | None


class UpdateData(NamedTuple):
    """The data, and which rows of its shard a replica takes, `[replicas, steps, rows]`.

    A step that takes as many rows as the shard has takes them all, in any order.
    """

    shards: Shards
    schedule: np.ndarray


class LearnerInterface(Protocol):
    """What an agent may ask of the learner, which holds the weights on the devices.

    Attributes:
        replicas: How many this process has.
        workers: How many processes the job has. Each has its own share of the experience.
        version: How many updates the weights have had.
    """

    replicas: int
    workers: int
    version: int

    def send(self, batch: Batch) -> Shards:
        """Splits the rows into equal shards. Pads the last shard by repeating the first rows."""

    def apply(self, function: Callable[[tf.Tensor, Scaling, Batch], Batch], data: Shards) -> Shards:
        """`function(flat_weights, scaling, shard)`, compiled, on each replica."""

    def pooled(self, moments: RunningMoments) -> RunningMoments:
        """Those of all workers together. Every worker must call it."""


def fetch(data: Shards, name: str, rows: int) -> np.ndarray:
    """One array of the shards, joined on the host, without the padding of the last."""
    return np.concatenate([shard[name].numpy() for shard in data])[:rows]


def merged(*each: Shards) -> Shards:
    """Each replica's batches as one. Of a name that repeats, the last counts."""
    return [
        {k: x for batch in batches for k, x in batch.items()} for batches in zip(*each, strict=True)
    ]


def take(batch: Batch, rows: tf.Tensor) -> Batch:
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), batch)


def merge_leading_axes(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]])


def mean(x: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Of all its entries. If its first axis is that of the steps, by their `weight`, `[rows]`."""
    x = tf.cast(x, tf.float32)
    if x.shape[:1] != weight.shape:
        return tf.reduce_mean(x)
    return tf.reduce_mean(x * tf.reshape(weight, [-1, *[1] * (x.shape.rank - 1)]))
