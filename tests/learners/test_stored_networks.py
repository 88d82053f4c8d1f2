"""A user's network comes back from a checkpoint as it was, or is refused with the cause."""

import functools
import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import seed_dist
from tests import fresh
from tests.helpers import close, without_compiling
from tests.running import TINY, saved, snapshot

OBSERVATIONS = np.float32(np.random.default_rng(0).normal(size=(5, 3)))
DATA = np.float32(np.random.default_rng(1).normal(2, 3, size=(50, 3)))


def train(network, logdir, frames=16, **flags):
    flags = {**TINY, "learning_rate": 0.05, "total_environment_frames": frames, **flags}
    return seed_dist.train("Pendulum-v1", network=network, logdir=logdir, **flags)


def actions(policy):
    return np.array([policy.act(x)[0] for x in OBSERVATIONS])


def two_layers(space, frozen=None, activation="tanh"):
    first = layers.Dense(3, activation, trainable=frozen != "layer")
    inputs = keras.Input(space.shape)
    model = keras.Model(inputs, layers.Dense(3, "tanh")(first(inputs)))
    for variable in first.weights if frozen == "variables" else ():
        variable.trainable = False
    return model


def two(**options):
    return functools.partial(two_layers, **options)


@pytest.mark.parametrize("frozen", ["layer", "variables"])
def test_what_is_frozen_may_change(frozen, tmp_path):
    expected, logdir = actions(train(two(frozen=frozen), tmp_path / "a")), tmp_path / "a"
    close(actions(seed_dist.load_policy(logdir)), expected, 1e-6)
    close(actions(seed_dist.load_policy(logdir, network=two_layers)), expected, 1e-6)
    close(actions(train(two(), logdir)), expected, 1e-6)
    if frozen == "layer":
        train(two_layers, tmp_path / "b", init_checkpoint=logdir, learning_rate=1e-12)
        before, after = saved(logdir), saved(tmp_path / "b")
        for name in (name for name in before if name.startswith("weights/")):
            close(after[name], before[name], 1e-6)


@pytest.fixture(scope="module")
def tanh_run(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("tanh")
    train(two(), logdir)
    return logdir


def test_another_activation_is_named(tanh_run, tmp_path):
    before, relu = snapshot(tanh_run), two(activation="relu")
    for attempt in (
        lambda: seed_dist.load_policy(tanh_run, network=relu),
        lambda: train(relu, tanh_run, 32),
        lambda: train(relu, tmp_path / "new", init_checkpoint=tanh_run),
    ):
        with pytest.raises(ValueError, match=r"npz.*Dense.activation was 'tanh', and is 'relu'"):
            attempt()
    assert snapshot(tanh_run) == before
    assert not (tmp_path / "new").exists()


def test_a_layer_that_is_frozen_on_resuming_stops_at_once(tmp_path):
    """Adam still has its momentum."""
    train(two(), tmp_path)
    before = saved(tmp_path)
    train(two(frozen="layer"), tmp_path, 32)
    moved = {k for k, x in saved(tmp_path).items() if not np.array_equal(x, before.get(k))}
    assert {x for x in moved if x.startswith("weights/policy/torso")} == {
        "weights/policy/torso/1/kernel",
        "weights/policy/torso/1/bias",
    }


class Handmade(keras.Model):
    """Its weights have no names, two are not floats, and no config shows its function."""

    function = staticmethod(keras.ops.tanh)

    def __init__(self, space, learns_scale=True):
        super().__init__()
        order = keras.initializers.Constant(2**40 + np.random.default_rng().permutation(3))
        self.scale = self.add_weight((3,), "uniform", trainable=learns_scale)
        self.shift = self.add_weight((3,), "random_normal")
        self.order = self.add_weight((3,), order, "int64", trainable=False)
        self.used = self.add_weight((), "ones", "bool", trainable=False)

    def call(self, x):
        x = keras.ops.take(x, self.order - 2**40, axis=1) * (1 + self.scale) + self.shift
        return keras.ops.where(self.used, self.function(x), 0.0)


def test_a_subclass_keeps_every_weight_and_its_function(tmp_path, monkeypatch):
    expected = actions(train(Handmade, tmp_path))
    assert np.ptp(expected) > 0.01
    for learns_scale in (True, False, True, False):
        network = functools.partial(Handmade, learns_scale=learns_scale)
        close(actions(seed_dist.load_policy(tmp_path, network=network)), expected, 1e-6)
    monkeypatch.setattr(Handmade, "function", staticmethod(keras.ops.relu))
    with pytest.raises(ValueError, match="gives other features than it did"):
        seed_dist.load_policy(tmp_path, network=Handmade)


def test_a_network_that_draws_noise_is_not_refused_for_it(tmp_path):
    def noisy(space):
        return keras.Sequential([layers.Lambda(lambda x: x + tf.random.normal([3]), (3,))])

    train(noisy, tmp_path)
    assert np.isfinite(actions(seed_dist.load_policy(tmp_path, network=noisy))).all()


def adapted(layer):
    layer.adapt(DATA)
    return layer


def built(layer, change):
    layer.build((None, 3))
    change(layer)
    return layer


def randomized(layer):
    rng = np.random.default_rng()  # With no seed, so that a second model does not have them too.
    layer.set_weights([rng.uniform(0.5, 2, x.shape) for x in layer.get_weights()])


def over_steps(layer):
    return keras.Sequential([layers.Reshape((3, 1)), layer, layers.Flatten()])


# Each stock layer with state that takes vectors. The last ones stand for the rest of their kinds.
WITH_STATE = {
    "Normalization": lambda: adapted(layers.Normalization()),
    "given Normalization": lambda: layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6]),
    "BatchNormalization": lambda: built(layers.BatchNormalization(), randomized),
    "SpectralNormalization": lambda: built(
        layers.SpectralNormalization(layers.Dense(3)), lambda x: setattr(x, "trainable", False)
    ),
    "low rank": lambda: built(layers.Dense(3), lambda x: x.enable_lora(2)),
    "int8": lambda: built(layers.Dense(3), lambda x: x.quantize("int8")),
    "Dropout": lambda: layers.Dropout(0.5),
    "GaussianNoise": lambda: layers.GaussianNoise(1.0),
    "PReLU": lambda: built(layers.PReLU(), randomized),
    "LayerNormalization": lambda: layers.LayerNormalization(trainable=False),
    "GRU": lambda: over_steps(layers.Bidirectional(layers.GRU(2, unroll=True))),
    "frozen inside": lambda: over_steps(layers.TimeDistributed(layers.Dense(2, trainable=False))),
}


