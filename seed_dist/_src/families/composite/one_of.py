"""A categorical selector, then the branch that it picks."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Family, Inputs, Wanted
from seed_dist._src.families.composite.product import Product, kinds
from seed_dist._src.families.discrete import softmax
from seed_dist._src.numerics.arrays import show_nan, zero_unless


class OneOf(Product):
    """The first part is the selector. Every branch is computed, and then weighted.

    Branches that are alike are stacked along the rows, so that the graph follows their kinds.
    """

    @property
    def label(self) -> str:
        return f"one of ({'; '.join(part.label for part in self.parts[1:])})"

    @property
    def rescaling_shifts_entropy(self) -> bool:
        """A branch's shift counts by its probability."""
        return not self.all_bounds()

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        own = self._stacked(parameters, self.param_columns)
        each = zip(self._alike, own, self._stacked(noise, self.noise_of_parts), strict=True)
        return self._chosen([self.parts[at[0]].sample(p, n) for at, p, n in each], parameters.dtype)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        each = zip(self._alike, self._stacked(parameters, self.param_columns), strict=True)
        return self._chosen([self.parts[at[0]].mode(p) for at, p in each], parameters.dtype)

    def _chosen(self, by_kind: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
        """The stacked actions of each kind as whole ones, with 0 in the branches not taken."""
        columns = [np.concatenate([self.action_columns[i] for i in at]) for at in self._alike]
        pieces = [tf.reshape(x, [-1, len(at)]) for x, at in zip(by_kind, columns, strict=True)]
        actions = self._join_actions(pieces, dtype, columns)
        branches = np.repeat(np.arange(len(self.parts)) - 1, list(map(len, self.action_columns)))
        is_taken = actions[:, :1] == tf.constant(branches, actions.dtype)
        return zero_unless(is_taken | tf.constant(branches < 0), actions)

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        alike = kinds([(x.key, old.key) for x, old in self._each(old_family.parts)])
        scores = self._evaluate_each_part(
            alike, given, lambda i, x: self.parts[i].evaluate(wanted, x, old_family.parts[i])
        )
        results = []
        for name, by_part in zip(wanted, scores, strict=True):
            selector, branches = tf.split(by_part, [1, len(self.parts) - 1], -1)
            if name in ("entropy", "kl"):
                rest = self._expected(branches, given.old if name == "kl" else given.new)
            else:
                rest = self._taken(branches, given.actions)
            total = selector[:, 0] + rest
            results.append(show_nan(given.new, total) if name == "log_prob" else total)
        return results

    def _taken(self, scores: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Of the branches' scores `[rows, branches]`, that of each action's own."""
        index = tf.cast(actions[:, :1], tf.float32)
        chosen = index == tf.range(len(self.parts) - 1, dtype=tf.float32)
        return tf.reduce_sum(zero_unless(chosen, scores), -1)

    def _expected(self, values: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        """The mean of the branches' values `[rows, branches]`, under the selector."""
        logits = parameters[:, : len(self.parts) - 1]
        return softmax.mean_over_branches(logits, values, self.target)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = parameters[:, : len(self.parts) - 1]
        return {"weights": tf.exp(softmax.branch_log_probs(logits, self.target))}

    variance, log_cdf = Family.variance, Family.log_cdf
