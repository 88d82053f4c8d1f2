"""A run's directory: its lock, flags, checkpoints and metrics."""

import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from seed_dist._learners import files
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import closures
from seed_dist._learners.runs.checkpoints import Checkpoint
from seed_dist._learners.runs.metrics import MetricsFiles
from seed_dist._learners.runs.store import Store
from seed_dist._learners.settings import flag_text
from seed_dist._learners.settings.combined import RUN_FLAGS, Settings
from seed_dist._src.for_learners import locks

_LOG = logging.getLogger("seed_dist")


class Launch(NamedTuple):
    """What a run notes before it makes an environment, which may change directory or variables."""

    logdir: Path | None
    init_checkpoint: Path | Checkpoint | None
    closures: dict[str, str]

    @classmethod
    def of(cls, settings: Settings) -> "Launch":
        def path(flag: str) -> Path | None:
            text = settings.flags[flag]
            return files.local_path(text, flag) if text else None

        return cls(path("logdir"), path("init_checkpoint"), closures.of(settings.environment))


class Logdir:
    """Nothing on disk changes before `locked`, and no file changes that a run did not write.

    Attributes:
        checkpoint: The one to resume from, if any.
        replay: The path of SAC's replay buffer.
    """

    def __init__(self, settings: Settings, spec: EnvSpec, launch: Launch) -> None:
        assert launch.logdir
        self.path, self._closures = launch.logdir, launch.closures
        self._settings, self._spec, self._network = settings, spec, None
        self._inherits = bool(launch.init_checkpoint)
        self._name = f"--logdir={settings.run.logdir!r}"
        self._store, self._metrics = Store(self.path, resuming=True), MetricsFiles(self.path)
        self.replay = self._store.replay
        with files.reporting(f"Cannot read {self._name}"):
            if self.path.exists() and not self.path.is_dir():
                raise RunError(f"{self._name} is not a directory.")
        self._read()

    def _read(self) -> None:
        """Finds the checkpoints, and refuses a logdir that holds any other run's work."""
        self._names = self._store.named()
        self.checkpoint, best = self._store.newest(), self._store.best()
        self._best_return = float(best.arrays["eval_return"]) if best else -math.inf
        if not self.checkpoint and (self._names or not self._metrics.is_empty()):
            found = repr(self._names[0].name) if self._names else "metrics"
            raise RunError(
                f"{self._name} belongs to another run: it has {found}, and no checkpoint to resume "
                "from. Give a new logdir."
            )
        if self.checkpoint and self._inherits:  # What it inherited then, and not the file again.
            self._settings = self._settings.inheriting(self.checkpoint.settings.recorded)
        for checkpoint in filter(None, (self.checkpoint, best)):
            checkpoint.check_flags(self._settings, RUN_FLAGS, self._name)
            if difference := self._spec.difference_from(checkpoint.spec):
                raise RunError(f"{self._name} belongs to another run: {difference}.")
        if self._is_finished() and (changes := self._changed_closures()):
            raise RunError(
                f"{self._name} holds a finished run of another environment: {'; '.join(changes)}. "
                "Get its policy from load_policy, or give a new logdir."
            )

    def describe(self, settings: Settings, spec: EnvSpec, network: Any) -> None:
        """What to save with each checkpoint, now that it is known how the run reads its inputs.

        Args:
            settings: With no flag that normalises unset.
            spec: The environment's, as the weights take it.
            network: The Keras config of a user's own model, or None.
        """
        self._settings, self._spec, self._network = settings, spec, network

    def _is_finished(self) -> bool:
        total = self._settings.run.total_environment_frames
        return self.checkpoint is not None and self.checkpoint.frames >= total

    def _changed_closures(self) -> list[str]:
        if not (self.checkpoint and self.checkpoint.closures is not None):
            return []
        return _changes(self.checkpoint.closures, self._closures)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return files.reporting(f"Cannot write to {self._name}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Gives whether `checkpoint` has changed, because another run ended meanwhile."""
        with contextlib.ExitStack() as stack:
            with self._writing():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(locks.held(self.path / ".lock"))
                except TimeoutError:
                    raise RunError(f"{self._name} is in use by another process.") from None
            if has_changed := self._store.named() != self._names:
                self._read()
            yield has_changed

    def begin(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """Makes ready for training to go on from these arrays. A finished run stays as it is.

        Returns:
            The last line of metrics that is kept; empty if there is none.
        """
        if self.checkpoint:
            if "keep_checkpoints" not in self._settings.given:
                kept = self.checkpoint.settings.run.keep_checkpoints
                self._settings = self._settings.replaced(keep_checkpoints=kept)
            self._say_what_resumes(self.checkpoint)
            if self._is_finished():
                return {}
            started_from = self.checkpoint.settings.run.init_checkpoint
            self._settings = self._settings.replaced(init_checkpoint=started_from)
            self.checkpoint = None  # To free its arrays.
        else:
            self.save(arrays)  # From now on the logdir says whose it is.
        with self._writing():
            self._record_flags()
            return self._metrics.restart_at(int(arrays["frames"]))

    def _say_what_resumes(self, checkpoint: Checkpoint) -> None:
        unused = "logdir", "init_checkpoint"
        before, now = (
            {f"--{name}": repr(x) for name, x in settings.recorded.items() if name not in unused}
            for settings in (checkpoint.settings, self._settings)
        )
        changes = "; ".join([*_changes(before, now), *self._changed_closures()])
        if self._is_finished():
            text = f"{self._name} has finished, at frame {checkpoint.frames:,}: nothing is trained."
            text += f" These changes have no effect: {changes}." if changes else ""
        else:
            text = f"Resuming {self._name} at frame {checkpoint.frames:,}."
            text += f" What differs: {changes}." if changes else ""
        if self._settings.run.init_checkpoint not in (
            None,
            checkpoint.settings.run.init_checkpoint,
        ):
            text += " --init_checkpoint is only for a new logdir."
        _LOG.warning("%s", text)

    def _record_flags(self) -> None:
        path = self.path / "run.flags"
        if path.exists() and not flag_text.is_a_record(path.read_bytes()):
            _LOG.warning("%r is your own, so this run's flags are not written there.", str(path))
            return
        flags = self._settings.recorded.items()
        lines = [flag_text.line_for(name, value) for name, value in flags if value is not None]
        with files.atomic_write(path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode())

    def _with_header(self, arrays: dict[str, Any]) -> Checkpoint:
        return Checkpoint(self._settings, self._spec, arrays, self._network, self._closures)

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


def _changes(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{name} was {before.get(name, 'absent')}, and is {now.get(name, 'absent')}"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name)
    ]
