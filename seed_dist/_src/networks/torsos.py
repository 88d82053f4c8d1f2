"""The first part of every network: from observations to features, one step at a time."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.networks import built_in, pictures, stored_models, user_models
from seed_dist._src.networks.encoders import BuiltInEncoder, Encoder, NestedEncoder, Scaling
from seed_dist._src.networks.settings import NetworkSettings
from seed_dist._src.networks.weights import Starts

_TRIAL_ROWS = 3


class Torso(NamedTuple):
    """`model(encoder(...))` gives features `[rows, width]`."""

    encoder: Encoder
    model: keras.Model
    starts: Starts
    width: int

    @property
    def convolves(self) -> bool:
        return any(len(variable.shape) > 2 for variable in self.model.weights)


def _check_backend() -> None:
    if keras.backend.backend() != "tensorflow":
        raise RunError(f"Set KERAS_BACKEND=tensorflow: Keras runs on {keras.backend.backend()}.")


def make_torso(spec: EnvSpec, settings: NetworkSettings, seed: int) -> Torso:
    _check_backend()
    if settings.network_factory:
        return _users(spec, settings.network_factory, settings.normalize_observations, seed)
    dtype = "mixed_bfloat16" if settings.mixed_precision else "float32"
    if settings.network == "mlp":
        encoder = BuiltInEncoder(spec, {}, settings.normalize_observations)
        sizes, activation = settings.hidden_sizes, settings.activation
        model = built_in.mlp(encoder.shapes[0][0], sizes, activation, dtype=dtype)
    else:
        encoder = BuiltInEncoder(spec, _pictures(spec, settings), settings.normalize_observations)
        model = built_in.convolutional(settings.network, encoder.shapes, dtype)
    return Torso(encoder, model, built_in.orthogonal_start, model.output_shape[-1])


def _pictures(spec: EnvSpec, settings: NetworkSettings) -> dict[int, pictures.Picture]:
    side = pictures.SMALLEST_SIDES[settings.network]
    if found := pictures.find(spec, side):
        return found
    raise RunError(
        f"--network={settings.network} needs a picture of at least {side} × {side}, but the "
        f"observation is {spec.observation}."
    )


def _zero_inputs(encoder: Encoder, count: int) -> Any:
    rows = np.zeros((count, encoder.packing.width), encoder.packing.dtype)
    return encoder(Scaling(0.0, 1.0), tuple(map(tf.constant, encoder.split(rows))))


def _users(spec: EnvSpec, factory: str, normalize: bool, seed: int) -> Torso:
    encoder = NestedEncoder(spec, normalize)
    with user_models.seeded(seed):
        model = user_models.make(factory, encoder.space)
        width = user_models.built_width(model, _zero_inputs(encoder, _TRIAL_ROWS), _TRIAL_ROWS)
    return Torso(encoder, model, user_models.own_starts(model), width)


def rebuilt(spec: EnvSpec, settings: NetworkSettings, seed: int, config: Any) -> Torso:
    """A user's torso from its Keras config. It is called on symbols, which take no memory."""
    _check_backend()
    encoder = NestedEncoder(spec, settings.normalize_observations)
    symbols = keras.tree.map_structure(
        lambda x: keras.KerasTensor((_TRIAL_ROWS, *x.shape[1:]), x.dtype.name),
        _zero_inputs(encoder, 0),
    )
    with user_models.seeded(seed):
        model = stored_models.from_config(config)
        width = user_models.built_width(model, symbols, _TRIAL_ROWS)
    return Torso(encoder, model, user_models.own_starts(model), width)
