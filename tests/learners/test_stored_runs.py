"""A logdir among a user's own files, a failing disk, large flags, and users' text."""

import errno
import io
import json
import os
import pathlib
import shutil
import xml.etree.ElementTree

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import store
from seed_dist._learners.runs.logdir import Launch, Logdir
from seed_dist._learners.settings.combined import Settings
from seed_dist._learners.training.head_metrics import head_names
from tests import envs
from tests.learners.test_flag_files import parse
from tests.running import ROOT, command, metrics, saved, snapshot, train, vector

RECORDED = ROOT / "tests/format_1/vtrace"
NEWEST = "checkpoints/ckpt-000000000000064.npz"


@pytest.fixture
def logdir(tmp_path):
    return shutil.copytree(RECORDED, tmp_path / "run #2")


def resume(logdir, frames=64):
    """With 64 frames there is nothing left to train."""
    flags = f"--flagfile={RECORDED}/run.flags", f"--total_environment_frames={frames}"
    command("train", *flags, f"--logdir={logdir}")


def opened(logdir):
    checkpoint = store.require(RECORDED, "logdir")
    settings = Settings.from_flags(
        {**checkpoint.settings.flags, "logdir": str(logdir), "total_environment_frames": 999}
    )
    return Logdir(settings, checkpoint.spec, Launch.of(settings))


