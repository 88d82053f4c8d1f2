"""Train a policy with PPO, V-trace or SAC."""

import contextlib
import os
import shlex
import signal
import sys
from typing import Any

from seed_dist._learners import files
from seed_dist._learners.api import training
from seed_dist._learners.errors import RunError
from seed_dist._learners.runs import store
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


def may_convolve(given: dict[str, Any]) -> bool:
    """Whether the network is no MLP, as it is given or as `--init_checkpoint` has it."""
    settings = settings_of(given)
    if settings.run.init_checkpoint:
        with contextlib.suppress(RunError):  # The run says what is wrong, if it needs the file.
            path = files.local_path(settings.run.init_checkpoint, "init_checkpoint")
            settings = settings.inheriting(store.require(path, "init_checkpoint").settings.recorded)
    return not settings.network.is_mlp


def run(given: dict[str, Any]) -> None:
    settings = settings_of(given)
    if not settings.run.logdir:
        raise RunError("Give --logdir: The directory for checkpoints and metrics.")
    trainer = training.run(settings)
    progress, number = trainer.progress, trainer.interruption.signal
    done = progress.frames >= settings.run.total_environment_frames
    what = "Trained to" if done else "Interrupted and saved at"
    text = f"{what} frame {progress.frames:,} in {settings.run.logdir}."
    if (recent := progress.mean_return()) is not None:
        text += f" Recent mean return: {recent:.1f}."
    if not settings.run.quiet:
        with contextlib.suppress(OSError):  # After a hang-up there is no terminal.
            print(text, flush=True)
    if number or not done:  # With no signal of its own, another worker has had one.
        sys.exit(128 + (number or signal.SIGTERM))
