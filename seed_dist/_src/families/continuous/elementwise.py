"""The frame of a family whose elements are independent, with two parameters each."""

import dataclasses

import tensorflow as tf

from seed_dist._src.families.base import SimpleFamily
from seed_dist._src.numerics import loops


@dataclasses.dataclass(frozen=True, eq=False)
class Elementwise(SimpleFamily):
    """Parameters are `[all first ones, all second ones]`.

    Formulas run between `elements` and `rows`, and must not depend on the shape there. A CPU gets
    one flat vector if it can, since XLA vectorises a short last axis poorly there. A TPU lays the
    rows along its lanes, so for accelerators they stay an axis.
    """

    is_elementwise = True
    size: int

    @property
    def param_size(self) -> int:
        return 2 * self.size

    @property
    def action_size(self) -> int:
        return self.size

    @property
    def shares_constants(self) -> bool:
        """Whether all elements have the same constants, so that columns need not be told apart."""
        return True

    def runs_flat(self) -> bool:
        return self.target.for_cpu_compiler

    def elements(self, x: tf.Tensor) -> tf.Tensor:
        """`[..., rows, size]` in the shape that formulas run in."""
        if not self.runs_flat():
            return x
        return loops.fenced_reshape(
            x, [*x.shape[:-2], -1] + ([] if self.shares_constants else [self.size])
        )

    def halves(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        return [self.elements(half) for half in tf.split(parameters, 2, -1)]

    def uniforms(self, noise: tf.Tensor) -> tf.Tensor:
        """Each element's several uniforms, along a new first axis."""
        by_row = tf.reshape(noise, [-1, self.noise_size // self.size, self.size])
        return self.elements(tf.transpose(by_row, [1, 0, 2]))

    def rows(self, x: tf.Tensor) -> tf.Tensor:
        """The inverse of `elements`."""
        return loops.fenced_reshape(x, [-1, self.size]) if self.runs_flat() else x

    def total(self, x: tf.Tensor) -> tf.Tensor:
        """Takes the shares in the shape that formulas run in."""
        return super().total(self.rows(x))
