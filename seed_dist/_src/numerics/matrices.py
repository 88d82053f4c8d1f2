"""Matrix products and triangular solves in full float32, derivatives included.

A TPU rounds the operands of a matmul to bfloat16, and a GPU to TF32. TensorFlow's triangular solve
is spared that, but its gradient is not.
"""

import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.gradients import with_gradient


def row_products(a: tf.Tensor, b: tf.Tensor, target: Target) -> tf.Tensor:
    """a bᵀ, from `[rows, n, k]` and `[rows, m, k]`."""
    if target.on_cpu and min(*a.shape[1:], b.shape[1]) > 1:
        return tf.matmul(a, b, transpose_b=True)  # Exact there, and needs no n m k of memory.
    return tf.reduce_sum(a[:, :, None, :] * b[:, None, :, :], -1)


def lower_triangle(matrix: tf.Tensor, diagonal: bool = True) -> tf.Tensor:
    """`[..., n, n]` with zeros above the diagonal, and on it unless `diagonal`."""
    index = tf.range(matrix.shape[-1])
    return zero_unless(index < index[:, None] + int(diagonal), matrix)


def solve(
    factor: tf.Tensor, right: tf.Tensor, target: Target, transposed: bool = False
) -> tf.Tensor:
    """L⁻¹ right, or L⁻ᵀ right, from a lower triangular `[rows, n, n]` and `[rows, n, k]`."""

    def backward(upstream: tf.Tensor, factor: tf.Tensor, right: tf.Tensor) -> list[tf.Tensor]:
        """For X = L⁻¹ R and upstream G, `[rows, n, k]`: R gets L⁻ᵀ G, and L gets −L⁻ᵀ G Xᵀ."""
        solution, of_right = (
            solve(factor, right, target, transposed),
            solve(factor, upstream, target, not transposed),
        )
        pair = (solution, of_right) if transposed else (of_right, solution)
        return [-lower_triangle(row_products(*pair, target)), of_right]

    @with_gradient(backward)
    def forward(factor: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        return tf.linalg.triangular_solve(factor, right, adjoint=transposed)

    return forward(factor, right)
