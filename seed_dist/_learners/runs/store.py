"""The `checkpoints` folder of a logdir: the newest few, the best, and SAC's replay buffer."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from seed_dist._learners import files
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import checkpoints
from seed_dist._learners.runs.archives import Archive, Damaged
from seed_dist._learners.runs.checkpoints import Checkpoint

_LATEST = r"ckpt-[0-9]{15}\.npz"
_BEST = r"best-[0-9]{15}\.npz"
_ANY = rf"{_LATEST}|{_BEST}|replay\.npz"
_LOG = logging.getLogger("seed_dist")


def _name_for(frames: int, kind: str) -> str:
    return f"{kind}-{frames:015d}.npz"


def _is_misnamed(path: Path) -> bool:
    """Whether it is a checkpoint of other frames than its name says, and so a user's copy."""
    with path.open("rb") as file, contextlib.suppress(ValueError, TypeError, KeyError):
        return path.name != _name_for(int(Archive(file)["frames"]), path.name[:4])
    return False


class Store:
    """A file is one of its checkpoints only if its name is that of its own frames.

    Args:
        logdir: The run's directory.
        resuming: Whether to pass over damaged files. Anyone else is to be told of them, and not
            be given another policy than the one asked for.
    """

    def __init__(self, logdir: Path, resuming: bool = False) -> None:
        self._folder, self._resuming = logdir / "checkpoints", resuming
        self._damaged: set[Path] = set()
        self.replay = self._folder / "replay.npz"

    def named(self, pattern: str = _ANY) -> list[Path]:
        """The files with such a name, newest first."""
        with files.reporting(f"Cannot read {str(self._folder)!r}"):
            found = self._folder.iterdir() if self._folder.is_dir() else ()
            return sorted((x for x in found if re.fullmatch(pattern, x.name)), reverse=True)

    def _whole(self, pattern: str) -> Iterator[Checkpoint]:
        paths = self.named(pattern)
        for i, path in enumerate(paths):
            try:
                checkpoint = checkpoints.read(path)
            except Damaged as error:
                if not self._resuming:
                    older = [f" To use an older one, give {str(x)!r}." for x in paths[i + 1 :]]
                    raise Damaged("".join([str(error), *older[:1]])) from None
                if path not in self._damaged:
                    _LOG.warning("Passing over a checkpoint. %s", error)
                self._damaged.add(path)
                continue
            self._damaged.discard(path)
            if path.name == _name_for(checkpoint.frames, path.name[:4]):
                yield checkpoint

    def newest(self) -> Checkpoint | None:
        """None if there is none, whole or not. Changes nothing."""
        checkpoint = next(self._whole(_LATEST), None)
        if self._damaged and not checkpoint:
            raise RunError(f"No checkpoint in {str(self._folder)!r} can be read.")
        return checkpoint

    def at(self, frames: int) -> Checkpoint:
        """The one of these frames, which may be the best."""
        names = "|".join(re.escape(_name_for(frames, kind)) for kind in ("ckpt", "best"))
        if checkpoint := next(self._whole(names), None):
            return checkpoint
        kept = sorted({int(x.stem[5:]) for x in self.named(f"{_LATEST}|{_BEST}")})
        raise RunError(
            f"{str(self._folder)!r} has no checkpoint of frame {frames}, but only of {kept}. "
            "--keep_checkpoints keeps more."
        )

    def evaluated(self) -> list[Checkpoint]:
        """Those that `save_best` wrote, newest first. A crash may have left more than one."""
        return [x for x in self._whole(_BEST) if "eval_return" in x.arrays]

    def best(self) -> Checkpoint | None:
        """That with the highest `eval_return`, and of equals the newest."""
        return max(self.evaluated(), key=lambda x: float(x.arrays["eval_return"]), default=None)

    def _write(self, checkpoint: Checkpoint, kind: str) -> Path:
        """First sets aside the files that were passed over, and removes half-written ones."""
        self._folder.mkdir(exist_ok=True)
        while self._damaged:
            damaged = self._damaged.pop()
            with contextlib.suppress(FileNotFoundError):
                damaged.replace(damaged.with_suffix(".corrupt"))
        for stale in self.named(rf"\.({_ANY})\.partial"):
            stale.unlink()
        path = self._folder / _name_for(checkpoint.frames, kind)
        checkpoints.write(path, checkpoint)
        return path

    def save(self, checkpoint: Checkpoint) -> None:
        """Also removes all but the last few, as many as its settings keep."""
        path = self._write(checkpoint, "ckpt")
        saved = [x for x in self.named(_LATEST) if x <= path and not _is_misnamed(x)]
        for old in saved[checkpoint.settings.run.keep_checkpoints :]:
            old.unlink()

    def save_best(self, checkpoint: Checkpoint) -> None:
        """In place of the best so far. Its arrays hold an `eval_return`."""
        earlier = {x.path for x in self.evaluated()}
        for old in earlier - {self._write(checkpoint, "best")}:
            old.unlink()


def require(path: Path, flag: str, which: str | int = "latest") -> Checkpoint:
    """What a flag names: a file; or of a logdir the 'latest', 'best', or a frame's."""
    which = str(which).strip().lower()
    frames = int(which) if re.fullmatch(r"[0-9]{1,15}", which) else None
    if frames is None and which not in ("latest", "best"):
        raise RunError(f"--checkpoint must be one of latest, best and a frame, but got {which!r}.")
    with files.reporting(f"Cannot read --{flag}={str(path)!r}"):
        is_file = path.is_file()
    if is_file:
        file = checkpoints.read(path)
        if frames not in (None, file.frames):
            raise RunError(f"{str(path)!r} is the checkpoint of frame {file.frames}, not {frames}.")
        return file
    if frames is not None:
        return Store(path).at(frames)
    if checkpoint := Store(path).best() if which == "best" else Store(path).newest():
        return checkpoint
    if which == "best":
        raise RunError(f"--{flag}={str(path)!r} has no best checkpoint. --eval_frames keeps one.")
    raise RunError(f"There is no checkpoint in --{flag}={str(path)!r}.")
