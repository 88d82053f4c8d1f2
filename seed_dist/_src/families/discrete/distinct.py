"""Several different choices of one categorical element."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Family, Inputs, Wanted
from seed_dist._src.families.discrete import controls, softmax
from seed_dist._src.numerics.arrays import replace_where


@dataclasses.dataclass(frozen=True, eq=False)
class Distinct(Family):
    """An action is `draws` of `start + range(choices)`, without replacement, in the order drawn.

    They are the largest logits after Gumbel noise (Kool, van Hoof and Welling 2019). Once the
    allowed choices run out, the last repeats. This family only samples.
    """

    name = "distinct choices"
    all_discrete = True
    start: int
    choices: int
    draws: int

    @property
    def param_size(self) -> int:
        return self.choices

    @property
    def action_size(self) -> int:
        return self.draws

    @property
    def noise_size(self) -> int:
        return self.choices

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        s = softmax.softmax(parameters, self.target)
        allowed = controls.allowed_choices(s)
        perturbed = replace_where(~allowed, -np.inf, s.shifted - tf.math.log(-tf.math.log(noise)))
        order = tf.math.top_k(perturbed, min(self.draws, self.choices)).indices
        count = tf.reduce_sum(tf.cast(allowed, tf.int32), -1, keepdims=True)
        places = tf.minimum(tf.range(self.draws), tf.maximum(count - 1, 0))
        index = tf.gather(order, places, batch_dims=1) * tf.minimum(count, 1)
        return tf.cast(index, tf.int64) + self.start if self.start else index

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        raise NotImplementedError
