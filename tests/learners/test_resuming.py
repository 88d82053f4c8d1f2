"""Running in a logdir again: whose it is, what it says, and what comes back."""

import argparse
import errno
import fcntl
import functools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator

import seed_dist
from seed_dist._learners.runs import closures
from tests import envs
from tests.learners.rig import environment
from tests.running import ROOT, SMALL, TINY, command, metrics, saved, snapshot, vector


class Toy(envs.Counter):
    """Each reward is the offset and the step's number. An episode has 20 steps."""

    def __init__(self, offset=0, **unused):
        super().__init__()
        self.offset = offset

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        return np.float32([0]), self.offset + self.total, self.t == 20, False, {}


def train(env, logdir, frames=16, **flags):
    return seed_dist.train(env, logdir=logdir, total_environment_frames=frames, **TINY | flags)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("finished")
    train(Toy, logdir, 96, save_checkpoint_secs=0, eval_frames=32, eval_episodes=1)
    return logdir


@pytest.fixture
def logdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_a_lambda_with_other_values_cannot_take_a_finished_run_but_resumes_one(tmp_path, caplog):
    first, second = (lambda: Toy(0)), (lambda: Toy(100))
    train(first, tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=r"finished.* was 0, and is 100.*load_policy.*new logdir"):
        train(second, tmp_path)
    train(first, tmp_path)
    assert snapshot(tmp_path) == before
    train(second, tmp_path, 32, learning_rate=0.5)
    (said,) = [text for text in caplog.messages if text.startswith("Resuming")]
    assert all(x in said for x in ("at frame 16", "was 0, and is 100", "--learning_rate was"))
    assert saved(tmp_path)["frames"] == 32


class Maker:
    def __init__(self, offset):
        self.offset = offset

    def __call__(self):
        return Toy(self.offset)


def from_a_global(offset):
    return eval("lambda: Toy(OFFSET)", {"Toy": Toy, "OFFSET": offset})


FACTORIES = {
    "closure": lambda x: lambda: Toy(x),
    "default": lambda x: lambda offset=x: Toy(offset),
    "global": from_a_global,
    "partial": lambda x: functools.partial(Toy, offset=np.int64(x)),
    "dict": lambda x: (lambda options: lambda: Toy(**options))({"level": f"maze {x}"}),
    "attribute": lambda x: (lambda args: lambda: Toy(args.x))(
        argparse.Namespace(x=x, other=id([]))
    ),
    "object": Maker,
}


@pytest.mark.parametrize("kind", FACTORIES)
def test_each_way_to_close_over_a_value_tells_two_environments_apart(kind):

    def values(x):
        return closures.of(environment(env_factory=FACTORIES[kind](x)))

    assert values(1) == values(1) != values(2)
    assert "maze" not in str(values(1))


def test_a_credential_in_a_closure_is_neither_stored_nor_compared(tmp_path):
    def with_key(key, name):
        return lambda: Toy(api_key=key, password="hunter0", user=name)

    train(with_key("hunter1", "me"), tmp_path)
    train(with_key("hunter2", "me"), tmp_path)
    assert not any(b"hunter" in data for data in snapshot(tmp_path).values())


def test_a_finished_run_still_tells_what_was_trained(finished, caplog):
    before = snapshot(finished)
    train(Toy, finished, 96, seed=5, learning_rate=0.5, init_checkpoint=finished)
    assert snapshot(finished) == before
    assert "nothing is trained" in caplog.text
    assert "--seed was 0, and is 5" in caplog.text


def test_a_copys_flags_do_not_train_the_original(finished, logdir):
    before, flags = snapshot(finished), ["--total_environment_frames=112"]
    flags.append(f"--flagfile={logdir}/run.flags")
    with pytest.raises(ValueError, match=f"not its own folder.*add --logdir={logdir}"):
        command("train", *reversed(flags))
    command("train", *reversed(flags), f"--logdir={logdir}", f"--init_checkpoint={finished}")
    assert (saved(logdir)["frames"], snapshot(finished)) == (112, before)
    assert "init_checkpoint" not in (logdir / "run.flags").read_text()  # It had no effect.


