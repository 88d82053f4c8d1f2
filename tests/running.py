"""Running the program from tests: in this process, or in one with no network but loopback."""

import contextlib
import functools
import json
import os
import pathlib
import subprocess
import sys
import time
import uuid

import numpy as np
import psutil
import pytest

from seed_dist._learners.cli import main

ROOT = pathlib.Path(__file__).parents[1]
PROGRAM = [sys.executable, "-m", "seed_dist"]
SMALL = ["--num_envs=2", "--unroll_length=8", "--hidden_sizes=8", "--epochs=1", "--log_frames=1"]
TINY = {"agent": "vtrace", "num_envs": 2, "unroll_length": 8, "hidden_sizes": [8], "log_frames": 1}
# For a process whose arithmetic is not the subject. It compiles sooner.
_QUICK_XLA = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}

_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys\n"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41))\n"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def command(*arguments):
    main.run([str(argument) for argument in arguments])


def train(logdir, env, frames, *flags):
    source = f"--env_name={env}" if "-" in env else f"--env_factory=tests.envs:{env}"
    command(
        "train",
        source,
        *SMALL,
        f"--logdir={logdir}",
        f"--total_environment_frames={frames}",
        *flags,
    )


def evaluate(capsys, logdir, episodes=5):
    capsys.readouterr()
    command("evaluate", f"--logdir={logdir}", f"--episodes={episodes}", "--seed=3", "--trust_code")
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def metrics(logdir):
    return [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]


def saved(logdir):
    """The arrays of the newest checkpoint."""
    with np.load(max(logdir.glob("checkpoints/ckpt-*.npz"))) as archive:
        return dict(archive)


def vector(arrays, name="weights"):
    """All the blocks of that name, in the order of the file."""
    blocks = [x.ravel() for key, x in arrays.items() if key.startswith(f"{name}/")]
    return np.concatenate(blocks) if blocks else np.zeros(0)


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@functools.cache
def _unshare():
    for prefix in (["unshare", "-n"], ["unshare", "-rn"]):
        with contextlib.suppress(FileNotFoundError):
            if not subprocess.run([*prefix, "true"], capture_output=True).returncode:
                return prefix
    pytest.skip("Ray and multi-worker tests need a network namespace (unshare -n).")


@contextlib.contextmanager
def started(arguments, log, isolated=False, **variables):
    """A process that writes to `log`. Afterwards, nothing that it started may be left."""
    mark = uuid.uuid4().hex
    prefix = [*_unshare(), sys.executable, "-c", _LOOPBACK_UP] if isolated else []
    # Ray's process titles would overwrite the environment that carries the mark.
    environment = {**os.environ, **variables, "TEST_MARK": mark, "SPT_NOENV": "1"}
    environment["RAY_worker_niceness"] = "0"  # Or other tests starve Ray's actors of the CPU.
    environment |= _QUICK_XLA

    def descendants():
        found = psutil.process_iter(["environ", "status"])
        return [
            p
            for p in found
            if (p.info["environ"] or {}).get("TEST_MARK") == mark
            and p.info["status"] != psutil.STATUS_ZOMBIE
        ]

    with log.open("w") as output:
        process = subprocess.Popen(
            [*prefix, *map(str, arguments)], stdout=output, stderr=output, cwd=ROOT, env=environment
        )
    try:
        yield process
        wait_for(lambda: not descendants(), 30)
    finally:
        for leftover in descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                leftover.kill()
        process.wait()
