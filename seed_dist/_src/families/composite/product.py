"""Independent families side by side: Tuples, Dicts, mixed Boxes and unequal MultiDiscretes."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from seed_dist._src.backends.target import Target
from seed_dist._src.families.base import Cut, Family, Inputs, Named, Wanted
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.numerics.arrays import interleave, take
from seed_dist._src.options import std_fns


def consecutive(sizes: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The columns of blocks of these sizes, laid end to end."""
    return tuple(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))


def kinds(keys: Sequence[Hashable]) -> list[np.ndarray]:
    """For each different key, the indices that have it."""
    found: dict[Hashable, list[int]] = {}
    for i, key in enumerate(keys):
        found.setdefault(key, []).append(i)
    return list(map(np.array, found.values()))


def partition(x: tf.Tensor, columns: Sequence[np.ndarray]) -> list[tf.Tensor]:
    """`x[..., at]` for each of the columns."""
    # One split, whose gradient is one concat. Slices would each pad theirs to full width.
    return list(tf.split(take(x, np.concatenate(columns)), [len(c) for c in columns], -1))


@dataclasses.dataclass(frozen=True, eq=False)
class Product(Family):
    """Part i reads `param_columns[i]` of the parameters and owns `action_columns[i]`.

    The parts take their noise in order, unless there are `noise_columns`.
    """

    parts: tuple[Family, ...]
    param_columns: tuple[np.ndarray, ...]
    action_columns: tuple[np.ndarray, ...]
    noise_columns: tuple[np.ndarray, ...] = ()

    @classmethod
    def concatenate(cls, parts: Sequence[Family]) -> Self:
        return cls(
            tuple(parts),
            consecutive([part.param_size for part in parts]),
            consecutive([part.action_size for part in parts]),
        )

    def on(self, target: Target) -> Self:
        parts = tuple(part.on(self._target_of_parts(target)) for part in self.parts)
        return dataclasses.replace(self, parts=parts, target=target)

    def _target_of_parts(self, target: Target) -> Target:
        return target.for_parts()

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(part.label for part in self.parts))

    @functools.cached_property
    def param_size(self) -> int:
        return sum(map(len, self.param_columns))

    @property
    def action_size(self) -> int:
        return sum(map(len, self.action_columns))

    @property
    def noise_size(self) -> int:
        return sum(part.noise_size for part in self.parts)

    @property
    def reparametrizable(self) -> bool:
        return all(part.reparametrizable for part in self.parts)

    @property
    def all_discrete(self) -> bool:
        return all(part.all_discrete for part in self.parts)

    @property
    def any_discrete(self) -> bool:
        return any(part.any_discrete for part in self.parts)

    @property
    def rescaling_shifts_entropy(self) -> bool:
        return all(part.rescaling_shifts_entropy for part in self.parts)

    @property
    def most_entropy(self) -> float:
        return sum(part.most_entropy for part in self.parts)

    @property
    def noise_of_parts(self) -> tuple[np.ndarray, ...]:
        return self.noise_columns or consecutive([part.noise_size for part in self.parts])

    @functools.cached_property
    def _alike(self) -> list[np.ndarray]:
        """The indices of the parts of each kind."""
        return kinds([part.key for part in self.parts])

    def _stacked(
        self,
        x: tf.Tensor | None,
        columns: Sequence[np.ndarray],
        alike: Sequence[np.ndarray] = (),
    ) -> list[tf.Tensor | None]:
        """For each kind, `[rows × its parts, one part's width]`."""
        alike = alike or self._alike
        if x is None:
            return [None] * len(alike)
        pieces = partition(x, [np.concatenate([columns[i] for i in at]) for at in alike])
        pairs = zip(pieces, alike, strict=True)
        return [tf.reshape(piece, [-1, len(columns[at[0]])]) for piece, at in pairs]

    def _evaluate_each_part(
        self,
        alike: Sequence[np.ndarray],
        given: Inputs,
        evaluate: Callable[[int, Inputs], Sequence[tf.Tensor]],
    ) -> list[tf.Tensor]:
        """Each quantity as `[rows, shares]`, from one `evaluate(part's index, inputs)` a kind."""
        switches = list(np.arange(len(self.parts))[:, None])
        columns = self.param_columns, self.param_columns, self.action_columns, switches
        stacked = [self._stacked(x, at, alike) for x, at in zip(given, columns, strict=True)]
        shares = consecutive(self.share_counts)
        places = [np.concatenate([shares[i] for i in at]) for at in alike]
        by_kind = [
            [tf.reshape(x, [-1, len(place)]) for x in evaluate(at[0], Inputs(*tensors))]
            for at, place, *tensors in zip(alike, places, *stacked, strict=True)
        ]
        return [interleave(pieces, places) for pieces in zip(*by_kind, strict=True)]

    @functools.cached_property
    def share_counts(self) -> list[int]:
        """How many numbers a row each part's score has."""
        return [math.prod(part.share_shape) for part in self.parts]

    def _each(self, *columns: Sequence[object]) -> list[tuple]:
        return list(zip(self.parts, *columns, strict=True))

    def _parameters(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        return partition(parameters, self.param_columns)

    def _join_actions(
        self, pieces: list[tf.Tensor], dtype: tf.DType, columns: Sequence[np.ndarray] = ()
    ) -> tf.Tensor:
        if any(piece.dtype.is_floating for piece in pieces):
            pieces = [tf.cast(piece, dtype) for piece in pieces]
        elif any(piece.dtype is tf.int64 for piece in pieces):
            pieces = [tf.cast(piece, tf.int64) for piece in pieces]
        return interleave(pieces, columns or self.action_columns)

    def sample(self, parameters: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        noises = partition(noise, self.noise_of_parts)
        pieces = [
            part.sample(p, n) for part, p, n in self._each(self._parameters(parameters), noises)
        ]
        return self._join_actions(pieces, parameters.dtype)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._join_actions(self._of_each("mode", parameters), parameters.dtype)

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._join_actions(self._of_each("mean", parameters), parameters.dtype)

    def variance(self, parameters: tf.Tensor) -> tf.Tensor:
        return interleave(self._of_each("variance", parameters), self.action_columns)

    def log_cdf(self, parameters: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        each = self._each(self._parameters(parameters), partition(actions, self.action_columns))
        return tf.add_n([part.log_cdf(p, a) for part, p, a in each])

    def _of_each(self, method: str, parameters: tf.Tensor, *arguments: object) -> list[Any]:
        """What this method of each part gives for its own parameters."""
        each = self._each(self._parameters(parameters))
        return [getattr(part, method)(p, *arguments) for part, p in each]

    def temper(self, parameters: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
        return interleave(self._of_each("temper", parameters, temperature), self.param_columns)

    def keep_best(self, parameters: tf.Tensor, setting: tf.Tensor, cut: Cut) -> tf.Tensor:
        return interleave(self._of_each("keep_best", parameters, setting, cut), self.param_columns)

    def epsilon_greedy(self, parameters: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
        return interleave(self._of_each("epsilon_greedy", parameters, epsilon), self.param_columns)

    def mix_uniform(self, parameters: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
        return interleave(self._of_each("mix_uniform", parameters, share), self.param_columns)

    @property
    def _named_columns(self) -> tuple[np.ndarray, ...]:
        """What orders the parts' values of one name."""
        return self.param_columns if self.all_discrete else self.action_columns

    def named_parameters(self, parameters: tf.Tensor) -> Named:
        """Each covers the elements that have it, in their order."""
        found: dict[str, list[tuple[tf.Tensor, np.ndarray]]] = {}
        for part, p, at in self._each(self._parameters(parameters), self._named_columns):
            for name, values in part.named_parameters(p).items():
                found.setdefault(name, []).append((values, at))
        return {name: interleave(*zip(*pairs, strict=True)) for name, pairs in found.items()}

    def from_named(self, named: Named) -> tf.Tensor:
        by_part: list[Named] = [{} for _ in self.parts]
        for name, values in named.items():
            owners = [i for i, part in enumerate(self.parts) if name in part.named_shapes]
            columns = [self._named_columns[i] for i in owners]
            in_order = np.sort(np.concatenate(columns))
            pieces = partition(values, [np.searchsorted(in_order, at) for at in columns])
            for i, piece in zip(owners, pieces, strict=True):
                by_part[i][name] = piece
        pieces = [part.from_named(own) for part, own in self._each(by_part)]
        return interleave(pieces, self.param_columns)

    def _inputs_of_parts(self, given: Inputs) -> list[Inputs]:
        columns = self.param_columns, self.param_columns, self.action_columns
        pieces = [
            [None] * len(self.parts) if x is None else partition(x, at)
            for x, at in zip(given[:3], columns, strict=True)
        ]
        return list(map(Inputs, *pieces))

    def evaluate(self, wanted: Wanted, given: Inputs, old_family: Self) -> Sequence[tf.Tensor]:
        each = self._each(self._inputs_of_parts(given), old_family.parts)
        by_part = [part.evaluate(wanted, own, twin) for part, own, twin in each]
        return [tf.add_n(terms) for terms in zip(*by_part, strict=True)]

    def std_columns(self) -> list[tuple[np.ndarray, std_fns.StdFn]]:
        return [
            (columns[inner], std_fn)
            for part, columns in self._each(self.param_columns)
            for inner, std_fn in part.std_columns()
        ]

    def all_bounds(self) -> list[Bounds]:
        return [bounds for part in self.parts for bounds in part.all_bounds()]

    def scale_columns(self) -> np.ndarray:
        each = self._each(self.param_columns)
        return np.sort(np.concatenate([columns[part.scale_columns()] for part, columns in each]))

    def _join_parameters(self, pieces: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(pieces)[np.argsort(np.concatenate(self.param_columns))]

    def initial_parameters(self) -> np.ndarray:
        return self._join_parameters([part.initial_parameters() for part in self.parts])

    def moved_to(self, places: np.ndarray) -> np.ndarray:
        each = self._each(self.action_columns)
        return self._join_parameters([part.moved_to(places[at]) for part, at in each])

    def statistics(self, parameters: tf.Tensor) -> dict[str, tf.Tensor]:
        found: dict[str, list[tf.Tensor]] = {}
        for part, p in self._each(self._parameters(parameters)):
            for name, values in part.statistics(p).items():
                found.setdefault(name, []).append(values)
        return {name: tf.concat(values, -1) for name, values in found.items()}

    def factors(self, parameters: tf.Tensor) -> list[tf.Tensor]:
        return [x for factors in self._of_each("factors", parameters) for x in factors]
