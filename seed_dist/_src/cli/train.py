"""Train a policy with PPO, V-trace or SAC."""

import contextlib
import signal
import sys

from seed_dist._src.api import training
from seed_dist._src.arguments.command_flags import CommandFlags


def define(given: CommandFlags) -> None:
    given.add_settings()


def run(given: CommandFlags) -> None:
    settings = given.settings()
    given.required("logdir")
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
