"""Lines of metrics, each of which sums up the batches since the one before."""

import collections
import contextlib
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.policy import Policy
from seed_dist._learners.runs.progress import COUNTERS, Progress
from seed_dist._learners.training.batch_summary import BatchSummary
from seed_dist._learners.training.head_metrics import HeadMetrics


class Reporter:
    """`collecting` holds the collector's running totals of seconds; `last` is the line before.

    `names` are the `names_of_means`.

    Attributes:
        frames: Those of the last line, or of the start.
    """

    def __init__(
        self,
        policy: Policy,
        progress: Progress,
        collecting: Mapping[str, float],
        last: Mapping[str, Any],
        names: Sequence[str],
    ) -> None:
        self._head_metrics = policy.programs.get("heads", lambda: HeadMetrics(policy.distribution))
        self._progress = progress
        self._collecting, self._learning = collecting, {"update": 0.0}
        self._means: dict[str, RunningMoments] = collections.defaultdict(RunningMoments.empty)
        self._latest = {"episode_return": progress.mean_return(), "episode_length": None}
        self._latest |= {name: last[name] for name in names if last.get(name) is not None}
        self.frames, self._seconds = progress.frames, progress.seconds
        self._spent: dict[str, float] = {}
        self._unseen = [name for name in names if name.startswith("info/")]

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._learning[name] = self._learning.get(name, 0) + time.perf_counter() - start

    def add(self, summary: BatchSummary) -> None:
        for name, moments in summary.means.items():
            self._means[name] = self._means[name].merged(moments)

    def line(self, parameters: np.ndarray, update_metrics: Mapping[str, float]) -> dict[str, Any]:
        """`parameters` and `update_metrics` are the last batch's. A mean of no episodes repeats."""
        progress, spent = self._progress, {**self._collecting, **self._learning}
        self._latest |= {name: float(x.mean) for name, x in self._means.items() if x.weight}
        metrics = {
            **{name: getattr(progress, name) for name in COUNTERS},
            **self._latest,
            **update_metrics,
            "episode_return_100": progress.mean_return(),
            "frames_per_second": (progress.frames - self.frames)
            / (progress.seconds - self._seconds),
            **{f"time/{name}": x - self._spent.get(name, 0) for name, x in spent.items()},
            **self._head_metrics(parameters),
        }
        if self._unseen and self._means["episode_return"].weight:
            if missing := [x.removeprefix("info/") for x in self._unseen if x not in self._latest]:
                logging.getLogger("seed_dist").warning(
                    "No episode's last info has had %s of --info_keys yet.", missing
                )
            self._unseen = []
        self._means.clear()
        self.frames, self._seconds, self._spent = progress.frames, progress.seconds, spent
        return {name: x if x is None or math.isfinite(x) else None for name, x in metrics.items()}


def added_metrics(line: Mapping[str, Any], changed: Mapping[Any, Any]) -> dict[str, Any]:
    """The entries that a callback has added to its copy of the line, as they can be logged."""
    added = {}
    for name in (name for name in changed if name not in line):
        value = np.asarray(math.nan if changed[name] is None else changed[name])
        if not isinstance(name, str) or value.size != 1 or value.dtype.kind not in "biuf":
            raise RunError(
                f"The callback added {name!r}: {changed[name]!r:.100} to the metrics. Each must "
                "have text as its name, and one number or None as its value."
            )
        added[name] = value.item() + 0 if np.isfinite(value) else None
    return added
