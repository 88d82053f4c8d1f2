"""A user's Keras model: making it, checking it, and naming its weights."""

import collections
import contextlib
import random
import re
from collections.abc import Iterator
from typing import Any

import keras

from seed_dist._learners.errors import RunError
from seed_dist._learners.networks.weights import Starts
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners.tensors import ActionHead


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within this, new layers' weights follow from the seed: Keras draws theirs from `random`."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def make(factory: UserFunction, space: Any) -> keras.Model:
    """What the factory gives for the observation space."""
    model = factory.call(space)
    if not isinstance(model, keras.Model):
        raise RunError(
            f"The network {factory.name!r} must return a Keras 3 Model, but gave {model!r}."
        )
    if any(isinstance(layer, ActionHead) for layer in model._flatten_layers()):
        raise RunError(
            f"The network {factory.name!r} must end in features: the learner adds the "
            "ActionHead, from the action flags and --state_independent_std."
        )
    return model


def built_width(model: keras.Model, inputs: Any, rows: int) -> int:
    """Calls the model once, on `rows` observations, and gives the width of its features."""
    try:
        output = model(inputs, training=False)
    except Exception as error:
        shapes = keras.tree.map_structure(
            lambda x: f"{getattr(x.dtype, 'name', x.dtype)}{list(x.shape)}", inputs
        )
        raise RunError(f"The network fails on the observations {shapes}: {error}") from error
    shape = getattr(output, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] not in (rows, None):
        found = type(output).__name__ if shape is None else list(shape)
        raise RunError(f"The network must give features [{rows}, width], but gave {found}.")
    return shape[1]


def weight_names(model: keras.Model) -> dict[int, str]:
    """LAYER/NAME for each weight, by its `id`. That depends on the architecture alone.

    LAYER counts the layers that own weights. Keras's own names have numbers that depend on what
    else the process has built, and its order within a layer on which weights are trainable.
    """
    outermost_first = sorted(model._flatten_layers(), key=lambda layer: -len(layer.weights))
    owners = {id(x): id(layer) for layer in outermost_first for x in layer.weights}
    by_owner = collections.defaultdict(list)
    for variable in model.weights:
        by_owner[owners[id(variable)]].append(variable)
    names = {}
    for position, variables in enumerate(by_owner.values()):
        seen = collections.Counter[str]()
        for variable in sorted(variables, key=lambda x: (len(x.name), x.name)):  # 9 before 10.
            stem = re.sub(r"_\d+", "", variable.name)
            names[id(variable)] = f"{position}/{stem}" + (f"_{seen[stem]}" if seen[stem] else "")
            seen[stem] += 1
    return names


def current_values(model: keras.Model) -> Starts:
    """Each weight starts from the value that it has."""
    names = weight_names(model)
    return lambda variable: (names[id(variable)], None)
