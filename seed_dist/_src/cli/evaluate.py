"""Run a trained policy, and print its returns as JSON."""

import json
import logging
from typing import TYPE_CHECKING

from absl import flags

from seed_dist._src.api import trained_policy
from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.runs import checkpoints
from seed_dist._src.runs.episodes import MAX_STEPS, Episodes, on_environment
from seed_dist._src.runs.settings import ENVIRONMENT, Settings

if TYPE_CHECKING:
    from seed_dist._src.runs.models import FrozenPolicy

_OVERRIDES = {
    "env_name": "The id of an environment to use in place of the checkpoint's.",
    "env_factory": "A module:function to use in place of the checkpoint's environment.",
    "env_api": "gymnasium or gym: the library that the environment is written for.",
    "env_kwargs": "A JSON object of keyword arguments, in place of the checkpoint's.",
    "env_wrappers": "Each module:callable to wrap it in, in place of the checkpoint's.",
}


def define(given: CommandFlags) -> None:
    given.add_policy()
    with given.group("Evaluation") as flag_values:
        flags.DEFINE_integer("episodes", 20, "How many episodes to run.", flag_values=flag_values)
        flags.DEFINE_integer("seed", 0, "The seed of the first episode.", flag_values=flag_values)
        flags.DEFINE_integer(
            "max_steps", MAX_STEPS, "Cut an episode at this many steps.", flag_values=flag_values
        )
        flags.DEFINE_bool("stochastic", False, "Sample actions, and not the greedy.", flag_values)
        flags.DEFINE_string(
            "video", None, "Film the first episode: a .gif, or with FFmpeg an .mp4.", flag_values
        )
    with given.group(ENVIRONMENT) as flag_values:
        for name, description in _OVERRIDES.items():
            flags.DEFINE_string(name, None, description, flag_values)


def _with_overrides(saved: Settings, given: CommandFlags) -> Settings:
    changes = {name: given[name] for name in _OVERRIDES if given[name] is not None}
    changes["env_api"] = (given["env_api"] or saved.environment.env_api).lower()
    if given["env_name"] or given["env_factory"]:
        return on_environment(saved, changes, trusted=False)
    settings = saved.replaced(
        **{k: x for k, x in changes.items() if k not in ("env_name", "env_factory")}
    )
    if code := [x for x in settings.environment.source.code if x in saved.environment.source.code]:
        logging.getLogger("seed_dist").warning(
            "About to run %s, the code that the checkpoint names for its environment. "
            "--env_factory or --env_name takes its place.",
            " and ".join(map(repr, code)),
        )
    return settings


def run(given: CommandFlags) -> None:
    episodes = Episodes(given["episodes"], given["seed"], given["max_steps"], given["stochastic"])
    checkpoint = checkpoints.require(given.required("logdir"), "logdir", given["checkpoint"])
    settings = _with_overrides(checkpoint.settings, given)

    def load() -> "FrozenPolicy":
        from seed_dist._src.runs import models

        return models.load(checkpoint, given["network_factory"])

    summary = trained_policy.evaluate(load, checkpoint.spec, settings, episodes, given["video"])
    print(json.dumps(summary))
