"""The unbounded normal, and the frame that every transformed normal fills in."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from seed_dist._src.families.base import Named
from seed_dist._src.families.continuous import gaussian
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.continuous.elementwise import Elementwise
from seed_dist._src.numerics.arrays import zero_unless
from seed_dist._src.numerics.special import standard_normal
from seed_dist._src.options import std_fns

_HUGE_STD = 1e30  # Beyond it a std counts as infinite, before its inverse can underflow.


class Preimage(NamedTuple):
    """Actions in the normal's terms: log-prob is `gaussian.score(x, side, …) + offset`."""

    x: tf.Tensor
    side: tf.Tensor | None
    offset: tf.Tensor | float


@dataclasses.dataclass(frozen=True, eq=False)
class Normal(Elementwise):
    """Parameters are `[all locs, all raw scales]`.

    A user's `std_fn` is applied before the kernel, so here its raw scales are already stds.
    Subclasses override `to_action`, `from_action` and `entropy_gain`; and `variance` and `log_cdf`,
    or for the last `upper_preimage`.
    """

    name = "normal"
    std_fn: std_fns.StdFn

    def to_action(self, x: tf.Tensor) -> tf.Tensor:
        """The action for a value of the normal."""
        return x

    def from_action(self, actions: tf.Tensor, dtype: tf.DType) -> Preimage:
        """The inverse of `to_action`, with what scoring needs. `dtype` is the computing dtype."""
        return Preimage(tf.cast(actions, dtype), None, 0.0)

    def log_slope(self, x: tf.Tensor) -> tf.Tensor | float:
        """The log-derivative of `to_action`. Only a `Deterministic` asks for it."""
        return 0.0

    def entropy_gain(self, p: gaussian.Moments) -> tf.Tensor | float:
        """The mean log-derivative of `to_action`."""
        return 0.0

    def saturation(self, p: gaussian.Moments) -> tf.Tensor | None:
        """The probability of an action at a bound, if there is a bound."""
        return None

    def moments(self, parameters: tf.Tensor) -> gaussian.Moments:
        loc, raw = self.halves(parameters)
        if isinstance(self.std_fn, std_fns.BuiltInStd):
            std = self.std_fn(raw)
        else:
            std = raw + zero_unless(raw < 0, tf.constant(np.nan, raw.dtype))
        infinity = tf.constant(np.inf, std.dtype)
        return gaussian.Moments(loc, std + zero_unless(std > _HUGE_STD, infinity))

    def compare(
        self, p: tf.Tensor, other: "Normal", q: tf.Tensor
    ) -> tuple[gaussian.Moments, gaussian.Moments, tf.Tensor]:
        """Both sets of moments, and q's std less p's as accurately as can be had."""
        first, second = self.moments(p), other.moments(q)
        change = second.std - first.std
        if isinstance(self.std_fn, std_fns.BuiltInStd) and self.std_fn == other.std_fn:
            change = self.std_fn.difference(self.halves(q)[1], self.halves(p)[1], change)
        return first, second, change

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        loc, std = self.moments(parameters)
        return self.rows(self.to_action(loc + std * standard_normal(self.elements(noise))))

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.to_action(parameters[:, : self.size])

    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        x, side, offset = self.from_action(self.elements(actions), parameters.dtype)
        return self.total(gaussian.score(x, side, self.moments(parameters)) + offset)

    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        x, side, _ = self.from_action(self.elements(actions), new.dtype)
        p, q, change = self.compare(old, self, new)
        return self.total(gaussian.score_change(x, side, p, q, change))

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        # The loc need not enter the entropy, but a NaN there must show.
        gain = tf.where(tf.math.is_nan(p.loc), tf.stop_gradient(p.loc), self.entropy_gain(p))
        return self.total(gaussian.entropy(p.std) + gain)

    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        first, second, change = self.compare(p, other, q)
        return self.total(gaussian.kl(first.loc - second.loc, first.std, second.std, change))

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.rows(tf.square(self.moments(parameters).std))

    def upper_preimage(self, actions: tf.Tensor) -> tf.Tensor:
        """The largest value of the normal whose action is at most this one. It may be ±inf."""
        return actions

    def log_cdf(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        p = self.moments(parameters)
        x = self.upper_preimage(tf.cast(self.elements(actions), parameters.dtype))
        beyond = tf.math.is_inf(x)
        inside = gaussian.score(zero_unless(~beyond, x), -tf.ones_like(x), p)
        return self.total(tf.where(beyond, tf.minimum(x, 0.0), inside))

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        std_fn, (loc, raw) = std_fns.invertible(self.std_fn, "temper"), tf.split(parameters, 2, -1)
        return tf.concat([loc, std_fn.scaled(raw, tf.sqrt(temperature))], -1)

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        return {name: self.rows(x) for name, x in self.moments(parameters)._asdict().items()}

    def from_named(self, named: Named) -> tf.Tensor:
        std_fn = std_fns.invertible(self.std_fn, "parameters_from")
        return tf.concat([named["loc"], std_fn.raw_for(named["std"])], -1)

    def std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        return [(np.arange(self.size, 2 * self.size), self.std_fn)]

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        found = self.moment_statistics(self.moments(parameters))
        return {name: self.rows(x) for name, x in found.items()}

    def moment_statistics(self, p: gaussian.Moments) -> dict[str, tf.Tensor]:
        saturation = self.saturation(p)
        return {"std": p.std} if saturation is None else {"std": p.std, "saturation": saturation}


@dataclasses.dataclass(frozen=True, eq=False)
class BoundedNormal(Normal):
    bounds: Bounds

    @property
    def shares_constants(self) -> bool:
        return self.bounds.shares_constants

    def all_bounds(self) -> list[Bounds]:
        return [self.bounds]


def mass_beyond(p: gaussian.Moments, edge: tf.Tensor | float, side: float) -> tf.Tensor:
    """The probability above `edge` for a side of 1, and below it for −1."""
    ones = tf.ones_like(p.loc)
    return tf.exp(gaussian.score(edge * ones, side * ones, p))
