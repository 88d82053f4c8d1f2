"""Train a policy with PPO, V-trace or SAC."""

from seed_dist._src.api import training
from seed_dist._src.arguments.command_flags import CommandFlags


def define(given: CommandFlags) -> None:
    given.add_settings()


def run(given: CommandFlags) -> None:
    settings = given.settings()
    given.required("logdir")
    progress = training.run(settings).progress
    done = progress.frames >= settings.run.total_environment_frames
    recent = progress.mean_return()
    print(
        f"{'Trained to' if done else 'Interrupted and saved at'} frame {progress.frames:,} in "
        f"{settings.run.logdir}."
        + ("" if recent is None else f" Recent mean return: {recent:.1f}.")
    )
