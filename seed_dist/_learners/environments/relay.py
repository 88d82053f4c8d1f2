"""The actors of another host, whose steps travel together in one call."""

import time
from typing import NamedTuple

import numpy as np

from seed_dist._learners.environments.buffers import ActorConfig, UnrollBuffer
from seed_dist._learners.environments.observations import Observed
from seed_dist._learners.environments.shared_memory import POLL_SECONDS, Host


class Answer(NamedTuple):
    """What an actor wrote. At its start that is only `observed`.

    Attributes:
        observed: What to act on next.
        outcomes: One step of `Steps.outcomes`.
        final: The buffer's, if the step truncated an episode.
    """

    observed: Observed
    outcomes: tuple[np.ndarray, ...] = ()
    final: Observed | None = None

    def write_to(self, buffer: UnrollBuffer, step: int) -> None:
        """As if the actor had shared this buffer."""
        buffer.observed.put(step + 1 if self.outcomes else 0, self.observed)
        for array, outcome in zip(buffer.steps.outcomes, self.outcomes, strict=False):
            array[step] = outcome
        if self.final:
            buffer.final.put(slice(None), self.final)


class Relay:
    """Runs on that host, as the `Host` of its actors. They use only a buffer's first step."""

    def __init__(self, config: ActorConfig, timeout: float) -> None:
        self._host, self._started = Host(config, timeout), set[int]()

    def attach(self, key: int, address: str) -> None:
        self._host.attach(key, address)

    def detach(self, key: int) -> None:
        self._host.detach(key)
        self._started.discard(key)

    def exchange(self, actions: dict[int, np.ndarray]) -> dict[int, Answer | Exception]:
        """Steps these actors, by key, and gives the answers of all that are ready.

        It waits briefly for each of them. A slower one's answer comes with a later call.
        """
        host, answers = self._host, dict[int, Answer | Exception]()
        for key in actions.keys() & host.buffers.keys():
            host.buffers[key].steps.action[0] = actions[key]
            host.send(key, 0)
        deadline = time.monotonic() + POLL_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            for key, result in host.poll(left):
                answers[key] = (
                    result if isinstance(result, Exception) else self._answer(key, result)
                )
            if answers and actions.keys() <= answers.keys():
                break
        return answers

    def _answer(self, key: int, buffer: UnrollBuffer) -> Answer:
        if key not in self._started:
            self._started.add(key)
            return Answer(buffer.observed.at(0))
        buffer.rewind(1)
        step = buffer.steps.at(0)
        return Answer(
            buffer.observed.at(0), step.outcomes, buffer.final if step.truncated.any() else None
        )
