"""Whole runs in this process: spaces, the guard, resuming, and the other commands."""

import shutil

import gymnasium
import matplotlib.image
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from examples.workshop import Workshop
from seed_dist._learners.errors import RunError
from seed_dist._src.backends import building, library
from tests import fresh
from tests.helpers import using
from tests.running import ROOT, command, evaluate, metrics, saved, snapshot, train, vector


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("workshop")
    command(
        "train",
        f"--flagfile={ROOT}/configs/ppo_workshop.flags",
        f"--logdir={logdir}",
        "--total_environment_frames=12000",
    )
    return logdir


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("pendulum")
    train(logdir, "Pendulum-v1", 64, "--save_checkpoint_secs=0", "--learning_rate=0.05")
    return logdir


@pytest.fixture
def copy_of_pendulum(pendulum, tmp_path):
    return shutil.copytree(pendulum, tmp_path / "run")


@pytest.mark.slow
def test_ppo_learns_a_masked_dict_action(workshop, capsys):
    assert evaluate(capsys, workshop)["mean_return"] > 26  # Of 30. Chance gives about 15.
    assert {"entropy/tool", "entropy/switches", "std/dial", "saturation/dial"} < set(
        metrics(workshop)[-1]
    )
    events = EventAccumulator(str(workshop)).Reload()
    assert [event.step for event in events.Tensors("episode_return")] == [
        m["frames"] for m in metrics(workshop)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frames", "flags"),
    [
        (3200, "--agent=ppo --unroll_length=16 --num_minibatches=2 --epochs=4"),
        (9600, "--agent=vtrace --unroll_length=4 --entropy_cost=0"),
        (
            3200,
            "--agent=ppo --unroll_length=16 --num_minibatches=2 --epochs=4 --action_components=3",
        ),
        (19200, "--agent=vtrace --unroll_length=4 --action_components=3 --learning_rate=5e-3"),
        (800, "--agent=sac --unroll_length=2 --replay_start=64 --batch_size=32"),
        (
            1600,
            "--agent=sac --unroll_length=2 --replay_start=64 --batch_size=32 --exploration=gsde",
        ),
    ],
    ids=str,
)
@pytest.mark.compiles
def test_each_agent_learns_a_one_step_task(tmp_path, capsys, frames, flags):
    common = "--num_envs=8", "--learning_rate=0.02", "--log_frames=100000"
    train(tmp_path, "Aim", frames, *common, *flags.split())
    assert evaluate(capsys, tmp_path, 50)["mean_return"] > -0.1  # Ignoring the cue gives -0.5.


def test_sac_refuses_a_mixture_and_a_run_keeps_its_count(copy_of_pendulum, tmp_path):
    with pytest.raises(RunError, match="a mixture by --action_components"):
        train(tmp_path / "sac", "Pendulum-v1", 16, "--agent=sac", "--action_components=2")
    with pytest.raises(RunError, match="it has --action_components=1, not 2"):
        train(copy_of_pendulum, "Pendulum-v1", 128, "--action_components=2")


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        pytest.param(
            "EverySpace",
            ["--agent=ppo", "--kl_cost=0.1"],
            marks=[pytest.mark.slow, pytest.mark.compiles],
        ),
        pytest.param(
            "EverySpace",
            ["--agent=vtrace", "--batch_size=3", "--inference_batch_size=1"],
            marks=pytest.mark.slow,
        ),
        ("StrictTaxi", []),
        ("Counter", ["--agent=sac", "--replay_start=20", "--replay_size=40"]),
        ("BeforeGym026", ["--env_api=gym"]),
        ("WrappedBeforeGym026", ["--env_api=gym"]),
        ("CartPole-v1", ["--env_api=gym", "--strategy=mirrored"]),
    ],
    ids=str,
)
def test_agents_spaces_and_libraries(tmp_path, env, flags):
    train(tmp_path, env, 96, "--max_actor_failures=1", *flags)
    last = metrics(tmp_path)[-1]
    assert (last["frames"], last["skipped_updates"]) == (96, 0)
    assert last["updates"] >= 4


@pytest.mark.slow
@pytest.mark.compiles
def test_ppo_stays_finite_on_a_huge_box(tmp_path):
    train(tmp_path, "Huge", 800, "--unroll_length=20", "--num_minibatches=1", "--epochs=2")
    lines = metrics(tmp_path)
    assert (lines[-1]["updates"], lines[-1]["skipped_updates"]) == (20, 0)
    assert all(np.isfinite(line["loss"]) for line in lines)


