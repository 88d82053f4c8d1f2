"""Jobs of several processes, and what happens when one of them fails."""

import json
import pathlib
import signal
import sys

import numpy as np
import pytest

from seed_dist._learners.errors import RunError
from seed_dist._src.backends import library
from tests.running import PROGRAM, SMALL, command, metrics, saved, started, wait_for

pytestmark = pytest.mark.slow

JOB = [sys.executable, "-m", "tests.jobs"]
RAY = ["--num_actors=2"]
LEARNER = [*SMALL, "--agent=vtrace"]  # The quickest to compile.
ENDLESS = 10**9


def arguments(tmp_path, env, frames, *flags):
    return [
        "train",
        f"--env_factory=tests.envs:{env}",
        *LEARNER,
        f"--logdir={tmp_path}/run",
        f"--total_environment_frames={frames}",
        *flags,
    ]


def has_metrics(tmp_path, lines=3):
    path = tmp_path / "run/metrics.jsonl"
    return lambda: path.exists() and path.read_text().count("\n") >= lines


def assert_resumes(tmp_path):
    start = int(saved(tmp_path / "run")["frames"])
    kept = [line for line in metrics(tmp_path / "run") if line["frames"] <= start]
    command(*arguments(tmp_path, "Counter", start + 32))
    lines = metrics(tmp_path / "run")
    assert lines[:-2] == kept
    assert [line["frames"] for line in lines] == list(range(16, start + 33, 16))


def test_actors_that_die_hang_or_raise_are_replaced(tmp_path, new_user):
    """Ray has to start for that, though ~/.ray cannot be written."""
    (tmp_path / "home/.ray").touch()
    variables = {"FAULT_DIRECTORY": str(tmp_path), **new_user}
    flags = arguments(tmp_path, "Faulty", ENDLESS, *RAY, "--actor_timeout_secs=4", "--lstm_size=2")
    log = tmp_path / "log"
    causes = "process died", "no answer within", "OSError: a passing fault"
    with started([*PROGRAM, *flags], log, isolated=True, **variables) as process:
        wait_for(lambda: all(cause in log.read_text() for cause in causes))
        wait_for(lambda: len(list(tmp_path.glob("healthy-*"))) >= 2)  # Both actors step again.
        wait_for(has_metrics(tmp_path, 20))
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM, log.read_text()
    lines = metrics(tmp_path / "run")
    assert saved(tmp_path / "run")["frames"] == lines[-1]["frames"]
    assert max(line["policy_lag"] for line in lines) > 0


def test_a_killed_learner_leaves_no_process_and_no_shared_memory_and_resumes(tmp_path):
    """Its /dev/shm has one page, which is less than the actors share."""
    flags = arguments(tmp_path, "Counter", ENDLESS, *RAY, "--save_checkpoint_secs=0.1")
    mount = 'mount -t tmpfs -o size=4k tmpfs /dev/shm && exec "$@"'
    job = ["unshare", "-m", "sh", "-c", mount, "sh", *PROGRAM, *flags]
    with started(job, tmp_path / "log", isolated=True) as process:
        wait_for(has_metrics(tmp_path, 20))
        maps = pathlib.Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        shared = [line for line in maps if line.split()[1] == "rw-s"]
        assert sum("memfd:unroll" in line for line in shared) == 2
        assert all(line.endswith("(deleted)") for line in shared), shared  # None has a name.
        process.kill()
    assert saved(tmp_path / "run")["frames"] > 0
    assert_resumes(tmp_path)


def test_a_learner_killed_during_a_save_resumes(tmp_path):
    flags = arguments(tmp_path, "Counter", ENDLESS, "--save_checkpoint_secs=0")
    with started([*JOB, "killed_during_a_save", *flags], tmp_path / "log") as process:
        assert process.wait(120) == -signal.SIGKILL
    assert (saved(tmp_path / "run")["frames"], metrics(tmp_path / "run")[-1]["frames"]) == (32, 48)
    assert_resumes(tmp_path)
    assert not list(tmp_path.glob("run/checkpoints/.*"))


