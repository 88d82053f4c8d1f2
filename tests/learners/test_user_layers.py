"""A user's Keras model does what `fit` would have it do, or is refused by the layer's name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, regularizers

import seed_dist
from tests import envs
from tests.helpers import close
from tests.learners.rig import Rig
from tests.running import TINY, saved


def train(*stack, **flags):
    flags = TINY | {"total_environment_frames": 32} | flags
    return seed_dist.train(envs.Sign, network=lambda space: keras.Sequential(stack), **flags)


class AddsLoss(layers.Layer):
    def __init__(self, cost, always=True):
        super().__init__()
        self.cost, self.always = cost, always

    def call(self, x, training=False):
        if self.always or training:
            self.add_loss(self.cost * keras.ops.mean(x**2))
        return x


def penalized(cost):
    dense = layers.Dense(
        2, kernel_regularizer=regularizers.L2(cost), activity_regularizer=regularizers.L1(cost)
    )
    return keras.Sequential([keras.Input((3,)), dense, AddsLoss(cost)])


@pytest.mark.parametrize(
    "flags", [{"agent": "ppo", "share_torso": False}, {"agent": "sac", "replay_start": 1}], ids=str
)
def test_regularisers_and_add_loss_give_the_gradient_that_keras_does(flags, uncompiled):
    gradients = []
    for cost in (0.0, 0.5):
        rig = Rig("Sign", network_factory=lambda _, x=cost: penalized(x), spread=0.3, **flags)
        (batch,), _ = rig.work(rig.unroll())
        weights, key = tf.constant(rig.weights), tf.constant([1, 2], tf.int64)
        flat, _ = rig.agent.gradients(weights, weights, rig.scaling, batch, key)
        gradients.append(rig.agent.weight_layout.named(flat.numpy()))
    model, inputs = penalized(0.5), tf.reshape(batch["observation"][0], [-1, 3])
    for torso in ("policy", "value") if flags["agent"] == "ppo" else ("policy",):
        names = [f"{torso}/torso/0/{name}" for name in ("kernel", "bias")]
        model.set_weights([rig.named[name] for name in names])
        with tf.GradientTape() as tape:
            model(inputs)
            loss = sum(model.losses)
        for name, expected in zip(names, tape.gradient(loss, model.weights), strict=True):
            close(gradients[1][name] - gradients[0][name], expected, 1e-4)


def test_constraints_hold_after_every_update(tmp_path):
    constraints = {"kernel_constraint": "non_neg", "bias_constraint": keras.constraints.MaxNorm(0)}
    frozen = layers.Dense(4, kernel_constraint="non_neg", trainable=False)
    train(frozen, layers.Dense(8, **constraints), logdir=tmp_path)
    arrays = saved(tmp_path)
    assert arrays["weights/policy/torso/1/kernel"].min() == 0
    assert not arrays["weights/policy/torso/1/bias"].any()
    close(arrays["weights/policy/torso/0/kernel"], frozen.kernel)


class Wraps(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.BatchNormalization(name="hidden")

    def call(self, x, training=False):
        return self.inner(x, training=training)


class OwnMean(layers.Layer):
    def build(self, shape):
        self.mean = self.add_weight(shape[1:], "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.mean.assign(0.9 * self.mean + 0.1 * keras.ops.mean(x, 0))
        return x - self.mean


class Noisy(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, x):
        return x + keras.random.normal((3,), seed=self.seeds)


def as_integers():
    return layers.Lambda(lambda x: tf.cast(x, tf.int64))


REFUSED = {
    "BatchNormalization '.*' updates itself": lambda: [layers.BatchNormalization()],
    "BatchNormalization 'hidden' updates itself": lambda: [Wraps()],
    "OwnMean '.*' updates itself": lambda: [OwnMean()],
    "SpectralNormalization '.*' updates": lambda: [layers.SpectralNormalization(layers.Dense(2))],
    "AddsLoss '.*' calls add_loss only with": lambda: [AddsLoss(1.0, always=False)],
    "Noisy '.*' changes its own state": lambda: [Noisy()],
    "GRU '.*' changes its own state": lambda: [
        layers.Reshape((3, 1)),
        layers.GRU(2, stateful=True),
    ],
    "IntegerLookup '.*' has the op": lambda: [as_integers(), layers.IntegerLookup(vocabulary=[1])],
    "Hashing '.*' has the op": lambda: [as_integers(), layers.Hashing(4)],
}


@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.compiles
def test_a_layer_that_cannot_do_its_job_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        train(*REFUSED[message]())


def test_noise_that_stays_off_is_named(caplog):
    train(layers.Dense(2), layers.Dropout(0.5), layers.GaussianNoise(1.0))
    assert "so its Dropout and GaussianNoise adds no noise" in caplog.text


def adapted():
    layer = layers.Normalization()
    layer.adapt(np.float32([[40, 45, 50], [60, 55, 52]]))
    return layer


def pretrained():
    return layers.BatchNormalization(moving_mean_initializer="uniform")


FIRST_LAYERS = {
    "frozen": (lambda: layers.Dense(3, trainable=False), {}, False),
    "adapted": (adapted, {}, False),
    "pretrained statistics": (pretrained, {}, False),
    "rescaling": (lambda: layers.Rescaling(0.1, -5), {}, False),
    "never adapted": (layers.Normalization, {}, True),
    "plain": (lambda: layers.Dense(3), {}, True),
    "frozen, by the flag": (adapted, {"normalize_observations": True}, True),
}


@pytest.mark.parametrize("name", FIRST_LAYERS)
def test_a_torso_that_was_fitted_to_raw_inputs_gets_them(name, tmp_path):
    first, flags, is_standardized = FIRST_LAYERS[name]
    flags = flags | {"logdir": tmp_path, "env_kwargs": {"offset": 50, "unit": 10}}
    model = keras.Sequential([first(), layers.Dense(2)])
    train(model, **flags)
    arrays, x = saved(tmp_path), np.random.default_rng(0).uniform(40, 60, (20, 3))
    torso = {k.partition("policy/torso/")[2]: x for k, x in arrays.items() if k[:7] == "weights"}
    for position, layer in enumerate(layer for layer in model.layers if layer.weights):
        for weight in layer.trainable_weights:
            weight.assign(torso[f"{position}/{weight.name}"])
    seen = (x - arrays["observations.mean"]) / np.sqrt(arrays["observations.variance"])
    features = np.asarray(model(np.float32(seen if is_standardized else x)))
    logits = features @ arrays["weights/policy/head/kernel"] + arrays["weights/policy/head/bias"]
    policy = seed_dist.load_policy(tmp_path)
    assert [policy.act(row)[0] for row in x] == logits.argmax(1).tolist()
    assert bool(arrays["observations.weight"]) == is_standardized
