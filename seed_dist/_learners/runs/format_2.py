"""Reads checkpoints of format 2, which is frozen.

It numbered the weights of a user's torso with the trainable ones first, and left out those that
are not floats. Its normalisers were simpler.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from seed_dist._learners.networks import user_models
from seed_dist._learners.networks.normalizers import OUTLIER

_NUMBERED = re.compile(r"(?P<torso>\w+/\w+/torso)/(?P<number>\d+)/[^/]+")
# The keys under which a wrapper's config has another layer, and the attributes that hold it.
_WRAPPED = {"layer": ("forward_layer", "layer"), "backward_layer": ("backward_layer",)}
_WRAPPED |= {"cell": ("cell",)}


def with_same_scales(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Its normalisers added 1e-8 to each variance, and clipped rewards at 10 stds of the return."""
    variances = {x: arrays[x] + 1e-8 for x in ("observations.variance", "returns.variance")}
    reward_sizes = {
        "reward_sizes.weight": arrays["returns.weight"],
        "reward_sizes.mean": np.sqrt(variances["returns.variance"]) * 10 / OUTLIER,
        "reward_sizes.variance": np.zeros(()),
    }
    return {**arrays, **variances, **reward_sizes}


def upgraded(
    arrays: Mapping[str, np.ndarray],
    config: Any,
    model: keras.Model,
    fresh: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """The arrays, by format 3's names.

    Args:
        arrays: The file's.
        config: The file's Keras config of the torso, or None.
        model: A torso of that architecture, in which other weights may be frozen now.
        fresh: The arrays of a new run with that model, for the weights that the file lacks.
    """
    torsos: dict[str, dict[int, np.ndarray]] = {}
    result = {}
    for name, array in arrays.items():
        if match := _NUMBERED.fullmatch(name):
            torsos.setdefault(match["torso"], {})[int(match["number"])] = array
        else:
            result[name] = array
    in_order = {torso: [each[i] for i in sorted(each)] for torso, each in torsos.items()}
    floats = _floats_in_order(model, config, in_order.get("velocity/policy/torso", []))
    names = user_models.weight_names(model)
    for torso, each in in_order.items():
        for i, array in enumerate(each):
            result[f"{torso}/{names[id(floats[i])] if i < len(floats) else i}"] = array
    others = {names[id(x)] for x in model.weights} - {names[id(x)] for x in floats}
    return result | {k: x for k, x in fresh.items() if k.partition("/torso/")[2] in others}


def _floats_in_order(
    model: keras.Model, config: Any, velocities: list[np.ndarray]
) -> list[keras.Variable]:
    """The order of the file. Its config shows frozen layers, but not single frozen variables.

    So those that are frozen in `model` count too, if Adam's velocities show that they never moved.
    """
    floats = [x for x in model.weights if keras.backend.is_float_dtype(x.dtype)]
    learnable = {id(x) for layer in model._flatten_layers() for x in layer._trainable_variables}
    by_config = {id(x) for x in floats} - learnable
    by_config |= {id(x) for x in _frozen_by(config, model)} if config else set()
    by_model = {id(x) for x in floats} - {id(x) for x in model.trainable_variables}
    moved = max((i + 1 for i, x in enumerate(velocities) if x.any()), default=0)
    for frozen in (by_config | by_model, by_config, by_model):
        order = sorted(floats, key=lambda x: id(x) in frozen)
        trained = sum(id(x) not in frozen for x in floats)
        if trained >= moved and [x.shape for x in order] == [x.shape for x in velocities]:
            break
    if trained > moved > 0:
        logging.getLogger("seed_dist").warning(
            "This checkpoint has format 2, and more frozen weights than its config shows. To be "
            "sure of their order, give the network again, frozen as it was trained."
        )
    return order


def _frozen_by(entry: dict[str, Any], layer: keras.Layer) -> Iterator[keras.Variable]:
    """The weights of `layer` that its entry in a Keras config has as frozen."""
    config = entry["config"]
    inner = [x for x in config.get("layers") or () if isinstance(x, dict)]
    layers = [x for x in getattr(layer, "layers", ()) if not isinstance(x, keras.layers.InputLayer)]
    pairs = list(zip([x for x in inner if "trainable" in x["config"]], layers, strict=False))
    for key, attributes in _WRAPPED.items():
        held = [getattr(layer, name) for name in attributes if hasattr(layer, name)]
        pairs += [(config[key], held[0])] if held and isinstance(config.get(key), dict) else []
    described = {id(x) for _, part in pairs for x in part.weights}
    if not config.get("trainable", True):
        yield from (x for x in layer.weights if id(x) not in described)
    for pair in pairs:
        yield from _frozen_by(*pair)
