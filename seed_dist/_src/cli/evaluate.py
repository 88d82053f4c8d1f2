"""Run a trained policy's greedy actions, and print its returns as JSON."""

import contextlib
import dataclasses
import json
import logging

import numpy as np
from absl import flags

from seed_dist._src.actors.environments import Probe
from seed_dist._src.cli.command_flags import CommandFlags
from seed_dist._src.errors import RunError
from seed_dist._src.runs import checkpoints
from seed_dist._src.runs.settings import ENVIRONMENT, Settings

_LOG = logging.getLogger("seed_dist")
_MAX_STEPS = 27_000  # Atari's limit of half an hour.
_OVERRIDES = {
    "env_name": "The id of an environment to use in place of the checkpoint's.",
    "env_factory": "A module:function to use in place of the checkpoint's environment.",
    "env_api": "gymnasium or gym: the library that the environment is written for.",
}


def define(given: CommandFlags) -> None:
    given.add_logdir()
    with given.group("Evaluation") as flag_values:
        flags.DEFINE_integer("episodes", 20, "How many episodes to run.", flag_values=flag_values)
        flags.DEFINE_integer("seed", 0, "The seed of the first episode.", flag_values=flag_values)
        flags.DEFINE_integer(
            "max_steps", _MAX_STEPS, "Cut an episode at this many steps.", flag_values=flag_values
        )
    with given.group(ENVIRONMENT) as flag_values:
        for name, description in _OVERRIDES.items():
            flags.DEFINE_string(name, None, description, flag_values)


def _with_overrides(saved: Settings, given: CommandFlags) -> Settings:
    changes = {"env_api": given["env_api"].lower()} if given["env_api"] else {}
    if given["env_name"] or given["env_factory"]:
        changes |= {name: given[name] for name in ("env_name", "env_factory")}
    elif code := saved.environment.source.code:
        _LOG.warning(
            "About to run %r, the code that the checkpoint names for its environment. "
            "--env_factory or --env_name takes its place.",
            code,
        )
    return Settings.from_flags({**saved.flags, **changes})


def run(given: CommandFlags) -> None:
    for name, least in (("episodes", 1), ("seed", 0), ("max_steps", 1)):
        if given[name] < least:
            raise RunError(f"--{name} must be at least {least}, but got {given[name]}.")
    checkpoint = checkpoints.require(given.required("logdir"), "logdir")
    settings = _with_overrides(checkpoint.settings, given)
    with contextlib.closing(Probe(settings.environment.source, given["seed"])) as made:
        checkpoint.check_matches(settings, made.spec, (), f"--logdir={given['logdir']!r}")
        checkpoint = dataclasses.replace(checkpoint, settings=settings, spec=made.spec)

        from seed_dist._src.runs.evaluation import run_episodes

        returns, cut = run_episodes(
            checkpoint, made, given["episodes"], given["seed"], given["max_steps"]
        )
    if cut:
        _LOG.warning(
            "%d of %d episodes were cut at --max_steps=%d.", cut, len(returns), given["max_steps"]
        )
    summary = {
        "mean_return": np.mean(returns),
        "std_return": np.std(returns),
        "episodes": len(returns),
        "cut_episodes": cut,
    }
    print(json.dumps(summary))
