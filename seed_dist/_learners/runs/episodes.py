"""What an evaluation is to run, and on which environment. Loads no TensorFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from seed_dist._learners.environments.env_spec import EnvSpec
from seed_dist._learners.environments.probe import Probe
from seed_dist._learners.environments.settings import EnvironmentSettings
from seed_dist._learners.errors import RunError
from seed_dist._learners.settings.combined import Settings
from seed_dist._src.for_learners import flag

MAX_STEPS = 27_000  # Atari's limit of half an hour.
_MOST_AT_ONCE = 32


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    """The first episode starts from `reset(seed=seed)`, and the others follow on."""

    episodes: int = flag(20, "How many episodes to run.", low=1)
    seed: int = flag(0, "The seed of the first episode.", low=0)
    max_steps: int = flag(MAX_STEPS, "Cut an episode at this many steps.", low=1)
    stochastic: bool = flag(False, "Sample actions, and not the greedy ones.")
    video: str | None = flag(None, "Film the first episode: a .gif, or with FFmpeg an .mp4.")

    @property
    def width(self) -> int:
        """How many environments `--vector_env` makes for it."""
        return min(self.episodes, _MOST_AT_ONCE)


def check_suits(trained_on: EnvSpec, probe: Probe) -> None:
    if difference := probe.spec.difference_from(trained_on):
        raise RunError(f"The policy belongs to another environment: {difference}.")


def on_environment(
    saved: Settings, given: Mapping[str, Any], untrusted: str | None
) -> EnvironmentSettings:
    """A run's environment, with the flags that are given in place of its own.

    No part of the run's environment is left out unasked. What cannot be carried over is refused.

    Args:
        saved: The run's.
        given: The flags of the environment that are given, each as its field's type.
        untrusted: None if the code that `saved` names may run. If not, what to tell the user.
    """
    changes = dict(given)
    names = {name: changes.pop(name, None) or None for name in ("env_name", "env_factory")}
    if any(names.values()):
        changes = ({"vector_env": False} if names["env_factory"] else {}) | changes | names
        is_another = any((saved.flags[name] or None) != value for name, value in names.items())
        for name, nothing in (("env_kwargs", "{}"), ("env_wrappers", "''")):
            if is_another and saved.flags[name] and name not in changes:
                raise RunError(
                    f"The run had --{name}={saved.recorded[name]!r}, for its own environment. Give "
                    f"that flag for this one too, or give {nothing} to go without."
                )
    inherited = {name: value for name, value in saved.flags.items() if name not in changes}
    module, names_a_module, _ = (inherited.get("env_name") or "").partition(":")
    functions = inherited.get("env_factory"), *inherited.get("env_wrappers", ())
    code = [repr(str(x)) for x in (names_a_module and module, *functions) if x]
    if code and untrusted:
        raise RunError(f"The checkpoint's environment would run {' and '.join(code)}. {untrusted}")
    return dataclasses.replace(saved.environment, **changes)
