"""Run a trained policy's greedy actions, and print its returns as JSON."""

import json

import numpy as np
from absl import flags

from seed_dist._src.actors.environments import probe
from seed_dist._src.cli.options import Options
from seed_dist._src.errors import RunError
from seed_dist._src.learners import checkpoints


def define(options: Options) -> None:
    options.add_logdir()
    with options.group("Evaluation") as flag_values:
        flags.DEFINE_integer("episodes", 20, "How many to run.", flag_values=flag_values)
        flags.DEFINE_integer("seed", 0, "Seeds the environment.", flag_values=flag_values)


def run(options: Options) -> None:
    for name, least in (("episodes", 1), ("seed", 0)):
        if options[name] < least:
            raise RunError(f"--{name} must be at least {least}, but got {options[name]}.")
    checkpoint = checkpoints.require(options.required("logdir"), "logdir")
    settings = checkpoint.settings
    checkpoint.check_matches(
        settings, probe(settings.env_source), (), f"--logdir={options['logdir']!r}"
    )

    from seed_dist._src.learners.evaluation import episode_returns

    returns = episode_returns(checkpoint, options["episodes"], options["seed"])
    summary = {
        "mean_return": np.mean(returns),
        "std_return": np.std(returns),
        "episodes": len(returns),
    }
    print(json.dumps(summary))
