"""A user's Keras model as JSON, which is rebuilt only from classes that run no other code."""

import inspect
import json
import logging
import pkgutil
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners.tensors import ActionHead

# The parts of Keras that describe a network. Its wrappers of files and of other frameworks, such
# as TFSMLayer, are defined elsewhere.
_STOCK = (
    r"(layers|ops|models|activations|initializers|regularizers|constraints|dtype_policies"
    r"|quantizers)(\.\w+)*"
)
_VALUES = {f"__{x}__" for x in ("keras_tensor", "tuple", "slice", "ellipsis", "numpy", "tensor")}
# Settings with no bearing on what trained weights compute.
_IDLE = re.compile(
    r"name|trainable|dtype|seed|batch_shape|rate|momentum|use_cudnn|unroll|l[12]|\w*dropout"
    r"|\w+_(initializer|regularizer|constraint)"
)
_CURE = (
    "Register your own layers with keras.saving.register_keras_serializable, and import them "
    "first; or give the network again, as --network_factory or load_policy's `network`."
)


def to_config(model: keras.Model) -> Any:
    """Its architecture as JSON data; None if Keras cannot describe it."""
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    except Exception:  # A user's `get_config` may raise anything.
        return None
    config.pop("compile_config", None)
    return config


def warn_unless_it_loads(config: Any) -> None:
    try:
        from_config(config)
    except RunError as error:
        logging.getLogger("seed_dist").warning(
            "This run's checkpoints will not load on their own. %s", error
        )


def from_config(config: Any) -> keras.Model:
    """The inverse of `to_config`. Keras gets the classes themselves, and looks up no name."""
    if config is None:
        raise RunError(f"Keras could not describe the network when it was saved. {_CURE}")
    classes: dict[str, Any] = {}
    try:
        allowed = _with_classes_resolved(config, classes)
        model = keras.saving.deserialize_keras_object(allowed, classes, safe_mode=True)
    except RunError:
        raise
    except Exception as error:
        # Keras quotes the whole config, and gives the cause last.
        cause = str(error).strip().rpartition("\n")[2]
        raise RunError(f"Keras cannot rebuild the network: {cause:.300}. {_CURE}") from None
    if not isinstance(model, keras.Model):
        raise RunError("The network's config is not that of a Keras model.")
    return model


def _with_classes_resolved(data: Any, classes: dict[str, Any]) -> Any:
    """A copy of a config in which each class goes by a key that this adds to `classes`."""
    if isinstance(data, list):
        return [_with_classes_resolved(x, classes) for x in data]
    if not isinstance(data, dict):
        return data
    if "class_name" in data:
        data = _resolved(data, classes)
    return {key: _with_classes_resolved(x, classes) for key, x in data.items()}


def _resolved(entry: dict[str, Any], classes: dict[str, Any]) -> dict[str, Any]:
    kind, config = entry["class_name"], entry.get("config")
    if kind in _VALUES and _is_plain_value(kind, config):
        return {"class_name": kind, "config": config}
    found = _function(entry) if kind == "function" else _class(entry)
    if found is None:
        name = config if kind == "function" else entry.get("registered_name") or kind
        raise RunError(f"The network has {name!r:.100}, which would run code. {_CURE}")
    key = f"seed_dist>{id(found)}"
    classes[key] = found
    if kind == "function":
        return {"module": None, "class_name": kind, "config": key, "registered_name": kind}
    kept = {name: x for name, x in entry.items() if name != "compile_config"}
    return kept | {"module": None, "class_name": found.__name__, "registered_name": key}


def _is_plain_value(kind: str, config: Any) -> bool:
    """One element of a dtype for text or for records can be of any size."""
    return kind != "__numpy__" or np.dtype(config["dtype"]).kind in "biuf"


def _function(entry: dict[str, Any]) -> Any:
    """One that this process has registered, or a stock activation. None for any other."""
    name = entry["config"]
    if found := keras.saving.get_registered_object(name):
        return found
    if entry.get("module") not in ("builtins", "keras.activations"):
        return None
    try:
        return keras.activations.get(str(name))  # From a table.
    except ValueError:
        return None


def _class(entry: dict[str, Any]) -> Any:
    """One that this process has registered, or a stock one that is only data. Otherwise None."""
    if "module" not in entry:  # That is Keras 2's form, which no run has written.
        return None
    found = keras.saving.get_registered_object(entry.get("registered_name") or entry["class_name"])
    if found:
        return found if inspect.isclass(found) and found is not ActionHead else None
    if not re.fullmatch(rf"keras|keras\.(src\.)?{_STOCK}", str(entry["module"])):
        return None
    try:
        found = pkgutil.resolve_name(f"{entry['module']}:{entry['class_name']}")
    except (ImportError, AttributeError, ValueError):
        return None
    is_stock = inspect.isclass(found) and re.fullmatch(rf"keras\.src\.{_STOCK}", found.__module__)
    names_a_file = isinstance(entry["config"].get("vocabulary"), str)
    return found if is_stock and found is not keras.layers.Lambda and not names_a_file else None


class Difference(NamedTuple):
    """`is_stock`: whether it is in Keras's own settings. A user's may have no effect."""

    text: str
    is_stock: bool


def differences(saved: Any, now: Any) -> list[Difference]:
    """Between the layers of two configs. It does not look at how they are wired."""
    return list(_differences(saved, now, "the model", True)) if saved and now else []


def _differences(saved: Any, now: Any, place: str, is_stock: bool) -> Iterator[Difference]:
    saved, now = _function_name(saved), _function_name(now)
    if isinstance(saved, dict) and isinstance(now, dict):
        kind = saved.get("class_name")
        if kind != now.get("class_name"):
            yield Difference(f"{place} was {kind}, and is {now.get('class_name')}", is_stock)
        elif kind is None:  # A version of Keras may add a setting, or drop one.
            for key in (key for key in saved if key in now and not _IDLE.fullmatch(key)):
                yield from _differences(saved[key], now[key], f"{place}.{key}", is_stock)
        elif kind != "__lambda__":  # Its bytecode changes with the version of Python.
            is_stock = str(saved.get("module")).partition(".")[0] == "keras" or (
                is_stock and kind in _VALUES
            )
            inner = place if kind in _VALUES else kind
            yield from _differences(saved.get("config"), now.get("config"), inner, is_stock)
    elif isinstance(saved, list) and isinstance(now, list) and place.endswith(".layers"):
        if len(saved) != len(now):
            yield Difference(f"it had {len(saved)} layers, and has {len(now)}", is_stock)
        for i, pair in enumerate(zip(saved, now, strict=False)):
            for text, is_certain in _differences(*pair, "the class", is_stock):
                yield Difference(f"in layer {i}, {text}", is_certain)
    elif not place.endswith("put_layers") and saved != now and repr(saved) != repr(now):
        yield Difference(f"{place} was {saved!r:.60}, and is {now!r:.60}", is_stock)


def _function_name(data: Any) -> Any:
    """Versions of Keras give a function by its name alone, or as an entry."""
    is_entry = isinstance(data, dict) and data.get("class_name") == "function"
    return str(data["config"]).rpartition(">")[2] if is_entry else data
