"""Paths as users give them, and writes that a crash or a full disk cannot leave half done."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from seed_dist._learners.errors import RunError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def local_path(text: str, flag: str) -> Path:
    """The path that a flag's value names; absolute, so that no change of directory moves it."""
    if _URL.match(text):
        raise RunError(
            f"--{flag}={text!r} is a URL, and only local paths work. Mount the bucket, as gcsfuse "
            "or s3fs do, and give its folder."
        )
    if "\0" in text:
        raise RunError(f"--{flag}={text!r} is no path: it has a null character.")
    return Path(os.path.expanduser(text)).absolute()


def holds_something(path: Path) -> bool:
    """Whether replacing it could lose anything. An empty file cannot; a pipe or a device can."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def check_same_type(path: Path, flag: str) -> None:
    """Refuses to replace a file whose content is not of the type that its suffix stands for."""
    import puremagic  # Only a plot and a video need it.

    with reporting(f"Cannot read --{flag}={str(path)!r}"):
        if not holds_something(path):
            return
        if path.is_file():
            with path.open("rb") as file, contextlib.suppress(puremagic.PureError):
                # Given the path, it would go by the suffix too.
                types = puremagic.magic_string(file.read(2**16))
                if path.suffix.lower() in {x.extension for x in types}:
                    return
    raise RunError(f"--{flag}={str(path)!r} exists, and is no {path.suffix} file, so it stays.")


@contextlib.contextmanager
def reporting(failure: str) -> Iterator[None]:
    """Turns an `OSError` into a `RunError` that starts with `failure`."""
    try:
        yield
    except OSError as error:
        raise RunError(f"{failure}: {error.strerror or error}.") from None


@contextlib.contextmanager
def writing(output: Path, flag: str = "output") -> Iterator[None]:
    """Makes the folder that `output` goes in, and reports a failure to write plainly."""
    with reporting(f"Cannot write --{flag}={str(output)!r}"):
        output.parent.mkdir(parents=True, exist_ok=True)
        yield


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """After a failure or a crash, `path` holds all of the old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """A folder whose files move into `path` once all are written. Other files there stay."""
    is_new = not path.exists()
    path.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(".partial", ".", path) as stage:
            yield Path(stage)
            for source in sorted(Path(stage).rglob("*")):
                target = path / source.relative_to(stage)
                if source.is_dir():
                    target.mkdir(exist_ok=True)
                else:
                    source.replace(target)
    finally:
        if is_new and not any(path.iterdir()):
            path.rmdir()
