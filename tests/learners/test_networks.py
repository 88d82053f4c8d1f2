"""Torsos, users' models, gSDE and autoregressive heads, against NumPy and enumeration."""

import itertools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import signal, stats

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.errors import RunError
from seed_dist._learners.networks import stored_models
from seed_dist._learners.runs.building import agent_for
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.spaces.reading import read_space
from tests.helpers import box, close, f32
from tests.learners.rig import Rig


def spec_of(shape):
    picture = read_space(spaces.Box(0, 255, shape, np.uint8), observation=True)
    return EnvSpec(picture, read_space(spaces.Discrete(6)), None, ("uint8",))


@pytest.mark.parametrize(("network", "count"), [("nature", 1_684_128), ("impala", 1_089_232)])
def test_the_papers_torsos_have_their_weights(network, count):
    """Nature: 8,224 + 32,832 + 36,928 + 1,606,144. IMPALA: 97,744 + 11 · 11 · 32 · 256 + 256."""
    agent = agent_for(
        spec_of((4, 84, 84)), Settings.from_flags({"env_name": "x", "network": network})
    )
    sizes = {name: math.prod(shape) for name, shape in agent.weight_layout.shapes.items()}
    assert sum(size for name, size in sizes.items() if "torso" in name) == count


def test_a_picture_takes_the_convolution_and_the_rest_joins_after_it():
    rig = Rig("Screen", network="small_conv", spread=0.2)
    (observed, steps, *_), w = rig.unroll(), rig.agent.weight_layout.named(rig.weights)
    picture, level = (x[0, 0] for x in observed.observation)
    picture = picture.reshape(2, 8, 8).transpose(1, 2, 0) / 255
    filters = np.moveaxis(w["policy/torso/picture0_conv0/kernel"], -1, 0)
    maps = np.concatenate([signal.correlate(picture, x, "valid") for x in filters], -1)
    x = np.append(np.maximum(0, maps + w["policy/torso/picture0_conv0/bias"]), level)
    x = np.maximum(0, x @ w["policy/torso/dense0/kernel"] + w["policy/torso/dense0/bias"])
    logits, allowed = x @ w["policy/head/kernel"] + w["policy/head/bias"], observed.mask[0, 0]
    close(steps.parameters[0, 0][allowed], logits[allowed])
    assert sum(x.nbytes for x in observed.observation) == 7 * 2 * (128 + 4)


def test_a_users_model_gets_the_space_and_its_nesting_and_never_trains_its_statistics():
    class Own(keras.Model):
        def __init__(self, space):
            super().__init__()
            seen.append(space)
            self.stack = [
                keras.layers.Dense(3),
                keras.layers.BatchNormalization(),
                keras.layers.Dropout(0.5),
            ]

        def call(self, x):
            seen.append({key: (value.dtype.name, value.shape[1:]) for key, value in x.items()})
            x = x["level"]
            for layer in self.stack:
                x = layer(x)
            return x

    seen = []
    rig = Rig("Screen", network_factory=Own, agent="vtrace", spread=0.1)
    assert seen[0] == spaces.Dict(picture=spaces.Box(0, 255, (2, 8, 8), np.uint8), level=box(-9, 9))
    assert seen[1] == {"picture": ("uint8", (2, 8, 8)), "level": ("float32", (1,))}

    flat = rig.agent.weight_layout.initial(rig.rng)
    rows = {
        **rig.agent.rows_of(rig.unroll()),
        **dict.fromkeys(("reward", "bootstrap", "weight"), np.ones((2, 6), "f")),
    }
    rows["parameters"] = 0 * rows["mask"].astype("f")
    arguments = tf.nest.map_structure(tf.constant, (flat, flat[:0], rig.scaling, rows, [1, 2]))
    once, again = (rig.agent.gradients(*arguments)[0].numpy() for _ in range(2))
    assert np.array_equal(once, again)
    still = {
        name.split("/")[-1]
        for name, x in rig.agent.weight_layout.named(once).items()
        if not x.any()
    }
    assert still == {"moving_mean", "moving_variance", "log_entropy_cost"}


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda space: None, "must return a Keras 3 Model"),
        (lambda: None, "Cannot call --network_factory"),
        (lambda space: keras.Sequential([keras.layers.Reshape((1, 1))]), r"gave \[3, 1, 1\]"),
        (
            lambda space: keras.Sequential([keras.layers.Conv2D(1, 1)]),
            r"fails on .*float32\[3, 1\]",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_wrong_model_is_named(factory, message):
    with pytest.raises(RunError, match=message):
        Rig(network_factory=factory)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = keras.layers.Dense(2)

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return 2 * self.dense(x)


def functional():
    inputs = {"a": keras.Input((3,), name="a"), "b": keras.Input((), dtype="int32", name="b")}
    inner = keras.Input((2,))
    shared = keras.Model(inner, keras.layers.Dense(2, "gelu")(inner))
    parts = [shared(inputs["a"][:, 1:] / 2), shared(keras.layers.Embedding(4, 2)(inputs["b"]))]
    return keras.Model(inputs, keras.ops.concatenate(parts, -1))


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (functional, {"a": f32([[1, 2, 3]]), "b": np.array([3], np.int32)}),
        (lambda: keras.Sequential([keras.layers.Dense(2, "tanh")]), f32([[1, 2, 3]])),
        (Subclassed, f32([[1, 2, 3]])),
    ],
    ids=["functional", "sequential", "subclass"],
)
def test_each_kind_of_model_is_rebuilt_from_its_config_as_often_as_asked(make, inputs):
    model = make()
    expected, config = model(inputs), stored_models.to_config(model)
    for _ in range(2):
        rebuilt = stored_models.from_config(config)
        rebuilt(inputs)
        rebuilt.set_weights(model.get_weights())
        assert np.array_equal(rebuilt(inputs), expected)


