"""A run's directory: its lock, flags, checkpoints and metrics."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import filelock

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.options import flag_text
from seed_dist._src.runs import checkpoints, files
from seed_dist._src.runs.metrics import MetricsFiles
from seed_dist._src.runs.settings import RUN_FLAGS, Settings

_LOG = logging.getLogger("seed_dist")
# Flags that people seldom give, and every release records.
_ALWAYS_RECORDED = (b"--env_api=", b"--max_bad_updates=", b"--tpu_name")


class Logdir:
    """Nothing on disk changes before `locked`, and no file changes that a run did not write.

    Attributes:
        checkpoint: The one to resume from, if any.
        network: The Keras config to save with each, for a user's own model.
    """

    network: Any = None

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        assert settings.run.logdir
        self.path = files.local_path(settings.run.logdir, "logdir")
        self._settings, self._spec = settings, spec
        self._name = f"--logdir={settings.run.logdir!r}"
        self._store, self._metrics = checkpoints.Store(self.path), MetricsFiles(self.path)
        with files.reporting(f"Cannot read {self._name}"):
            if self.path.exists() and not self.path.is_dir():
                raise RunError(f"{self._name} is not a directory.")
        self._stamp = self._store.named()
        self.checkpoint = self._own_checkpoint()

    def _own_checkpoint(self) -> checkpoints.Checkpoint | None:
        checkpoint = self._store.newest()
        if checkpoint:
            checkpoint.check_matches(self._settings, self._spec, RUN_FLAGS, self._name)
        elif not self._metrics.is_empty():
            raise RunError(
                f"{self._name} belongs to another run: it has metrics and no checkpoint."
            )
        return checkpoint

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return files.reporting(f"Cannot write to {self._name}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The lock dies with its process, so a killed run leaves none behind."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunError(f"{self._name} is in use by another process.") from None
        try:
            if self._store.named() != self._stamp:  # Another run ended meanwhile.
                self.checkpoint = self._own_checkpoint()
            yield
        finally:
            lock.release()

    def begin(self, frames: int) -> None:
        """Records the flags, and drops metrics from after the checkpoint."""
        with self._writing():
            self._record_flags()
            self._metrics.drop_after(frames)
        best = self._store.best()
        self._best_return = float(best.arrays["eval_return"]) if best else -math.inf

    def _record_flags(self) -> None:
        path = self.path / "run.flags"
        if path.exists() and not _is_a_record(path.read_bytes()):
            _LOG.warning("%r is your own, so this run's flags are not written there.", str(path))
            return
        flags = self._settings.flags.items()
        lines = [flag_text.line_for(name, value) for name, value in flags if value is not None]
        with files.atomic_write(path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode())

    def _with_header(self, arrays: dict[str, Any]) -> checkpoints.Checkpoint:
        return checkpoints.Checkpoint(self._settings, self._spec, arrays, self.network)

    def save(self, arrays: dict[str, Any]) -> None:
        with self._writing():
            self._store.save(self._with_header(arrays))

    def save_if_best(self, arrays: dict[str, Any], eval_return: float) -> None:
        """Of equal returns the later wins, since it has learned for longer."""
        if eval_return >= self._best_return:
            with self._writing():
                self._store.save_best(self._with_header({**arrays, "eval_return": eval_return}))
            self._best_return = eval_return

    def log(self, metrics: dict[str, Any]) -> None:
        with self._writing():
            self._metrics.append(metrics)


def _is_a_record(text: bytes) -> bool:
    """Whether a `run.flags` is as training writes it, with every flag and no line of comment."""
    only_flags = all(line.startswith(b"--") for line in text.splitlines())
    return only_flags and all(flag in text for flag in _ALWAYS_RECORDED)
