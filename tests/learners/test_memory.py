"""The LSTM against Keras's, and its state from the actor to the loss and the replay."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from seed_dist._learners.networks.trunks import Lstm
from seed_dist._learners.networks.weights import WeightLayout
from tests.helpers import close, f32
from tests.learners.rig import PICTURES_AND_MEMORY, Rig, pool_that_fails_once


def test_the_lstm_is_that_of_keras_on_each_episode():
    layout, rng = WeightLayout(), np.random.default_rng(0)
    lstm, reference = Lstm(layout, "x", 3, 4), keras.layers.LSTM(4, return_sequences=True)
    weights = layout.named(f32(rng.normal(size=layout.size)))
    inputs, first = f32(rng.normal(size=(2, 7, 3))), f32(rng.normal(size=(2, 8)))
    reference.build(inputs.shape)
    reference.set_weights(list(weights.values()))
    ended = np.zeros((2, 7), bool)
    ended[0, [2, 6]] = True
    outputs = lstm(weights, tf.constant(inputs.reshape(14, 3)), first, tf.constant(ended))
    expected = reference(inputs, initial_state=tf.split(first, 2, -1)).numpy()
    expected[0, 3:] = reference(inputs[:1, 3:])
    close(outputs[:, :4], expected.reshape(14, 4))


@pytest.mark.parametrize(
    "flags",
    [
        {"agent": "vtrace", **PICTURES_AND_MEMORY, "spread": 0.3},
        {"agent": "vtrace", "lstm_size": 3, "unroll_length": 4, "exploration": "gsde"},
    ],
    ids=["shared", "apart, with noise"],
)
def test_learning_replays_the_memory_that_acted(flags):
    rig = Rig(**flags)
    rig.unroll()
    unroll = rig.unroll()
    acted_on = {"observation": tuple(map(rig.agent.as_rows, unroll.acted_on.observation))}
    steps = rig.agent.as_steps(rig.scaling, rig.agent.rows_of(unroll) | acted_on)
    assert np.abs(unroll.state).min() > 0
    assert unroll.steps.ended[:-1].any()
    close(
        rig.agent.predict(rig.named, steps).parameters,
        np.concatenate(unroll.steps.parameters.swapaxes(0, 1)),
    )


def test_a_bootstrap_remembers_its_episode():
    """The episode's observations are 0, 1, 2 and, at the time limit, 3. Then come 0, and 1."""
    rig = Rig(agent="vtrace", lstm_size=3, unroll_length=4)
    unroll = rig.unroll()
    bootstrap = rig.agent.bootstrap(rig.learner, unroll)
    last = rig.agent.values_of(rig.learner, unroll.observed.at(-1).observation, unroll.last_state)
    rows = {"observation": (f32([[[0], [1], [2], [3]]]),), "ended": tf.zeros([1, 4], bool)}
    steps = rig.agent.as_steps(rig.scaling, {**rows, "memory": tf.zeros([1, 12])})
    values = rig.agent.predict(rig.named, {**steps, "mask": None, "action": None}).value
    close([*bootstrap[:, 0], last[0]], [0, 0, values[3], 0, values[1]])


def test_a_replaced_actor_starts_from_a_fresh_state():
    rig = Rig(pool=pool_that_fails_once(at_poll=6), lstm_size=3, unroll_length=4)
    first, after_the_failure, next_one = rig.unroll(), rig.unroll(), rig.unroll()
    assert not after_the_failure.state.any()
    assert np.array_equal(after_the_failure.steps.parameters, first.steps.parameters)
    assert next_one.state.all()


def test_sac_replays_unrolls_from_the_memory_that_they_began_with():
    rig = Rig(agent="sac", replay_start=1, batch_size=12, **PICTURES_AND_MEMORY)
    by_level = {}
    for _ in range(3):
        unroll = rig.unroll()
        levels = unroll.acted_on.observation[1].ravel()
        by_level |= zip(levels.tolist(), np.concatenate(unroll.steps.parameters), strict=True)
        (rows,), _ = rig.work(unroll)
    assert rows["observation"][0].dtype == tf.uint8
    steps = rig.agent.as_steps(rig.scaling, rows)
    features = rig.agent.features(rig.named, steps).policy
    close(
        rig.policy.head.parameters(rig.named, features, steps["mask"]),
        [by_level[level] for level in np.ravel(rows["observation"][1]).tolist()],
    )
