"""Print the heads of an environment's action distribution."""

import contextlib
from typing import Any

from seed_dist._learners.environments import making, wrappers
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import GROUPS, Settings
from seed_dist._src.for_learners import reading

FLAGS = {title: GROUPS[title] for title in ("Environment", "Continuous actions")}
FLAGS["Parts"] = tuple(field for field in GROUPS["Network"] if field.name == "continuous_config")


def run(given: dict[str, Any]) -> None:
    settings = Settings.from_flags(given)
    with contextlib.closing(making.make(settings.environment)) as env:
        _, space = wrappers.single_spaces(env)

    from seed_dist._learners.networks import action_configs

    try:
        spec = reading.read_space(space)
    except ValueError as error:
        raise RunError(str(error)) from None
    configs = action_configs.by_path(spec, settings.action, settings.network.continuous_config)
    print(action_configs.distribution_for(space, configs).describe())
