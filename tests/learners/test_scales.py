"""Units, offsets and outliers of observations and rewards, against plain NumPy statistics."""

import functools
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seed_dist
from seed_dist._learners.networks.normalizers import Normalizers
from seed_dist._learners.training.batch_statistics import BatchStatistics
from tests import envs
from tests.helpers import close
from tests.learners.rig import Rig
from tests.running import TINY, saved, vector

GAMMA, EPISODE = 0.9, 10
SEEDS = st.integers(0, 2**16)
UNITS = st.integers(-20, 20).map(lambda exponent: 10.0**exponent)
# The steps and the environments of a batch: SAC's, V-trace's and PPO's.
BATCHES = st.sampled_from([(16, 1), (20, 16), (128, 8)])
quick = settings(max_examples=25)


@functools.cache
def encoder():
    return Rig("Sign").policy.encoder


def measured(observations, rewards, steps=128, episode=EPISODE):
    """The normalisers after `[T, B, 3]` and `[T, B]`, in batches of so many steps."""
    statistics_of, normalizers = BatchStatistics(encoder(), GAMMA), Normalizers.empty(3)
    lengths = np.arange(len(rewards))[:, None] % episode + np.ones(rewards.shape)
    for start in range(0, len(rewards), steps):
        part = slice(start, start + steps)
        arrays = {"reward": rewards[part], "episode_length": lengths[part]}
        batch = types.SimpleNamespace(
            acted_on=types.SimpleNamespace(observation=(np.float32(observations[part]),)),
            steps=types.SimpleNamespace(**arrays, is_transition=lengths[part] > 0),
        )
        normalizers = normalizers.merged(statistics_of(batch, normalizers))
    return normalizers


def standardized(normalizers, observations):
    scaling = encoder().scaling(normalizers.observations)
    return encoder()(scaling, (np.float32(observations).reshape(-1, 3),))[0].numpy()


def std_of_returns(rewards, episode=EPISODE):
    sums = [
        GAMMA ** np.arange(t % episode, -1, -1) @ rewards[t - t % episode : t + 1]
        for t in range(len(rewards))
    ]
    return np.std(sums)


