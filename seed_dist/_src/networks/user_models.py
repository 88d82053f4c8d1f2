"""A user's Keras model: making it, checking it, and storing its architecture as data."""

import contextlib
import copy
import json
import logging
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from seed_dist._src import user_code
from seed_dist._src.errors import RunError
from seed_dist._src.networks.action_head import ActionHead

_LOG = logging.getLogger("seed_dist")
_STOCK_MODULES = {
    *("keras", "keras.layers", "keras.models", "keras.ops", "keras.src.models.functional"),
    *("keras.activations", "keras.constraints", "keras.initializers", "keras.regularizers"),
    *("keras.dtype_policies", "keras.src.ops.core", "keras.src.ops.math", "keras.src.ops.nn"),
    *("keras.src.ops.image", "keras.src.ops.linalg", "keras.src.ops.numpy"),
}
# Stock classes whose config is code, or says where to find some.
_CARRY_CODE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_PLAIN_VALUES = {
    f"__{x}__" for x in ("keras_tensor", "tuple", "slice", "ellipsis", "numpy", "tensor")
}


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within this, new layers' weights follow from the seed: Keras draws theirs from `random`."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def make(factory: str, space: Any) -> keras.Model:
    """What the factory gives for the observation space."""
    model = user_code.call(factory, "network_factory", space)
    if not isinstance(model, keras.Model):
        raise RunError(f"The network {factory!r} must return a Keras 3 Model, but gave {model!r}.")
    if any(isinstance(layer, ActionHead) for layer in _layers(model)):
        raise RunError(
            f"The network {factory!r} must end in features: the learner adds the ActionHead, from "
            "the action flags and --state_independent_std."
        )
    return model


def built_width(model: keras.Model, inputs: Any, rows: int) -> int:
    """Calls the model once, on `rows` observations, and gives the width of its features."""
    try:
        output = model(inputs, training=False)
    except Exception as error:
        shapes = keras.tree.map_structure(lambda x: f"{x.dtype.name}{x.shape.as_list()}", inputs)
        raise RunError(f"The network fails on the observations {shapes}: {error}") from error
    shape = getattr(output, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != rows:
        found = type(output).__name__ if shape is None else list(shape)
        raise RunError(f"The network must give features [{rows}, width], but gave {found}.")
    return shape[1]


def own_start(index: int, variable: keras.Variable) -> tuple[str, np.ndarray]:
    """By position, since Keras numbers its layers' names by what else the process has built."""
    return f"{index}/{variable.name}", variable.numpy()


def _layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for inner in getattr(layer, "layers", ()):
        yield from _layers(inner)


def warn_of_idle_layers(model: keras.Model) -> None:
    """With other weights or noise in learning than in acting, a policy's ratios would be wrong."""
    names = {type(layer).__name__ for layer in _layers(model)}
    if idle := sorted(x for x in names if x.endswith("Dropout") or x == "BatchNormalization"):
        _LOG.warning(
            "The network has %s, but always runs with training=False: dropout is off, and batch "
            "normalisation keeps the statistics that it starts with.",
            " and ".join(idle),
        )


def to_config(model: keras.Model) -> Any:
    """Its architecture as JSON; None, with a warning, if Keras cannot describe it."""
    config = None
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
        config.pop("compile_config", None)
        from_config(config)
    except Exception as error:
        _LOG.warning("This run's checkpoints will not load on their own. %s", error)
    return config


def _is_safe(entry: dict[str, Any]) -> bool:
    kind, module = entry["class_name"], entry.get("module")
    if kind == "function":
        name = entry.get("config")
        return isinstance(name, str) and (
            keras.saving.get_registered_object(name) is not None
            or (module in ("builtins", "keras.activations") and hasattr(keras.activations, name))
        )
    if keras.saving.get_registered_object(entry.get("registered_name") or kind) is not None:
        return True
    if kind in _PLAIN_VALUES:
        return module is None
    named = {kind, entry.get("registered_name") or kind}
    return module in _STOCK_MODULES and len(named) == 1 and kind not in _CARRY_CODE


def _unsafe(config: Any) -> Iterator[str]:
    """What the config names that is neither stock Keras nor registered in this process."""
    if isinstance(config, dict):
        if "class_name" in config and not _is_safe(config):
            yield str(config.get("registered_name") or config["class_name"])
        config = list(config.values())
    if isinstance(config, list):
        for entry in config:
            yield from _unsafe(entry)


def from_config(config: Any) -> keras.Model:
    """The inverse of `to_config`. It imports and runs nothing that the config names."""
    cure = (
        "Register your own layers with keras.saving.register_keras_serializable, and import them "
        "first; or give the network again, as --network_factory or load_policy's `network`."
    )
    if config is None:
        raise RunError(f"Keras could not describe the network when it was saved. {cure}")
    try:
        if (name := next(_unsafe(config), None)) is not None:
            raise RunError(f"The network has {name!r}, which would run code. {cure}")
        # A copy, since Keras empties the config of a functional model as it reads it.
        return keras.saving.deserialize_keras_object(copy.deepcopy(config), safe_mode=True)
    except RunError:
        raise
    except Exception as error:
        # Keras quotes the whole config, and gives the cause last.
        cause = str(error).strip().rpartition("\n")[2]
        raise RunError(f"Keras cannot rebuild the network: {cause:.300}. {cure}") from None
