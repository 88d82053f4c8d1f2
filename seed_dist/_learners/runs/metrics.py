"""A run's metrics on disk: `metrics.jsonl`, and the same as TensorBoard events."""

import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seed_dist._learners import files

_VERSION = "brain.Event:2"


def _parse(line: bytes) -> dict[str, Any] | None:
    """None for a line that no run wrote, or that a crash cut short."""
    try:
        metrics = json.loads(line)
    except ValueError:
        return None
    return metrics if isinstance(metrics, dict) and isinstance(metrics.get("frames"), int) else None


class MetricsFiles:
    def __init__(self, logdir: Path) -> None:
        self._path = logdir / "metrics.jsonl"
        self._events = logdir / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"

    def _lines(self) -> list[bytes]:
        with files.reporting(f"Cannot read {str(self._path)!r}"):
            return self._path.read_bytes().splitlines(True) if self._path.exists() else []

    def is_empty(self) -> bool:
        return not self._lines()

    def read(self) -> list[dict[str, Any]]:
        return list(filter(None, map(_parse, self._lines())))

    def restart_at(self, frames: int) -> dict[str, Any]:
        """Removes a run's later lines, and one that it left unfinished. Any other line stays.

        Returns:
            The last of the run's lines that stays; empty if there is none.
        """
        from tensorboard.compat.proto.event_pb2 import SessionLog

        last: dict[str, Any] = {}
        with files.atomic_write(self._path) as file:
            for line in self._lines():
                metrics = _parse(line)
                unfinished = not line.endswith(b"\n") and line[:9] == b'{"frames"'[: len(line)]
                if metrics["frames"] <= frames if metrics else not unfinished:
                    file.write(line.removesuffix(b"\n") + b"\n")
                    last = metrics or last
        # TensorBoard drops its points from this step on, at any start but the first that it sees.
        start = {"step": frames + 1, "session_log": SessionLog(status=SessionLog.START)}
        self._append_events([start, start])
        return last

    def append(self, metrics: dict[str, Any]) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(metrics, allow_nan=False)}\n")
        self._append_events(
            {"step": metrics["frames"], "summary": scalar_pb(name, value)}
            for name, value in metrics.items()
            if value is not None and name != "frames"
        )

    def _append_events(self, events: Iterable[dict[str, Any]]) -> None:
        """TensorBoard's own writer runs in a thread, which would hide a full disk."""
        # Slow to import, and `plot` has no use for them.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        first = [] if self._events.exists() else [{"file_version": _VERSION}]
        with self._events.open("ab") as file:
            for fields in (*first, *events):
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
