"""Where actors run. This file has the interface, and the one actor in this process."""

import contextlib
from typing import Protocol

from seed_dist._learners.environments.actor import Actor
from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.probe import Probe

# An actor's index; and its buffer, which now holds its answer, or else why it failed.
Result = tuple[int, UnrollBuffer | Exception]


class Pool(Protocol):
    """Each `start` or `send` leads to one result from `poll`. A failure may come at any time."""

    size: int
    config: ActorConfig

    def start(self, index: int, seed: int) -> None:
        """Starts an actor with a new buffer, in place of any that had this index."""

    def send(self, index: int, step: int) -> None:
        """Has an actor take the actions that its buffer holds for this step."""

    def poll(self) -> list[Result]:
        """The results that are ready. It waits briefly if there are none."""

    def close(self) -> None: ...


class LocalPool:
    """Its first actor takes the environment of `probe`, if that is still open."""

    size = 1

    def __init__(self, config: ActorConfig, probe: Probe | None = None) -> None:
        self.config, self._probe = config, probe
        self._actor: Actor | None = None

    def start(self, index: int, seed: int) -> None:
        self.close()
        self._seed = seed

    def send(self, index: int, step: int) -> None:
        self._step = step

    def poll(self) -> list[Result]:
        try:
            if self._actor:
                self._actor.step(self._step)
            else:
                self._actor = Actor(self.config, UnrollBuffer(self.config), self._probe)
                self._actor.reset(self._seed)
        except Exception as error:
            return [(0, error)]
        return [(0, self._actor.buffer)]

    def close(self) -> None:
        if self._actor is not None:
            with contextlib.suppress(Exception):  # It may be closing because it is broken.
                self._actor.close()
            self._actor = None
