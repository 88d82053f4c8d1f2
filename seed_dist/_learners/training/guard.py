"""Keeps what is not finite out of the weights, and names where it came from."""

import logging

import numpy as np

from seed_dist._learners.environments.unrolls import Unroll
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.progress import Progress
from seed_dist.parametric_distribution import ParametricDistribution

_LOG = logging.getLogger("seed_dist")
_FATAL_CAUSES = ("nan_parameters", "infinite_parameters", "action_outside_space", "masked_action")


def bad_input(unroll: Unroll) -> str | None:
    """The earliest observation or reward that float32 cannot hold, if there is one."""
    cut, reward, found = unroll.truncations, unroll.steps.reward, []

    def first_bad(x: np.ndarray) -> tuple[int, ...] | None:
        if x.dtype.kind != "f":
            return None
        is_good = np.isfinite(x) if x.dtype == np.float32 else abs(x) <= np.finfo(np.float32).max
        return None if is_good.all() else tuple(np.argwhere(~is_good)[0])

    for x in unroll.observed.observation:
        if at := first_bad(x):
            found.append((at[0], 0, f"an observation is {x[at]}", at[1]))
    if at := first_bad(reward):
        found.append((at[0], 1, f"a reward is {reward[at]}", at[1]))
    for x in cut.observed.observation:
        if at := first_bad(x):
            found.append((cut.step[at[0]], 2, f"an observation is {x[at]}", cut.column[at[0]]))
    if not found:
        return None
    step, _, what, column = min(found)
    return f"{what}, at step {step} of unroll {column}. Check the environment."


def bad_update(distribution: ParametricDistribution, unroll: Unroll) -> str:
    """Why an update from finite observations and rewards was not finite."""
    for finding in distribution.diagnose(unroll.steps.parameters, unroll.steps.action):
        if finding.cause in _FATAL_CAUSES:
            return str(finding)
    return (
        "a gradient or a loss is not finite, though observations, rewards and heads are. "
        "Lower --learning_rate, or normalise observations and rewards."
    )


def check_trained(progress: Progress) -> None:
    """A run too short to reach a `Guard`'s limit must not pass for one that has learned."""
    if progress.skipped_updates and not progress.updates:
        raise RunError(
            f"The run ended with no update applied: {progress.skipped_updates} were not finite, "
            "and were skipped. Their warnings give the cause."
        )


class Guard:
    """Counts skipped updates, and stops the run at `limit` in a row. `saves`: it has a logdir."""

    def __init__(self, limit: int, saves: bool) -> None:
        self._limit, self._saves = limit, saves
        self._in_a_row: list[str] = []

    def passed(self) -> None:
        self._in_a_row.clear()

    def skipped(self, progress: Progress, cause: str) -> None:
        _LOG.warning("Skipped the update at frame %d: %s", progress.frames, cause)
        self._in_a_row.append(cause)
        if len(self._in_a_row) >= self._limit:
            saved = ", with the last good weights saved" if self._saves and progress.updates else ""
            raise RunError(
                f"Stopped after {self._limit} bad updates in a row{saved}. The first cause: "
                f"{self._in_a_row[0]}"
            )
