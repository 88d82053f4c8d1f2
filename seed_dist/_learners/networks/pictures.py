"""Which parts of an observation are pictures, and along which axes. Loads no TensorFlow."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.observations import Field
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import specs

# The least height and width that each network takes.
SMALLEST_SIDES = {"small_conv": 3, "nature": 36, "impala": 8}
_HINTED_SIDE = 7
_MOST_COLOURS = 4
_Shape = tuple[int, ...]


class Picture(NamedTuple):
    """A field of the observation.

    Attributes:
        axes: The order that puts its rows and columns first, and its frames and colours last.
        shape: Height, width, and channels, which are its frames and colours together.
    """

    axes: _Shape
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, shape: _Shape, height: int, width: int) -> "Picture":
        """For a field's shape, and the axes of its height and width."""
        others = [axis for axis in range(len(shape)) if axis not in (height, width)]
        channels = math.prod(shape[axis] for axis in others)
        return cls((height, width, *others), (shape[height], shape[width], channels))


def find(spec: EnvSpec, network: str, picture_axes: tuple[str, ...]) -> dict[int, Picture]:
    """The Boxes and MultiBinaries that `network` convolves, by their field's index.

    Raises:
        RunError: If there are none, or a shape leaves doubt that `picture_axes` does not settle.
    """
    side = SMALLEST_SIDES[network]
    if spec.began_before_format_3:
        found = _guessed(spec, side)
    else:
        found = _read(spec, side, _named(spec, picture_axes))
    if not found:
        raise RunError(
            f"--network={network} needs a picture of at least {side} × {side}, but the "
            f"observation is {spec.observation}."
        )
    return found


def _frame_shapes(spec: EnvSpec) -> dict[int, _Shape]:
    """Of each field that could be a picture, as the environment gives it: with no stack."""
    fields = enumerate(spec.tree.fields)
    arrays = {i: x.spec for i, x in fields if isinstance(x.spec, specs.Floats | specs.Bits)}
    return {i: x.shape[spec.stacked :] for i, x in arrays.items()}


def _key(field: Field) -> str:
    return "/".join(map(str, field.path))


def _named(spec: EnvSpec, picture_axes: tuple[str, ...]) -> dict[int, str]:
    """The flag's letters, or 'none', by the field's index."""
    shapes, named = _frame_shapes(spec), {}
    indices = {_key(spec.tree.fields[i]): i for i in shapes}
    for entry in picture_axes:
        key, _, letters = (part.strip() for part in entry.rpartition("="))
        if key not in indices:
            known = f"its arrays are {list(indices)}" if "" not in indices else "it has no keys"
            raise RunError(f"--picture_axes has {entry!r}, which is not observed: {known}.")
        named[indices[key]], shape = (letters := letters.lower()), shapes[indices[key]]
        fits = len(shape) > 1 and sorted(letters) == [*"c" * (len(shape) - 2), "h", "w"]
        if not (fits or letters == "none"):
            raise RunError(
                f"--picture_axes has {entry!r}. Give 'none', or a letter for each axis of {shape}: "
                "one h, one w, and c for each axis of colours or frames."
            )
    return named


def _read(spec: EnvSpec, side: int, named: Mapping[int, str]) -> dict[int, Picture]:
    shapes = {i: x for i, x in _frame_shapes(spec).items() if named.get(i) != "none"}
    sides = {i: (x.index("h"), x.index("w")) for i, x in named.items() if i in shapes}
    if small := [i for i, axes in sides.items() if min(shapes[i][x] for x in axes) < side]:
        raise RunError(
            f"--picture_axes reads {shapes[small[0]]} as {named[small[0]]}, but this network needs "
            f"a picture of at least {side} × {side}."
        )
    # For each other field, the axes that could be its height, with its width next.
    options = {
        i: [x for x in range(len(shape) - 1) if min(shape[x : x + 2]) >= side]
        for i, shape in shapes.items()
        if i not in sides
    }
    options = {i: heights for i, heights in options.items() if heights}
    is_alone = len(options) + len(sides) == 1
    for i in sorted(options, key=lambda i: -len(shapes[i])):  # Those of two axes last.
        shape = shapes[i]
        if len(shape) == 2:  # It could as well be a table, or a history of vectors.
            cameras = [(shapes[j][h], shapes[j][w]) for j, (h, w) in sides.items()]
            height = 0 if is_alone or shape[0] == shape[1] or shape in cameras else None
        else:
            height = options[i][0] if len(options[i]) == 1 else _evident_height(shape)
        if height is None:
            raise _doubt(spec.tree.fields[i], shape, options[i])
        sides[i] = height, height + 1
    return {
        i: Picture.of(spec.tree.fields[i].spec.shape, h + spec.stacked, w + spec.stacked)
        for i, (h, w) in sides.items()
        if min(shapes[i][h], shapes[i][w]) >= side
    }


def _evident_height(shape: _Shape) -> int | None:
    """The axis of the height, where a shape of three axes or more leaves no doubt of it."""
    if len(shape) > 3:  # Frames come first, and are fewer than the rows and the columns.
        height = _evident_height(shape[1:])
        if height is None or shape[0] >= min(shape[height + 1 : height + 3]):
            return None
        return height + 1
    first, middle, last = shape
    if middle in (first, last):
        return int(first != middle)
    if (first <= _MOST_COLOURS) != (last <= _MOST_COLOURS):
        return int(first <= _MOST_COLOURS)
    return None


def _doubt(field: Field, shape: _Shape, heights: list[int]) -> RunError:
    start = f"--picture_axes={_key(field)}=" if field.path else "--picture_axes="
    readings = [start + ("c" * x + "hw").ljust(len(shape), "c") for x in heights]
    name = f"observation {_key(field)!r}" if field.path else "observation"
    return RunError(
        f"The shape {shape} of the {name} does not show how to convolve it. Give "
        f"{' or '.join(readings)}, where h is the height, w the width, and c is colours or frames; "
        f"or {start}none if it is no picture."
    )


def _guessed(spec: EnvSpec, side: int) -> dict[int, Picture]:
    """As checkpoint formats 1 and 2 read them: channels are first if that axis is the shortest."""
    found = {}
    for i in _frame_shapes(spec):
        shape = spec.tree.fields[i].spec.shape
        height = int(spec.stacked or len(shape) == 4)
        if len(shape) - height in (2, 3):
            height += len(shape) - height == 3 and shape[height] < min(shape[height + 1 :])
            found[i] = Picture.of(shape, height, height + 1)
    return {i: x for i, x in found.items() if min(x.shape[:2]) >= side}


def hint_at_convolution(spec: EnvSpec) -> None:
    """For a run with the MLP."""
    if pictures := _guessed(spec, _HINTED_SIDE).values():
        shape = max((picture.shape for picture in pictures), key=math.prod)
        logging.getLogger("seed_dist").warning(
            "The observation has a picture of %s, which the MLP takes as %s flat inputs. "
            "--network=%s would convolve it.",
            " × ".join(map(str, shape)),
            f"{math.prod(shape):,}",
            "nature" if min(shape[:2]) >= SMALLEST_SIDES["nature"] else "small_conv",
        )
