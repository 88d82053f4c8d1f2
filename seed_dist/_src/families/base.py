"""What every family provides."""

import abc
import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.numerics import arrays, loops
from seed_dist._src.numerics.gradients import carry_gradient
from seed_dist._src.options import std_fns

QUANTITIES = ("log_prob", "entropy", "log_ratio", "kl")
Wanted = tuple[str, ...]  # Some of those, in that order.
LOG_PROB, ENTROPY, LOG_RATIO, KL = ((name,) for name in QUANTITIES)
Named = dict[str, tf.Tensor]  # The tensors that define a head, such as its loc and its std.
GIVE_ACTIONS = ("mode", "mean")  # The formulas of parameters alone whose results are actions.


def needs_old(wanted: Wanted) -> bool:
    return "log_ratio" in wanted or "kl" in wanted


def needs_actions(wanted: Wanted) -> bool:
    return "log_ratio" in wanted or "log_prob" in wanted


class Inputs(NamedTuple):
    """What the wanted quantities read; None for the rest. KL is that from `old` to `new`.

    Only `ByHead` takes `active`, which is a boolean for each head.
    """

    new: tf.Tensor
    old: tf.Tensor | None = None
    actions: tf.Tensor | None = None
    active: tf.Tensor | None = None

    def tensors(self) -> list[tf.Tensor]:
        return [x for x in self if x is not None]

    def needed_for(self, wanted: Wanted) -> "Inputs":
        old = self.old if needs_old(wanted) else None
        return self._replace(old=old, actions=self.actions if needs_actions(wanted) else None)

    @classmethod
    def of(cls, wanted: Wanted, tensors: Sequence[tf.Tensor]) -> "Inputs":
        """The inverse of `tensors`."""
        each = iter(tensors)
        new = next(each)
        old = next(each) if needs_old(wanted) else None
        actions = next(each) if needs_actions(wanted) else None
        return cls(new, old, actions, next(each, None))


class Cut(NamedTuple):
    """How `keep_best` tells how many choices stay.

    Attributes:
        by_mass: Whether its setting is a probability p, and not a count k.
        most: A bound on every k, if one is known. Only so many choices need sorting.
    """

    by_mass: bool
    most: int | None = None


def _defining_fields(value: Any) -> tuple[Any, ...]:
    """A dataclass's fields, less those that `Family.on` sets."""
    return tuple(getattr(value, f.name) for f in dataclasses.fields(value) if not f.kw_only)


def reduce_to_fields(value: Any) -> tuple[type, tuple[Any, ...]]:
    """A dataclass's `__reduce__` that leaves out its cached keys, which may hold an `id`."""
    return type(value), _defining_fields(value)


