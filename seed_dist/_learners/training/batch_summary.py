"""The statistics of a batch, which with gradients are all that workers tell each other."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seed_dist._learners.environments.buffers import Steps
from seed_dist._learners.networks.normalizers import Normalizers, RunningMoments
from seed_dist._learners.runs.progress import RECENT


def names_of_means(info_keys: Sequence[str]) -> list[str]:
    """The metrics that are averaged over a batch's episodes; and last, over its transitions."""
    of_info = [f"info/{key}" for key in info_keys]
    return ["episode_return", "episode_length", "success_rate", *of_info, "policy_lag"]


class BatchSummary(NamedTuple):
    """Its arrays have the same shapes on every worker.

    Attributes:
        interrupted: Whether a worker wants the run to end.
        is_bad: Whether a worker's observations or rewards are not finite.
        means: By the `names_of_means`.
        recent_returns: Of the last `RECENT` episodes that ended, after NaNs if there are fewer.
        statistics: What the batch adds to the normalisers.
    """

    interrupted: bool
    is_bad: bool
    means: dict[str, RunningMoments]
    recent_returns: np.ndarray
    statistics: Normalizers

    @classmethod
    def of(
        cls,
        steps: Steps,
        names: Sequence[str],
        version: int,
        statistics: Normalizers,
        interrupted: bool,
        is_bad: bool,
    ) -> "BatchSummary":
        ended = steps.ends_episode & np.isfinite(steps.episode_return)
        each = steps.episode_return[ended], steps.episode_length[ended], *steps.info[ended].T
        lags = version - steps.version[steps.is_transition]
        moments = (RunningMoments.of(x[np.isfinite(x)]) for x in (*each, lags))
        means = dict(zip(names, moments, strict=True))
        return cls(interrupted, is_bad, means, _latest([each[0]]), statistics)

    @property
    def transitions(self) -> int:
        return int(self.means["policy_lag"].weight)

    @classmethod
    def pooled(cls, summaries: Sequence["BatchSummary"]) -> "BatchSummary":
        if len(summaries) == 1:
            return summaries[0]
        interrupted, is_bad, means, recent, statistics = zip(*summaries, strict=True)
        means = {
            k: functools.reduce(RunningMoments.merged, (x[k] for x in means)) for k in means[0]
        }
        flags = any(interrupted), any(is_bad)
        return cls(*flags, means, _latest(recent), functools.reduce(Normalizers.merged, statistics))


def _latest(each: Sequence[np.ndarray]) -> np.ndarray:
    returns = np.concatenate(each)
    return np.concatenate([np.full(RECENT, np.nan), returns[~np.isnan(returns)]])[-RECENT:]