def side_by_side(space, names=tuple(WITH_STATE)):
    inputs = keras.Input(space.shape)
    parts = [layers.Activation("tanh")(WITH_STATE[name]()(inputs)) for name in names]
    return keras.Model(inputs, layers.Concatenate()(parts))


@pytest.mark.slow
@pytest.mark.compiles
def test_stock_layers_with_state_load_evaluate_and_export(tmp_path):
    policy = train(side_by_side, tmp_path / "run")
    loaded, expected = seed_dist.load_policy(tmp_path / "run"), actions(policy)
    close(actions(loaded), expected, 1e-6)
    assert loaded.evaluate("Pendulum-v1", 1) == policy.evaluate("Pendulum-v1", 1)
    loaded.export(tmp_path / "model")
    serve = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    close(serve(observation=OBSERVATIONS)["action"], expected, 1e-5)


def test_an_adapted_normalization_computes_what_numpy_does(tmp_path):
    def network(space):
        return keras.Sequential([keras.Input((3,)), adapted(layers.Normalization())])

    train(network, tmp_path, normalize_observations=False)
    arrays = saved(tmp_path)
    features = (OBSERVATIONS - DATA.mean(0)) / DATA.std(0)
    output = features @ arrays["weights/policy/head/kernel"] + arrays["weights/policy/head/bias"]
    close(actions(seed_dist.load_policy(tmp_path)), 2 * np.tanh(output[:, :1]))


@pytest.mark.compiles
@pytest.mark.slow
def test_recurrent_layers_take_no_cudnn_op_where_there_is_a_gpu(tmp_path, monkeypatch):
    backend = sys.modules["keras.src.backend.tensorflow.rnn"]
    monkeypatch.setattr(backend, "_is_gpu_available", lambda: True)
    stack = [layers.LSTM(2, return_sequences=True), layers.GRU(2)]
    policy = train(lambda space: over_steps(keras.Sequential(stack)), tmp_path)
    close(actions(seed_dist.load_policy(tmp_path)), actions(policy), 1e-6)


def random_torso(space, seed, refreeze=False):
    """Three to five layers with state, in a chain or side by side, of which some are frozen."""
    rng, freezing = np.random.default_rng(seed), np.random.default_rng([seed, refreeze])
    x = inputs = keras.Input(space.shape)
    for name in rng.choice(list(WITH_STATE), rng.integers(3, 6), replace=False):
        layer, dense = WITH_STATE[name](), layers.Dense(3, rng.choice(["tanh", "gelu"]))
        y = dense(layer(inputs if rng.random() < 0.3 else x))
        x = x + y if rng.random() < 0.5 else y
        frozen = [layer, dense, dense.kernel, dense.bias][freezing.integers(4)]
        frozen.trainable = False
    return keras.Model(inputs, x)


SEEDS = range(2)


@without_compiling()
def round_trips(folder):
    """Prints the actions of each seed's run: loaded, resumed with others frozen, and exported."""
    for seed in SEEDS:
        logdir = f"{folder}/{seed}"
        refrozen = functools.partial(random_torso, seed=seed, refreeze=True)
        loaded = seed_dist.load_policy(logdir)
        loaded.export(f"{logdir}/model")
        serve = tf.saved_model.load(f"{logdir}/model").signatures["serving_default"]
        resumed = train(refrozen, logdir, 48, learning_rate=1e-12, normalize_observations=False)
        found = actions(loaded), actions(resumed), serve(observation=OBSERVATIONS)["action"]
        print(json.dumps(np.array(found).tolist()))


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_random_torsos_come_back_in_a_fresh_process(tmp_path):
    expected = []
    for seed in SEEDS:
        network = functools.partial(random_torso, seed=seed)
        expected.append(
            actions(train(network, tmp_path / str(seed), 32, normalize_observations=False))
        )
        assert np.ptp(expected[-1]) > 1e-3
    code = f"from {__name__} import round_trips; round_trips({str(tmp_path)!r})"
    printed = fresh.run_code(code, tmp_path)
    for line, wanted in zip(printed.splitlines(), expected, strict=True):
        close(json.loads(line), [wanted] * 3, 1e-5)
