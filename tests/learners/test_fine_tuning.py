"""`init_checkpoint`: another agent's policy, other bounds, and what a new run inherits."""

import shutil

import gymnasium
import keras
import numpy as np
import pytest

import seed_dist
from tests import envs
from tests.helpers import box, close
from tests.running import command, saved

AGENTS = {
    "ppo": {"agent": "ppo", "num_minibatches": 1, "epochs": 1},
    "vtrace": {"agent": "vtrace"},
    "sac": {"agent": "sac", "replay_start": 1, "batch_size": 8, "updates_per_frame": 0.125},
}
CUES = np.float32([[-0.5], [0.1], [0.9]])


def train(env=envs.Aim, agent="vtrace", frames=16, learning_rate=0.05, **flags):
    flags |= {"num_envs": 2, "unroll_length": 8, "learning_rate": learning_rate, **AGENTS[agent]}
    return seed_dist.train(env, total_environment_frames=frames, **flags)


def started(start, logdir, env=envs.Aim, agent="vtrace", **flags):
    """The policy of a new run before its first update."""
    train(env, agent, logdir=logdir, init_checkpoint=start, **flags)
    return seed_dist.load_policy(logdir, checkpoint=0, network=flags.get("network"))


@pytest.fixture(scope="module")
def aimed(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("aimed")
    return train(logdir=logdir, hidden_sizes=[5], action_postprocessor="Censored"), logdir


@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        ("sac", "ppo", {"hidden_sizes": [5]}),
        ("sac", "vtrace", {"hidden_sizes": [5], "share_torso": True, "lstm_size": 2}),
        ("vtrace", "sac", {"hidden_sizes": [5], "share_torso": True}),
    ],
    ids=str,
)
def test_another_agent_starts_as_the_same_policy(first, second, flags, tmp_path, caplog):
    old = train(agent=first, **flags)
    new = started(old, tmp_path, agent=second)
    assert np.array_equal(new.predict(CUES).parameters, old.predict(CUES).parameters)
    assert new.settings["activation"] == old.settings["activation"]
    assert "head, normaliser of observations, normaliser of rewards." in caplog.text
    assert "afresh: critics" in caplog.text
    assert f"--agent was '{first}', and is '{second}'" in caplog.text


def test_the_statistics_of_a_short_run_hardly_move_under_its_torso(aimed, tmp_path):
    def shifted():
        return gymnasium.wrappers.TransformObservation(envs.Aim(), lambda x: 0 * x + 1, None)

    train(shifted, logdir=tmp_path, init_checkpoint=aimed[0])
    before, after = (saved(x)["observations.mean"] for x in (aimed[1], tmp_path))
    close(after, before + (1 - before) / 101)  # 16 new frames, beside 16 that count as 1,600.


def test_ppo_takes_the_critic_of_vtrace_from_a_saved_file(aimed, tmp_path, caplog):
    aimed[0].save(tmp_path / "policy.npz")
    new = started(tmp_path / "policy.npz", tmp_path / "run", agent="ppo")
    np.testing.assert_equal(new.predict(CUES), aimed[0].predict(CUES))
    assert "takes: torso, head, critics, normaliser" in caplog.text
    assert "at its frame 16" in caplog.text


def test_the_same_command_resumes_though_the_start_is_gone(aimed, tmp_path):
    start = shutil.copytree(aimed[1], tmp_path / "start")
    train(logdir=tmp_path / "run", init_checkpoint=start)
    shutil.rmtree(start)
    policy = train(frames=32, logdir=tmp_path / "run", init_checkpoint=start)
    assert (policy.frames, policy.settings["hidden_sizes"]) == (32, (5,))


def test_other_bounds_rescale_the_actions(aimed, tmp_path):
    class Wider(envs.Aim):
        observation_space, action_space = box(-7, 7), box(0, 40)

    new = started(aimed[1], tmp_path, Wider)
    close(new.act_batch(CUES)[0], 20 + 10 * aimed[0].act_batch(CUES)[0])


def test_the_head_stays_though_its_std_comes_to_ignore_the_state_or_to_follow_it(
    aimed, tmp_path, caplog
):
    shared = started(aimed[0], tmp_path / "a", state_independent_std=True)
    close(shared.predict(CUES).parameters, aimed[0].predict(CUES).parameters * [1, 0])
    assert "afresh: std, optimiser" in caplog.text
    trained, again = seed_dist.load_policy(tmp_path / "a"), tmp_path / "b"
    assert trained.predict(CUES).parameters.all()
    followed = started(trained, again, state_independent_std=False)
    close(followed.predict(CUES).parameters, trained.predict(CUES).parameters)


def test_what_is_given_wins_and_is_said(aimed, tmp_path, caplog):
    new = started(aimed[1], tmp_path / "a", normalize_rewards=False, action_min_gaussian_std=0.3)
    assert np.array_equal(new.act_batch(CUES)[0], aimed[0].act_batch(CUES)[0])
    assert "afresh: critics, optimiser." in caplog.text
    assert "--action_min_gaussian_std was 0.001, and is 0.3" in caplog.text
    assert not saved(tmp_path / "a")["returns.weight"]
    started(aimed[1], tmp_path / "b", lstm_size=5)  # The head has its shape, but other inputs.
    assert "takes: torso, normaliser" in caplog.text
    assert "afresh: LSTM, head, critics" in caplog.text


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        (envs.Aim, {"hidden_sizes": [6]}, "--hidden_sizes='5', not '6'"),
        (envs.Aim, {"activation": "relu"}, "--activation='tanh', not 'relu'"),
        (envs.Aim, {"network": lambda space: keras.Sequential()}, "--network_factory=None"),
        ("Pendulum-v1", {}, r"its observation was float32\[1\]"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_another_torso_or_space_is_refused(aimed, env, flags, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        started(aimed[1], tmp_path / "run", env, **flags)
    assert not list(tmp_path.iterdir())


def dense(space):
    return keras.Sequential([keras.layers.Dense(3, "gelu")])


def test_a_users_torso_is_inherited_with_no_code_of_the_files(tmp_path, monkeypatch):
    old = train(network=dense, logdir=tmp_path / "old")
    monkeypatch.delattr(f"{__name__}.dense")
    new = started(tmp_path / "old", tmp_path / "new")
    assert np.array_equal(new.predict(CUES).parameters, old.predict(CUES).parameters)
    assert "--network_factory=stored\n" in (tmp_path / "new/run.flags").read_text()
    shutil.rmtree(tmp_path / "old")
    command("train", f"--flagfile={tmp_path}/new/run.flags", "--total_environment_frames=32")
    assert saved(tmp_path / "new")["frames"] == 32


def test_a_policy_in_hand_brings_a_torso_that_keras_cannot_rebuild():
    def network(space):
        return keras.Sequential([keras.layers.Dense(3), keras.layers.Lambda(lambda x: 2 * x)])

    flags = {"normalize_observations": False}
    old = train(lambda: gymnasium.Wrapper(envs.Aim()), network=network, **flags)
    close(train(init_checkpoint=old, learning_rate=1e-9).act(CUES[0])[0], old.act(CUES[0])[0])
