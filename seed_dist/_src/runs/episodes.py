"""What an evaluation is to run, and on which environment. Loads no TensorFlow."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from seed_dist._src import user_code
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


def on_environment(saved: Settings, given: Mapping[str, Any], untrusted: str | None) -> Settings:
    """A run's settings, with the flags of its environment that are given in place of its own.

    No part of the run's environment is left out unasked. What cannot be carried over is refused.

    Args:
        saved: The run's.
        given: Flags of the environment; None for one that is not given.
        untrusted: None if the code that `saved` names may run. If not, what to tell the user.
    """
    changes = {name: value for name, value in given.items() if value is not None}
    names = {name: changes.pop(name, None) or None for name in ("env_name", "env_factory")}
    if any(names.values()):
        changes |= names
        is_another = any((saved.flags[name] or None) != value for name, value in names.items())
        for name, nothing in (("env_kwargs", "{}"), ("env_wrappers", "''")):
            if is_another and saved.flags[name] and name not in changes:
                raise RunError(
                    f"The run had --{name}={saved.recorded[name]!r}, for its own environment. Give "
                    f"that flag for this one too, or give {nothing} to go without."
                )
    inherited = {name: value for name, value in saved.flags.items() if name not in changes}
    module, names_a_module, _ = (inherited.get("env_name") or "").partition(":")
    code = [module] if names_a_module else []
    code += filter(None, [inherited.get("env_factory")])
    code += user_code.names_in(inherited.get("env_wrappers") or "")
    if code and untrusted:
        raise RunError(
            f"The checkpoint's environment would run {' and '.join(map(repr, code))}. {untrusted}"
        )
    return saved.replaced(**changes)
