"""Where actors run. This file has the interface, and the one actor in this process."""

import contextlib
from collections.abc import Callable
from typing import Protocol

import numpy as np

from seed_dist._learners.environments.actor import Actor, ActorConfig, ActorStep
from seed_dist._learners.environments.env_spec import Probe


class Pool(Protocol):
    """Each `start` or `send` leads to one result from `poll`: a step, or why the actor failed."""

    size: int

    def start(self, index: int, seed: int) -> None:
        """Starts an actor, in place of any that had this index."""

    def send(self, index: int, actions: np.ndarray) -> None: ...

    def poll(self) -> list[tuple[int, ActorStep | Exception]]:
        """The results that are ready. It waits briefly if there are none."""

    def close(self) -> None: ...


class LocalPool:
    """Its first actor takes the environment of `probe`, if that is still open."""

    size = 1

    def __init__(self, config: ActorConfig, probe: Probe | None = None) -> None:
        self._config, self._made = config, probe
        self._actor: Actor | None = None
        self._call: Callable[[], ActorStep]

    def start(self, index: int, seed: int) -> None:
        def begin() -> ActorStep:
            self.close()
            self._actor = Actor(self._config, self._made)
            return self._actor.reset(seed)

        self._call = begin

    def send(self, index: int, actions: np.ndarray) -> None:
        actor = self._actor
        assert actor is not None
        self._call = lambda: actor.step(actions)

    def poll(self) -> list[tuple[int, ActorStep | Exception]]:
        try:
            return [(0, self._call())]
        except Exception as error:
            return [(0, error)]

    def close(self) -> None:
        if self._actor is not None:
            with contextlib.suppress(Exception):  # It may be closing because it is broken.
                self._actor.close()
            self._actor = None
