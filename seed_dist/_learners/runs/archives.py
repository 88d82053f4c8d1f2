"""NumPy archives that anyone may have written. Reading one takes memory in step with its size.

`numpy.load` would inflate any member, and allocate whatever shape an array claims.
"""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

import numpy as np

from seed_dist._learners.errors import RunError

_MOST_INFLATION = 16  # Runs do not compress, but a user may have.
_ALWAYS_ALLOWED_BYTES = 2**20
_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED  # zipfile inflates the others with no limit.


class Damaged(RunError):
    """A file's bytes are not as a run wrote them."""


def write(file: IO[bytes], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """As `numpy.savez`, but it needs only one of the named arrays at a time."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile and NumPy's parser raise a dozen kinds.
        cause = error if isinstance(error, ValueError | zipfile.BadZipFile | zlib.error) else None
        raise Damaged(f"{cause or repr(error)!s:.200}") from None


class Archive(Mapping[str, np.ndarray]):
    """Read-only arrays of numbers, each read and checked when it is asked for. Raises `Damaged`."""

    def __init__(self, file: IO[bytes]) -> None:
        with _as_damage():
            allowed = _MOST_INFLATION * file.seek(0, io.SEEK_END) + _ALWAYS_ALLOWED_BYTES
            self._zip = zipfile.ZipFile(file)
            self._members = {x.filename.removesuffix(".npy"): x for x in self._zip.infolist()}
            if (size := sum(x.file_size for x in self._members.values())) > allowed:
                raise ValueError(f"it would inflate to {size:,} bytes")
            if any(x.compress_type not in _METHODS for x in self._members.values()):
                raise ValueError("it is compressed in a way that NumPy does not write")

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with _as_damage(), self._zip.open(member) as file:
            data = io.BytesIO(file.read(member.file_size + 1))  # To its end, which checks its CRC.
            np.lib.format.read_magic(data)
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(data)
            if dtype.kind not in "biuf":
                raise ValueError(f"{name!r} holds no numbers")
            flat = np.frombuffer(data.getvalue(), dtype, offset=data.tell())
            return flat.reshape(shape, order="F" if is_fortran else "C")
