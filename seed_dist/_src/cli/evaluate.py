"""Run a trained policy, and print its returns as JSON."""

import json
import shlex
from typing import TYPE_CHECKING

from absl import flags

from seed_dist._src import credentials
from seed_dist._src.api import trained_policy
from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.runs import store
from seed_dist._src.runs.episodes import MAX_STEPS, Episodes, on_environment
from seed_dist._src.runs.settings import ENVIRONMENT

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
        flags.DEFINE_bool(
            "trust_code",
            False,
            "Run the environment's code that the checkpoint names.",
            flag_values,
        )


def _cure(given: CommandFlags) -> str:
    """What to do about code that only the checkpoint names."""
    typed = {name: x for name, x in given.values().items() if given.flag_values[name].present}
    words = [f"--{name}={credentials.hidden_in_text(str(x))}" for name, x in typed.items()]
    command = shlex.join(["seed-dist", "evaluate", *words, "--trust_code"])
    return (
        "Name the environment yourself, by --env_factory or --env_name, with any --env_wrappers. "
        f"Or, if you trust the checkpoint, run: {command}"
    )


def run(given: CommandFlags) -> None:
    episodes = Episodes(given["episodes"], given["seed"], given["max_steps"], given["stochastic"])
    checkpoint = store.require(given.path("logdir"), "logdir", given["checkpoint"])
    changes = {name: given[name] for name in _OVERRIDES}
    changes["env_api"] = changes["env_api"].lower() if changes["env_api"] else None
    untrusted = None if given["trust_code"] else _cure(given)
    settings = on_environment(checkpoint.settings, changes, untrusted)

    def load() -> "FrozenPolicy":
        from seed_dist._src.runs import restoring

        return restoring.load(checkpoint, given["network_factory"])

    summary = trained_policy.evaluate(load, checkpoint.spec, settings, episodes, given["video"])
    print(json.dumps(summary))
