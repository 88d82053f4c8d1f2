"""Several copies of one continuous family, of which one draws the whole action."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import LOG_PROB, Family, Inputs, Named, Wanted, needs_actions
from seed_dist._src.families.discrete import drawing, softmax
from seed_dist._src.families.discrete.categorical import Categorical
from seed_dist._src.numerics.arrays import replace_where, select
from seed_dist._src.numerics.gradients import carry_gradient, returns_gradient
from seed_dist._src.numerics.special import exp_change, log_or_minus_inf
from seed_dist._src.options import std_fns

_NEGLIGIBLE = -20.0  # The log of a component's share in a density.
_FULL = 0.8  # Of the room under the most entropy, the share from which a gain is held back.


class _Parts(NamedTuple):
    logits: tf.Tensor  # [rows, count].
    components: tf.Tensor  # [rows × count, the component's param_size].


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture(Family):
    """Parameters are `[count logits, component 0's, component 1's, …]`.

    Entropy and KL have no closed form, so each comes from an upper bound.
    """

    component: Family
    count: int
    reparametrizable = False  # The choice of a component passes no gradient to the logits.

    def on(self, target: Target) -> Self:
        component = self.component.on(target.for_parts())
        return dataclasses.replace(self, component=component, target=target)

    @property
    def label(self) -> str:
        return f"mixture of {self.count} {self.component.label}"

    @property
    def param_size(self) -> int:
        return self.count * (1 + self.component.param_size)

    @property
    def action_size(self) -> int:
        return self.component.action_size

    @functools.cached_property
    def _selector(self) -> Categorical:
        return Categorical.of(self.count)

    @property
    def noise_size(self) -> int:
        return self._selector.noise_size + self.component.noise_size

    @property
    def rescaling_shifts_entropy(self) -> bool:
        return self.component.rescaling_shifts_entropy

    def _split(self, parameters: tf.Tensor) -> _Parts:
        logits, components = tf.split(parameters, [self.count, self.param_size - self.count], -1)
        return _Parts(logits, tf.reshape(components, [-1, self.component.param_size]))

    def _by_component(self, x: tf.Tensor) -> tf.Tensor:
        """`[rows × count, ...]` as `[rows, count, ...]`."""
        return tf.reshape(x, [-1, self.count, *x.shape[1:]])

    def _in_rows(self, components: tf.Tensor) -> tf.Tensor:
        """The components' parameters as they came, side by side."""
        return tf.reshape(components, [-1, self.param_size - self.count])

    def _repeated(self, x: tf.Tensor) -> tf.Tensor:
        """`[rows, width]` as `[rows × count, width]`, with each row once for each component."""
        return tf.reshape(tf.concat([x] * self.count, -1), [-1, x.shape[-1]])

    def _weighted(self, logits: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The mean `[rows, width]` over the components, of `[rows × count, width]`."""
        weights = tf.exp(softmax.branch_log_probs(logits, self.target))
        return tf.reduce_sum(weights[..., None] * self._by_component(x), 1)

    def _pick(self, components: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        """The parameters of each row's component `index`."""
        return drawing.pick_block(self._by_component(components), index, self.target)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        logits, components = self._split(parameters)
        first, rest = tf.split(noise, [self._selector.noise_size, self.component.noise_size], -1)
        chosen = self._pick(components, drawing.sample(logits, first, self.target))
        return self.component.sample(chosen, rest)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        logits, components = self._split(parameters)
        return self.component.mode(self._pick(components, softmax.mode(logits)))

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        logits, components = self._split(parameters)
        means = self.component.mean(components)
        each = self._by_component(means)
        # The weights sum to 1 only up to rounding, which could step over a bound.
        low, high = tf.reduce_min(each, 1), tf.reduce_max(each, 1)
        mean = self._weighted(logits, means)
        return carry_gradient(tf.minimum(tf.maximum(mean, low), high), mean)

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        new = self._split(given.new)
        old = new if given.old is None else self._split(given.old)
        actions = None if given.actions is None else self._repeated(given.actions)

        def of_components(names: Wanted, inputs: Inputs) -> list[tf.Tensor]:
            found = self.component.evaluate(names, inputs, old_family.component)
            return list(map(self._by_component, found))

        # The log-ratio needs the log-probs too.
        names = tuple(dict.fromkeys(LOG_PROB * needs_actions(wanted) + wanted))
        inputs = Inputs(new.components, None if given.old is None else old.components, actions)
        each = dict(zip(names, of_components(names, inputs), strict=True))
        results = {}
        if "log_prob" in each:
            results["log_prob"] = _log_mean(new.logits, each["log_prob"], self.target)
        if "log_ratio" in each:
            (old_log_probs,) = of_components(LOG_PROB, Inputs(old.components, None, actions))
            exact = _log_ratio(
                _shares(new.logits, each["log_prob"], self.target),
                _shares(old.logits, old_log_probs, self.target),
                softmax.log_changes(new.logits, old.logits, self.target) + each["log_ratio"],
                self.target,
            )
            plain = results["log_prob"] - _log_mean(old.logits, old_log_probs, self.target)
            results["log_ratio"] = carry_gradient(exact, plain)
        if "entropy" in each:
            results["entropy"] = self._entropy(new, each["entropy"])
        if "kl" in each:
            within = softmax.mean_over_branches(old.logits, each["kl"], self.target)
            results["kl"] = softmax.kl(old.logits, new.logits, self.target) + within
        return [results[name] for name in wanted]

    def _entropy(self, parts: _Parts, entropies: tf.Tensor) -> tf.Tensor:
        """Σᵢ wᵢ (Hᵢ − log Σⱼ wⱼ exp(−KL(i ‖ j))), the bound of Kolchinsky and Tracey (2017).

        Overlapping components can push that past what any distribution on a Box has. So its gain
        over Σᵢ wᵢ Hᵢ bends, smoothly, to stay within the room that is left. Its gradient then
        widens the components, which does raise the true entropy.
        """
        kls = self.component.divergences(self._in_rows(parts.components))
        overlaps = _shares(parts.logits[:, None], -kls, self.target).log_sum
        bound = softmax.mean_over_branches(parts.logits, entropies - overlaps, self.target)
        if (most := self.component.most_entropy) == math.inf:
            return bound
        within = softmax.mean_over_branches(parts.logits, entropies, self.target)
        slack = (1 - _FULL) * tf.maximum(most - within, 0)
        is_full = (most - bound < slack) & (slack < math.inf)
        slack = replace_where(~is_full, 1.0, slack)
        beyond = replace_where(~is_full, 1.0, 2 * slack + (bound - most))
        return tf.where(is_full, most - slack * slack / beyond, bound)

    def columns_of(self, inner: np.ndarray) -> np.ndarray:
        """Where these of a component's parameters are, for one component after another."""
        starts = self.count + self.component.param_size * np.arange(self.count)
        return (starts[:, None] + inner).ravel()

    def std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        return [(self.columns_of(at), std_fn) for at, std_fn in self.component.std_columns()]

    def scale_columns(self) -> np.ndarray:
        return self.columns_of(self.component.scale_columns())

    def all_bounds(self) -> list[Any]:
        return self.component.all_bounds()

    def initial_parameters(self) -> np.ndarray:
        """Each element has its components evenly spaced, in an order of its own."""
        places = np.tile(np.linspace(-1, 1, self.count), (self.action_size, 1))
        shuffled = np.random.default_rng(0).permuted(places, axis=1)
        return np.concatenate([np.zeros(self.count), *map(self.component.moved_to, shuffled.T)])

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        logits, components = self._split(parameters)
        components = self.component.temper(components, self._repeated(temperature))
        return tf.concat(
            [self._selector.temper(logits, temperature), self._in_rows(components)], -1
        )

    def named_parameters(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, components = self._split(parameters)
        named = self.component.named_parameters(components)
        weights = tf.exp(softmax.branch_log_probs(logits, self.target))
        return {"weights": weights} | {name: self._by_component(x) for name, x in named.items()}

    def from_named(self, named: Named) -> tf.Tensor:
        shapes = self.component.named_shapes.items()
        stacked = {name: tf.reshape(named[name], [-1, *shape]) for name, shape in shapes}
        components = self._in_rows(self.component.from_named(stacked))
        return tf.concat([log_or_minus_inf(named["weights"]), components], -1)

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        logits, components = self._split(parameters)
        found = self.component.statistics(components)
        return {name: self._weighted(logits, x) for name, x in found.items()}

    def factors(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        found = self.component.factors(self._split(parameters).components)
        return [factor for each in found for factor in tf.unstack(self._by_component(each), axis=1)]


def _shares(logits: tf.Tensor, log_values: tf.Tensor, target: Target) -> softmax.Softmax:
    """Each component's share in a weighted sum of values. Its `log_sum` is that sum's log."""
    return softmax.softmax(softmax.branch_log_probs(logits, target) + log_values, target)


@returns_gradient
def _log_mean(
    logits: tf.Tensor, log_values: tf.Tensor, target: Target
) -> tuple[tf.Tensor, Callable[..., Any]]:
    """log Σ weight × value, `[rows]`, from two tensors `[rows, count]`.

    Its gradients are the shares less the weights, and the shares.
    """
    shares = _shares(logits, log_values, target)

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        by_values = upstream[:, None] * shares.probs
        weights = tf.exp(softmax.branch_log_probs(logits, target))
        return by_values - upstream[:, None] * weights, by_values

    return shares.log_sum, backward


def _log_ratio(
    new: softmax.Softmax, old: softmax.Softmax, changes: tf.Tensor, target: Target
) -> tf.Tensor:
    """The change of the log density `[rows]`, as log Σ old share × exp(change). A value only.

    Args:
        new, old: The components' shares in each density.
        changes: `[rows, count]`, of the log of each weighted component, accurate when small.
    """
    log_shares = old.shifted - tf.math.log(old.total)
    # A negligible share times a vast change would lose all its digits.
    direct = new.logits - old.log_sum[:, None]
    terms = select(log_shares > _NEGLIGIBLE, log_shares + changes, direct)
    far = softmax.softmax(terms, target).log_sum
    near = tf.math.log1p(tf.reduce_sum(exp_change(changes, old.probs, tf.exp(terms)), -1))
    return select(tf.abs(far) < 0.5, near, far)
