"""An environment's own pictures, as a GIF or through FFmpeg. Loads no TensorFlow."""

import contextlib
import logging
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seed_dist._learners import files
from seed_dist._learners.environments import wrappers
from seed_dist._learners.errors import RunError

_GIF_FRAMES = 1000  # Pillow holds them all in memory.
_DPI = 64  # A power of two, so that a size in inches is exact.


def _picture(env: Any) -> np.ndarray:
    advice = "--video needs an environment that renders with render_mode='rgb_array'"
    try:
        picture = np.asarray(env.render()[0] if wrappers.is_vector(env) else env.render())
    except Exception as error:
        raise RunError(f"{advice}, but render raised {error!r}.") from None
    if picture.ndim != 3 or picture.shape[-1] not in (3, 4):
        raise RunError(f"{advice}, but render gave {picture.dtype}{list(picture.shape)}.")
    return picture


class Video:
    """Making one checks that the file can be written, as far as its name shows."""

    def __init__(self, name: str) -> None:
        from matplotlib import animation

        self._path = files.local_path(name, "video")
        self._is_gif = self._path.suffix.lower() == ".gif"
        self._writer_class: Any = animation.PillowWriter if self._is_gif else animation.FFMpegWriter
        if self._path.suffix.lower() not in (".gif", ".mp4", ".mkv", ".webm"):
            raise RunError(f"--video must end in .gif, .mp4, .mkv or .webm, but got {name!r}.")
        if not self._writer_class.isAvailable():
            raise RunError(f"--video={name!r} needs the program ffmpeg. A .gif does not.")
        files.check_same_type(self._path, "video")

    @contextlib.contextmanager
    def recording(self, action_repeats: int) -> Iterator[Callable[[Any], None]]:
        """Gives a function that adds an environment's picture. A failure leaves no new file."""
        from matplotlib.figure import Figure

        figure, count, writer = Figure(dpi=_DPI), 0, None

        def add(env: Any) -> None:
            nonlocal count, writer
            count += 1
            if self._is_gif and count > _GIF_FRAMES:
                return
            picture = _picture(env)
            if writer is None:
                figure.figimage(picture, resize=True)
                fps = getattr(env, "metadata", {}).get("render_fps") or 30
                writer = self._writer_class(fps / action_repeats)
                stack.enter_context(writer.saving(figure, partial, _DPI))
            figure.images[0].set_data(picture)
            writer.grab_frame()

        with (
            files.writing(self._path, "video"),
            tempfile.TemporaryDirectory(".partial", ".", self._path.parent) as stage,
        ):
            partial = Path(stage, f"video{self._path.suffix.lower()}")
            try:
                with contextlib.ExitStack() as stack:
                    yield add
            except subprocess.CalledProcessError as error:
                raise OSError(error.stderr) from None
            partial.replace(self._path)
        if self._is_gif and count > _GIF_FRAMES:
            logging.getLogger("seed_dist").warning(
                "The GIF has the first %d of %d steps. An .mp4 would have all.", _GIF_FRAMES, count
            )