def noise(seed, width, frames=10_240):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(frames // width, width, 3)), rng.random((frames // width, width))


@quick
@given(SEEDS, BATCHES, UNITS, st.floats(-1000, 1000), UNITS)
def test_any_unit_and_offset_give_the_plain_standard_scores(seed, batch, unit, offset, reward_unit):
    x, rewards = noise(seed, batch[1], 2560)
    normalizers = measured(unit * (x + offset), reward_unit * rewards, batch[0])
    expected = ((x - x.mean((0, 1))) / x.std((0, 1))).reshape(-1, 3)
    np.testing.assert_allclose(standardized(normalizers, unit * (x + offset)), expected, 0, 1e-3)
    close(normalizers.scaled_rewards(reward_unit * rewards), rewards / std_of_returns(rewards))


@quick
@given(SEEDS, BATCHES, st.sampled_from([0, 1, 7, 300, -1]), st.sampled_from([1e4, -1e9, 1e30]))
def test_an_outlier_anywhere_leaves_the_scales_near(seed, batch, step, size):
    x, rewards = noise(seed, batch[1])
    spiked, punished = x.copy(), rewards.copy()
    spiked[step, 0, 0] = punished[step, 0] = size
    normalizers = measured(spiked, punished, batch[0])
    assert 0.8 < standardized(normalizers, x)[:, 0].std() < 1.01
    assert abs(standardized(normalizers, x)[:, 0].mean()) < 0.05
    assert 0.7 < normalizers.scaled_rewards(np.ones(1)) * std_of_returns(rewards) < 1.01
    assert abs(normalizers.scaled_rewards(np.array([size]))) < 100


def test_outliers_that_keep_coming_do_not_add_up():
    x, rewards = noise(0, 8, 30 * 10_240)
    spiked, punished = x.copy(), rewards.copy()
    spiked[600::1280, 0, 0], punished[600::1280, 0] = 1e4, -1e9
    normalizers = measured(spiked, punished)
    assert 0.8 < standardized(normalizers, x)[:, 0].std() < 1
    assert 0.7 < normalizers.scaled_rewards(np.ones(1)) * std_of_returns(rewards[:1280]) < 1


@quick
@given(SEEDS, BATCHES, st.sampled_from([1e2, 1e4, 1e8]))
def test_a_lasting_change_of_scale_is_followed(seed, batch, factor):
    x, rewards = noise(seed, batch[1], 40_960)
    x[len(x) // 2 :] *= factor
    rewards[len(x) // 2 :] *= factor
    normalizers = measured(x, rewards, batch[0])
    assert 1 < standardized(normalizers, x[-100:]).std() < 2.5
    close(normalizers.clipped_rewards(rewards[-100:]), rewards[-100:])


def test_a_rare_large_reward_keeps_its_worth():
    """One step in 500 pays 1,000 times what the others do, which is most of the return."""
    x, rewards = noise(0, 8, 102_400)
    rewards[np.random.default_rng(1).random(rewards.shape) < 1 / 500] = 1000
    small, large = measured(x, rewards).scaled_rewards(np.array([1.0, 1000]))
    close(large / small, 1000)


@pytest.mark.parametrize("steps", [16, 128])
def test_rewards_at_the_end_of_long_episodes_stay_apart(steps):
    x, rewards = np.zeros((40_000, 1, 3)), np.zeros((40_000, 1))
    rewards[3999::8000], rewards[7999::8000] = 1, 2
    low, high = measured(x, rewards, steps, 4000).scaled_rewards(np.array([1.0, 2]))
    close([low, high], 10 * np.array([1, 2]) / np.sqrt(2.5))


def test_rewards_on_a_large_offset_stay_apart():
    x, rewards = noise(0, 8)
    low, high = measured(x, rewards + 100, episode=1).scaled_rewards(np.array([100.0, 101]))
    close(high / low, 1.01)


@quick
@given(SEEDS, st.floats(-3e38, 3e38).map(np.float32))
def test_an_element_that_never_varies_is_zero_whatever_it_then_does(seed, value):
    x, rewards = noise(seed, 8, 2048)
    x[..., 1] = value
    normalizers = measured(x, 0 * rewards)
    assert not standardized(normalizers, [[0, value, 0], [0, 5, 0]])[:, 1].any()
    assert not normalizers.scaled_rewards(np.zeros(3)).any()


def test_an_element_that_starts_to_vary_late_gets_its_scale():
    x, rewards = noise(0, 8)
    x[:640, :, 1] = 0
    close(measured(1e-9 * x, rewards).observations.std[1], 1e-9 * x[..., 1].std())


@pytest.mark.parametrize("agent", ["ppo", "vtrace", "sac"])
def test_each_agent_learns_the_same_weights_in_other_units(agent, tmp_path):
    flags = TINY | {"agent": agent, "total_environment_frames": 96, "learning_rate": 0.01}
    flags |= {"replay_start": 16, "batch_size": 8} if agent == "sac" else {}
    others = {"offset": 2.0**-20, "unit": 2.0**-24, "reward_unit": 2.0**-30}
    weights = []
    for name, units in (("plain", {}), ("others", others)):
        seed_dist.train(envs.Sign, env_kwargs=units, logdir=tmp_path / name, **flags)
        weights.append(vector(saved(tmp_path / name)))
    np.testing.assert_allclose(weights[1], weights[0], 0, 1e-3)


def train_on_clock(logdir=None, **units):
    flags = TINY | {"logdir": logdir, "env_kwargs": {"offset": 1.7e9, "dtype": "float64", **units}}
    return seed_dist.train(envs.Sign, total_environment_frames=400, **flags)


def test_an_observation_that_float32_loses_is_refused_by_name(tmp_path):
    for _ in range(3):  # The others resume the first, which has made some updates.
        with pytest.raises(ValueError, match=r"Element 0 of the observation moves .* around 1.7e"):
            train_on_clock(tmp_path, unit=30)


@pytest.mark.parametrize(
    "units",
    [{"unit": 0}, {"unit": 1e5}, {"unit": 1e-6}, {"unit": 300, "dtype": "float32"}],
    ids=["constant", "wide", "rounding", "already float32"],
)
def test_other_large_observations_are_accepted(units):
    assert train_on_clock(**units).act(np.full(3, 1.7e9))[0] in (0, 1)
