"""A space's heads, scored one by one, with a switch for each."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Inputs, Wanted
from seed_dist._src.families.composite.product import Product
from seed_dist._src.numerics.arrays import has_nan, zero_unless
from seed_dist._src.numerics.gradients import carry_gradient


@dataclasses.dataclass(frozen=True, eq=False)
class ByHead(Product):
    """Each part is a head. If `per_head`, each quantity is `[rows, heads]`, and else their sum.

    Where `Inputs.active` is false, a head's values and gradients are 0, whatever its inputs hold.
    Heads that are alike are stacked along the rows, so that the graph follows their kinds.
    """

    per_head: bool = False

    @property
    def head_count(self) -> int:
        return len(self.parts)

    @property
    def share_shape(self) -> tuple[int, ...]:
        return (self.head_count,) if self.per_head else ()

    def _target_of_parts(self, target: Target) -> Target:
        return target.for_parts() if len(self._alike) > 1 else target

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        def of_head(index: int, stacked: Inputs) -> Sequence[tf.Tensor]:
            *tensors, active = stacked
            if active is not None:
                tensors = [zero_unless(active, x) if _is_float(x) else x for x in tensors]
            return self.parts[index].evaluate_whole(wanted, Inputs(*tensors), self.parts[index])

        results = self._evaluate_each_part(self._alike, given, of_head)
        if given.active is not None:
            results = [zero_unless(given.active, x) for x in results]
        return results if self.per_head else list(map(total, wanted, results))

    evaluate_whole = evaluate  # Each head has followed its own rules.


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
