"""A uniform replay buffer, which holds each observation once, as the actor sent it."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from seed_dist._learners.environments.unrolls import Unroll

_STORED = "observation", "mask", "action", "reward", "terminated", "truncated"
_NO_SUCCESSOR = -1
_PIECE_BYTES = 2**24


class Replay:
    """Keeps the newest `capacity` steps of unrolls that all have one shape.

    Steps are numbered as they come, time first, and step n is at n % capacity. Each holds the
    number of the step that follows it, which is newer, and so stays for as long as it does. A step
    with no such successor, at a time limit or until the next unroll, keeps its bootstrap
    observation.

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
        self._bootstraps: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Oldest first.
        self._awaiting_link: list[int] = []

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    @property
    def nbytes(self) -> int:
        """Of the steps that it holds."""
        held = sum(x.nbytes for x in (*self._arrays.values(), self._following, self._memories))
        unlinked = sum(x.nbytes for pair in self._bootstraps.values() for x in pair)
        return held * len(self) // self.capacity + unlinked

    def _allocate(self, unroll: Unroll) -> None:
        """Zeros take no memory until they are written."""
        self._length, self._width = unroll.steps.reward.shape
        for name in _STORED:
            like = getattr(unroll.steps, name)
            self._arrays[name] = np.zeros((self.capacity, *like.shape[2:]), like.dtype)
        self._following = np.zeros(self.capacity, np.int64)
        batches = self.capacity // unroll.steps.reward.size + 1
        self._memories = np.zeros((batches, self._width, self._memory_size), np.float32)

    def add(self, unroll: Unroll) -> None:
        if not self._arrays:
            self._allocate(unroll)
        steps, bootstraps, first = unroll.steps, unroll.bootstraps, self._added
        self._link_to(unroll)
        numbers = first + np.arange(steps.reward.size)
        # Nothing reads what follows a termination, so that step may as well follow itself.
        following = np.where(steps.terminated.ravel(), numbers, numbers + self._width)
        bootstrapped = bootstraps.step * self._width + bootstraps.column
        following[bootstrapped] = _NO_SUCCESSOR
        for i in np.argsort(bootstrapped):
            number = first + int(bootstrapped[i])
            self._bootstraps[number] = bootstraps.observation[i].copy(), bootstraps.mask[i].copy()
            if not steps.truncated[bootstraps.step[i], bootstraps.column[i]]:
                self._awaiting_link.append(number)

        memories = self._memories[first // len(numbers) % len(self._memories)]
        memories[:] = unroll.state[:, : self._memory_size]
        shapes = {name: (len(numbers), *x.shape[1:]) for name, x in self._arrays.items()}
        self._append({x: getattr(steps, x).reshape(shapes[x]) for x in _STORED}, following)

    def _append(self, rows: Mapping[str, np.ndarray], following: np.ndarray) -> None:
        kept = slice(-self.capacity, None)
        places = (self._added + np.arange(len(following)))[kept] % self.capacity
        self._following[places] = following[kept]
        for name, array in self._arrays.items():
            array[places] = rows[name][kept]
        self._added += len(following)
        while self._bootstraps and next(iter(self._bootstraps)) < self._added - self.capacity:
            del self._bootstraps[next(iter(self._bootstraps))]

    def _link_to(self, unroll: Unroll) -> None:
        """Drops each bootstrap observation that this unroll starts with, in any column."""
        starts = zip(unroll.steps.observation[0], unroll.steps.mask[0], strict=True)
        numbers = {(o.tobytes(), m.tobytes()): self._added + i for i, (o, m) in enumerate(starts)}
        awaiting, self._awaiting_link = self._awaiting_link, []
        for number in filter(self._bootstraps.__contains__, awaiting):
            observation, mask = self._bootstraps[number]
            following = numbers.get((observation.tobytes(), mask.tobytes()))
            if following is None:
                self._awaiting_link.append(number)
            else:
                self._following[number % self.capacity] = following
                del self._bootstraps[number]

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
            for i, name in enumerate(("observation", "mask")):
                like = piece[name]
                stacked = np.array([pair[i] for pair in unlinked], like.dtype)
                piece[f"apart_{name}"] = stacked.reshape(len(unlinked), *like.shape[1:])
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
            shapes |= {
                f"apart_{x}": (len(unlinked), *shapes[x][1:]) for x in ("observation", "mask")
            }
            if self._memory_size:
                shapes["memory"] = len(numbers) / size, self._width, self._memory_size
            if misfits := [name for name, shape in shapes.items() if piece[name].shape != shape]:
                raise ValueError(f"its {misfits[0]} has another shape than this run's")
            if self._memory_size:
                self._memories[numbers[::size] // size % len(self._memories)] = piece["memory"]
            bootstraps = zip(piece["apart_observation"], piece["apart_mask"], strict=True)
            self._bootstraps.update(zip(unlinked, bootstraps, strict=True))
            self._append(piece, following)
            furthest = max(furthest, following.max())
        if furthest >= self._added:
            raise ValueError("its last steps are missing")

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
        return {**self._read(numbers % self.capacity), "memory": memory}

    def _read(self, places: np.ndarray) -> dict[str, np.ndarray]:
        rows = {name: array[places] for name, array in self._arrays.items()}
        following = self._following[places]
        rows["next_observation"], rows["next_mask"] = observations, masks = [
            self._arrays[name][following % self.capacity] for name in ("observation", "mask")
        ]
        newest = self._added - 1
        for at in zip(*np.nonzero(following == _NO_SUCCESSOR), strict=True):
            number = newest - (newest - int(places[at])) % self.capacity
            observations[at], masks[at] = self._bootstraps[number]
        return rows
