"""Train a policy with PPO, V-trace or SAC."""

import contextlib
import os
import shlex
import signal
import sys
from typing import Any

from seed_dist._learners.api import training
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import GROUPS, Settings

FLAGS = GROUPS


def settings_of(given: dict[str, Any]) -> Settings:
    """A logdir alone gets the command that resumes it."""
    logdir = given.get("logdir")
    if logdir and not (given.get("env_name") or given.get("env_factory")):
        record = os.path.join(logdir, "run.flags")
        if os.path.isfile(os.path.expanduser(record)):
            again = shlex.join([f"--flagfile={record}", f"--logdir={logdir}"])
            raise RunError(f"No environment is named. To resume that run: seed-dist train {again}")
    return Settings.from_flags(given)


def run(given: dict[str, Any]) -> None:
    settings = settings_of(given)
    if not settings.run.logdir:
        raise RunError("Give --logdir: The directory for checkpoints and metrics.")
    trainer = training.run(settings)
    progress, number = trainer.progress, trainer.interruption.signal
    done = progress.frames >= settings.run.total_environment_frames
    recent = progress.mean_return()
    with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
        print(
            f"{'Trained to' if done else 'Interrupted and saved at'} frame {progress.frames:,} in "
            f"{settings.run.logdir}."
            + ("" if recent is None else f" Recent mean return: {recent:.1f}."),
            flush=True,
        )
    if number or not done:  # With no signal of its own, another worker has had one.
        sys.exit(128 + (number or signal.SIGTERM))
