"""Train a policy with PPO, V-trace or SAC."""

import contextlib

from seed_dist._src.actors.environments import Probe
from seed_dist._src.cli.command_flags import CommandFlags
from seed_dist._src.runs import sizes


def define(given: CommandFlags) -> None:
    given.add_settings()


def run(given: CommandFlags) -> None:
    settings = given.settings()
    given.path("logdir")
    sizes.check_limits(settings)
    settings.agent.warn_of_likely_mistakes()
    with contextlib.closing(Probe(settings.environment.source)) as made:
        sizes.check_memory(settings, made.spec)

        from seed_dist._src.training.trainer import Trainer

        progress = Trainer(settings, made.spec).run(made)
    done = progress.frames >= settings.run.total_environment_frames
    recent = progress.mean_return()
    print(
        f"{'Trained to' if done else 'Interrupted and saved at'} frame {progress.frames:,} in "
        f"{settings.run.logdir}."
        + ("" if recent is None else f" Recent mean return: {recent:.1f}.")
    )
