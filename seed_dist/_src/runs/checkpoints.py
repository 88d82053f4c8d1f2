"""Checkpoints: NumPy archives with a JSON header, written atomically. See docs/training.md."""

import contextlib
import dataclasses
import io
import json
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.runs import files, format_1
from seed_dist._src.runs.settings import Settings

FORMAT_VERSION = 2
CHOICES = "latest", "best"
_KEPT = 3
_NAME = re.compile(r"ckpt-[0-9]{15}\.npz")
_BEST_NAME = re.compile(r"best-[0-9]{15}\.npz")
_PARTIAL_NAME = re.compile(r"\.(ckpt|best)-[0-9]{15}\.npz\.partial")
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, RuntimeError, OSError
_LOG = logging.getLogger("seed_dist")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """`arrays` are as the file's `version` has them. `network` is a user's model's Keras config."""

    settings: Settings
    spec: EnvSpec
    arrays: dict[str, np.ndarray]
    network: Any = None
    version: int = FORMAT_VERSION

    def check_matches(
        self, settings: Settings, spec: EnvSpec, names: Sequence[str], what: str
    ) -> None:
        saved, given = self.settings.flags, settings.flags
        for name in names:
            if saved.get(name) != given.get(name):
                raise RunError(
                    f"{what} belongs to another run: it has --{name}={saved.get(name)!r}, "
                    f"not {given.get(name)!r}."
                )
        if not spec.suits_weights_of(self.spec):
            raise RunError(f"{what} belongs to another run: its spaces or masks differ.")

    def arrays_like(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
        """The arrays of these names, which must have these shapes, and name every weight."""
        arrays = self.arrays
        if self.version == 1:
            arrays = format_1.upgraded(arrays, self.settings.flags, shapes)
        for name in (*shapes, *(name for name in arrays if name.startswith("weights/"))):
            found, wanted = arrays[name].shape if name in arrays else None, shapes.get(name)
            if found != wanted:
                raise RunError(
                    f"The checkpoint does not fit the network: the shape of {name} is {found} in "
                    f"the file, and {wanted} here."
                )
        return {name: arrays[name] for name in shapes}


def _name_for(frames: Any, kind: str = "ckpt") -> str:
    return f"{kind}-{int(frames):015d}.npz"


def _load(path: Path) -> dict[str, np.ndarray] | None:
    """The archive's arrays; None if its bytes are damaged.

    A failure to read says nothing about the bytes, and so stops the run. zipfile would report one
    as damage, so it gets them from memory.
    """
    with files.reporting(f"Cannot read {str(path)!r}"):
        data = io.BytesIO(path.read_bytes())
    with contextlib.suppress(*_DAMAGE), np.lib.npyio.NpzFile(data) as archive:
        # NumPy would stop short of the checksum of an array whose shape is damaged.
        if archive.zip and archive.zip.testzip() is None and "header" in archive:
            return dict(archive)
    return None


def _is_misnamed(path: Path) -> bool:
    """Whether it is a checkpoint of other frames than its name says, and so a user's copy."""
    with (
        path.open("rb") as file,
        contextlib.suppress(*_DAMAGE),
        np.lib.npyio.NpzFile(file) as archive,
    ):
        return path.name != _name_for(archive["frames"], path.name.partition("-")[0])
    return False


def _parse(path: Path, arrays: dict[str, np.ndarray]) -> Checkpoint:
    """An archive that is whole may still be beyond this release. That is no reason to drop it."""
    try:
        header = json.loads(arrays.pop("header").tobytes())
        if header["format_version"] > FORMAT_VERSION:
            raise RunError(
                f"It has format {header['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade seed_dist."
            )
        version = header["format_version"]
        header = format_1.upgraded_header(header) if version == 1 else header
        settings, spec = Settings.from_flags(header["flags"]), EnvSpec.from_json(header["spaces"])
        return Checkpoint(settings, spec, arrays, header["network"], version)
    except RunError as error:
        cause = str(error)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"{error!r}."
    raise RunError(f"Cannot use the header of {str(path)!r}. {cause}")


class Store:
    """The checkpoints of a logdir. A file is one only if its name is that of its own frames."""

    def __init__(self, logdir: Path) -> None:
        self._folder = logdir / "checkpoints"
        self._corrupt: list[Path] = []

    def named(self, pattern: re.Pattern[str] = _NAME) -> list[Path]:
        """The files with the name of a checkpoint, newest first."""
        with files.reporting(f"Cannot read {str(self._folder)!r}"):
            found = self._folder.iterdir() if self._folder.is_dir() else ()
            return sorted((path for path in found if pattern.fullmatch(path.name)), reverse=True)

    def newest(self) -> Checkpoint | None:
        """The newest whole checkpoint; None if there is none, whole or not. Changes nothing."""
        self._corrupt = []
        for path in self.named():
            arrays = _load(path)
            if arrays is None or "frames" not in arrays:
                _LOG.warning("Passing over the corrupt checkpoint %r.", str(path))
                self._corrupt.append(path)
                continue
            checkpoint = _parse(path, arrays)
            if path.name == _name_for(arrays["frames"]):
                return checkpoint
        if self._corrupt:
            raise RunError(f"No checkpoint in {str(self._folder)!r} can be read.")
        return None

    def _evaluated(self) -> Iterator[tuple[Path, dict[str, np.ndarray]]]:
        """The whole files that `save_best` wrote. A crash may have left more than one."""
        for path in self.named(_BEST_NAME):
            arrays = _load(path)
            if arrays and "eval_return" in arrays and not _is_misnamed(path):
                yield path, arrays

    def best(self) -> Checkpoint | None:
        """That with the highest `eval_return`, and of equals the newest."""
        found = max(self._evaluated(), key=lambda x: x[1]["eval_return"], default=None)
        return found and _parse(*found)

    def _write(self, checkpoint: Checkpoint, kind: str) -> Path:
        header = {
            "format_version": FORMAT_VERSION,
            "flags": checkpoint.settings.flags,
            "spaces": checkpoint.spec.to_json(),
            "network": checkpoint.network,
        }
        arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        arrays.update(checkpoint.arrays)
        self._folder.mkdir(exist_ok=True)
        for stale in self.named(_PARTIAL_NAME):
            stale.unlink()
        path = self._folder / _name_for(arrays["frames"], kind)
        with files.atomic_write(path) as file:
            np.savez(file, **arrays)
        return path

    def save(self, checkpoint: Checkpoint) -> None:
        """Also sets aside those that `newest` passed over, and removes all but the last few."""
        while self._corrupt:
            corrupt = self._corrupt.pop()
            corrupt.replace(corrupt.with_suffix(".corrupt"))
        path = self._write(checkpoint, "ckpt")
        own = [other for other in self.named() if other <= path and not _is_misnamed(other)]
        for old in own[_KEPT:]:
            old.unlink()

    def save_best(self, checkpoint: Checkpoint) -> None:
        """In place of the best so far. Its arrays hold an `eval_return`."""
        earlier = [path for path, _ in self._evaluated()]
        path = self._write(checkpoint, "best")
        for old in set(earlier) - {path}:
            old.unlink()


def require(text: str, flag: str, which: str = "latest") -> Checkpoint:
    """The checkpoint that a flag names: a file, or the 'latest' or the 'best' of a logdir."""
    if which not in CHOICES:
        raise RunError(f"--checkpoint must be one of {', '.join(CHOICES)}, but got {which!r}.")
    path = files.local_path(text, flag)
    if not os.path.isfile(path):
        if checkpoint := Store(path).best() if which == "best" else Store(path).newest():
            return checkpoint
        if which == "best":
            raise RunError(f"--{flag}={text!r} has no best checkpoint. --eval_frames keeps one.")
        raise RunError(f"There is no checkpoint in --{flag}={text!r}.")
    arrays = _load(path)
    if arrays is None:
        raise RunError(f"--{flag}={text!r} is corrupt, or is no checkpoint.")
    return _parse(path, arrays)
