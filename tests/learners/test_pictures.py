"""Which parts of an observation are convolved, along which axes, and on what scale."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import seed_dist
from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.networks.normalizers import RunningMoments
from seed_dist._learners.networks.torsos import make_torso
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.spaces.reading import read_space
from tests import envs
from tests.format_2.record import Depth
from tests.helpers import close
from tests.running import TINY, saved


def encoder_for(space, stacked=False, **flags):
    leaves = space.values() if isinstance(space, spaces.Dict) else [space]
    dtypes = tuple(leaf.dtype.name for leaf in leaves)
    read = read_space(space, observation=True), read_space(spaces.Discrete(2))
    settings = Settings.from_flags({"env_name": "x", "network": "small_conv", **flags})
    return make_torso(EnvSpec(*read, None, dtypes, stacked), settings.network, 0).encoder


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def inputs_of(encoder, observations, moments=None):
    arrays = encoder.tree.arrays(np.array(observations), (len(observations),))
    rows = tuple(x.astype(f.storage) for x, f in zip(arrays, encoder.tree.fields, strict=True))
    if moments:
        moments = RunningMoments.of(encoder.measured(rows))
    return [np.asarray(x) for x in encoder(encoder.scaling(moments), rows)]


@pytest.mark.parametrize(
    ("shape", "stacked", "flag", "order"),
    [
        ((9, 8), False, None, (0, 1)),
        ((9, 8, 3), False, None, (0, 1, 2)),
        ((3, 9, 8), False, None, (1, 2, 0)),
        ((5, 5, 5), False, None, (0, 1, 2)),
        ((17, 9, 9), False, None, (1, 2, 0)),
        ((4, 4, 16), False, None, (0, 1, 2)),
        ((4, 9, 8), True, None, (1, 2, 0)),
        ((12, 9, 8, 3), True, None, (1, 2, 0, 3)),
        ((4, 9, 8, 3), False, None, (1, 2, 0, 3)),
        ((4, 3, 9, 8), False, None, (2, 3, 0, 1)),
        ((6, 7, 12), False, "hwc", (0, 1, 2)),
        ((6, 7, 12), False, "CHW", (1, 2, 0)),
        ((20, 24, 3, 3), False, "hwcc", (0, 1, 2, 3)),
        ((2, 6, 7, 12), True, "hwc", (1, 2, 0, 3)),
    ],
    ids=str,
)
def test_the_axes_of_a_picture(shape, stacked, flag, order):
    values = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    (found,) = inputs_of(encoder_for(picture(*shape), stacked, picture_axes=flag), [values])
    expected = values.transpose(order) / 255
    close(found[0], expected.reshape(*expected.shape[:2], -1))


CAMERA_AND_HISTORY = spaces.Dict(camera=picture(9, 8, 3), history=spaces.Box(-1, 1, (4, 10)))


@pytest.mark.parametrize(
    ("space", "flag", "message"),
    [
        (picture(6, 7, 12), None, "Give --picture_axes=hwc or --picture_axes=chw"),
        (picture(20, 24, 3, 3), None, "Give --picture_axes=hwcc or"),
        (CAMERA_AND_HISTORY, None, "--picture_axes=history=hw, .* --picture_axes=history=none"),
        (CAMERA_AND_HISTORY, "cam=hwc", r"its arrays are \['camera', 'history'\]"),
        (picture(6, 7, 12), "hw", r"a letter for each axis of \(6, 7, 12\)"),
        (picture(6, 7, 2), "chw", "needs a picture of at least 3 × 3"),
        (picture(6, 7, 12), "none", "needs a picture of at least 3 × 3"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_doubt_is_refused_with_the_flag_that_settles_it(space, flag, message):
    with pytest.raises(ValueError, match=message):
        encoder_for(space, **({"picture_axes": flag} if flag else {}))


def test_a_key_can_be_no_picture_and_one_of_a_cameras_size_is_one():
    space = spaces.Dict({**CAMERA_AND_HISTORY, "depth": spaces.Box(0, 9, (9, 8))})
    assert encoder_for(space, picture_axes="history=none").shapes == [(9, 8, 3), (9, 8, 1), (40,)]


def test_the_flag_is_a_dict_in_python_and_is_stored(tmp_path):
    flags = TINY | {"network": "small_conv", "picture_axes": {"picture": "hwc"}}
    with pytest.raises(ValueError, match=r"reads \(2, 8, 8\) as hwc"):
        seed_dist.train(envs.Screen, **flags)
    flags |= {"picture_axes": {"picture": "cwh", "level": "none"}, "logdir": tmp_path}
    policy = seed_dist.train(envs.Screen, total_environment_frames=16, **flags)
    assert saved(tmp_path)["weights/policy/torso/picture0_conv0/kernel"].shape == (3, 3, 2, 16)
    stored = seed_dist.load_policy(tmp_path)
    assert stored.evaluate(envs.Screen, 2) == policy.evaluate(envs.Screen, 2)


def colour_and_depth(count=200):
    """Each frame is all red or all green, with depths of up to 65,535."""
    rng = np.random.default_rng(0)
    colours = np.eye(3)[rng.integers(2, size=count), None, None] * np.ones((6, 6, 1)) * 255
    return np.concatenate([colours, rng.uniform(0, 65_535, (count, 6, 6, 1))], -1)


def test_each_channel_has_its_own_bounds():
    high, frames = np.resize(np.float32([255, 255, 255, 65_535]), (6, 6, 4)), colour_and_depth()
    (found,) = inputs_of(encoder_for(spaces.Box(0, high), normalize_observations=False), frames)
    close(found, frames / high)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 1e-4), (1e6, -1e9)])
def test_channels_of_floats_come_to_one_size_in_any_unit(unit, offset):
    encoder, frames = encoder_for(spaces.Box(-np.inf, np.inf, (6, 6, 4))), colour_and_depth()
    (found,) = inputs_of(encoder, offset + unit * frames, True)
    least, greatest = frames.min((1, 2)), frames.max((1, 2))
    spread = (greatest - least).mean(0) + least.std(0) + greatest.std(0)
    expected = (frames - least.mean(0)) / np.where(spread > 0, spread, np.inf)
    np.testing.assert_allclose(found, expected, 0, 1e-3)
    assert all(0.25 < found[..., channel].std() < 0.6 for channel in (0, 1, 3))


def test_a_sparse_grid_of_floats_stays_zeros_and_ones():
    frames = np.eye(36).reshape(36, 6, 6, 1)
    close(inputs_of(encoder_for(spaces.Box(0, 255, (6, 6, 1))), frames, True)[0], frames)


def test_a_picture_of_floats_keeps_its_scale_when_loaded_and_exported(tmp_path):
    flags = TINY | {"network": "small_conv", "picture_axes": "hwc", "learning_rate": 0.01}
    policy = seed_dist.train(Depth, logdir=tmp_path / "run", total_environment_frames=32, **flags)
    frames = np.float32(
        np.random.default_rng(0).uniform(0, Depth.observation_space.high, (4, 3, 4, 3))
    )
    expected = [np.hstack(policy.act(x)[0]) for x in frames]
    assert saved(tmp_path / "run")["observations.mean"].shape == (6,)
    seed_dist.load_policy(tmp_path / "run").export(tmp_path / "model")
    serve = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    close(serve(observation=frames)["action"], expected)
