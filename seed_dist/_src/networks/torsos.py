"""The first part of every network: from observations to features, one step at a time."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from seed_dist._src.actors.environments import EnvSpec
from seed_dist._src.errors import RunError
from seed_dist._src.networks import built_in, pictures, user_models
from seed_dist._src.networks.encoders import BuiltInEncoder, Encoder, NestedEncoder, Scaling
from seed_dist._src.networks.normalizers import RunningMoments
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


def make_torso(spec: EnvSpec, settings: NetworkSettings, seed: int) -> Torso:
    if keras.backend.backend() != "tensorflow":
        raise RunError(f"Set KERAS_BACKEND=tensorflow: Keras runs on {keras.backend.backend()}.")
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


def _users(spec: EnvSpec, factory: str, normalize: bool, seed: int) -> Torso:
    encoder = NestedEncoder(spec, normalize)
    rows = np.zeros((_TRIAL_ROWS, spec.packing.width), spec.packing.dtype)
    scaling = Scaling.of(RunningMoments.empty((encoder.vector_spec.size,)))
    inputs = encoder(scaling, tuple(map(tf.constant, encoder.split(rows))))
    with user_models.seeded(seed):
        model = user_models.make(factory, encoder.space)
        width = user_models.built_width(model, inputs, _TRIAL_ROWS)
    return Torso(encoder, model, user_models.own_start, width)
