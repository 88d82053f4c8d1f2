"""Which parts of an observation are pictures, and along which axes. Loads no TensorFlow."""

import logging
import math
from typing import NamedTuple

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.spaces import specs

# The least height and width that each network takes.
SMALLEST_SIDES = {"small_conv": 3, "nature": 36, "impala": 8}
_HINTED_SIDE = 7


class Picture(NamedTuple):
    """A field of the observation.

    Attributes:
        axes: The order that puts its rows and columns first, and its frames and colours last.
        shape: Height, width, and channels, which are its frames and colours together.
    """

    axes: tuple[int, ...]
    shape: tuple[int, int, int]


def _as_picture(shape: tuple[int, ...], stacked: bool) -> Picture | None:
    rows = int(stacked or len(shape) == 4)  # After any axis of frames.
    if len(shape) - rows not in (2, 3):
        return None
    if len(shape) - rows == 3 and shape[rows] < min(shape[rows + 1 :]):  # Channels first.
        rows += 1
    others = [axis for axis in range(len(shape)) if axis not in (rows, rows + 1)]
    channels = math.prod(shape[axis] for axis in others)
    return Picture((rows, rows + 1, *others), (shape[rows], shape[rows + 1], channels))


def find(spec: EnvSpec, smallest_side: int) -> dict[int, Picture]:
    """The Boxes and MultiBinaries that are pictures at least so large, by their field's index."""
    found = {
        index: _as_picture(field.spec.shape, spec.stacked)
        for index, field in enumerate(spec.packing.fields)
        if isinstance(field.spec, specs.Floats | specs.Bits)
    }
    return {i: x for i, x in found.items() if x and min(x.shape[:2]) >= smallest_side}


def hint_at_convolution(spec: EnvSpec) -> None:
    """For a run with the MLP."""
    if pictures := find(spec, _HINTED_SIDE).values():
        shape = max((picture.shape for picture in pictures), key=math.prod)
        logging.getLogger("seed_dist").warning(
            "The observation has a picture of %s, which the MLP takes as %s flat inputs. "
            "--network=%s would convolve it.",
            " × ".join(map(str, shape)),
            f"{math.prod(shape):,}",
            "nature" if min(shape[:2]) >= SMALLEST_SIDES["nature"] else "small_conv",
        )
