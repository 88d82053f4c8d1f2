"""The dispatcher of each kind of space, and the JSON from which it can be rebuilt.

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
from seed_dist._src.kernels.entry import Dispatcher
from seed_dist._src.options import config as configs
from seed_dist._src.options import std_fns
from seed_dist._src.spaces import specs, stored

_FORMAT_VERSION = 2


class Text(str):
    """JSON that caches the dispatcher it describes."""

    dispatcher: Dispatcher


class Recipe(Dispatcher):
    """A dispatcher that keeps the space and the config that it was built from."""

    @functools.cached_property
    def text(self) -> Text | None:
        """Its JSON, for `from_text`; None if it holds a user's std function."""
        if self.user_std_columns:
            return None
        text = Text(json.dumps({"format_version": _FORMAT_VERSION, **_to_json(self)}))
        text.dispatcher = self
        return text


@dataclasses.dataclass(frozen=True, eq=False)
class LeafDispatcher(Recipe):
    """With the arguments of `leaf`."""

    dtype: tf.DType | None = dataclasses.field()  # With no default.
    spec: specs.Leaf
    config: configs.ContinuousDistributionConfig
    maker: str


@dataclasses.dataclass(frozen=True, eq=False)
class JointDispatcher(Recipe):
    """The dispatcher of a whole joint, with those of its parts."""

    parts: tuple[Dispatcher, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class OneOfDispatcher(Recipe):
    branches: tuple[Dispatcher, ...] = ()


def leaf(
    spec: specs.Leaf,
    config: configs.ContinuousDistributionConfig,
    maker: str,
    path: specs.Path = (),
) -> LeafDispatcher:
    """`maker` is a key of `registry.MAKERS`, and `path` is for errors."""
    family = registry.MAKERS[maker](spec, config, path)
    dtype = tf.as_dtype(spec.dtype) if isinstance(spec, specs.Integers) else None
    kept = copy.copy(config)  # It is mutable.
    if not family.std_columns():  # A user's function that goes unused must not hinder saving.
        kept.gaussian_std_fn, kept.max_gaussian_std = std_fns.softplus_default_std_fn, None
    return LeafDispatcher(family, spec.shape, dtype, spec, kept, maker)


def joint(parts: Sequence[Dispatcher], dtype: tf.DType) -> JointDispatcher:
    family = Product.concatenate([part.family for part in parts])
    return JointDispatcher(family, (family.action_size,), dtype, tuple(parts))


def one_of(branches: Sequence[Dispatcher]) -> OneOfDispatcher:
    selector = Categorical.of(len(branches))
    family = OneOf.concatenate([selector, *(branch.family for branch in branches)])
    return OneOfDispatcher(family, (family.action_size,), tf.float32, tuple(branches))


def _to_json(dispatcher: Dispatcher) -> dict[str, Any]:
    if isinstance(dispatcher, JointDispatcher):
        return {
            "joint": list(map(_to_json, dispatcher.parts)),
            "dtype": tf.as_dtype(dispatcher.dtype).name,
        }
    if isinstance(dispatcher, OneOfDispatcher):
        return {"one_of": list(map(_to_json, dispatcher.branches))}
    assert isinstance(dispatcher, LeafDispatcher)
    space = stored.to_json(dispatcher.spec)
    return {"space": space, "config": configs.to_json(dispatcher.config), "maker": dispatcher.maker}


def _from_json(data: dict[str, Any]) -> Dispatcher:
    if "joint" in data:
        return joint(list(map(_from_json, data["joint"])), tf.as_dtype(data["dtype"]))
    if "one_of" in data:
        return one_of(list(map(_from_json, data["one_of"])))
    spec = stored.from_json(data["space"])
    assert isinstance(spec, specs.Leaf)
    return leaf(spec, configs.from_json(data["config"]), data["maker"])


def from_text(text: str) -> Dispatcher:
    return text.dispatcher if isinstance(text, Text) else _parsed(text)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> Dispatcher:
    data = json.loads(text)
    if data["format_version"] > _FORMAT_VERSION:
        raise ValueError(
            f"This distribution was saved in format {data['format_version']}, and this release "
            f"reads up to {_FORMAT_VERSION}. Upgrade seed_dist."
        )
    return _from_json(data)
