"""What an export is to hold, and where it goes. Loads no TensorFlow."""

import dataclasses
import os
from pathlib import Path

from seed_dist._learners import files
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import flag

OUTPUTS = "leaves", "log_prob", "parameters", "value"


@dataclasses.dataclass(frozen=True)
class ExportSettings:
    output: str = flag(None, "The SavedModel's directory, or the TFLite file.", required=True)
    format: str = flag(
        "saved_model", "The kind of model to write.", choices=("saved_model", "tflite")
    )
    stochastic: bool = flag(False, "Sample actions, from uniform noise that is an input.")
    outputs: tuple[str, ...] = flag(
        (), "What it gives beside the action, with commas between.", choices=OUTPUTS
    )

    def path(self) -> Path:
        """Where to export, if that suits the format."""
        path, is_file = files.local_path(self.output, "output"), self.format == "tflite"
        if os.path.exists(path) and path.is_dir() == is_file:
            raise RunError(
                f"--output={self.output!r} must be a {'file' if is_file else 'directory'}."
            )
        return path
