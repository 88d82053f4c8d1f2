"""A uniform replay buffer, which holds each observation once, as the actor wrote it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.environments.unrolls import Unroll

_STORED = "action", "reward", "terminated", "truncated", "is_transition"
_NO_SUCCESSOR = -1
_PIECE_BYTES = 2**24


class Replay:
    """Keeps the newest `capacity` steps of unrolls that all have one shape.

    Steps are numbered as they come, time first, and step n is at n % capacity. Each holds the
    number of the step that follows it, which is newer, and so stays for as long as it does. A step
    with no such successor, at a time limit or until the next unroll, keeps its bootstrap
    observation. A step that is no transition is left out, unless it holds a place in a sequence.

    Args:
        capacity: In steps. It must hold a batch of unrolls, if there is a memory.
        memory_size: How many floats of each unroll's first state to keep.
    """

    def __init__(self, capacity: int, memory_size: int) -> None:
        self.capacity, self._memory_size = capacity, memory_size
        self.clear()

    def clear(self) -> None:
        self._added = 0
        self._arrays: dict[str, np.ndarray] = {}
        self._bootstraps: dict[int, Observed] = {}  # By the step's number, oldest first.
        self._last_steps: dict[int, int] = {}  # By `env_id`, the step that its next unroll follows.

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    @property
    def nbytes(self) -> int:
        """Of the steps that it holds."""
        held = sum(x.nbytes for x in (*self._arrays.values(), self._following, self._memories))
        unlinked = sum(x.nbytes for each in self._bootstraps.values() for x in each.arrays)
        return held * len(self) // self.capacity + unlinked

    def _named(self, unroll: Unroll) -> dict[str, np.ndarray]:
        observed = dict(zip(self._observed_names, unroll.acted_on.arrays, strict=True))
        return observed | {name: getattr(unroll.steps, name) for name in _STORED}

    def _allocate(self, unroll: Unroll) -> None:
        """Zeros take no memory until they are written."""
        self._length, self._width = unroll.steps.reward.shape
        fields = range(len(unroll.observed.observation))
        self._observed_names = *(f"observation{i}" for i in fields), "mask"
        for name, like in self._named(unroll).items():
            self._arrays[name] = np.zeros((self.capacity, *like.shape[2:]), like.dtype)
        self._following = np.zeros(self.capacity, np.int64)
        batches = self.capacity // unroll.steps.reward.size + 1
        self._memories = np.zeros((batches, self._width, self._memory_size), np.float32)

    def add(self, unroll: Unroll) -> None:
        if not self._arrays:
            self._allocate(unroll)
        steps, cut, first = unroll.steps, unroll.truncations, self._added
        kept = steps.is_transition | bool(self._memory_size)
        numbers = first - 1 + np.cumsum(kept).reshape(kept.shape)
        # Nothing reads what follows a termination, so that step may as well follow itself.
        following = np.vstack([numbers[1:], np.full(self._width, _NO_SUCCESSOR)])
        following = np.where(steps.ended, numbers, following)
        following[cut.step, cut.column] = _NO_SUCCESSOR

        going_on = np.flatnonzero(~steps.ended[-1])
        bootstraps = {numbers[-1, i]: unroll.observed.at((-1, i)) for i in going_on}
        bootstraps |= {x: cut.observed.at(i) for i, x in enumerate(numbers[cut.step, cut.column])}
        for number in sorted(bootstraps):
            self._bootstraps[int(number)] = Observed.of([*map(np.copy, bootstraps[number].arrays)])
        self._link(unroll.env_id.tolist(), numbers[0].tolist())
        # Of two unrolls of one environment, the later counts.
        for env_id, number, ended in zip(unroll.env_id, numbers[-1], steps.ended[-1], strict=True):
            self._last_steps[int(env_id)] = _NO_SUCCESSOR if ended else int(number)

        self._memories[first // kept.size % len(self._memories)] = unroll.state[
            :, : self._memory_size
        ]
        self._append({name: x[kept] for name, x in self._named(unroll).items()}, following[kept])

    def _append(self, rows: Mapping[str, np.ndarray], following: np.ndarray) -> None:
        kept = slice(-self.capacity, None)
        places = (self._added + np.arange(len(following)))[kept] % self.capacity
        self._following[places] = following[kept]
        for name, array in self._arrays.items():
            array[places] = rows[name][kept]
        self._added += len(following)
        while self._bootstraps and next(iter(self._bootstraps)) < self._added - self.capacity:
            del self._bootstraps[next(iter(self._bootstraps))]

    def _link(self, env_ids: list[int], first_steps: list[int]) -> None:
        """Drops the bootstrap observations that the first steps of new unrolls hold again."""
        for env_id, number in zip(env_ids, first_steps, strict=True):
            last = self._last_steps.pop(env_id, _NO_SUCCESSOR)
            if self._bootstraps.pop(last, None):
                self._following[last % self.capacity] = number

    @property
    def _batch_steps(self) -> int:
        """The steps that share one row of memories. Without a memory, each stands alone."""
        return self._length * self._width if self._memory_size else 1

    def pieces(self) -> Iterator[dict[str, np.ndarray]]:
        """All that it holds, oldest first and numbered from 0, a few megabytes at a time."""
        size = self._batch_steps
        first = -(-(self._added - len(self)) // size) * size
        rows = size * max(1, _PIECE_BYTES * len(self) // (size * self.nbytes))
        for start in range(first, self._added, rows):
            numbers = np.arange(start, min(start + rows, self._added))
            piece = {name: x[numbers % self.capacity] for name, x in self._arrays.items()}
            following = self._following[numbers % self.capacity]
            piece["following"] = np.where(
                following == _NO_SUCCESSOR, _NO_SUCCESSOR, following - first
            )
            unlinked = [self._bootstraps[number] for number in numbers[following == _NO_SUCCESSOR]]
            for i, name in enumerate(self._observed_names):
                like = piece[name]
                stacked = np.array([each.arrays[i] for each in unlinked], like.dtype)
                piece[f"bootstrap_{name}"] = stacked.reshape(len(unlinked), *like.shape[1:])
            if self._memory_size:
                piece["memory"] = self._memories[numbers[::size] // size % len(self._memories)]
            yield piece

    def restore(self, pieces: Iterable[Mapping[str, np.ndarray]], like: Unroll) -> None:
        """The inverse of `pieces`, into an empty buffer of any capacity, for unrolls `like` this.

        Raises:
            ValueError: If the pieces do not fit those, or each other.
        """
        self._allocate(like)
        size, furthest = self._batch_steps, _NO_SUCCESSOR
        for piece in pieces:
            following = piece["following"]
            numbers = self._added + np.arange(len(following))
            unlinked = numbers[following == _NO_SUCCESSOR].tolist()
            shapes = {name: (len(numbers), *x.shape[1:]) for name, x in self._arrays.items()}
            bootstrap_names = {f"bootstrap_{name}": name for name in self._observed_names}
            shapes |= {k: (len(unlinked), *shapes[x][1:]) for k, x in bootstrap_names.items()}
            if self._memory_size:
                shapes["memory"] = len(numbers) / size, self._width, self._memory_size
            if misfits := [name for name, shape in shapes.items() if piece[name].shape != shape]:
                raise ValueError(f"its {misfits[0]} has another shape than this run's")
            if self._memory_size:
                self._memories[numbers[::size] // size % len(self._memories)] = piece["memory"]
            bootstraps = Observed.of([piece[name] for name in bootstrap_names])
            self._bootstraps.update({x: bootstraps.at(i) for i, x in enumerate(unlinked)})
            self._append(piece, following)
            furthest = max(furthest, following.max())
        if furthest >= self._added:
            raise ValueError("its last steps are missing")

    def transitions(self, count: int, rng: np.random.Generator) -> dict[str, Any]:
        """Arrays `[count, 1, ...]`, with a `next_observation` and a `next_mask`."""
        return self._read(rng.integers(len(self), size=count)[:, None])

    def sequences(self, count: int, rng: np.random.Generator) -> dict[str, Any]:
        """As `transitions`, but whole unrolls, `[count, T, ...]`, with the `memory` before each."""
        size = self._length * self._width
        oldest = -(-(self._added - len(self)) // size)  # The oldest batch that is still whole.
        batch = rng.integers(oldest, self._added // size, count)
        column = rng.integers(self._width, size=count)
        numbers = (batch * size + column)[:, None] + self._width * np.arange(self._length)
        memory = self._memories[batch % len(self._memories), column]
        return {**self._read(numbers % self.capacity), "memory": memory}

    def _read(self, places: np.ndarray) -> dict[str, Any]:
        held = Observed.of([self._arrays[name] for name in self._observed_names])
        following = self._following[places]
        now, then = held.at(places), held.at(following % self.capacity)
        newest = self._added - 1
        for at in zip(*np.nonzero(following == _NO_SUCCESSOR), strict=True):
            then.put(at, self._bootstraps[newest - (newest - int(places[at])) % self.capacity])
        rows = {name: self._arrays[name][places] for name in _STORED}
        return rows | now._asdict() | {"next_observation": then.observation, "next_mask": then.mask}