def write(path, header=None, **changes):
    arrays = {**saved(RECORDED), **changes}
    if header is not None:
        arrays["header"] = np.frombuffer(header, np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


ARRAYS = saved(RECORDED)
HEADER = json.loads(ARRAYS.pop("header").tobytes())


def test_files_that_no_run_wrote_are_left_alone(logdir):
    names = (
        "ckpt-best.npz",
        "ckpt-5.npz",
        ".notes.partial",
        f"ckpt-{1:015}.npz",
        f"ckpt-{999:015}.npz",
    )
    theirs = [logdir / "checkpoints" / name for name in names]
    for path in theirs:
        write(path, frames=np.array(16))
    (logdir / "run.flags").write_text("# Mine.\n--seed=3\n")
    before, lines = snapshot(logdir), (logdir / "metrics.jsonl").read_text()
    (logdir / "metrics.jsonl").write_text(f'a note\n[1]\n{lines}{{"frames": 80}}\n{{"fra')
    run = opened(logdir)
    assert run.checkpoint.frames == 64
    with run.locked():
        run.begin(ARRAYS)
        for frames in (80, 96, 112):
            run.save({**ARRAYS, "frames": np.array(frames)})
    assert all(path.read_bytes() == before[path] for path in (*theirs, logdir / "run.flags"))
    assert (logdir / "metrics.jsonl").read_text() == f"a note\n[1]\n{lines}"
    own = {path.name for path in (logdir / "checkpoints").iterdir()} - set(names)
    assert own == {f"ckpt-{frames:015}.npz" for frames in (80, 96, 112)}


def test_another_programs_metrics_are_not_taken_over(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("step,loss\n")
    with pytest.raises(RunError, match="another run"):
        opened(tmp_path)


def test_a_corrupt_checkpoint_is_set_aside_and_not_overwritten(logdir):
    cut = (logdir / NEWEST).read_bytes()[:-9]
    (logdir / NEWEST).write_bytes(cut)
    write(logdir / f"checkpoints/ckpt-{48:015}.npz", frames=np.array(48))
    run = opened(logdir)
    run.save({**ARRAYS, "frames": np.array(64)})
    assert (logdir / NEWEST).with_suffix(".corrupt").read_bytes() == cut


@pytest.mark.parametrize("cause", ["no flag '--lstm'", "Input/output error"])
def test_a_checkpoint_that_cannot_be_read_stops_the_run_and_stays(logdir, monkeypatch, cause):
    write(logdir / f"checkpoints/ckpt-{48:015}.npz", frames=np.array(48))
    header = {**HEADER, "flags": {**HEADER["flags"], "lstm": 8}}
    write(logdir / NEWEST, json.dumps(header).encode())
    before = snapshot(logdir)

    class Failing(io.BytesIO):
        def read(self, *_):
            raise OSError(errno.EIO, cause)

    def failing_open(path, *arguments, stock=pathlib.Path.open, **more):
        return Failing(before[path]) if path == logdir / NEWEST else stock(path, *arguments, **more)

    with monkeypatch.context() as patch:
        if "error" in cause:
            patch.setattr(pathlib.Path, "open", failing_open)
        with pytest.raises(RunError, match=f"064.npz.*{cause}"):
            resume(logdir, 96)
    assert snapshot(logdir) == before


@hypothesis.settings(max_examples=300)
@hypothesis.given(st.integers(0, (RECORDED / NEWEST).stat().st_size - 1), st.integers(1, 255))
def test_a_damaged_byte_changes_no_array_or_gives_one_line(tmp_path, at, change):
    data = bytearray((RECORDED / NEWEST).read_bytes())
    data[at] ^= change
    (tmp_path / "ckpt.npz").write_bytes(data)
    try:
        arrays = store.require(tmp_path / "ckpt.npz", "logdir").arrays
    except RunError as error:
        assert "is damaged" in str(error)
    else:
        np.testing.assert_equal({**arrays, "header": 0}, {**saved(RECORDED), "header": 0})


def test_a_damaged_shape_of_a_long_array_is_noticed(tmp_path):
    write(tmp_path / "a.npz", **{"state.weights": np.zeros(99_999, "f")})
    data = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(data.replace(b"(99999,)", b"(19999,)"))
    with pytest.raises(RunError, match="is damaged"):
        store.require(tmp_path / "a.npz", "logdir")


def test_run_flags_lead_back_to_a_logdir_with_a_hash_in_its_name(logdir):
    path = logdir / "run.flags"
    path.write_text(path.read_text().replace("--logdir=vtrace", f"--logdir={logdir}"))
    assert parse(f"--flagfile={path}").run.logdir == str(logdir)  # As the first release wrote it.
    resume(logdir, 80)
    assert f'--logdir="{logdir}"\n' in path.read_text()
    command("train", f"--flagfile={path}")
    assert [folder.name for folder in logdir.parent.iterdir()] == ["run #2"]


@pytest.mark.parametrize(
    "arguments",
    [
        "train --env_name=CartPole-v1 --logdir=gs://bucket/run",
        "train --env_name=CartPole-v1 --logdir=run --init_checkpoint=s3://bucket/run",
        "train --flagfile=gs://bucket/a.flags",
        "evaluate --logdir=gs://bucket/run",
        "plot --logdir=gs://bucket/run",
        "plot --logdir=RECORDED --output=gs://bucket/a.png",
        "export --logdir=RECORDED --output=gs://bucket/model",
    ],
)
def test_a_url_is_refused(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RunError, match=r"is a URL.*Mount the bucket"):
        command(*(word.replace("RECORDED", str(RECORDED)) for word in arguments.split()))
    assert not list(tmp_path.iterdir())


def test_the_best_checkpoint_outlasts_worse_ones_and_a_resume(logdir):
    theirs = logdir / f"checkpoints/best-{5:015}.npz"
    write(theirs, frames=np.array(16), eval_return=np.array(99))
    with pytest.raises(RunError, match="no best checkpoint"):
        store.require(logdir, "logdir", "best")
    for frames, score in ((80, 1), (96, 3), (112, 2)):
        run = opened(logdir)
        run.begin(ARRAYS)
        run.save_if_best({**ARRAYS, "frames": np.array(frames)}, score)
    assert store.require(logdir, "logdir", "best").arrays["frames"] == 96
    assert sorted(logdir.glob("checkpoints/best*")) == [theirs, theirs.with_stem(f"best-{96:015}")]


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("action", ["save", "begin", "log"])
def test_a_full_disk_is_named_and_loses_nothing(logdir, monkeypatch, action):
    run, before = opened(logdir), snapshot(logdir)
    arguments = {"save": ARRAYS, "begin": ARRAYS, "log": {"frames": 80, "loss": 1.0}}
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"--logdir.*No space left"):
        patch.setattr(*((pathlib.Path, "open") if action == "log" else (os, "fsync")), no_space)
        getattr(run, action)(arguments[action])
    assert snapshot(logdir) == before


@pytest.mark.parametrize("earlier", [False, True])
def test_a_failed_export_leaves_what_was_there(tmp_path, monkeypatch, earlier):
    def half_saved(module, directory, *_):
        pathlib.Path(directory, "saved_model.pb").write_text("half")
        raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")

    if earlier:
        shutil.copytree(ROOT / "tests/format_2/saved_model", tmp_path / "model")
    before = sorted(tmp_path.rglob("*")), snapshot(tmp_path)
    monkeypatch.setattr(tf.saved_model, "save", half_saved)
    with pytest.raises(RunError, match=r"Cannot write --output.*No space left"):
        command("export", f"--logdir={RECORDED}", f"--output={tmp_path}/model")
    assert (sorted(tmp_path.rglob("*")), snapshot(tmp_path)) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--agent=sac --replay_size=1e11", "--replay_size is limited to 1,000,000,000"),
        ("--hidden_sizes=100000,100000", "--hidden_sizes is limited to 65,536"),
        ("--num_envs=1e9", "--num_envs is limited to 65,536"),
        ("--unroll_length=1e9", "--unroll_length is limited"),
        ("--batch_size=1e9", "--batch_size is limited"),
        ("--lstm_size=1e6", "--lstm_size is limited"),
        ("--frame_stack=1e6", "--frame_stack is limited"),
        ("--epochs=1e9", "--epochs is limited"),
        ("--num_actors=1e6", "--num_actors is limited"),
        ("--inference_batch_size=1e9", "--inference_batch_size is limited"),
        ("--cpu_devices=1e6", "--cpu_devices is limited"),
        ("--agent=vtrace --queue_size=1e9", "--queue_size is limited"),
        ("--agent=sac --updates_per_frame=1e9", "--updates_per_frame is limited"),
        ("--hidden_sizes=" + "60000," * 999 + "1", "GB of memory.*--hidden_sizes asks"),
        ("--unroll_length=1e6 --batch_size=1e7", "GB of memory.*--unroll_length"),
        ("--agent=sac --batch_size=1e7 --updates_per_frame=1e4", "GB of memory.*--batch_size"),
    ],
    ids=lambda x: x[:30],
)
def test_a_run_that_is_too_large_is_refused_at_once(tmp_path, flags, message):
    with pytest.raises(RunError, match=message):
        train(tmp_path / "run", "Counter", 99, *flags.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error", [MemoryError("4 GiB"), tf.errors.ResourceExhaustedError(None, None, "4 GiB")], ids=type
)
def test_running_out_of_memory_is_one_line_and_keeps_the_checkpoint(logdir, monkeypatch, error):
    def train(*_):
        raise error

    monkeypatch.setattr("seed_dist._learners.training.loop.Loop.train", train)
    with pytest.raises(RunError, match=r"^Out of memory. 4 GiB$"):
        resume(logdir, 96)
    assert np.array_equal(vector(saved(logdir)), saved(RECORDED)["state.weights"])


