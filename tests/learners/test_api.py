"""`train`, `load_policy` and `TrainedPolicy`, as a user calls them."""

import concurrent.futures
import json
import os
import signal

import gymnasium
import keras
import numpy as np
import PIL.Image
import pytest
from absl import flags

import seed_dist
from seed_dist._learners.settings import flag_files
from seed_dist._learners.settings.combined import GROUPS, Settings
from tests import envs
from tests.learners.test_flag_files import parse
from tests.running import ROOT, TINY, command, metrics, saved, vector


def train(env, frames=32, **more):
    return seed_dist.train(env, total_environment_frames=frames, **{**TINY, **more})


def play(policy, seed=0, episodes=3, **options):
    """Each episode's observations, actions and return."""
    env, result = envs.Screen(), []
    for episode in range(episodes):
        (observation, _), state, ended = env.reset(seed=None if episode else seed), None, False
        result.append(([], [], 0))
        while not ended:
            action, state = policy.act(observation, state, **options)
            seen, taken, total = result.pop()
            seen.append(observation)
            observation, reward, *ends, _ = env.step(action)
            result.append((seen, [*taken, action], total + reward))
            ended = any(ends)
    return result


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    """A recurrent, masked policy on pictures, its logdir, and what the callback got."""
    logdir, calls = tmp_path_factory.mktemp("screen"), []
    more = {"network": "small_conv", "lstm_size": 8, "eval_frames": 32, "eval_episodes": 3}
    policy = train(
        envs.Screen,
        80,
        logdir=logdir,
        callback=lambda *x: calls.append(x),
        learning_rate=1e-4,
        **more,
    )
    return policy, logdir, calls


def test_the_callback_gets_each_line_and_the_policy_of_that_time(screen):
    _, logdir, calls = screen
    assert [line for line, _ in calls] == metrics(logdir)
    judged = [(line, policy) for line, policy in calls if "eval_return" in line]
    assert [line["frames"] for line, _ in judged] == [32, 64, 80]
    for line, policy in judged:
        assert line["eval_return"] == np.mean([total for *_, total in play(policy)])
    best, policy = max(reversed(judged), key=lambda x: x[0]["eval_return"])
    (path,) = logdir.glob("checkpoints/best-*")
    assert int(path.stem[5:]) == best["frames"]
    loaded = seed_dist.load_policy(logdir, checkpoint="best")
    assert np.array_equal(loaded._frozen.weights, policy._frozen.weights)


def test_metrics_of_episodes_and_of_time(screen):
    first, second, *_, last = metrics(screen[1])
    assert (first["episode_length"], first["success_rate"], second["success_rate"]) == (5, 1, 0.5)
    spent = sum(x for name, x in second.items() if name.startswith("time/"))
    assert 0 < spent <= second["seconds"] - first["seconds"]
    assert second["frames_per_second"] == 16 / (second["seconds"] - first["seconds"])
    assert {"time/actors", "time/inference", "time/update", "time/evaluation"} <= set(last)


def test_acting_evaluating_loading_and_the_command_agree(screen, capsys):
    policy, logdir, _ = screen
    returns = [total for *_, total in play(policy, seed=4)]
    expected = {"mean_return": np.mean(returns), "std_return": np.std(returns)}
    expected |= {"episodes": 3, "cut_episodes": 0, "returns": returns, "lengths": [5] * 3}
    expected["success_rate"] = 2 / 3  # Its first episode, and every other one.
    assert seed_dist.load_policy(logdir).evaluate(envs.Screen, 3, seed=4) == expected
    command("evaluate", f"--logdir={logdir}", "--episodes=3", "--seed=4", "--trust_code")
    assert json.loads(capsys.readouterr().out) == expected
    once, again = (policy.evaluate(envs.Screen, 3, seed=4, stochastic=True) for _ in range(2))
    assert once == again != expected


