"""What earlier releases stored still opens, and what they offered is still there.

`format_1/record.py` wrote its files on release 33b2a45, and `format_2/record.py` on 11d91cc.
"""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import seed_dist
from seed_dist._learners import flag_values
from seed_dist._learners.cli import main
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training import replay_keeper
from tests.format_1 import record
from tests.format_2 import record as record_2
from tests.helpers import close
from tests.running import ROOT, command, evaluate, metrics, saved, vector

FOLDER = ROOT / "tests/format_1"
INTERFACE = json.loads((FOLDER / "interface.json").read_text())


@pytest.fixture(autouse=True)
def no_refill(monkeypatch):
    """Those releases resumed SAC on an empty replay buffer, and their next updates are compared."""
    monkeypatch.setattr(replay_keeper, "MOST_REFILLED", 0)


@pytest.mark.parametrize("agent", record.RUNS)
def test_a_logdir_evaluates_and_resumes_as_it_did(agent, tmp_path, capsys):
    """The next updates read the critics, their targets, Adam's moments and both normalisers."""
    logdir = shutil.copytree(FOLDER / agent, tmp_path / agent)
    later, before = dict(np.load(FOLDER / f"{agent}_later.npz")), saved(logdir)
    close(evaluate(capsys, logdir, episodes=1)["mean_return"], later.pop("greedy_return"))
    command("train", f"--flagfile={logdir}/run.flags", f"--logdir={logdir}", *record.RESUMED)
    after = saved(logdir)
    after |= {f"state.{x}": vector(after, x) for x in ("weights", "target", "momentum", "velocity")}
    assert np.abs(later["state.weights"] - before["state.weights"]).max() > 1e-3
    for name, expected in later.items():
        scale = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(after[name], expected, 0, 1e-4 * scale, err_msg=name)
    assert metrics(logdir)[:-2] == metrics(FOLDER / agent)


@pytest.mark.parametrize("agent", record.RUNS)
def test_a_logdir_loads_and_exports_with_the_weights_in_the_documented_order(agent, tmp_path):
    arrays, policy = saved(FOLDER / agent), seed_dist.load_policy(FOLDER / agent)
    mean, flat = arrays["observations.mean"], arrays["state.weights"]
    x = observations = np.random.default_rng(0).normal(size=(9, len(mean))).astype("f")
    if agent != "sac":
        x = np.clip((x - mean) / np.sqrt(arrays["observations.variance"] + 1e-8), -10, 10)
    for size in (4, 3, 1 if agent == "ppo" else 2):
        kernel, bias, flat = np.split(flat, [x.shape[1] * size, (x.shape[1] + 1) * size])
        output = x @ kernel.reshape(-1, size) + bias
        x = np.maximum(output, 0) if agent == "sac" else np.tanh(output)
    expected = output.argmax(1) if agent == "vtrace" else 2 * np.tanh(output[:, :1])
    close([policy.act(row)[0] for row in observations], expected)
    policy.export(tmp_path)
    serve = tf.saved_model.load(tmp_path).signatures["serving_default"]
    close(serve(observation=observations)["action"], expected)


@pytest.mark.parametrize("name", record_2.RUNS)
def test_a_logdir_of_format_2_acts_and_resumes_as_it_did(name, tmp_path):
    logdir = shutil.copytree(ROOT / "tests/format_2" / name, tmp_path / name)
    expected = np.load(ROOT / f"tests/format_2/{name}_actions.npz")
    network = record_2.Subclass if name == "subclass" else None
    close(
        record_2.actions_of(seed_dist.load_policy(logdir, network=network), name), expected["saved"]
    )
    flags = {"logdir": logdir, "total_environment_frames": record_2.RESUMED_FRAMES}
    seed_dist.train(None, flagfile=logdir / "run.flags", **flags)
    later = record_2.actions_of(seed_dist.load_policy(logdir, network=network), name)
    assert np.abs(expected["later"] - expected["saved"]).max() > 1e-2
    np.testing.assert_allclose(later, expected["later"], 0, 1e-4)