KEYS = st.sampled_from(["a", "b", "a/b", "", 1, "1", "action", "('a/b',)", ("a", "b")])


@hypothesis.given(st.lists(st.lists(KEYS, max_size=2).map(tuple), unique=True))
def test_heads_get_different_names(paths):
    assert len(set(head_names(paths).values())) == len(paths)


@pytest.mark.slow
def test_users_text_in_metrics_plots_and_exports(tmp_path, capsys):
    logdir = tmp_path / "$\\x$"
    train(logdir, "OddText", 16, "--observation_keys=温度, 湿度")
    names = {"cost $x^$": 2, "_own": 2, "('a/b',)": 2, "('a', 'b')": 3}
    entropies = {name: metrics(logdir)[-1][f"entropy/{name}"] for name in names}
    assert entropies == pytest.approx({name: np.log(n) for name, n in names.items()}, abs=1e-2)

    command("plot", f"--logdir={logdir}", f"--output={tmp_path}/plot.svg")
    drawn = set(xml.etree.ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {*names, logdir.name} <= drawn

    (tmp_path / "model").mkdir()
    (tmp_path / "model/notes").write_text("mine")
    capsys.readouterr()
    command("export", f"--logdir={logdir}", f"--output={tmp_path}/model")
    printed = capsys.readouterr().out
    serve = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    inputs = ["observation_u6e29u5ea6", "observation_u6e7fu5ea6"]
    assert sorted(serve.structured_input_signature[1]) == inputs
    for name, key in zip(inputs, envs.OddText.KEYS, strict=False):
        assert f"{name}: int64[None], observation[{key!r}]" in printed
    assert (tmp_path / "model/notes").read_text() == "mine"
