"""Train a policy with PPO, V-trace or SAC."""

from seed_dist._src.actors.environments import probe
from seed_dist._src.cli.options import Options


def define(options: Options) -> None:
    options.add_settings()


def run(options: Options) -> None:
    settings = options.settings()
    options.required("logdir")
    spec = probe(settings.env_source)

    from seed_dist._src.learners.training import Trainer

    progress = Trainer(settings, spec).run()
    done = progress.frames >= settings.total_environment_frames
    recent = progress.mean_return()
    print(
        f"{'Trained to' if done else 'Interrupted and saved at'} frame {progress.frames:,} in "
        f"{settings.logdir}." + ("" if recent is None else f" Recent mean return: {recent:.1f}.")
    )