@pytest.mark.parametrize("env", ["CartPole-v1", Toy])
def test_a_logdir_with_only_a_best_checkpoint_is_refused_untouched(finished, tmp_path, env):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(*finished.glob("checkpoints/best-*"), tmp_path / "checkpoints")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=r"another run.*best-"):
        train(env, tmp_path, eval_frames=16)
    assert snapshot(tmp_path) == before


def truncate(path):
    path.write_bytes(path.read_bytes()[:-99])


def test_only_resuming_falls_back_on_an_older_checkpoint(logdir, tmp_path):
    truncate(max(logdir.glob("checkpoints/ckpt-*")))
    for attempt in (
        lambda: seed_dist.load_policy(logdir),
        lambda: command("export", f"--logdir={logdir}", f"--output={tmp_path}/model"),
        lambda: command("evaluate", f"--logdir={logdir}", "--trust_code"),
        lambda: train(Toy, tmp_path / "new", init_checkpoint=logdir),
    ):
        with pytest.raises(ValueError, match=r"096\.npz' is damaged.*give '.*080\.npz'"):
            attempt()


def test_a_damaged_best_checkpoint_is_named_and_then_replaced(logdir):
    truncate(*logdir.glob("checkpoints/best-*"))
    with pytest.raises(ValueError, match=r"best-\d+\.npz' is damaged"):
        seed_dist.load_policy(logdir, checkpoint="best")
    last = train(Toy, logdir, 112, eval_frames=32, eval_episodes=1)
    assert seed_dist.load_policy(logdir, checkpoint="best").act([1])[0] == last.act([1])[0]
    assert len(list(logdir.glob("checkpoints/best-*.corrupt"))) == 1


def test_metrics_go_on_from_the_checkpoint_in_tensorboard_too(logdir):
    """As after a SIGKILL, the metrics are ahead of the checkpoint."""
    for frames in (80, 96):
        (logdir / f"checkpoints/ckpt-{frames:015}.npz").unlink()
    train(Toy, logdir, 80)
    lines = metrics(logdir)
    assert [line["frames"] for line in lines] == [16, 32, 48, 64, 80]
    events = plugin_event_accumulator.EventAccumulator(str(logdir)).Reload()
    assert [event.step for event in events.Tensors("updates")] == [16, 32, 48, 64, 80]


def test_episode_metrics_repeat_after_a_resume_until_an_episode_ends(logdir):
    train(Toy, logdir, 112)
    before, after = metrics(logdir)[-2:]
    assert (before["episode_return"], before["episode_return_100"]) == (610, 410)
    assert (after["episode_return"], after["episode_length"]) == (610, 20)


def test_an_environment_may_change_directory(finished, tmp_path, monkeypatch):
    def wandering():
        os.chdir(tmp_path / "elsewhere")
        return Toy()

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    start = os.path.relpath(finished)
    train(wandering, "run", init_checkpoint=start, learning_rate=1e-12)
    np.testing.assert_allclose(vector(saved(tmp_path / "run")), vector(saved(finished)), atol=1e-6)
    assert not list((tmp_path / "elsewhere").iterdir())


