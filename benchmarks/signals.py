"""Sends one run SIGINT, SIGTERM, SIGHUP and SIGKILL at seeded moments, and resumes after each.

    python -m benchmarks.signals [--rounds=10] [--seed=0]

The run is SAC on Pendulum, which saves after each update and evaluates after each fourth. A signal
comes at a random time, or as soon as a checkpoint is being written, or in an evaluation.
"""

import argparse
import collections
import json
import os
import pathlib
import random
import signal
import subprocess
import sys
import tempfile
import time

import gymnasium
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL
MOMENTS = "training", "saving", "evaluating", "starting"
UPDATE = 16  # Frames.
FLAGS = [
    *("--agent=sac", "--env_factory=benchmarks.signals:Watched", "--hidden_sizes=16"),
    *("--replay_start=32", "--batch_size=16", "--log_frames=1", "--save_checkpoint_secs=0"),
    *("--eval_frames=64", "--eval_episodes=1"),
]


class Watched(gymnasium.Wrapper):
    """Pendulum, which keeps the file that EVALUATING names while an evaluation runs on it."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self._flag, self._evaluates = pathlib.Path(os.environ["EVALUATING"]), False

    def reset(self, *, seed=None, options=None):
        if self._evaluates:
            self._flag.unlink(missing_ok=True)
        self._evaluates, self._steps = seed == 0, 0  # Training's have other seeds.
        return super().reset(seed=seed)

    def step(self, action):
        if self._evaluates and not self._steps:
            self._flag.touch()
        self._steps += 1
        return super().step(action)


def _frames_of_lines(logdir):
    path = logdir / "metrics.jsonl"
    lines = path.read_text().splitlines(True) if path.exists() else []
    return [json.loads(line)["frames"] for line in lines if line.endswith("\n")]


def _saved_frames(logdir):
    return max((int(x.stem[5:]) for x in logdir.glob("checkpoints/ckpt-*.npz")), default=0)


def _heed_signals():
    """A job in the background, or under nohup, would hand down some as ignored."""
    for number in SIGNALS[:-1]:
        signal.signal(number, signal.SIG_DFL)


def _wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, f"The run ended by itself, with {process.returncode}."
        assert time.monotonic() < deadline, "The run makes no progress."
        time.sleep(1e-4)


def interrupt_and_resume(folder, rounds, seed):
    """Gives each signal with its moment. Raises AssertionError if a run loses anything."""
    rng, logdir, flag = random.Random(seed), folder / "run", folder / "evaluating"
    train = [sys.executable, "-m", "seed_dist", "train", *FLAGS, f"--logdir={logdir}"]
    options = {"env": {**os.environ, "EVALUATING": str(flag)}, "stdout": subprocess.DEVNULL}
    options |= {"stderr": (folder / "log").open("w"), "preexec_fn": _heed_signals}
    # Each signal meets each moment within four rounds.
    first = rng.randrange(len(MOMENTS))
    sent = [
        (number, MOMENTS[(first + turn + i) % len(MOMENTS)])
        for turn in range(rounds)
        for i, number in enumerate(SIGNALS)
    ]
    for number, moment in sent:
        start = _saved_frames(logdir)
        flag.unlink(missing_ok=True)
        with subprocess.Popen([*train, "--total_environment_frames=1e9"], **options) as process:
            try:
                if moment != "starting":
                    _wait_for(lambda start=start: _saved_frames(logdir) > start + 32, process)
                time.sleep(rng.uniform(0.1, 8) if moment == "starting" else rng.uniform(0, 0.5))
                if moment == "saving":
                    _wait_for(lambda: any(logdir.glob("checkpoints/.*.partial")), process)
                elif moment == "evaluating":
                    _wait_for(flag.exists, process)
                process.send_signal(number)
                status = process.wait(60)
            finally:
                process.kill()
        # A shell reports a death by the signal as 128 plus its number too.
        is_fatal = number == signal.SIGKILL or moment == "starting"
        assert status in (128 + number, -number if is_fatal else None), (number, moment, status)
        assert _saved_frames(logdir) >= start
        if not is_fatal:
            assert _saved_frames(logdir) == _frames_of_lines(logdir)[-1]

    total = _saved_frames(logdir) + 2 * UPDATE
    subprocess.run([*train, f"--total_environment_frames={total}"], check=True, **options)
    expected = list(range(UPDATE, total + 1, UPDATE))
    assert _frames_of_lines(logdir) == expected
    events = EventAccumulator(str(logdir), tensor_size_guidance={"scalars": 0}).Reload()
    assert [event.step for event in events.Tensors("updates")] == expected
    assert not [*logdir.glob("checkpoints/.*"), *logdir.glob("checkpoints/*.corrupt")]
    return sent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try:
            sent = interrupt_and_resume(pathlib.Path(folder), options.rounds, options.seed)
        except AssertionError:
            print(pathlib.Path(folder, "log").read_text()[-3000:])
            raise
    for (number, moment), count in sorted(collections.Counter(sent).items()):
        print(f"{number.name} while {moment}: resumed {count} of {count} times")


if __name__ == "__main__":
    main()
