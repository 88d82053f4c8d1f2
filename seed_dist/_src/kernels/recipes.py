"""The kernels of each kind of space, and the text from which they can be made again.

A SavedModel that returns a TFP object holds that text, so it is a stored format. It names spaces
and configs, as `ActionHead`'s config does, and no class.
"""

import copy
import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seed_dist._src.families import registry
from seed_dist._src.families.composite.one_of import OneOf
from seed_dist._src.families.composite.product import Product
from seed_dist._src.families.discrete.categorical import Categorical
from seed_dist._src.kernels.entry import Kernels
from seed_dist._src.options import config as configs
from seed_dist._src.options import std_fns
from seed_dist._src.spaces import specs, stored

_FORMAT_VERSION = 1


class Text(str):
    """The text of some kernels, which spares its first reader making them again."""

    kernels: Kernels


class Recipe(Kernels):
    """Kernels that know what they were made from."""

    @functools.cached_property
    def text(self) -> Text | None:
        """For `from_text`. None if a user's std function is among them."""
        if self.user_std_columns:
            return None
        text = Text(json.dumps({"format_version": _FORMAT_VERSION, **_to_json(self)}))
        text.kernels = self
        return text


@dataclasses.dataclass(frozen=True, eq=False)
class LeafKernels(Recipe):
    """With the arguments of `leaf`."""

    dtype: tf.DType | None = dataclasses.field()  # With no default.
    spec: specs.Leaf
    config: configs.ContinuousDistributionConfig
    maker: str


@dataclasses.dataclass(frozen=True, eq=False)
class JointKernels(Recipe):
    """The kernels of a whole joint, with those of its parts."""

    parts: tuple[Kernels, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class OneOfKernels(Recipe):
    branches: tuple[Kernels, ...] = ()


def leaf(
    spec: specs.Leaf,
    config: configs.ContinuousDistributionConfig,
    maker: str,
    path: specs.Path = (),
) -> LeafKernels:
    """`maker` is a key of `registry.MAKERS`, and `path` is for errors."""
    family = registry.MAKERS[maker](spec, config, path)
    dtype = tf.as_dtype(spec.dtype) if isinstance(spec, specs.Integers) else None
    kept = copy.copy(config)  # It is mutable.
    if not family.std_columns():  # A user's function that goes unused must not hinder saving.
        kept.gaussian_std_fn = std_fns.softplus_default_std_fn
    return LeafKernels(family, spec.shape, dtype, spec, kept, maker)


def joint(parts: Sequence[Kernels], dtype: tf.DType) -> JointKernels:
    family = Product.concatenate([part.family for part in parts])
    return JointKernels(family, (family.action_size,), dtype, tuple(parts))


def one_of(branches: Sequence[Kernels]) -> OneOfKernels:
    selector = Categorical.of(len(branches))
    family = OneOf.concatenate([selector, *(branch.family for branch in branches)])
    return OneOfKernels(family, (family.action_size,), tf.float32, tuple(branches))


def _to_json(kernels: Kernels) -> dict[str, Any]:
    if isinstance(kernels, JointKernels):
        return {
            "joint": list(map(_to_json, kernels.parts)),
            "dtype": tf.as_dtype(kernels.dtype).name,
        }
    if isinstance(kernels, OneOfKernels):
        return {"one_of": list(map(_to_json, kernels.branches))}
    assert isinstance(kernels, LeafKernels)
    space = stored.to_json(kernels.spec)
    return {"space": space, "config": configs.to_json(kernels.config), "maker": kernels.maker}


def _from_json(data: dict[str, Any]) -> Kernels:
    if "joint" in data:
        return joint(list(map(_from_json, data["joint"])), tf.as_dtype(data["dtype"]))
    if "one_of" in data:
        return one_of(list(map(_from_json, data["one_of"])))
    spec = stored.from_json(data["space"])
    assert isinstance(spec, specs.Leaf)
    return leaf(spec, configs.from_json(data["config"]), data["maker"])


def from_text(text: str) -> Kernels:
    return text.kernels if isinstance(text, Text) else _parsed(text)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> Kernels:
    data = json.loads(text)
    if data["format_version"] > _FORMAT_VERSION:
        raise ValueError(
            f"This distribution was saved in format {data['format_version']}, and this release "
            f"reads up to {_FORMAT_VERSION}. Upgrade seed_dist."
        )
    return _from_json(data)