@dataclasses.dataclass(frozen=True, eq=False)
class Family(abc.ABC):
    """Pure formulas for a distribution over `action_size` elements.

    Parameters are `[rows, param_size]`, float32 or float64. Actions are `[rows, action_size]` in
    the environment's units and any dtype. Log-probs, entropies and KLs are `[rows]`.

    Attributes:
        target: Where the formulas run. A few steps have forms that suit a compiler or a device,
            and differ only in rounding.
        summed: False in the parts of a `ByElement`, whose results are `[rows, action_size]`.
        is_elementwise: Whether its elements are independent, and its scores end in `total`.
    """

    name: ClassVar[str]
    is_elementwise: ClassVar[bool] = False
    target: Target = dataclasses.field(default=Target(), kw_only=True)
    summed: bool = dataclasses.field(default=True, kw_only=True)

    def on(self, target: Target) -> Self:
        """The same family, with this target for it and for its parts."""
        return dataclasses.replace(self, target=target)

    @property
    @abc.abstractmethod
    def param_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def action_size(self) -> int: ...

    @property
    def noise_size(self) -> int:
        """How many uniforms one sample takes."""
        return self.action_size

    @property
    def head_count(self) -> int:
        """The width of `Inputs.active`."""
        return 1

    @property
    def share_shape(self) -> tuple[int, ...]:
        """The axes that a log-prob, entropy or KL has after the rows."""
        return ()

    @property
    def all_discrete(self) -> bool:
        """Whether every element of an action is discrete."""
        return False

    @property
    def any_discrete(self) -> bool:
        """Whether some element is. Only those can be masked, or have a log-prob of −inf."""
        return self.all_discrete

    @property
    def reparametrizable(self) -> bool:
        """Whether gradients flow through all of a sample."""
        return not self.any_discrete

    @property
    def rescaling_shifts_entropy(self) -> bool:
        """Whether other bounds only add a constant to the entropy, whatever the parameters."""
        return True

    @property
    def most_entropy(self) -> float:
        """For a continuous family, that of the uniform distribution on its support."""
        return math.inf

    @property
    def label(self) -> str:
        return self.name

    @abc.abstractmethod
    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Actions from `[rows, noise_size]` uniforms."""

    @abc.abstractmethod
    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        """The greedy actions."""

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        """A central action of a family with no discrete element."""
        return self.mode(parameters)

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        """Of each element, `[rows, action_size]`."""
        raise NotImplementedError(f"The variance of a head of {self.label!r} is not implemented.")

    def log_cdf(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """The log-probability `[rows]` that no element is above that of the actions."""
        raise NotImplementedError(f"The cdf of a head of {self.label!r} is not implemented.")

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        """The parameters at a temperature `[rows, 1]`. No std function has been applied to them."""
        return parameters

    def keep_best(self, parameters: tf.Tensor, setting: tf.Tensor, cut: Cut) -> tf.Tensor:
        """The parameters after `top_k` or `top_p`, with `[rows, 1]` for k or p."""
        return parameters

    def epsilon_greedy(self, parameters: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        """The parameters that explore with an ε of `[rows, 1]`."""
        return parameters

    def mix_uniform(self, parameters: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
        """The parameters that choose evenly with a probability of `[rows, 1]`."""
        return parameters

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        """What `head_parameters` gives for a head of this family, each `[rows, ...]`."""
        raise NotImplementedError

    def from_named(self, named: Named) -> tf.Tensor:
        """The inverse of `named_parameters`."""
        raise NotImplementedError

    @functools.cached_property
    def named_shapes(self) -> dict[str, tuple[int, ...]]:
        """The axes that each of `named_parameters` has after the rows."""
        with tf.Graph().as_default():
            named = self.on(Target()).named_parameters(tf.zeros([1, self.param_size]))
        return {name: tuple(x.shape[1:]) for name, x in named.items()}

    def total(self, x: tf.Tensor) -> tf.Tensor:
        """Each element's share of a score, `[rows, action_size]`, added up if `summed`."""
        return loops.row_total(x, self.target) if self.summed else x

    def largest_by_element(self, x: tf.Tensor) -> tf.Tensor:
        """Of `[rows, param_size]`, the largest at the parameters of each independent element."""
        each = self.param_size // self.action_size
        return tf.reduce_max(tf.reshape(x, [-1, each, self.action_size]), 1)

    @abc.abstractmethod
    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Any) -> Sequence[tf.Tensor]:
        """Each wanted quantity.

        KL reads the old parameters by `old_family`, which differs in its std functions at most.
        """

    def evaluate_whole(self, wanted: Wanted, given: Inputs, old_family: Any) -> Sequence[tf.Tensor]:
        """`evaluate` for the family of a whole space, with the rules that span its parts."""
        results = zip(wanted, self.evaluate(wanted, given, old_family), strict=True)
        return [self._settle(x, *given[:3]) if name == "log_ratio" else x for name, x in results]

    def divergences(self, several: tf.Tensor) -> tf.Tensor:
        """KL(i ‖ j), `[rows, count, count]`, from parameters `[rows, count × param_size]`."""
        size, count = self.param_size, several.shape[-1] // self.param_size
        each = tf.reshape(several, [-1, count, size])
        firsts = tf.reshape(tf.tile(each[:, :, None], [1, 1, count, 1]), [-1, size])
        seconds = tf.reshape(tf.tile(each[:, None], [1, count, 1, 1]), [-1, size])
        return tf.reshape(self.evaluate(KL, Inputs(seconds, firsts), self)[0], [-1, count, count])

    def _settle(
        self, ratio: tf.Tensor, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor
    ) -> tf.Tensor:
        # One pass for both questions: 0 if the policies are equal, 2 if either has a NaN, else 1.
        broken = tf.math.is_nan(new) | tf.math.is_nan(old)
        state = arrays.replace_where(broken, 2.0, tf.cast(new != old, new.dtype))
        state = tf.reduce_max(state, -1) if self.summed else self.largest_by_element(state)
        value, zero = ratio, state == 0
        if self.any_discrete:
            # ∞ − ∞: each policy forbids a different element, so both forbid the action.
            void = tf.math.is_nan(ratio) & (state < 2)
            if actions.dtype.is_floating:
                void &= ~(arrays.has_nan if self.summed else tf.math.is_nan)(actions)
            zero |= void
            value = arrays.replace_where(state == 2, np.nan, ratio)
        return carry_gradient(arrays.zero_unless(~zero, value), ratio)

    def std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        """The parameters that go through a std function, with that function."""
        return []

    def all_bounds(self) -> list[Any]:
        """The `Bounds` that its actions are rescaled to."""
        return []

    def scale_columns(self) -> np.ndarray:
        """The parameters that set the spread and not the location."""
        return np.concatenate([np.zeros(0, int), *(c for c, _ in self.std_columns())])

    def initial_parameters(self) -> np.ndarray:
        """What a network should emit at first, `[param_size]`."""
        return np.zeros(self.param_size)

    def moved_to(self, places: np.ndarray) -> np.ndarray:
        """Zero parameters of a continuous family, but for a shift of each element, in ±1."""
        return np.pad(places, (0, self.param_size - self.action_size))

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        """Health figures, each `[rows, some elements]`, of those that apply.

        'std'; 'saturation', the probability of an action at a bound; and 'idle', 1 where all
        of an element's logits are −inf.
        """
        return {}

    def factors(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        """The Cholesky factors in use, each `[rows, n, n]`."""
        return []

    @functools.cached_property
    def key(self) -> str:
        """Equal for families that compute the same."""
        return _digest(self, with_std=True)

    @functools.cached_property
    def support_key(self) -> str:
        """Equal for families that have a KL between them."""
        return _digest(self, with_std=False)

    __reduce__ = reduce_to_fields


class SimpleFamily(Family):
    """A family with one formula for each quantity."""

    @abc.abstractmethod
    def log_prob(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def log_ratio(self, new: tf.Tensor, old: tf.Tensor, actions: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def entropy(self, parameters: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def kl(self, p: tf.Tensor, other: Self, q: tf.Tensor) -> tf.Tensor:
        """KL(self at p ‖ other at q), where `other` differs in its std functions at most."""

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        new, old, actions, _ = given
        formulas = {
            "log_prob": lambda: self.log_prob(new, actions),
            "entropy": lambda: self.entropy(new),
            "log_ratio": lambda: self.log_ratio(new, old, actions),
            "kl": lambda: old_family.kl(old, self, new),
        }
        return [formulas[name]() for name in wanted]


def _digest(value: Any, with_std: bool) -> str:
    if callable(value):
        built_in = isinstance(value, std_fns.BuiltInStd)
        return (repr(value) if built_in else str(id(value))) if with_std else ""
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.dtype.str.encode() + value.tobytes()).hexdigest()
    if dataclasses.is_dataclass(value):
        value = (type(value).__name__, *_defining_fields(value))
    if isinstance(value, tuple):
        return hashlib.sha256(repr([_digest(v, with_std) for v in value]).encode()).hexdigest()
    return repr(value)
