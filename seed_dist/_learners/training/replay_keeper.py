"""Carries SAC's replay buffer from one sitting of a run to the next, or fills it again.

A trained critic that learns from a nearly empty buffer forgets the rest of the state space, and
the policy follows it.
"""

import itertools
import logging
from pathlib import Path

import numpy as np

from seed_dist._learners import files
from seed_dist._learners.agents.replay import Replay
from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.runs import archives

MOST_BYTES = 2 * 10**9  # A larger one could not be written in the time that preemption allows.
MOST_REFILLED = 100_000  # Steps, over all workers.
_LOG = logging.getLogger("seed_dist")


class ReplayKeeper:
    """Steps that refill a buffer stand for frames that were counted before, so they are not.

    Args:
        replay: This worker's, still empty.
        path: Its file; None if it is not to be saved.
        steps: How many this worker has taken in the run so far.
        workers: How many the job has.
    """

    def __init__(self, replay: Replay, path: Path | None, steps: int, workers: int) -> None:
        self._replay, self._path, self._steps, self._workers = replay, path, steps, workers
        self._lacking: int | None = None if steps else 0  # Unknown until the file is read.
        self._saved_at = 0  # The run's steps that the file stands for.

    def refills_with(self, unroll: Unroll, transitions: int) -> bool:
        """Adds the unroll to the buffer if that still lacks steps, and says whether it did.

        `transitions` are those of all workers' unrolls, so that all stop together.
        """
        if self._lacking is None:
            self._lacking = self._restore(unroll)
        if self._lacking <= 0:
            return False
        self._replay.add(unroll)
        self._lacking -= -(-transitions // self._workers)
        return True

    def _restore(self, like: Unroll) -> int:
        """Reads the file into the buffer, and gives how many steps that then lacks."""
        covered, state = 0, "was not saved"
        try:
            if self._path and self._path.exists():
                with self._path.open("rb") as file:
                    archive = archives.Archive(file)
                    pieces = itertools.groupby(list(archive)[1:], lambda x: x.partition("/")[0])
                    covered, state = int(archive["steps"]), "was saved before the checkpoint"
                    self._replay.restore(
                        ({x.partition("/")[2]: archive[x] for x in names} for _, names in pieces),
                        like,
                    )
        except (OSError, ValueError, LookupError, TypeError) as error:
            self._replay.clear()
            covered, state = 0, f"in {str(self._path)!r} cannot be used ({error})"
        self._saved_at = covered
        lacking = min(self._steps - covered, self._replay.capacity, MOST_REFILLED // self._workers)
        if lacking > 0:
            _LOG.warning(
                "The replay buffer %s. Refilling it with %s steps of the policy before the next "
                "update. They do not count as frames.",
                state,
                f"{lacking * self._workers:,}",
            )
        return lacking

    def save_if_half_is_new(self, steps: int) -> None:
        """For a run that may be killed. Over the run, this writes each step about twice."""
        if 2 * (steps - self._saved_at) >= len(self._replay):
            self.save(steps)

    def save(self, steps: int) -> None:
        """Whole or not at all. `steps` is how many the run has counted by now."""
        if not (self._path and len(self._replay)):
            return
        failure, self._saved_at = None, steps
        if self._replay.nbytes > MOST_BYTES:
            failure = f"it has {self._replay.nbytes:,} bytes, and the limit is {MOST_BYTES:,}"
        else:
            covered = np.array(steps - max(self._lacking or 0, 0))
            pieces = enumerate(self._replay.pieces())
            arrays = ((f"{i}/{name}", x) for i, piece in pieces for name, x in piece.items())
            try:
                with files.atomic_write(self._path) as file:
                    archives.write(file, itertools.chain([("steps", covered)], arrays))
            except OSError as error:
                failure = error.strerror
        if failure:
            _LOG.warning("The replay buffer is not saved: %s. Resuming will refill it.", failure)
