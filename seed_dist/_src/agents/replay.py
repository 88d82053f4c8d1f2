"""A uniform replay buffer, which holds each observation once, as the actor sent it."""

import numpy as np

from seed_dist._src.actors.unrolls import Unroll

_STORED = "observation", "mask", "action", "reward", "terminated", "truncated"
_APART = -1


class Replay:
    """Keeps the newest `capacity` steps of unrolls that all have one shape.

    Steps are numbered as they come, time first, and step n is at n % capacity. Each holds the
    number of the step that follows it, which is newer, and so stays for as long as it does. Only
    where there is no such step, at a time limit or until the next unroll, is what followed kept
    apart.

    Args:
        capacity: In steps. It must hold a batch of unrolls, if there is a memory.
        memory_size: How many floats of each unroll's first state to keep.
    """

    def __init__(self, capacity: int, memory_size: int) -> None:
        self._capacity, self._memory_size, self._added = capacity, memory_size, 0
        self._arrays: dict[str, np.ndarray] = {}
        self._apart: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Oldest first.
        self._awaited: list[int] = []

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def _allocate(self, unroll: Unroll) -> None:
        """Zeros take no memory until they are written."""
        self._length, self._width = unroll.steps.reward.shape
        for name in _STORED:
            like = getattr(unroll.steps, name)
            self._arrays[name] = np.zeros((self._capacity, *like.shape[2:]), like.dtype)
        self._following = np.zeros(self._capacity, np.int64)
        batches = self._capacity // unroll.steps.reward.size + 1
        self._memories = np.zeros((batches, self._width, self._memory_size), np.float32)

    def add(self, unroll: Unroll) -> None:
        if not self._arrays:
            self._allocate(unroll)
        steps, ends, first = unroll.steps, unroll.ends, self._added
        self._link_to(unroll)
        numbers = first + np.arange(steps.reward.size)
        # Nothing reads what follows a termination, so that step may as well follow itself.
        following = np.where(steps.terminated.ravel(), numbers, numbers + self._width)
        of_ends = ends.step * self._width + ends.column
        following[of_ends] = _APART
        for i in np.argsort(of_ends):
            number = first + int(of_ends[i])
            self._apart[number] = ends.observation[i].copy(), ends.mask[i].copy()
            if not steps.truncated[ends.step[i], ends.column[i]]:
                self._awaited.append(number)

        kept = slice(-self._capacity, None)
        places = numbers[kept] % self._capacity
        self._following[places] = following[kept]
        for name, array in self._arrays.items():
            array[places] = getattr(steps, name).reshape(len(numbers), *array.shape[1:])[kept]
        memories = self._memories[first // len(numbers) % len(self._memories)]
        memories[:] = unroll.state[:, : self._memory_size]
        self._added += len(numbers)
        while self._apart and next(iter(self._apart)) < self._added - self._capacity:
            del self._apart[next(iter(self._apart))]

    def _link_to(self, unroll: Unroll) -> None:
        """Drops what is kept apart, if this unroll starts with it. Actors come in any order."""
        starts = zip(unroll.steps.observation[0], unroll.steps.mask[0], strict=True)
        numbers = {(o.tobytes(), m.tobytes()): self._added + i for i, (o, m) in enumerate(starts)}
        awaited, self._awaited = self._awaited, []
        for number in filter(self._apart.__contains__, awaited):
            observation, mask = self._apart[number]
            following = numbers.get((observation.tobytes(), mask.tobytes()))
            if following is None:
                self._awaited.append(number)
            else:
                self._following[number % self._capacity] = following
                del self._apart[number]

    def transitions(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Arrays `[count, 1, ...]`, with a `next_observation` and a `next_mask`."""
        return self._read(rng.integers(len(self), size=count)[:, None])

    def sequences(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """As `transitions`, but whole unrolls, `[count, T, ...]`, with the `memory` before each."""
        size = self._length * self._width
        oldest = -(-(self._added - len(self)) // size)  # The oldest batch that is still whole.
        batch = rng.integers(oldest, self._added // size, count)
        column = rng.integers(self._width, size=count)
        numbers = (batch * size + column)[:, None] + self._width * np.arange(self._length)
        memory = self._memories[batch % len(self._memories), column]
        return {**self._read(numbers % self._capacity), "memory": memory}

    def _read(self, places: np.ndarray) -> dict[str, np.ndarray]:
        rows = {name: array[places] for name, array in self._arrays.items()}
        following = self._following[places]
        rows["next_observation"], rows["next_mask"] = observations, masks = [
            self._arrays[name][following % self._capacity] for name in ("observation", "mask")
        ]
        newest = self._added - 1
        for at in zip(*np.nonzero(following == _APART), strict=True):
            number = newest - (newest - int(places[at])) % self._capacity
            observations[at], masks[at] = self._apart[number]
        return rows
