"""What an evaluation is to run, and on which environment. Loads no TensorFlow."""

import dataclasses
import logging
import numbers
from collections.abc import Mapping
from typing import Any

from seed_dist._src.errors import RunError
from seed_dist._src.runs.settings import Settings

MAX_STEPS = 27_000  # Atari's limit of half an hour.


@dataclasses.dataclass(frozen=True)
class Episodes:
    """The first starts from `reset(seed=seed)`, and the others follow on."""

    count: int
    seed: int = 0
    max_steps: int = MAX_STEPS
    stochastic: bool = False

    def __post_init__(self) -> None:
        rules = (
            ("episodes", self.count, 1),
            ("seed", self.seed, 0),
            ("max_steps", self.max_steps, 1),
        )
        for name, value, least in rules:
            if not isinstance(value, numbers.Integral):
                raise RunError(f"--{name} must be a whole number, but got {value!r}.")
            if value < least:
                raise RunError(f"--{name} must be at least {least}, but got {value}.")


def on_environment(saved: Settings, given: Mapping[str, Any], trusted: bool) -> Settings:
    """A run's settings with another environment, or with its own named again.

    Its `env_kwargs` and `env_wrappers` belong to its own. Wrappers are code, so they are kept only
    if the settings are `trusted`.

    Args:
        saved: The run's.
        given: `env_name` or `env_factory`, and any other flags of the environment; None if unset.
        trusted: Whether the settings come from this process, and not from a file.
    """
    names = {name: given.get(name) or None for name in ("env_name", "env_factory")}
    is_own = all((saved.flags[name] or None) == value for name, value in names.items())
    changes = names | {name: value for name, value in given.items() if value is not None}
    for name, kept in (("env_kwargs", is_own), ("env_wrappers", is_own and trusted)):
        if saved.flags[name] and not kept and name not in changes:
            logging.getLogger("seed_dist").warning(
                "The run had --%s=%r, which is left out unless you give it.",
                name,
                saved.flags[name],
            )
            changes[name] = None
    return saved.replaced(**changes)
