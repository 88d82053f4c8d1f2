"""Print the heads of an environment's action distribution."""

import contextlib

from seed_dist._src.cli.options import Options
from seed_dist._src.learners.settings import ENVIRONMENT


def define(options: Options) -> None:
    options.add_settings(only=ENVIRONMENT)


def run(options: Options) -> None:
    settings = options.settings()
    with contextlib.closing(settings.env_source.make()) as env:
        space = env.action_space

    from seed_dist._src.learners.policy import distribution_for

    print(distribution_for(space, settings).describe())