def test_a_logdir_in_use_is_refused_and_a_signal_saves(tmp_path):
    flags, number = arguments(tmp_path, "Counter", ENDLESS), signal.SIGINT
    with started([*PROGRAM, *flags, "--cpu_devices=2"], tmp_path / "log") as process:
        wait_for(has_metrics(tmp_path))
        with pytest.raises(RunError, match="in use"):
            command(*flags, "--seed=77")
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert "--seed=77" not in (tmp_path / "run/run.flags").read_text()
    assert saved(tmp_path / "run")["frames"] == metrics(tmp_path / "run")[-1]["frames"]


def test_two_workers_match_one_replica_and_resume_from_the_chief(tmp_path):
    flags = ["--env_factory=tests.envs:Counter", *SMALL]
    command("train", *flags, f"--logdir={tmp_path}/0", "--total_environment_frames=32")
    worker = ["-m", "tests.jobs", "worker", tmp_path, *flags, "--total_environment_frames=80"]
    with started([*JOB, "two_workers", *worker], tmp_path / "log", isolated=True) as process:
        assert process.wait(300) == 0, (tmp_path / "log").read_text()
    chief, other = (np.load(tmp_path / f"worker{i}.npz") for i in range(2))
    assert max(*chief["gaps"], *other["gaps"]) < 1e-5
    for name in set(chief) - {"gaps", "seconds"}:
        assert np.array_equal(chief[name], other[name]), name
    assert (chief["observations.weight"], chief["episodes"]) == (80, 2 * (16 // 3 + 24 // 3))
    assert chief["updates"] == other["updates"] == 5
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_worker_stops_when_another_dies(tmp_path, victim):
    flags = "train", "--env_factory=tests.envs:Counter", *LEARNER, "--total_environment_frames=1e9"
    job = [*JOB, "a_worker_is_lost", victim, "SIGKILL", tmp_path / "run", *flags]
    with started(job, tmp_path / "log", isolated=True) as process:
        assert process.wait(300) == 0
    text = (tmp_path / "log").read_text()
    status, seconds = json.loads(text.splitlines()[-1])
    assert (status, seconds < 60) == (1, True), text
    assert f"Worker {1 - victim} has lost another worker" in text
    assert saved(tmp_path / "run")["frames"] == victim * metrics(tmp_path / "run")[-1]["frames"]


@pytest.fixture
def new_user(tmp_path):
    """The variables of one whose home is empty. The native kernels are built already."""
    (tmp_path / "home").mkdir()
    return {"HOME": str(tmp_path / "home"), "SEED_DIST_CACHE": str(library.load().path.parents[1])}


def test_training_from_python_leaves_no_ray_no_handler_and_no_file(tmp_path, new_user):
    job = [*JOB, "from_python_on_ray"]
    with started(job, tmp_path / "log", isolated=True, **new_user) as process:
        assert process.wait(240) == 0, (tmp_path / "log").read_text()
    assert not (tmp_path / "home/.ray").exists()
    # The first traceback of the environment that always fails.
    assert (tmp_path / "log").read_text().count('raise OSError("the simulator is gone")') == 1


def test_a_job_runs_across_two_ray_nodes_and_closes_its_environments(tmp_path, new_user):
    flags = arguments(
        tmp_path, "ReportsItsNode", 1600, "--num_actors=4", "--num_envs=4", "--agent=ppo"
    )
    job = [*JOB, "two_ray_nodes", *flags]
    variables = {"FAULT_DIRECTORY": str(tmp_path), **new_user}
    with started(job, tmp_path / "log", isolated=True, **variables) as process:
        assert process.wait(240) == 0, (tmp_path / "log").read_text()
    assert metrics(tmp_path / "run")[-1]["frames"] == 1600
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert len(list(tmp_path.glob("recording-*"))) == 4
