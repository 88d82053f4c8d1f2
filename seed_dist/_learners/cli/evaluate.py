"""Run a trained policy, and print its returns as JSON."""

import dataclasses
import json
import shlex
from typing import Any

from seed_dist._learners import credentials, files, flag_values
from seed_dist._learners.api import evaluating
from seed_dist._learners.cli.common_flags import PolicyFlags
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.runs import store
from seed_dist._learners.runs.episodes import EvaluationSettings, on_environment
from seed_dist._src.for_learners import flag


@dataclasses.dataclass(frozen=True)
class _PolicyFlags(PolicyFlags):
    trust_code: bool = flag(False, "Run the environment's code that the checkpoint names.")


_OVERRIDES = [x for x in dataclasses.fields(EnvironmentSettings) if "env" in x.name.split("_")]
FLAGS = {
    "Run": dataclasses.fields(_PolicyFlags),
    "Evaluation": dataclasses.fields(EvaluationSettings),
    "Environment; any that is not given is the checkpoint's": _OVERRIDES,
}


def _cure(given: dict[str, Any]) -> str:
    """What to do about code that only the checkpoint names."""
    texts = {name: "" if x is None else str(flag_values.as_stored(x)) for name, x in given.items()}
    words = [f"--{name}={credentials.hidden_in_text(text)}" for name, text in texts.items()]
    command = shlex.join(["seed-dist", "evaluate", *words, "--trust_code"])
    return (
        "Name the environment yourself, by --env_factory or --env_name, with any --env_wrappers. "
        f"Or, if you trust the checkpoint, run: {command}"
    )


def run(given: dict[str, Any]) -> None:
    settings = flag_values.section(EvaluationSettings, given)
    flags = flag_values.section(_PolicyFlags, given)
    checkpoint = store.require(files.local_path(flags.logdir, "logdir"), "logdir", flags.checkpoint)
    changes = {x.name: given[x.name] for x in _OVERRIDES if x.name in given}
    untrusted = None if flags.trust_code else _cure(given)
    environment = on_environment(checkpoint.settings, changes, untrusted)

    def load() -> Any:
        from seed_dist._learners.runs import restoring

        return restoring.load(checkpoint, flags.network_factory)

    print(json.dumps(evaluating.evaluate(load, checkpoint.spec, environment, settings)))
