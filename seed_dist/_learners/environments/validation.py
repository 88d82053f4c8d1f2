"""Checks of each field that an environment returns."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_dist._learners.errors import BadEnvironment
from seed_dist._src.for_learners import specs, values

_OLD_GYM = "For an environment written for old gym, pass --env_api=gym."
_FLAGS = bool, np.bool_


def _info(info: Any) -> Mapping[str, Any]:
    return info if type(info) is dict or isinstance(info, Mapping) else {}


def _number(value: Any, field: str) -> Any:
    """A Python number, from one of any type or an array of one element."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "US":
            return float(array.item())
    except (ValueError, TypeError):
        pass
    raise BadEnvironment(
        f"The environment's step gave {field} {reprlib.repr(value)}. It must be one number: "
        "convert it in a wrapper."
    )


def _flag(value: Any, field: str) -> bool:
    number = 0.0 if value is None else _number(value, f"{field} as")
    if math.isnan(number):
        raise BadEnvironment(
            f"The environment's step gave {field} as NaN. It must be true or false."
        )
    return bool(number)


def of_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """The observation and the info, which is empty if it was no mapping."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise BadEnvironment(
            "The environment's reset must give (observation, info), but gave "
            f"{reprlib.repr(result)}. {_OLD_GYM}"
        )
    return result[0], _info(result[1])


def of_step(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """The observation, the reward, `terminated`, `truncated` and the info."""
    if not (isinstance(result, tuple | list) and len(result) == 5):
        given = f"{len(result)} values" if isinstance(result, tuple | list) else repr(result)
        raise BadEnvironment(
            "The environment's step must give (observation, reward, terminated, truncated, info), "
            f"but gave {given}. {_OLD_GYM}"
        )
    observation, reward, terminated, truncated, info = result
    if not isinstance(reward, float):
        reward = _number(reward, "the reward")
    if not isinstance(terminated, _FLAGS):
        terminated = _flag(terminated, "terminated")
    if not isinstance(truncated, _FLAGS):
        truncated = _flag(truncated, "truncated")
    return observation, reward, terminated, truncated, _info(info)


def success(info: Mapping[str, Any]) -> float:
    """1 or 0 by `is_success`, as Stable-Baselines3 reads it; NaN if that gives no verdict."""
    verdict = np.asarray(info.get("is_success", ()), object)
    if verdict.size != 1 or verdict.item() is None or verdict.item() != verdict.item():
        return np.nan
    return float(bool(verdict.item()))


def check_choices(spec: specs.Spec, observations: np.ndarray, path: specs.Path = ()) -> None:
    """Refuses `[rows, spec.size]` if a discrete element, which goes in one-hot, is no choice."""
    outside = values.outside(spec, observations, choices_only=True)
    if not outside.any():
        return
    if isinstance(spec, specs.Tuple | specs.Dict):
        for key, part, place in specs.slots(spec):
            check_choices(part, observations[:, place], (*path, key))
    given = ", ".join(f"{x:g}" for x in observations[outside][0])
    raise BadEnvironment(
        f"The environment gave the observation {given} at path {path}, outside its space, {spec}. "
        "Widen its observation_space, or give that a start."
    )
