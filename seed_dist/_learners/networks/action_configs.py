"""The config of each part of an action: from flags and `--continuous_config`, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from seed_dist._learners import flag_values
from seed_dist._learners.errors import RunError
from seed_dist._src.for_learners import ActionSettings, specs, stored, tensors
from seed_dist.parametric_distribution import (
    ContinuousDistributionConfig,
    ParametricDistribution,
    continuous_action_config,
    get_parametric_distribution_for_action_space,
)

Configs = dict[specs.Path, ContinuousDistributionConfig]


def _text_of(path: specs.Path) -> str:
    """The same for a space and for what a checkpoint holds of it."""
    return "/".join(map(str, stored.key_from_json(stored.key_to_json(path))))


def as_flag(given: Any) -> Any:
    """`--continuous_config`, for a config or a mapping from paths to configs. Text stays."""
    if isinstance(given, ContinuousDistributionConfig):
        given = {(): given}
    if not isinstance(given, Mapping):
        return given
    try:
        return {
            _text_of(path) if isinstance(path, tuple) else path: (
                tensors.flags_of(x) if isinstance(x, ContinuousDistributionConfig) else x
            )
            for path, x in given.items()
        }
    except ValueError as error:
        raise RunError(f"A run stores its `continuous_config`. {error}") from None


def _config(flags: ActionSettings) -> ContinuousDistributionConfig:
    try:
        return continuous_action_config(**vars(flags))
    except (ValueError, TypeError) as error:
        raise RunError(str(error)) from None


def by_path(space: specs.Spec, flags: ActionSettings, parts: Mapping[str, Any] | None) -> Configs:
    """What the library's factory takes.

    Args:
        space: The actions.
        flags: For what `parts` leaves out.
        parts: The value of `--continuous_config`.
    """
    paths: dict[str, set[specs.Path]] = {}
    for path, _ in specs.leaves(space) if parts else ():
        for length in range(len(path) + 1):
            paths.setdefault(_text_of(path[:length]), set()).add(path[:length])
    configs: Configs = {(): _config(flags)}
    names = [x.name for x in dataclasses.fields(ActionSettings)]
    for text, entry in (parts or {}).items():
        if len(found := paths.get(text, set())) != 1:
            raise RunError(
                f"--continuous_config has {text!r}, which names {len(found) or 'no'} parts of the "
                f"action. Its parts are {list(paths)!s:.500}."
            )
        if not isinstance(entry, Mapping) or entry.keys() - names:
            raise RunError(
                f"--continuous_config must give {text!r} an object of action flags, but has "
                f"{entry!r}. They are {', '.join(names)}."
            )
        configs[next(iter(found))] = _config(flag_values.section(ActionSettings, entry))
    return configs


def distribution_for(space: Any, configs: Configs) -> ParametricDistribution:
    """The distribution over an action space. What the library refuses is a RunError."""
    try:
        return get_parametric_distribution_for_action_space(space, configs)
    except (ValueError, TypeError) as error:
        raise RunError(str(error)) from None
