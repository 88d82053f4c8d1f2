"""Print the heads of an environment's action distribution."""

import contextlib

from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.runs.settings import ENVIRONMENT


def define(given: CommandFlags) -> None:
    given.add_settings(only=ENVIRONMENT)


def run(given: CommandFlags) -> None:
    settings = given.settings()
    with contextlib.closing(settings.environment.source.make()) as env:
        space = env.action_space

    from seed_dist._src.networks.policy import action_distribution

    print(action_distribution(space, settings.action).describe())