HOLDER = """
import errno, fcntl, pathlib, socket, sys, time
def flock(*_): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
from seed_dist._src import locks
with locks.held(pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)


def test_without_flock_a_lock_left_on_another_host_is_no_obstacle(logdir, no_flock):
    for name in (".lock", ".lock.holder"):
        (logdir / name).write_text(f"{os.getpid()}\nanother-host\n")
    train(Toy, logdir, 112)
    assert saved(logdir)["frames"] == 112


def test_without_flock_a_logdir_is_in_use_until_its_process_is_killed(logdir, no_flock):
    job = [sys.executable, "-c", HOLDER, logdir / ".lock"]
    with subprocess.Popen(job, stdout=subprocess.PIPE, cwd=ROOT) as holder:
        try:
            assert holder.stdout.readline()
            with pytest.raises(ValueError, match="in use"):
                train(Toy, logdir, 96)
        finally:
            holder.kill()
    train(Toy, logdir, 96)


class Signalling(envs.Counter):
    """Its episodes never end. The one that evaluates, with the run's seed, signals at step 5."""

    steps_after = 0

    def __init__(self, number):
        super().__init__()
        self.number = number

    def reset(self, *, seed=None, options=None):
        self.evaluates = seed == 0
        return super().reset()

    def step(self, action):
        self.total += 1
        if self.evaluates and self.total == 5:
            signal.raise_signal(self.number)
            signal.raise_signal(self.number)  # As `timeout` does, and a terminal that closes.
        Signalling.steps_after += self.evaluates and self.total > 5
        return np.float32([0]), 0.0, False, False, {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_signal_ends_an_evaluation_saves_and_sets_the_exit_status(tmp_path, number):
    received = []
    before = signal.signal(number, lambda *_: received.append(number))
    flags = f"--env_factory={__name__}:Signalling", f'--env_kwargs={{"number": {number:d}}}'
    try:
        with pytest.raises(SystemExit) as stopped:
            command(
                "train",
                *flags,
                *SMALL,
                "--agent=vtrace",
                "--eval_frames=32",
                f"--logdir={tmp_path}",
                "--total_environment_frames=48",
                "--eval_episodes=1",
            )
    finally:
        signal.signal(number, before)
    assert (stopped.value.code, Signalling.steps_after, received) == (128 + number, 0, [])
    assert saved(tmp_path)["frames"] == 32


def test_a_run_under_nohup_goes_on(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        train(Toy, tmp_path, 48, callback=lambda *_: signal.raise_signal(signal.SIGHUP))
    finally:
        signal.signal(signal.SIGHUP, before)
    assert saved(tmp_path)["frames"] == 48


SAC = {"agent": "sac", "replay_start": 40, "batch_size": 4, "updates_per_frame": 0.25}


class Counted(envs.Counter):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


@pytest.fixture(scope="module")
def sac(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("sac")
    train(Counted, logdir, 64, save_checkpoint_secs=0, **SAC)
    return logdir


def test_a_killed_sac_run_has_at_least_half_of_its_experience(tmp_path):
    covered = []

    def callback(line, policy):
        path = tmp_path / "checkpoints/replay.npz"
        covered.append(int(np.load(path)["steps"]) if path.exists() else 0)

    flags = SAC | {"replay_start": 999, "save_checkpoint_secs": 0}
    train(Counted, tmp_path, 160, callback=callback, **flags)
    assert covered == [0, 16, 32, 32, 64, 64, 64, 64, 128, 128]


@pytest.mark.parametrize(
    ("state", "refilled", "said"),
    [
        ("whole", 0, None),
        ("missing", 64, "was not saved"),
        ("damaged", 64, "cannot be used"),
        ("older", 32, "was saved before the checkpoint"),
        ("too large", 64, "the limit is 99"),
    ],
)
def test_sac_has_its_experience_back_before_it_updates(
    sac, tmp_path, caplog, monkeypatch, state, refilled, said
):
    logdir = tmp_path / "run"
    replay = logdir / "checkpoints/replay.npz"
    if state == "too large":
        monkeypatch.setattr("seed_dist._learners.training.replay_keeper.MOST_BYTES", 99)
        train(Counted, logdir, 64, **SAC)
    elif state == "older":
        train(Counted, logdir, 32, **SAC)
        shutil.copy(max(sac.glob("checkpoints/ckpt-*")), replay.parent)
    else:
        shutil.copytree(sac, logdir)
    if state == "missing":
        replay.unlink(missing_ok=True)
    if state == "damaged":
        replay.write_bytes(replay.read_bytes().replace(b"\x00\x00\x80?", b"\x00\x00\x80@", 1))
    Counted.steps = 0
    train(Counted, logdir, 80, **SAC)
    assert (saved(logdir)["updates"], Counted.steps) == (saved(sac)["updates"] + 1, 16 + refilled)
    assert said in caplog.text if said else "replay" not in caplog.text
    assert (f"Refilling it with {refilled} steps" in caplog.text) == bool(refilled)