@pytest.mark.parametrize(
    ("env", "cause"),
    [("NanReward", "a reward is nan"), ("NanObservation", "an observation is nan")],
)
def test_one_nan_is_named_and_skipped(tmp_path, caplog, env, cause):
    train(tmp_path, env, 2400, "--unroll_length=40")
    assert cause in caplog.text
    assert metrics(tmp_path)[-1]["skipped_updates"] == 1
    assert all(np.isfinite(x).all() for x in saved(tmp_path).values())


def test_lasting_nans_stop_the_run_with_a_good_checkpoint(tmp_path):
    with pytest.raises(RunError, match=r"5 bad updates.*a reward is nan"):
        train(tmp_path, "NanRewardsFromThenOn", 2400)
    assert saved(tmp_path)["updates"] == 12
    assert all(np.isfinite(x).all() for x in saved(tmp_path).values())


def test_episode_return_is_null_until_an_episode_ends(pendulum):
    assert [line["episode_return"] for line in metrics(pendulum)] == [None] * 4


def test_a_corrupt_checkpoint_is_passed_over(copy_of_pendulum, caplog):
    logdir = copy_of_pendulum
    newest = max(logdir.glob("checkpoints/*.npz"))
    data = bytearray(newest.read_bytes())
    data[len(data) // 4] ^= 1
    newest.write_bytes(data)
    before = metrics(logdir)
    with (logdir / "metrics.jsonl").open("a") as file:
        file.write('{"frames": 80, "sec')
    train(logdir, "Pendulum-v1", 96, "--init_checkpoint=ignored", "--learning_rate=1e-9")
    assert f"Passing over a checkpoint. {str(newest)!r} is damaged" in caplog.text
    after = metrics(logdir)
    assert after[:3] == before[:3]
    assert after[3] != before[3]
    assert [line["frames"] for line in after] == [16, 32, 48, 64, 80, 96]
    with np.load(logdir / "checkpoints/ckpt-000000000000048.npz") as start:
        end = saved(logdir)
        np.testing.assert_allclose(vector(end), vector(start), atol=1e-6)
        assert (end["state.steps"], end["observations.weight"]) == (6 * 8, 96)


@pytest.mark.parametrize(
    ("env", "flag", "message"),
    [
        ("CartPole-v1", "--seed=1", "CartPole-v1"),
        ("Pendulum-v1", "--hidden_sizes=9", "hidden_sizes"),
        ("Pendulum-v1", "--agent=vtrace", "vtrace"),
        ("Pendulum-v1", "--lstm_size=4", "--lstm_size=0, not 4"),
        ("Pendulum-v1", '--env_kwargs={"g": 2}', "env_kwargs"),
        ("Pendulum-v1", "--action_postprocessor=Censored", "Censored"),
    ],
)
def test_another_runs_logdir_is_refused_untouched(pendulum, env, flag, message):
    before = snapshot(pendulum)
    with pytest.raises(RunError, match=f"another run.*{message}"):
        train(pendulum, env, 999, flag)
    assert snapshot(pendulum) == before


def test_a_newer_format_is_refused(copy_of_pendulum):
    arrays = saved(copy_of_pendulum)
    arrays["header"] = np.frombuffer(b'{"format_version": 4}', np.uint8)
    np.savez(copy_of_pendulum / "checkpoints/ckpt-000000000000099.npz", **arrays)
    with pytest.raises(RunError, match="format 4"):
        train(copy_of_pendulum, "Pendulum-v1", 999)


def test_init_checkpoint_starts_a_new_run_from_old_weights(pendulum, tmp_path):
    train(
        tmp_path,
        "Pendulum-v1",
        16,
        f"--init_checkpoint={pendulum}",
        "--learning_rate=1e-9",
        "--seed=5",
    )
    np.testing.assert_allclose(vector(saved(tmp_path)), vector(saved(pendulum)), atol=1e-6)
    assert saved(tmp_path)["frames"] == 16


def test_the_recorded_flags_repeat_the_run(pendulum, tmp_path):
    command("train", f"--flagfile={pendulum}/run.flags", f"--logdir={tmp_path}")
    assert np.array_equal(vector(saved(tmp_path)), vector(saved(pendulum)))


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        ("EverySpace", ["--agent=sac"], "cannot learn a OneOf"),
        ("CartPole-v1", ["--network=nature"], "needs a picture of at least 36"),
        ("CartPole-v1", ["--autoregressive"], "2 to 256 parts"),
        ("CartPole-v1", ["--lstm_size=4"], "--num_minibatches=8 is more than the 2 unrolls"),
        ("CartPole-v1", ["--env_kwargs=[1]"], "a JSON object"),
        ("CartPole-v1", ['--env_kwargs={"g": 1}'], "unexpected keyword argument 'g'"),
        ("CartPole-v1", ["--env_wrappers=builtins:id"], "must return an environment"),
        ("Pendulum-v1", ["--action_std_for_zero_param=0"], "std_for_zero_param"),
        ("Pendulum-v1", ["--init_checkpoint=nowhere"], "nowhere'"),
        ("Pendulum-v1", ["--num_actors=3"], "--num_envs=2"),
        ("Pendulum-v1", ["--strategy=multi_worker"], "TF_CONFIG"),
        ("Missing", [], "'tests.envs:Missing'"),
    ],
)
def test_mistakes_write_nothing(tmp_path, env, flags, message):
    with pytest.raises(RunError, match=message):
        train(tmp_path / "run", env, 99, *flags)
    assert not list(tmp_path.iterdir())