def test_a_video_has_the_first_episode(screen, tmp_path):
    screen[0].evaluate(envs.Screen, 2, video=tmp_path / "a/b.gif")
    with PIL.Image.open(tmp_path / "a/b.gif") as film:
        frames = [film.seek(i) or np.array(film.convert("L")) for i in range(film.n_frames)]
    assert np.array_equal(frames, 50 * np.arange(5)[:, None, None] * np.ones((6, 10)))
    with pytest.raises(ValueError, match="renders with render_mode='rgb_array'"):
        screen[0].evaluate(lambda: envs.Screen(), video=tmp_path / "a/c.gif")
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b.gif"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"level": [[0], [0]]}, {}, "one observation"),
        ({"level": [np.nan]}, {}, "not finite"),
        ({"picture": np.full((2, 8, 8), 0.5)}, {}, "must fit uint8"),
        ({}, {"state": np.zeros(3)}, r"of shape \(16,\)"),
        ({}, {"state": np.full(16, np.nan)}, "`state` is not finite"),
        ({"level": [[0], [0]], "picture": np.zeros((2, 2, 8, 8), "u1")}, {}, r"a batch of \[2\]"),
        ({}, {"mask": [1, 0]}, "4"),
        ({}, {"mask": np.ones((2, 4), bool)}, "one mask"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_wrong_argument_of_act_is_named(screen, change, options, message):
    with pytest.raises(ValueError, match=message):
        screen[0].act({**envs.Screen().reset(seed=0)[0], **change}, **options)


def test_a_mask_that_is_given_counts_for_samples_too(screen):
    observation = envs.Screen().reset(seed=0)[0]
    taken = {screen[0].act(observation, mask=[0, 1, 0, 1], greedy=False)[0] for _ in range(40)}
    assert taken == {1, 3}


def test_it_runs_in_a_thread_stops_when_told_and_leaves_no_trace(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    before, frames = (signal.getsignal(signal.SIGINT), set(flags.FLAGS), dict(os.environ)), []

    def callback(line, policy):
        frames.append(line["frames"])
        return len(frames) == 2

    with concurrent.futures.ThreadPoolExecutor() as pool:
        policy = pool.submit(
            train, envs.AimByPicture, 1e9, num_action_repeats=3, callback=callback
        ).result()
    assert frames == [48, 96]
    assert policy.act(np.zeros((8, 8)))[1] is None
    with pytest.raises(ValueError, match="no LSTM"):
        policy.act(np.zeros((8, 8)), np.zeros(2))
    assert "a picture of 8 × 8 × 1, which the MLP takes as 64 flat inputs" in caplog.text
    assert (signal.getsignal(signal.SIGINT), set(flags.FLAGS), dict(os.environ)) == before
    assert not list(tmp_path.iterdir())


def test_ctrl_c_saves_and_then_raises(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(
            "CartPole-v1",
            1e9,
            logdir=tmp_path,
            callback=lambda *_: signal.raise_signal(signal.SIGINT),
        )
    assert saved(tmp_path)["frames"] == 16
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


class Doubling(keras.layers.Layer):
    def call(self, x):
        return 2 * x


def test_a_users_network_resumes_and_loads_once_its_layers_are_registered(tmp_path, caplog):
    def network(space, width=5):
        return keras.Sequential([keras.Input(space.shape), keras.layers.Dense(width), Doubling()])

    policy = train("Pendulum-v1", network=network, logdir=tmp_path)
    assert "will not load on their own" in caplog.text
    observation, weights = np.float32([1, 0, 3]), vector(saved(tmp_path))
    action = policy.act(observation)[0]
    with pytest.raises(ValueError, match="'Doubling', which would run code"):
        seed_dist.load_policy(tmp_path)
    with pytest.raises(ValueError, match="does not fit the network"):
        seed_dist.load_policy(tmp_path, network=lambda space: network(space, 6))
    assert seed_dist.load_policy(tmp_path, network=network).act(observation)[0] == action
    with keras.saving.custom_object_scope({"Doubling": Doubling}):
        assert seed_dist.load_policy(tmp_path).act(observation)[0] == action
    resumed = train("Pendulum-v1", network=network, logdir=tmp_path, seed=1)
    assert np.array_equal(resumed._frozen.weights, weights[: len(policy._frozen.weights)])


@pytest.mark.slow
def test_a_functional_network_loads_and_tflite_names_what_it_cannot_take(tmp_path):
    def network(space):
        inputs = keras.Input(space.shape)
        return keras.Model(inputs, keras.layers.GRU(2)(keras.layers.Reshape((3, 1))(inputs)))

    observation = np.float32([1, 0, 3])
    action = train("Pendulum-v1", network=network, logdir=tmp_path).act(observation)[0]
    loaded = seed_dist.load_policy(tmp_path)
    assert loaded.act(observation)[0] == action
    with pytest.raises(ValueError, match=r"(?s)TFLite cannot convert.*TensorList"):
        loaded.export(tmp_path / "model.tflite", "tflite")
    assert not (tmp_path / "model.tflite").exists()


def test_keywords_mean_what_flags_do():
    given = {"flagfile": ROOT / "configs/ppo_minatar.flags", "hidden_sizes": (3, 4), "clip_norm": 2}
    given |= {"total_environment_frames": 1e6, "env_kwargs": {"game": "é"}, "agent": "SAC"}
    given |= {"env_wrappers": [gymnasium.Wrapper, "a:b"], "observation_keys": ["a,b", "c"]}
    given |= {"share_torso": False, "seed": np.int64(3), "epochs": None}
    settings = Settings.from_flags(flag_files.parse(GROUPS, [], given))
    assert settings == parse(
        f"--flagfile={ROOT}/configs/ppo_minatar.flags",
        *[
            "--hidden_sizes=3,4",
            "--max_gradient_norm=2",
            "--agent=sac",
            "--noshare_torso",
            "--seed=3",
        ],
        '--env_kwargs={"game":"é"}',
        "--env_wrappers=gymnasium.core:Wrapper,a:b",
        '--observation_keys="a,b",c',
    )
    assert settings.environment.observation_keys == ("a,b", "c")


@pytest.mark.parametrize(
    ("env", "more", "message"),
    [
        ("CartPole-v1", {"lerning_rate": 1}, "Did you mean --learning_rate"),
        ("CartPole-v1", {"gamma": None}, "Here that is --discounting"),
        ("CartPole-v1", {"num_envs": 2.5}, "--num_envs must be of type int"),
        ("CartPole-v1", {"network": "resnet"}, "one of mlp, small_conv"),
        ("CartPole-v1", {"network": keras.Sequential()}, "must make the model"),
        ("CartPole-v1", {"env_name": "Taxi"}, "one of `env` and `env_name`"),
        ("CartPole-v1", {"env_kwargs": {"a": object}}, "must be JSON"),
        ("CartPole-v1", {"callback": 3}, "must be a function"),
        ("CartPole-v1", {"cpu_devices": 3}, "before any other use of TensorFlow"),
        (envs.Counter(), {}, "a function that makes a new environment"),
        ("Nowhere-v0", {}, "Nowhere"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_mistake_is_a_value_error(env, more, message):
    keras.ops.zeros(())
    with pytest.raises(ValueError, match=message):
        train(env, **more)
