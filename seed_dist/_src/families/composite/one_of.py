"""A categorical selector, then the branch that it picks."""

from collections.abc import Sequence

import tensorflow as tf

from seed_dist._src.families.base import Family, Inputs
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.discrete import softmax
from seed_dist._src.numerics.arrays import show_nan, zero_unless


class OneOf(Product):
    """The first part is the selector. Every branch is computed, and then weighted."""

    @property
    def label(self) -> str:
        return f"one of ({'; '.join(part.label for part in self.parts[1:])})"

    @property
    def rescaling_shifts_entropy(self) -> bool:
        """A branch's shift counts by its probability."""
        return not self.all_bounds()

    def _join_actions(self, pieces: list[tf.Tensor], dtype: tf.DType) -> tf.Tensor:
        index, *branches = pieces
        chosen = [zero_unless(index == i, branch) for i, branch in enumerate(branches)]
        return super()._join_actions([index, *chosen], dtype)

    def _combine(self, quantity: str, terms: Sequence[tf.Tensor], given: Inputs) -> tf.Tensor:
        if quantity in ("entropy", "kl"):
            return self._add_expectations(terms, given.old if quantity == "kl" else given.new)
        score = self._add_scores(terms, given.actions)
        return show_nan(given.new, score) if quantity == "log_prob" else score

    def _add_scores(self, scores: Sequence[tf.Tensor], actions: tf.Tensor) -> tf.Tensor:
        index = tf.cast(actions[:, :1], tf.float32)
        chosen = index == tf.range(len(scores) - 1, dtype=tf.float32)
        return scores[0] + tf.reduce_sum(zero_unless(chosen, tf.stack(scores[1:], -1)), -1)

    def _add_expectations(self, values: Sequence[tf.Tensor], parameters: tf.Tensor) -> tf.Tensor:
        logits = parameters[:, : len(values) - 1]
        return values[0] + softmax.mean_over_branches(logits, tf.stack(values[1:], -1), self.target)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = parameters[:, : len(self.parts) - 1]
        return {"weights": tf.exp(softmax.branch_log_probs(logits, self.target))}

    variance, log_cdf = Family.variance, Family.log_cdf