def test_inspect(capsys):
    command("inspect", "--env_factory=examples.workshop:Workshop", "--action_base=BETA")
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [row.split()[-3] for row in rows] == ["categorical", "bernoulli", "beta"]


@pytest.mark.slow
def test_plot(workshop, tmp_path):
    command("plot", f"--logdir={workshop}", f"--output={tmp_path}/a/plot.png")
    assert matplotlib.image.imread(tmp_path / "a/plot.png").std() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("run", ["pendulum", "workshop"])
@pytest.mark.xdist_group("fresh")
def test_exports_act_as_evaluate_does_without_the_package(
    run, request, tmp_path, monkeypatch, capsys
):
    logdir, seen, taken = request.getfixturevalue(run), [], []
    cls = Workshop if run == "workshop" else type(gymnasium.make("Pendulum-v1").unwrapped)

    def recording_step(self, action, step=cls.step):
        if run == "workshop":
            order = self._order
            mask = np.concatenate([order["action_mask"]["tool"], np.ones(5)]).astype(bool)
            inputs = {f"observation_{key}": order[key] for key in ("tool", "switches", "dial")}
            seen.append({**inputs, "action_mask": mask})
            taken.append(np.hstack([action["tool"], action["switches"], action["dial"]]))
        else:
            seen.append({"observation": self._get_obs()})
            taken.append(action)
        return step(self, action)

    monkeypatch.setattr(cls, "step", recording_step)
    evaluate(capsys, logdir)
    np.savez(tmp_path / "inputs.npz", **{key: [row[key] for row in seen] for key in seen[0]})
    command("export", f"--logdir={logdir}", f"--output={tmp_path}/model")
    command("export", f"--logdir={logdir}", f"--output={tmp_path}/model.tflite", "--format=TFLite")
    code = """
import sys
sys.modules["seed_dist"] = sys.modules["tensorflow_probability"] = None
import numpy as np, tensorflow as tf
model = tf.saved_model.load("model")
serve = model.signatures["serving_default"]
given = np.load("inputs.npz")
specs = serve.structured_input_signature[1]
inputs = {name: given[name].astype(spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
lite = tf.lite.Interpreter("model.tflite").get_signature_runner("serving_default")
np.save("actions.npy", [serve(**inputs)["action"], lite(**inputs)["action"]])
"""
    fresh.run_code(code, tmp_path)
    assert np.ptp(taken) > 0.1
    np.testing.assert_allclose(np.load(tmp_path / "actions.npy"), [taken, taken], atol=1e-5)


@pytest.mark.compiles
@pytest.mark.parametrize(("name", "used"), [("auto", building.WORKS_IN_XLA), ("portable", False)])
def test_the_learners_use_the_kernels(tmp_path, kernel_calls, own_programs, name, used):
    with using(name):
        train(tmp_path, "CartPole-v1", 16)
    tasks = {library.Task.SAMPLE, library.Task.EVALUATE, library.Task.PARAMETERS_GRADIENT}
    assert set(kernel_calls) == (tasks if used else set())
