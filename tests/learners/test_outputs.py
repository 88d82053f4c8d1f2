"""`export`, `plot` and `--video` replace only their own kind of file, under any name."""

import json
import os
import shutil
import subprocess
import xml.etree.ElementTree

import PIL.Image
import pytest
import tensorflow as tf

import seed_dist
from seed_dist._learners.runs import curves
from tests import envs
from tests.format_2.record import Tiles
from tests.running import PROGRAM, ROOT, TINY, command, metrics, snapshot

RECORDED = ROOT / "tests/format_2"


@pytest.fixture(scope="module")
def policy():
    return seed_dist.load_policy(RECORDED / "gsde")


def test_export_leaves_the_checkpoint_that_it_reads(tmp_path):
    path = shutil.copy(*RECORDED.glob("gsde/checkpoints/*"), tmp_path / "only.npz")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="no earlier export"):
        command("export", f"--logdir={path}", "--format=tflite", f"--output={path}")
    assert snapshot(tmp_path) == before


def test_export_leaves_someones_own_models(policy, tmp_path):
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    module.serve = tf.function(lambda observation: {"action": module.gain * observation})
    tf.saved_model.save(
        module, tmp_path / "model", module.serve.get_concrete_function(tf.TensorSpec([None, 3]))
    )
    tf.saved_model.save(
        module, tmp_path / "other", tf.function(tf.sin).get_concrete_function(tf.TensorSpec([1]))
    )
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "other"))
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/saved_model.pb").write_text("mine")
    before = snapshot(tmp_path)
    for name in ("model", "other", "notes", "model.tflite"):
        with pytest.raises(ValueError, match="no earlier export"):
            policy.export(tmp_path / name, "tflite" if "." in name else "saved_model")
    assert snapshot(tmp_path) == before


def test_a_pipe_is_not_replaced(policy, tmp_path):
    os.mkfifo(pipe := tmp_path / "a.png")
    with pytest.raises(ValueError, match="no earlier export"):
        policy.export(pipe, "tflite")
    with pytest.raises(ValueError, match=r"is no \.png file"):
        command("plot", f"--logdir={RECORDED}/gsde", f"--output={pipe}")
    assert pipe.is_fifo()


def test_export_replaces_an_export_of_this_release_or_an_earlier_one(policy, tmp_path):
    """The recorded ones have an LSTM, and so a state."""
    shutil.copytree(RECORDED / "saved_model", tmp_path / "model")
    shutil.copy(RECORDED / "policy.tflite", tmp_path)
    for _ in range(2):
        policy.export(tmp_path / "model")
        policy.export(tmp_path / "policy.tflite", "tflite")
    serve = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    lite = tf.lite.Interpreter(str(tmp_path / "policy.tflite")).get_signature_list()
    assert list(serve.structured_outputs) == lite["serving_default"]["outputs"] == ["action"]


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_plot_replaces_only_a_picture(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    plot = "plot", f"--logdir={RECORDED}/gsde", f"--output={path}"
    path.write_text("my notes")
    with pytest.raises(ValueError, match=f"is no .{suffix} file"):
        command(*plot)
    assert path.read_text() == "my notes"
    path.write_bytes(b"")
    command(*plot)
    earlier = path.stat().st_ino
    command(*plot)
    assert path.stat().st_ino != earlier


def test_a_video_replaces_only_a_video(tmp_path):
    policy, path = seed_dist.load_policy(ROOT / "tests/format_2/convolution"), tmp_path / "a.gif"

    def filmed():
        env = Tiles()
        env.render = lambda: PIL.Image.new("RGB", (4, 4), (9 * env.t, 0, 0))
        return env

    path.write_text("my notes")
    with pytest.raises(ValueError, match=r"is no \.gif file"):
        policy.evaluate(filmed, 1, video=path)
    assert path.read_text() == "my notes"
    PIL.Image.new("L", (1, 1)).save(path)
    policy.evaluate(filmed, 1, video=path)
    with PIL.Image.open(path) as film:
        assert film.n_frames == 5


@pytest.mark.slow
def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    logdir = shutil.copytree(RECORDED / "gsde", tmp_path / os.fsdecode(b"caf\xe9"))
    resume = f"--flagfile={logdir}/run.flags", "--total_environment_frames=80"
    command("train", *resume, f"--logdir={logdir}")
    command("train", f"--flagfile={logdir}/run.flags")
    for arguments, made in (
        (["plot"], "plot.png"),
        (["export", f"--output={logdir}/model"], "model/saved_model.pb"),
    ):
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8:strict"}
        subprocess.run([*PROGRAM, *arguments, f"--logdir={logdir}"], check=True, env=environment)
        assert (logdir / made).stat().st_size
    seed_dist.load_policy(logdir).export(logdir / "a.tflite", "tflite")
    assert (logdir / "a.tflite").stat().st_size


def test_plot_draws_every_run_and_of_many_heads_those_that_matter(tmp_path):
    for name in ("a/run", "b/run"):
        (tmp_path / name).mkdir(parents=True)
        lines = [
            {"frames": t, "episode_return": t} | {f"entropy/h{i}": 9 - i * t for i in range(30)}
            for t in range(3)
        ]
        (tmp_path / name / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    logdirs = [f"--logdir={tmp_path}/{name}/run" for name in "ab"]
    command("plot", *logdirs, f"--output={tmp_path}/plot.svg")
    texts = set(xml.etree.ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    labels = ["latest episodes", *(f"h{i}" for i in range(25, 30))]
    assert {x for x in texts if "run: " in x} == {f"{r}/run: {x}" for r in "ab" for x in labels}
    assert "The 5 most changed of 30 heads" in texts


def test_plot_bands_the_seeds_of_a_setting_for_any_metric(tmp_path):
    runs = {"a": (1, 0.1), "b": (2, 0.1), "c": (1, 0.2), "d": (2, 0.2), "again": (2, 0.2)}
    for name, (seed, cost) in runs.items():
        flags = {"seed": seed, "entropy_cost": cost, "total_environment_frames": 48}
        flags["callback"] = lambda line, _, seed=seed: line["updates"] > seed  # One ends early.
        seed_dist.train(envs.Aim, logdir=tmp_path / name, **TINY, **flags)
    found = curves.by_setting(curves.read({tmp_path / name: name for name in runs}))
    assert list(found) == ["entropy_cost=0.1 (2 seeds)", "entropy_cost=0.2 (2 seeds)", "again"]
    frames, values = found["entropy_cost=0.1 (2 seeds)"]["loss"]
    assert frames.tolist() == [16, 32]
    assert values.tolist() == [[x["loss"] for x in metrics(tmp_path / n)[:2]] for n in "ab"]

    plot = "plot", *(f"--logdir={tmp_path}/{name}" for name in runs), f"--output={tmp_path}/a.svg"
    command(*plot, "--metrics=loss,std")
    texts = set(xml.etree.ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {"loss", "std", *found, "again: action"} <= texts
    assert (tmp_path / "a.svg").read_text().count("PolyCollection_") == 4
    with pytest.raises(ValueError, match=r"'los', which no run has logged. Did you mean 'loss'"):
        command(*plot, "--metrics=los")
