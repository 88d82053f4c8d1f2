"""A space's heads, scored one by one, with a switch for each; and a head's elements."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Family, Inputs, Wanted
from seed_dist._src.families.composite import merging
from seed_dist._src.families.composite.product import Product
from seed_dist._src.numerics.arrays import has_nan, interleave, zero_unless
from seed_dist._src.numerics.gradients import carry_gradient


@dataclasses.dataclass(frozen=True, eq=False)
class ByHead(Product):
    """Each part is a head. If `per_head`, each quantity is `[rows, shares]`, and else their sum.

    A head has one share, or as a `ByElement` one for each element.
    Where `Inputs.active` is false, a head's values and gradients are 0, whatever its inputs hold.
    Heads that are alike are stacked along the rows, so that the graph follows their kinds.
    """

    per_head: bool = False

    @property
    def head_count(self) -> int:
        return len(self.parts)

    @property
    def share_shape(self) -> tuple[int, ...]:
        return (sum(self.share_counts),) if self.per_head else ()

    def _target_of_parts(self, target: Target) -> Target:
        return target.for_parts() if len(self._alike) > 1 else target

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        def of_head(index: int, stacked: Inputs) -> Sequence[tf.Tensor]:
            *tensors, active = stacked
            if active is not None:
                tensors = [zero_unless(active, x) if _is_float(x) else x for x in tensors]
            return self.parts[index].evaluate_whole(wanted, Inputs(*tensors), self.parts[index])

        results = self._evaluate_each_part(self._alike, given, of_head)
        if (active := given.active) is not None:
            if sum(self.share_counts) > self.head_count:
                owners = np.repeat(np.arange(self.head_count), self.share_counts)
                active = tf.gather(active, owners.astype(np.int32), axis=-1)
            results = [zero_unless(active, x) for x in results]
        return results if self.per_head else list(map(total, wanted, results))

    evaluate_whole = evaluate  # Each head has followed its own rules.


class ByElement(Product):
    """A head of independent elements. Each quantity is `[rows, action_size]`, with no sum."""

    @classmethod
    def of(cls, head: Family) -> Family:
        """The head itself, if its elements are not independent."""
        leaves = list(merging.leaves(merging.whole(head)))
        if not all(leaf.family.is_elementwise for leaf in leaves):
            return head
        return cls(*zip(*(leaf[:3] for leaf in leaves), strict=True))

    @property
    def share_shape(self) -> tuple[int, ...]:
        return (self.action_size,)

    def on(self, target: Target) -> Self:
        parts = tuple(dataclasses.replace(x, summed=False) for x in super().on(target).parts)
        return dataclasses.replace(self, parts=parts, target=target)

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        each = self._each(self._inputs_of_parts(given))
        by_part = [part.evaluate_whole(wanted, own, part) for part, own in each]
        return [interleave(pieces, self.action_columns) for pieces in zip(*by_part, strict=True)]

    evaluate_whole = evaluate  # Each element has followed its own rules.


def _is_float(x: tf.Tensor | None) -> bool:
    return x is not None and x.dtype.is_floating


def total(quantity: str, shares: tf.Tensor) -> tf.Tensor:
    """`[...]` from the shares `[..., heads]`."""
    if shares.shape[-1] == 1:
        return tf.squeeze(shares, -1)
    result = tf.reduce_sum(shares, -1)
    if quantity != "log_ratio":
        return result
    # ∞ − ∞: each policy forbids a different head's action, so both forbid the whole.
    void = tf.math.is_nan(result) & ~has_nan(shares)
    return carry_gradient(zero_unless(~void, result), result)
