"""The first part of every network: from observations to features, one step at a time."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks import built_in, pictures, stored_models, user_layers, user_models
from seed_dist._learners.networks.encoders import BuiltInEncoder, Encoder, NestedEncoder
from seed_dist._learners.networks.settings import NetworkSettings
from seed_dist._learners.networks.weights import Starts
from seed_dist._learners.user_code import UserFunction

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
        return _from_factory(spec, settings.network_factory, settings.normalize_observations, seed)
    dtype = "mixed_bfloat16" if settings.mixed_precision else "float32"
    normalizes = settings.normalize_observations is not False
    if settings.network == "mlp":
        encoder = BuiltInEncoder(spec, {}, normalizes)
        sizes, activation = settings.hidden_sizes, settings.activation
        model = built_in.mlp(encoder.shapes[0][0], sizes, activation, dtype=dtype)
    else:
        found = pictures.find(spec, settings.network, settings.picture_axes)
        encoder = BuiltInEncoder(spec, found, normalizes)
        model = built_in.convolutional(settings.network, encoder.shapes, dtype)
    return Torso(encoder, model, built_in.orthogonal_start, model.output_shape[-1])


def trial_inputs(encoder: Encoder, count: int = _TRIAL_ROWS) -> Any:
    """What the model takes for so many observations of zeros."""
    return encoder(encoder.scaling(), tuple(map(tf.constant, encoder.tree.zeros(count))))


def _from_factory(
    spec: EnvSpec, factory: UserFunction, normalizes: bool | None, seed: int
) -> Torso:
    encoder = NestedEncoder(spec, False)
    with user_models.seeded(seed):
        model = user_models.make(factory, encoder.space)
        width = user_models.built_width(model, trial_inputs(encoder), _TRIAL_ROWS)
    if normalizes is None:
        normalizes = not user_layers.expects_raw_inputs(model, has_bytes=bool(encoder.separate))
    encoder = NestedEncoder(spec, normalizes)
    return Torso(encoder, model, user_models.current_values(model), width)


def rebuilt(spec: EnvSpec, settings: NetworkSettings, seed: int, config: Any) -> Torso:
    """A user's torso from its Keras config. It is called on symbols, which take no memory."""
    _check_backend()
    encoder = NestedEncoder(spec, bool(settings.normalize_observations))
    symbols = keras.tree.map_structure(
        lambda x: keras.KerasTensor((_TRIAL_ROWS, *x.shape[1:]), x.dtype.name),
        trial_inputs(encoder, 0),
    )
    with user_models.seeded(seed):
        model = stored_models.from_config(config)
        width = user_models.built_width(model, symbols, _TRIAL_ROWS)
    return Torso(encoder, model, user_models.current_values(model), width)
