"""`ActionHead` with Keras's `fit`: its arguments, its loss, its metric and its decoder."""

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from gymnasium import spaces

from seed_dist import ActionHead
from tests import fresh
from tests.helpers import box, close, config, f32, finite
from tests.helpers import value_and_gradient as with_gradient

RNG = np.random.default_rng(0)
LOGITS = f32(RNG.normal(size=(2, 3, 4)))
LABELS, VALID = np.array([[0, 3, -100], [2, 99, 1]]), np.array([[1, 1, 0], [1, 0, 1]], bool)
LOSSES = -np.take_along_axis(scipy.special.log_softmax(LOGITS, -1), LABELS[..., None] % 4, -1)[
    ..., 0
]


def masked(x, mask):
    x = tf.identity(x)
    x._keras_mask = tf.constant(mask)
    return x


def test_it_takes_the_arguments_of_dense():
    arguments = {"kernel_initializer": "ones", "kernel_regularizer": "l2", "use_bias": False}
    head = ActionHead.from_config(ActionHead(spaces.Discrete(3), **arguments).get_config())
    dense = keras.layers.Dense(3, **arguments)
    close(head(LOGITS), dense(LOGITS))
    close(head.losses, dense.losses)
    assert len(head.weights) == 1


def test_an_action_mask_as_an_argument_and_as_a_model_s_input():
    head = ActionHead(spaces.Dict(a=spaces.Discrete(2), b=box()), kernel_initializer="zeros")
    expected = [[0, -np.inf, 0, 0], [-np.inf, 0, 0, 0]]
    close(head(LOGITS[:, 0], action_mask={"a": np.eye(2, dtype=bool)}), expected)
    features, allowed = keras.Input([4]), keras.Input([4], dtype="bool")
    model = keras.Model([features, allowed], head(features, action_mask=allowed))
    close(model.predict([LOGITS[:, 0], np.eye(2, 4, dtype=bool)], verbose=0), expected)


def test_rows_that_are_left_out_add_exactly_nothing(call):
    loss, logits = ActionHead(spaces.Discrete(4)).loss(), np.where(VALID[..., None], LOGITS, np.nan)

    def step(logits, labels):
        by_mask = with_gradient(lambda p: loss(labels, masked(p, VALID)), logits)
        return *by_mask, *with_gradient(lambda p: loss(labels, p, 2.0 * VALID), logits)

    by_mask, gradient, by_weight, other_gradient = call(step, logits, LABELS)
    close([by_mask, by_weight], [LOSSES[VALID].mean(), 2 * LOSSES[VALID].sum() / 6])
    exact = (scipy.special.softmax(LOGITS, -1) - np.eye(4)[LABELS % 4]) * VALID[..., None]
    close([gradient, other_gradient], [exact / 4, exact / 3])


def test_shapes_of_labels_and_weights():
    loss, labels = ActionHead(spaces.Discrete(4)).loss(reduction=None), LABELS % 4
    close(loss(f32(labels[..., None]), LOGITS), LOSSES)
    close(loss(labels, LOGITS, [1, 3]), LOSSES * [[1], [3]])
    close(loss(labels, masked(LOGITS, VALID), np.full((2, 3, 1), 2)), 2 * LOSSES * VALID)
    assert ActionHead(box()).loss(reduction=None)([0.1, 0.2], tf.zeros([2, 2])).shape == [2]
    with pytest.raises(ValueError, match=r"flat actions of shape \(2, 3\).*not one-hot"):
        loss(np.eye(4)[labels], LOGITS)


def test_accuracy_is_over_the_discrete_elements_that_count():
    either = spaces.OneOf((spaces.Discrete(2), spaces.Discrete(2)))
    accuracy = ActionHead(spaces.Tuple((box(), spaces.MultiBinary(2), either))).accuracy()
    parameters = f32([[0, 0, 1, -1, 1, 0, 0, 1, 0, 0]] * 4)  # Its mode is [0, 1, 0, 0, 1, 0].
    labels = f32([[0.5, 1, 0, 0, 1, 0], [0, 1, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0], [np.nan] * 6])
    accuracy.update_state(labels, masked(parameters, [True, True, True, False]))
    close(accuracy.result(), (4 + 2 + 2) / 12)
    accuracy.update_state(labels, parameters, [3, 0, 0, 0])
    close(accuracy.result(), (8 + 12) / 24)
    with pytest.raises(ValueError, match="needs discrete elements"):
        ActionHead(box()).accuracy()


def test_a_decoder_gives_modes_or_fresh_samples():
    head = ActionHead(spaces.Discrete(4, start=1))
    greedy = head.decoder(dtype="mixed_bfloat16")(f32([[1, 1.001, 0, 0]]))
    assert (greedy.numpy().tolist(), greedy.dtype) == ([2], tf.int64)
    sampler = keras.Sequential([keras.Input([4]), head.decoder(greedy=False)])
    assert (sampler.outputs[0].shape, sampler.outputs[0].dtype) == ((None,), "int64")
    samples = sampler.predict(np.tile(f32([0, 0, -np.inf, 0]), (64, 1)), verbose=0)
    assert set(samples) == {1, 2, 4}
    assert np.any(samples[:32] != samples[32:])


_GO_ON = """
import keras, numpy as np
from seed_dist import ActionHead

model, data = keras.models.load_model("model.keras"), dict(np.load("data.npz"))
before = model.evaluate(**data, verbose=0)
model.fit(**data, epochs=30, verbose=0)
actions = keras.models.load_model("actor.keras")(data["x"])
np.savez("found.npz", before=before, after=model.evaluate(**data, verbose=0), actions=actions)
"""


@pytest.mark.slow
@pytest.mark.xdist_group("fresh")
def test_a_compiled_model_goes_on_fitting_in_a_new_process(tmp_path):
    keras.utils.set_random_seed(0)
    head = ActionHead([spaces.Discrete(2), box()], config(action_max_gaussian_std=0.5))
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.Masking(), head])
    model.compile(keras.optimizers.Adam(0.03), head.loss(), metrics=[head.accuracy()])
    x = f32(np.random.default_rng(0).normal(size=(32, 5, 3)))
    y = f32(np.stack([x[..., 0] > 0, np.tanh(x[..., 1] / 2 + x[..., 2] ** 2 / 9)], -1))
    x[:, 3:], y[:, 3:] = 0, np.nan
    model.fit(x, y, epochs=2, verbose=0)
    actor = keras.Model(model.inputs[0], head.decoder()(model.outputs[0]))
    model.save(tmp_path / "model.keras")
    actor.save(tmp_path / "actor.keras")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    fresh.run_code(_GO_ON, tmp_path)

    found, parameters = np.load(tmp_path / "found.npz"), model(x)[:, :3]
    loss = -np.mean(head.distribution.log_prob(parameters, y[:, :3]))
    close(found["before"], [loss, np.mean(np.argmax(parameters[..., :2], -1) == y[:, :3, 0])])
    close(found["actions"], actor(x))
    model.fit(x, y, epochs=30, verbose=0)  # With the same state of its optimiser.
    close(found["after"], model.evaluate(x, y, verbose=0), 1e-3)
    assert finite(found["after"])
    assert found["after"][0] < loss - 0.5
    assert found["after"][1] > 0.95
