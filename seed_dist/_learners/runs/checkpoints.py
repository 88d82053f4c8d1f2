"""One checkpoint: a NumPy archive with a JSON header. docs/checkpoints.md has the format."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from seed_dist._learners import files
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import format_1
from seed_dist._learners.runs.archives import Archive, Damaged
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners import limits, specs

FORMAT_VERSION = 3
# Room for a network that is a little off, so that the error can name the weight that differs.
_SPARE_VALUES = 2**20


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What a run saves.

    Attributes:
        arrays: As the file's `version` has them.
        network: The Keras config of a user's torso.
        closures: From `closures.of`.
        path: The file that it was read from.
    """

    settings: Settings
    spec: EnvSpec
    arrays: dict[str, np.ndarray]
    network: Any = None
    closures: dict[str, str] | None = None
    version: int = FORMAT_VERSION
    path: Path = dataclasses.field(default_factory=Path)

    @property
    def frames(self) -> int:
        return int(self.arrays["frames"])

    @property
    def most_values(self) -> int:
        """The most weights that its header may describe, given the arrays that it has."""
        return _SPARE_VALUES + sum(x.size for x in self.arrays.values())

    def check_flags(self, settings: Settings, names: Sequence[str], what: str) -> None:
        """Raises RunError about `what` unless the flags of these names agree."""
        saved, given = self.settings.recorded, settings.with_scales(self.settings.flags).recorded
        for name in names:
            if saved.get(name) != given.get(name):
                raise RunError(
                    f"{what} belongs to another run: it has --{name}={saved.get(name)!r}, "
                    f"not {given.get(name)!r}."
                )


@contextlib.contextmanager
def using(path: Path) -> Iterator[None]:
    """Whatever goes wrong in using this file's content becomes one line that names the file."""
    try:
        yield
    except Exception as error:  # A header may hold anything, and so may cause anything.
        cause = " ".join((str(error) if isinstance(error, RunError) else repr(error)).split())
        raise RunError(f"Cannot use the checkpoint {str(path)!r}. {cause:.800}") from error


def write(path: Path, checkpoint: Checkpoint) -> None:
    """In the newest format, and atomically."""
    with files.atomic_write(path) as file:
        write_to(file, checkpoint)


def write_to(file: IO[bytes], checkpoint: Checkpoint) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "flags": checkpoint.settings.recorded,
        "spaces": checkpoint.spec.to_json(),
        "network": checkpoint.network,
        "closures": checkpoint.closures,
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    arrays.update(checkpoint.arrays)
    np.savez(file, **arrays)


def read(path: Path) -> Checkpoint:
    """Raises `Damaged` for bad bytes; and RunError for a file that is whole, but of no use here."""
    # A failure to read says nothing about the bytes. zipfile would report one as damage.
    with files.reporting(f"Cannot read {str(path)!r}"):
        data = path.read_bytes()
    return from_bytes(data, path)


def from_bytes(data: bytes, path: Path) -> Checkpoint:
    """As `read`. Errors name the `path`."""
    try:
        arrays = dict(Archive(io.BytesIO(data)))
        if not {"header", "frames"} <= arrays.keys():
            raise Damaged("it has no header or no count of frames")
    except Damaged as error:
        raise Damaged(f"{str(path)!r} is damaged, or is no checkpoint: {error}.") from None
    with using(path):
        checkpoint = _parse(path, arrays)
        _check_sizes(checkpoint)
    return checkpoint


def _parse(path: Path, arrays: dict[str, np.ndarray]) -> Checkpoint:
    header = json.loads(arrays.pop("header").tobytes())
    version = header["format_version"]
    if version > FORMAT_VERSION:
        raise RunError(
            f"It has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade "
            "seed_dist."
        )
    header = format_1.upgraded_header(header) if version == 1 else header
    spaces = {"began_before_format_3": version < 3, **header["spaces"]}
    settings, spec = Settings.from_flags(header["flags"]), EnvSpec.from_json(spaces)
    closures = None if header.get("closures") is None else dict(header["closures"])
    return Checkpoint(settings, spec, arrays, header["network"], closures, version, path)


def _check_sizes(checkpoint: Checkpoint) -> None:
    """Every value of a space has weights or statistics, but for the bytes of a picture."""
    spec, settings, most = checkpoint.spec, checkpoint.settings, checkpoint.most_values
    if checkpoint.frames < 0 or np.ndim(checkpoint.arrays.get("eval_return", 0)):
        raise RunError("Its frames or its evaluation are not as a run counts them.")
    limits.check(spec.observation.size + spec.action.size, most + limits.MAX_PARAMETERS, "values")
    observed = sum(
        specs.feature_size(field.spec) if isinstance(field.spec, specs.OneOf) else field.spec.size
        for field in spec.tree.fields
        if not field.is_bytes
    )
    floats = sum(x.size for _, x in specs.leaves(spec.action) if isinstance(x, specs.Floats))
    parts = (settings.network.continuous_config or {}).values()
    components = [int(entry.get("action_components") or 1) for entry in parts]
    mixed = floats * max([settings.action.action_components, *components])
    if max(observed, specs.feature_size(spec.action), mixed) > most:
        raise RunError("Its header describes spaces that are larger than its arrays.")
    if settings.environment.frame_stack > spec.observation.size:
        raise RunError("Its --frame_stack is larger than its observation.")
