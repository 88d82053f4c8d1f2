"""Print the heads of an environment's action distribution."""

import contextlib
from typing import Any

from seed_dist._learners.environments import making, wrappers
from seed_dist._learners.settings.combined import GROUPS, Settings

FLAGS = {title: GROUPS[title] for title in ("Environment", "Continuous actions")}


def run(given: dict[str, Any]) -> None:
    settings = Settings.from_flags(given)
    with contextlib.closing(making.make(settings.environment)) as env:
        _, space = wrappers.single_spaces(env)

    from seed_dist._learners.networks.policy import action_distribution

    print(action_distribution(space, settings.action).describe())
