"""Independent categorical choices, and independent bits."""

import dataclasses
import functools
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Cut, Named, SimpleFamily
from seed_dist._src.families.discrete import controls, drawing, softmax
from seed_dist._src.numerics import loops
from seed_dist._src.numerics.arrays import append_column, constant, take, zero_unless
from seed_dist._src.numerics.special import log_or_minus_inf

_INT32_ROOM = 2**30


@dataclasses.dataclass(frozen=True, eq=False)
class Categorical(SimpleFamily):
    """Element i is one of `start[i] + range(counts[i])`. Short rows are padded to the longest."""

    name = "categorical"
    all_discrete = is_elementwise = True
    start: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, count: int) -> Self:
        """One choice in `range(count)`."""
        return cls(np.zeros(1, np.int64), np.full(1, count, np.int64))

    @property
    def param_size(self) -> int:
        return int(self.counts.sum())

    @property
    def action_size(self) -> int:
        return len(self.counts)

    @property
    def noise_size(self) -> int:
        return self.action_size * (1 if self.counts.max() <= drawing.BLOCK else 2)

    def _by_element(self, values: tf.Tensor, *last: int) -> tf.Tensor:
        """`[rows, elements, *last]`. One element gets no axis."""
        return tf.reshape(values, [-1, *[self.action_size] * (self.action_size > 1), *last])

    def for_each_element(self, column: tf.Tensor) -> tf.Tensor:
        """`[rows, 1]` in a shape that broadcasts against `logits`."""
        return column[:, None] if self.action_size > 1 else column

    @property
    def _unpadded(self) -> np.ndarray:
        return np.arange(self.counts.max()) < self.counts[:, None]

    def logits(self, parameters: tf.Tensor, padding: float = -np.inf) -> tf.Tensor:
        """The choices of each element, along the last axis."""
        width = int(self.counts.max())
        if self.counts.min() < width:
            columns = np.full((self.action_size, width), self.param_size)
            columns[self._unpadded] = np.arange(self.param_size)
            parameters = take(append_column(parameters, padding), columns.ravel())
        logits = self._by_element(parameters, width)
        return loops.hold_shape(logits, self.target) if self.action_size > 1 else logits

    def flat(self, values: tf.Tensor) -> tf.Tensor:
        """Values in the shape of `logits`, as `[rows, param_size]`."""
        return take(tf.reshape(values, [-1, self._unpadded.size]), np.flatnonzero(self._unpadded))

    def from_logits(self, logits: tf.Tensor) -> tf.Tensor:
        """The inverse of `logits`."""
        return self.flat(logits)

    def total(self, x: tf.Tensor) -> tf.Tensor:
        """Takes the shares by element, where one element has no axis."""
        if self.action_size > 1:
            return super().total(x)
        return x if self.summed else x[:, None]

    def largest_by_element(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.reduce_max(self.logits(x), -1), [-1, self.action_size])

    @functools.cached_property
    def _integer(self) -> tf.DType:
        """int32 if it has room to spare. A TPU has no 64-bit integers, and emulates them."""
        fits = self.start.min() > -_INT32_ROOM and self.start.max() < _INT32_ROOM
        return tf.int32 if fits else tf.int64

    def _actions(self, index: tf.Tensor) -> tf.Tensor:
        index = tf.reshape(index, [-1, self.action_size])
        return tf.cast(index, self._integer) + constant(self.start, self._integer)

    def index(self, actions: tf.Tensor) -> tf.Tensor:
        """The choice that each action stands for, by element; −1 if there is none."""
        wide = actions.dtype in (tf.int64, tf.uint32, tf.uint64)
        whole = tf.cast(actions, tf.int64 if wide else self._integer)
        start = constant(self.start, whole.dtype)
        valid = (whole >= start) & (whole <= constant(self.start + (self.counts - 1), whole.dtype))
        if actions.dtype.is_floating:
            valid &= tf.cast(whole, actions.dtype) == actions
        return self._by_element(tf.where(valid, tf.cast(whole - start, tf.int32), -1))

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        noise = self._by_element(noise, self.noise_size // self.action_size)
        return self._actions(drawing.sample(self.logits(parameters), noise, self.target))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._actions(softmax.mode(self.logits(parameters)))

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        logits, index = self.logits(parameters), self.index(actions)
        return self.total(softmax.log_prob(logits, index, self.target))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        index = self.index(actions)
        logits = self.logits(new), self.logits(old)
        return self.total(softmax.log_ratio(*logits, index, self.target))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.total(softmax.entropy(self.logits(parameters), self.target))

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self.total(softmax.kl(self.logits(p), self.logits(q), self.target))

    def _choices(self, parameters: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The probabilities `[rows, elements, choices]`, and each choice's index."""
        probs = tf.exp(softmax.branch_log_probs(self.logits(parameters), self.target))
        width = probs.shape[-1]
        return tf.reshape(probs, [-1, self.action_size, width]), tf.range(width, dtype=probs.dtype)

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        probs, index = self._choices(parameters)
        mean = tf.reduce_sum(probs * index, -1, keepdims=True)
        return tf.reduce_sum(probs * tf.square(index - mean), -1)

    def log_cdf(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        probs, index = self._choices(parameters)
        dtype = actions.dtype if actions.dtype.is_floating else tf.int64
        offsets = tf.cast(tf.cast(actions, dtype) - constant(self.start, dtype), probs.dtype)
        mass = tf.reduce_sum(zero_unless(index <= offsets[..., None], probs), -1)
        return tf.reduce_sum(log_or_minus_inf(tf.minimum(mass, 1.0)), -1)

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        logits, temperature = self.logits(parameters), self.for_each_element(temperature)
        return self.from_logits(controls.temper(logits, temperature))

    def keep_best(self, parameters: tf.Tensor, setting: tf.Tensor, cut: Cut) -> tf.Tensor:
        logits, setting = self.logits(parameters), self.for_each_element(setting)
        return self.from_logits(controls.keep_best(logits, setting, cut, self.target))

    def epsilon_greedy(self, parameters: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        logits, epsilon = self.logits(parameters), self.for_each_element(epsilon)
        return self.from_logits(controls.epsilon_greedy(logits, epsilon, self.target))

    def mix_uniform(self, parameters: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
        logits, share = self.logits(parameters), self.for_each_element(share)
        return self.from_logits(controls.mix_uniform(logits, share, self.target))

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        log_probs, probs = softmax.normalized(self.logits(parameters), self.target)
        return {"logits": self.from_logits(log_probs), "probs": self.flat(probs)}

    def from_named(self, named: Named) -> tf.Tensor:
        """It needs only one of the two names."""
        return named["logits"] if "logits" in named else self._logits_for(named["probs"])

    def _logits_for(self, probs: tf.Tensor) -> tf.Tensor:
        return log_or_minus_inf(probs)

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        idle = softmax.softmax(self.logits(parameters), self.target).idle
        return {"idle": tf.cast(tf.reshape(idle, [-1, self.action_size]), parameters.dtype)}


class Bernoulli(Categorical):
    """One logit an element: a choice between logits 0 and that one."""

    name = "bernoulli"
    keep_best = SimpleFamily.keep_best

    @property
    def param_size(self) -> int:
        return self.action_size

    def logits(self, parameters: tf.Tensor, padding: float = -np.inf) -> tf.Tensor:
        return zero_unless(tf.constant([False, True]), self._by_element(parameters, 1))

    def flat(self, values: tf.Tensor) -> tf.Tensor:
        """Those of the choice 1."""
        return tf.reshape(values[..., 1], [-1, self.action_size])

    def from_logits(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.reshape(logits[..., 1] - logits[..., 0], [-1, self.action_size])

    def _logits_for(self, probs: tf.Tensor) -> tf.Tensor:
        return log_or_minus_inf(probs) - log_or_minus_inf(1 - probs)


class BitFeatures(Bernoulli):
    """Its mode rounds its parameters to 0 or 1."""

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return super().mode(parameters - 0.5)


class SoftTargets(Categorical):
    """Its first KL argument holds target probabilities, and its `kl` is the cross-entropy.

    So a cross-entropy has all that KL has: shares by head and by element, switches, and a kernel.
    """

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        return self.total(softmax.cross_entropy(self.logits(p, 0.0), self.logits(q), self.target))
