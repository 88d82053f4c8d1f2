"""A normal with a full covariance, unbounded or under an elementwise map."""

import dataclasses
import math
from typing import Self

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Named, SimpleFamily
from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.normal import Normal
from seed_dist._src.families.continuous.tanh import TanhNormal
from seed_dist._src.numerics import matrices, special
from seed_dist._src.numerics.arrays import append_column, show_nan, take, zero_unless
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.options import std_fns


@dataclasses.dataclass(frozen=True, eq=False)
class FullCovariance(SimpleFamily):
    """Parameters are `[locs, raw diagonal of the Cholesky factor, entries below it by rows]`.

    `marginal` is the diagonal family that gives the std function and the map to actions.
    """

    marginal: Normal

    def on(self, target: Target) -> Self:
        return dataclasses.replace(self, marginal=self.marginal.on(target), target=target)

    @property
    def label(self) -> str:
        return f"full-covariance {self.marginal.label}"

    @property
    def param_size(self) -> int:
        return self.action_size * (self.action_size + 3) // 2

    @property
    def action_size(self) -> int:
        return self.marginal.size

    @property
    def most_entropy(self) -> float:
        return self.marginal.most_entropy

    def all_bounds(self) -> list[Bounds]:
        return self.marginal.all_bounds()

    def _solve(self, factor: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return matrices.solve(factor, vector[..., None], self.target)[..., 0]

    def _multiply(self, matrix: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return matrices.row_products(matrix, vector[:, None, :], self.target)[..., 0]

    def _diagonal_part(self, parameters: tf.Tensor) -> tf.Tensor:
        return parameters[:, : self.marginal.param_size]

    def _matrix(self, diagonal: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        n = self.action_size
        entries = tf.concat([diagonal, parameters[:, 2 * n :]], -1)
        columns = np.full((n, n), entries.shape[-1])
        columns[np.diag_indices(n)] = np.arange(n)
        columns[np.tril_indices(n, -1)] = np.arange(n, entries.shape[-1])
        return tf.reshape(take(append_column(entries, 0.0), columns.ravel()), [-1, n, n])

    def _unpack(self, parameters: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The loc, the factor's diagonal and the factor."""
        moments = self.marginal.moments(self._diagonal_part(parameters))
        loc, diagonal = map(self.marginal.rows, moments)
        return loc, diagonal, self._matrix(diagonal, parameters)

    def _marginals(self, parameters: tf.Tensor) -> gaussian.Moments:
        loc, _, factor = self._unpack(parameters)
        return gaussian.Moments(loc, tf.sqrt(tf.reduce_sum(factor * factor, -1)))

    def _diagonal_change(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        p, q = self._diagonal_part(p), self._diagonal_part(q)
        return self.marginal.rows(self.marginal.compare(p, other.marginal, q)[2])

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        loc, _, factor = self._unpack(parameters)
        normals = self.marginal.rows(special.standard_normal(self.marginal.elements(noise)))
        return self.marginal.to_action(loc + self._multiply(factor, normals))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.marginal.mode(parameters)

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        loc, diagonal, factor = self._unpack(parameters)
        x, side, offset = self.marginal.from_action(actions, parameters.dtype)
        if isinstance(self.marginal, TanhNormal):
            # The tail has no closed form, so the slope is 1 − t², not the tail's width 1 − t.
            offset -= zero_unless(
                side != 0, tf.constant(math.log1p(self.marginal.threshold), x.dtype)
            )
        terms = (
            special.log_normal_pdf(self._solve(factor, x - loc)) - tf.math.log(diagonal) + offset
        )
        return show_nan(parameters, tf.reduce_sum(terms, -1))

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        (loc, diagonal, factor), (new_loc, _, new_factor) = self._unpack(old), self._unpack(new)
        change = self._diagonal_change(old, self, new)
        z = self._solve(factor, self.marginal.from_action(actions, new.dtype).x - loc)
        step = self._solve(
            new_factor, loc - new_loc - self._multiply(self._matrix(change, new - old), z)
        )
        growth = change / diagonal
        exact = tf.reduce_sum(-step * (z + 0.5 * step) - tf.math.log1p(growth), -1)
        plain = self.log_prob(new, actions) - self.log_prob(old, actions)
        close = tf.reduce_all((tf.abs(step) < 0.5) & (tf.abs(growth) < 0.5), -1)
        return carry_gradient(tf.where(close, exact, plain), plain)

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        gain = self.marginal.entropy_gain(self._marginals(parameters))
        entropy = tf.reduce_sum(gaussian.entropy(self._unpack(parameters)[1]) + gain, -1)
        return show_nan(parameters, entropy)

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        # L_q⁻¹ L_p = I + M. M's diagonal gives the KL of the diagonals, the rest half its square.
        (loc_p, diagonal_p, _), (loc_q, diagonal_q, factor) = self._unpack(p), other._unpack(q)
        change = self._diagonal_change(p, other, q)
        difference = self._matrix(carry_gradient(-change, diagonal_p - diagonal_q), p - q)
        m = matrices.solve(factor, difference, self.target)
        below = matrices.lower_triangle(m, diagonal=False)
        squares = tf.reduce_sum(below * below, -1) + tf.square(self._solve(factor, loc_p - loc_q))
        diagonal = gaussian.kl(tf.zeros_like(change), diagonal_p, diagonal_q, change)
        return tf.reduce_sum(diagonal + 0.5 * squares, -1)

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        diagonal = self.marginal.temper(self._diagonal_part(parameters), temperature)
        below = parameters[:, self.marginal.param_size :] * tf.sqrt(temperature)
        return tf.concat([diagonal, below], -1)

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        loc, _, factor = self._unpack(parameters)
        return {"loc": loc, "scale_tril": factor}

    def from_named(self, named: Named) -> tf.Tensor:
        n = self.action_size
        entries, at = tf.reshape(named["scale_tril"], [-1, n * n]), np.arange(n * n).reshape(n, n)
        moments = {"loc": named["loc"], "std": take(entries, np.diag(at))}
        below = take(entries, at[np.tril_indices(n, -1)])
        return tf.concat([self.marginal.from_named(moments), below], -1)

    def std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        return self.marginal.std_columns()

    def scale_columns(self) -> np.ndarray:
        return np.arange(self.action_size, self.param_size)

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.marginal.moment_statistics(self._marginals(parameters))

    def factors(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        return [self._unpack(parameters)[2]]