def test_gsde_noise_is_a_lasting_function_of_the_state_with_the_std_that_is_scored():
    rig, rows = Rig(exploration="gsde", noise_resample_steps=3, spread=0.2), 4000
    chooser, one = rig.policy.head, f32(0.1 * rig.rng.normal(size=(1, 8)))  # Unsaturated.
    explore = tf.function(
        lambda *x: chooser.explore(rig.named, x[0], None, *x[1:]), jit_compile=True
    )
    noise, deviations = tf.zeros([rows, chooser.noise_size]), []
    for step, scale in enumerate(f32([1, 1, -2, 1])):
        features = tf.constant(np.tile(scale * one, (rows, 1)))
        actions, parameters, noise = explore(features, tf.constant([1, step], tf.int64), noise)
        loc, raw = parameters.numpy().T
        deviations.append(np.arctanh((np.float64(actions)[:, 0] - 0.3) / 0.4) - loc)
    std = np.logaddexp(0, raw[0] + np.log(np.expm1(0.999))) + 1e-3
    assert stats.kstest(deviations[3], stats.norm(0, std).cdf).pvalue > 0.01
    assert np.array_equal(deviations[0], deviations[1])
    assert np.corrcoef(deviations[0], deviations[2])[0, 1] < -0.999
    assert abs(np.corrcoef(deviations[0], deviations[3])[0, 1]) < 0.05


def test_autoregressive_actions_have_the_chances_that_are_scored():
    rig, rows = Rig("Choices", autoregressive=True, spread=0.2), 20_000
    chooser, one = rig.policy.head, f32(rig.rng.normal(size=(1, 8)))
    every = np.array(list(itertools.product(range(2), range(3), range(2), range(2))))
    parameters = chooser.parameters(rig.named, tf.constant(np.tile(one, (24, 1))), None, every)
    chances = np.exp(np.float64(chooser.distribution.log_prob(parameters, every)))
    close(chances.sum(), 1)
    table = chances.reshape(6, 4)
    assert np.abs(table - np.outer(table.sum(1), table.sum(0))).max() > 0.005  # Not independent.
    choose = tf.function(lambda x: chooser.choose(rig.named, x, None, tf.constant([1, 2]))[0])
    counts = (choose(np.tile(one, (rows, 1))).numpy()[:, None] == every).all(-1).sum(0)
    assert stats.chisquare(counts, rows * chances / chances.sum()).pvalue > 0.01
