import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from seed_dist import ActionHead
from tests.envs import OddKeys, Part
from tests.helpers import box, close, config, f32, given_std

SPACE = spaces.Dict([("z", spaces.Discrete(3, start=1)), ("a", box([0, -np.inf], [4, np.inf]))])
X = f32(np.random.default_rng(0).normal(size=(6, 2, 64)))


def test_it_starts_uniform_and_centred():
    parameters = ActionHead(SPACE)(X)
    assert parameters.shape == [6, 2, 7]
    assert 0 < np.abs(parameters).max() < 0.1


def test_a_state_independent_std_is_shared_and_learned():
    head = ActionHead(SPACE, state_independent_std=True)
    with tf.GradientTape() as tape:
        parameters = head(X)
        entropy = head.distribution.entropy(parameters)
    assert np.flatnonzero(np.ptp(parameters, (0, 1)) == 0).tolist() == [5, 6]
    assert np.all(tape.gradient(entropy, head.scales) > 0)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_gives_float32_parameters(policy):
    head = ActionHead(SPACE, state_independent_std=True, dtype=policy)
    model = keras.Sequential([keras.Input((2, 64)), keras.layers.Dense(8, dtype=policy), head])
    with tf.GradientTape() as tape:
        parameters = model(X)
        log_prob = head.distribution.log_prob(parameters, f32([1, 4, 0]))
    assert parameters.dtype == model.outputs[0].dtype == tf.float32
    assert all(
        np.isfinite(g).all() and np.any(g) for g in tape.gradient(log_prob, model.trainable_weights)
    )


def test_a_saved_model_keeps_its_space_its_configs_and_its_scales(tmp_path):
    """`test_fit.py` loads one in a new process."""
    configs = {("a",): config("censored", action_gaussian_std_fn="safe_exp")}
    head = ActionHead(SPACE, configs, state_independent_std=True)
    model = keras.Sequential([keras.Input((2, 64)), head])
    head.scales.assign([0.5, -1])
    configs[("a",)].postprocessor = "Tanh"  # Too late to matter.
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    d = loaded.layers[-1].distribution
    assert list(d.heads) == [("z",), ("a",)]
    close(d.entropy(loaded(X)), head.distribution.entropy(model(X)))


def test_what_cannot_be_saved_or_loaded_says_why():
    with pytest.raises(ValueError, match="built-in std functions"):
        ActionHead(SPACE, given_std()).get_config()
    with pytest.raises(ValueError, match="Upgrade"):
        ActionHead.from_config({**ActionHead(SPACE).get_config(), "format_version": 99})


def test_it_keeps_a_mask_of_steps():
    inputs = keras.Input((2, 3))
    parameters = ActionHead(SPACE)(keras.layers.Masking()(inputs))
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(parameters))
    model.layers[2].kernel.assign(np.ones((3, 7)))
    close(model(f32([[[1, 2, 3], [0, 0, 0]]])), [[6] * 7])


def test_keys_that_are_not_strings_are_saved(tmp_path, uncompiled):
    space = OddKeys.action_space
    head = ActionHead(space, {(Part.ARM,): config("beta"), (("arm", 0),): config("clipped")})
    keras.Sequential([keras.Input([3]), head]).save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras").layers[0].distribution
    assert list(loaded.heads) == [(key,) for key in space]
    assert [row.split()[-3] for row in loaded.describe().splitlines()[1:]] == [
        "normal",
        "categorical",
        "beta",
    ]
    action = loaded.to_env(loaded.mode(tf.zeros(loaded.param_size)))
    assert action in space
    assert action[Part.ARM] == 1


def test_a_tf_module_finds_trains_and_saves_its_variables(tmp_path):
    agent = tf.Module()
    agent.heads = {"policy": ActionHead(SPACE, state_independent_std=True)}
    head = agent.heads["policy"]
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(head.distribution.log_prob(head(X), [2.0, 3, 1]))
    variables, before = agent.trainable_variables, head.get_weights()
    assert [x.shape for x in variables] == [(64, 5), (5,), (2,)]
    keras.optimizers.SGD(0.1).apply(tape.gradient(loss, variables), list(variables))
    assert not any(map(np.array_equal, head.get_weights(), before))
    assert len(head.trainable_variables) == 3

    path, trained = tf.train.Checkpoint(agent=agent).save(tmp_path / "ckpt"), head(X)
    head.set_weights(before)
    tf.train.Checkpoint(agent=agent).restore(path)
    close(head(X), trained)