@pytest.mark.parametrize("name", ["sac", "frozen", "depth"])
def test_a_stored_run_keeps_its_scales_under_the_command_that_it_began_with(name, tmp_path):
    """A new run would scale each of these differently. One that starts from it does not."""
    logdir = shutil.copytree(ROOT / "tests/format_2" / name, tmp_path / name)
    flags = record_2.SMALL | record_2.RUNS[name] | {"logdir": logdir}
    seed_dist.train(None, total_environment_frames=record_2.RESUMED_FRAMES, **flags)
    expected = np.load(ROOT / f"tests/format_2/{name}_actions.npz")["later"]
    close(record_2.actions_of(seed_dist.load_policy(logdir), name), expected, 1e-4)
    flags |= {"logdir": None, "init_checkpoint": logdir, "learning_rate": 1e-12}
    close(
        record_2.actions_of(seed_dist.train(None, total_environment_frames=1, **flags), name),
        expected,
        0.1,
    )


def test_format_2_is_read_in_the_order_that_its_own_config_gives():
    policy = seed_dist.load_policy(
        ROOT / "tests/format_2/frozen", network=lambda space: record_2.frozen_torso(space, False)
    )
    expected = np.load(ROOT / "tests/format_2/frozen_actions.npz")["saved"]
    close(record_2.actions_of(policy, "frozen"), expected)


def test_a_checkpoint_with_masks_and_a_dict_action_keeps_its_score(capsys):
    assert evaluate(capsys, FOLDER / "ckpt.npz", episodes=2)["mean_return"] > 26


def test_a_saved_action_head(uncompiled):
    head_class = seed_dist.ActionHead  # Importing it registers it.
    model = keras.models.load_model(FOLDER / "action_head.keras")
    (head,), expected = model.layers, np.load(FOLDER / "action_head.npz")
    assert isinstance(head, head_class)
    parameters = model(record.FEATURES)
    close(parameters, expected["parameters"])
    close(head.distribution.mode(parameters), expected["mode"])
    close(head.distribution.entropy(parameters), expected["entropy"])


def test_a_saved_model_that_returns_a_distribution():
    tanh_class = seed_dist.TanhTransformedDistribution
    distribution = tf.saved_model.load(FOLDER / "saved_model").policy(tf.constant([0.0, 10.0]))
    assert isinstance(distribution, tanh_class)
    close(distribution.log_prob(1.0), [-2.627079, 6.907755])


def test_every_name_takes_the_arguments_that_it_took():
    now = record.public_names()
    assert INTERFACE["names"].keys() <= now.keys()
    for name, before in INTERFACE["names"].items():
        if before is not None:
            positional = [x for x in before if x[1].startswith("POSITIONAL")]
            assert now[name][: len(positional)] == positional, name
            assert [x for x in before if x not in now[name]] == [], name
            assert [x for x in now[name] if x not in before and x[2] == "required"] == [], name


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_every_flag_keeps_its_type_default_and_choices(name):
    now = {x.name: x for group in main.COMMANDS[name].FLAGS.values() for x in group}
    examples = {"int": ("2", 2), "float": ("0.5", 0.5), "bool": ("true", True)}
    for flag, (kind, default, choices) in INTERFACE["flags"][name].items():
        if default is not None:  # Those that differ by agent are below.
            assert flag_values.as_stored(now[flag].default) == default, flag
        for text, value in [examples[kind]] if kind in examples else [(x, x) for x in choices]:
            assert flag_values.converted(now[flag], text) == value, flag


@pytest.mark.parametrize("agent", INTERFACE["defaults"])
def test_each_agent_keeps_its_defaults(agent):
    now = Settings.from_flags({"env_name": "x", "agent": agent})
    then = Settings.from_flags(INTERFACE["defaults"][agent])
    changed = {name for name, value in then.flags.items() if now.flags[name] != value}
    assert changed == {"normalize_observations", "normalize_rewards"}  # See test_scales.py.
