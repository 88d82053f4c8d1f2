"""Making one family of a product's many alike parts, so that its graph follows their kinds.

Each element keeps its own parameters, action and noise, so results change only by rounding.
"""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_dist._src.families.base import Family
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.continuous.bounds import Bounds
from seed_dist._src.families.discrete import drawing
from seed_dist._src.families.discrete.categorical import Categorical

_FEWEST = 3  # Merging copies columns, which two parts would not repay.


class Placed(NamedTuple):
    """A part, with its columns among those of the whole."""

    family: Family
    parameters: np.ndarray
    actions: np.ndarray
    noise: np.ndarray


def whole(family: Family) -> Placed:
    sizes = family.param_size, family.action_size, family.noise_size
    return Placed(family, *map(np.arange, sizes))


def parts(product: Product) -> Iterator[Placed]:
    columns = product.param_columns, product.action_columns, product.noise_of_parts
    return map(Placed, product.parts, *columns)


def leaves(at: Placed) -> Iterator[Placed]:
    """The parts of a product, and of the products in it. A OneOf is one part."""
    if type(at.family) is not Product:
        yield at
        return
    for family, parameters, actions, noise in parts(at.family):
        yield from leaves(
            Placed(family, at.parameters[parameters], at.actions[actions], at.noise[noise])
        )


def merged(family: Family) -> Family:
    """The same distribution in fewer parts; `family` itself if there is nothing to merge."""
    if not isinstance(family, Product):
        return family
    kinds: dict[Hashable, list[Placed]] = {}
    for i, leaf in enumerate(leaves(whole(family)) if type(family) is Product else ()):
        kinds.setdefault(_kind(leaf.family) or i, []).append(leaf)
    if all(len(alike) < _FEWEST for alike in kinds.values()):
        fewer = tuple(map(merged, family.parts))
        return family if fewer == family.parts else dataclasses.replace(family, parts=fewer)
    return Product(*zip(*map(_merge, kinds.values()), strict=True))


def _kind(family: Family) -> Hashable | None:
    """Equal for families that can be merged. None for one that must stay alone."""
    if isinstance(family, Categorical):
        # Short rows are padded to at most twice their length. Long ones are drawn in blocks,
        # whose width follows from the longest.
        longest = int(family.counts.max())
        return type(family), longest if longest > drawing.BLOCK else (longest - 1).bit_length()
    return _joined(family, []).key if family.is_elementwise else None


def _joined(like: Any, families: Sequence[Any]) -> Any:
    """A family or `Bounds` of the same kind as `like`, with the elements of `families`."""
    fields: dict[str, Any] = {}
    for name in (field.name for field in dataclasses.fields(like)):
        own, values = getattr(like, name), [getattr(family, name) for family in families]
        if name == "size":
            fields[name] = sum(values)
        elif isinstance(own, np.ndarray):
            fields[name] = np.concatenate([own[:0], *values])
        elif isinstance(own, Bounds | Family):
            fields[name] = _joined(own, values)
    return dataclasses.replace(like, **fields)


def _merge(alike: Sequence[Placed]) -> Placed:
    families, *columns = zip(*alike, strict=True)
    if len(alike) == 1:
        return alike[0]._replace(family=merged(families[0]))
    family = _joined(families[0], families)
    if isinstance(family, Categorical):
        return Placed(family, *map(np.concatenate, columns))
    # These have all their elements' first values, then all their second ones, and so on.
    return Placed(
        family,
        *(
            np.hstack(
                [at.reshape(-1, f.size) for at, f in zip(each, families, strict=True)]
            ).ravel()
            for each in columns
        ),
    )
