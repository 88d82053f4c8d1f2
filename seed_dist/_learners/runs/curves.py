"""The metrics of several runs, as curves. Runs that differ only in their seed make one."""

import collections
import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seed_dist._learners.errors import RunError
from seed_dist._learners.runs.metrics import MetricsFiles
from seed_dist._learners.runs.store import Store

# What may differ between seeds of one setting, since it changes nothing that a run learns.
_INCIDENTAL = "seed", "logdir", "quiet", "keep_checkpoints", "save_checkpoint_secs"
_MOST_FLAGS_IN_A_LABEL = 3


class Curve(NamedTuple):
    """One metric: its `values` `[runs, points]`, at `frames` `[points]`."""

    frames: np.ndarray
    values: np.ndarray


class Run(NamedTuple):
    """What a logdir holds.

    Attributes:
        curves: By the metric's name.
        setting: All that describes it but for its seed; None if no checkpoint says.
    """

    name: str
    curves: dict[str, Curve]
    setting: dict[str, Any] | None
    seed: int | None


def _read(logdir: Path, name: str, typed: str) -> Run:
    points = collections.defaultdict(list)
    for line in MetricsFiles(logdir).read():
        for metric, value in line.items():
            if isinstance(value, int | float) and metric != "frames":
                points[metric].append((line["frames"], value))
    if not points:
        raise RunError(f"There are no metrics in --logdir={typed!r}.")
    arrays = {metric: np.array(each, float).T for metric, each in points.items()}
    curves = {metric: Curve(x[0], x[1:]) for metric, x in arrays.items()}
    with contextlib.suppress(RunError):
        if checkpoint := Store(logdir).newest():
            flags = checkpoint.settings.recorded
            setting = {flag: x for flag, x in flags.items() if flag not in _INCIDENTAL}
            return Run(name, curves, setting | (checkpoint.closures or {}), flags["seed"])
    return Run(name, curves, None, None)


def read(logdirs: dict[Path, str]) -> list[Run]:
    """For resolved paths, each with how it was typed. A name is a path from the folder of all."""
    folder = os.path.commonpath([x.parent for x in logdirs])
    return [
        _read(path, os.fsencode(path.relative_to(folder)).decode(errors="replace"), typed)
        for path, typed in logdirs.items()
    ]


def _together(each: Sequence[Curve]) -> Curve:
    """At the frames that all have reached, by linear interpolation."""
    first, last = max(x.frames[0] for x in each), min(x.frames[-1] for x in each)
    frames = np.unique(np.concatenate([x.frames for x in each]))
    frames = frames[(min(first, last) <= frames) & (frames <= max(first, last))]
    return Curve(frames, np.array([np.interp(frames, x.frames, x.values[0]) for x in each]))


def _label(runs: Sequence[Run], settings: Sequence[dict[str, Any]]) -> str:
    """For the seeds of one setting: the flags that set it apart, or else their names."""
    own = runs[0].setting or {}
    apart = [f"{flag}={x}" for flag, x in own.items() if any(y.get(flag) != x for y in settings)]
    is_telling = 0 < len(apart) <= _MOST_FLAGS_IN_A_LABEL
    return f"{', '.join(apart if is_telling else (x.name for x in runs))} ({len(runs)} seeds)"


def by_setting(runs: Sequence[Run]) -> dict[str, dict[str, Curve]]:
    """The curves of each setting, by its label. Two runs with one seed stay apart."""
    groups: dict[tuple[str, int], list[Run]] = collections.defaultdict(list)
    repeats = collections.Counter[tuple[str, int | None]]()
    for run in runs:
        setting = json.dumps(run.setting or run.name, sort_keys=True)
        groups[setting, repeats[setting, run.seed]].append(run)
        repeats[setting, run.seed] += 1
    settings, found = [run.setting for run in runs if run.setting], {}
    for group in groups.values():
        label = _label(group, settings) if len(group) > 1 else group[0].name
        label += f", from {group[0].name}" if label in found else ""
        metrics = dict.fromkeys(metric for run in group for metric in run.curves)
        found[label] = {
            metric: _together([run.curves[metric] for run in group if metric in run.curves])
            for metric in metrics
        }
    return found
