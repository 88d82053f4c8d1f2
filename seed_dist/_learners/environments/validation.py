"""Checks of each field that an environment returns."""

import contextlib
import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_dist._learners.environments.observations import Observation, Tree
from seed_dist._learners.errors import BadEnvironment
from seed_dist._src.for_learners import specs, values

SUCCESS_KEY = "is_success"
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


def _five(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        given = f"{len(result)} values" if isinstance(result, tuple | list) else repr(result)
        raise BadEnvironment(
            "The environment's step must give (observation, reward, terminated, truncated, info), "
            f"but gave {given}. {_OLD_GYM}"
        )
    return result


def of_step(result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """The observation, the reward, `terminated`, `truncated` and the info."""
    observation, reward, terminated, truncated, info = _five(result)
    if not isinstance(reward, float):
        reward = _number(reward, "the reward")
    if not isinstance(terminated, _FLAGS):
        terminated = _flag(terminated, "terminated")
    if not isinstance(truncated, _FLAGS):
        truncated = _flag(truncated, "truncated")
    return observation, reward, terminated, truncated, _info(info)


def _numbers(value: Any, field: str, width: int) -> np.ndarray:
    """`[width]`, from an array of one number for each environment."""
    with contextlib.suppress(ValueError, TypeError):
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.shape in ((width,), (width, 1)):
            return array.reshape(width)
    given = f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else reprlib.repr(value)
    raise BadEnvironment(
        f"The vector environment's step gave {field} as {given}. It must be {width} numbers, one "
        "for each environment."
    )


def _flags(value: Any, field: str, width: int) -> np.ndarray:
    flags = _numbers(value, field, width)
    if flags.dtype.kind == "f" and np.isnan(flags).any():
        _flag(np.nan, field)
    return flags.astype(bool, copy=False)


def of_vector_step(
    result: Any, width: int
) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Mapping[str, Any]]:
    """As `of_step`, with arrays `[width]`, which may be the environment's own."""
    observation, reward, terminated, truncated, info = _five(result)
    flags = _flags(terminated, "terminated", width), _flags(truncated, "truncated", width)
    return observation, _numbers(reward, "the reward", width), *flags, _info(info)


def episode_figure(key: str, value: Any) -> float:
    """An entry of an episode's last info as a number; NaN if it is None.

    `is_success` is 1 or 0, as Stable-Baselines3 reads it; or NaN if it gives no verdict.
    """
    if key != SUCCESS_KEY:
        return np.nan if value is None else _number(value, f"info[{key!r}] as")
    verdict = np.asarray(value, object)
    if verdict.size != 1 or verdict.item() is None or verdict.item() != verdict.item():
        return np.nan
    return float(bool(verdict.item()))


def episode_figures(key: str, info: Mapping[str, Any], rows: np.ndarray) -> np.ndarray | float:
    """`episode_figure` for these rows of a vector's info, where `_key` says which rows have one."""
    if key not in info:
        return np.nan
    entries = np.asarray(info[key])
    if not entries.ndim:
        raise BadEnvironment(
            f"The vector environment's info[{key!r}] must have an entry for each environment, but "
            f"is {reprlib.repr(info[key])}."
        )
    if entries.ndim == 1 and entries.dtype.kind in "biuf":
        figures = entries[rows].astype(float)
        figures = np.abs(np.sign(figures)) if key == SUCCESS_KEY else figures
    else:
        figures = np.array([episode_figure(key, entry) for entry in entries[rows]])
    return np.where(info[f"_{key}"][rows], figures, np.nan) if f"_{key}" in info else figures


def check_choices(tree: Tree, observation: Observation) -> None:
    """Refuses a batch in which a discrete element, which goes in one-hot, is no choice."""
    for field, rows in zip(tree.fields, observation, strict=True):
        if isinstance(field.spec, specs.Floats):
            continue
        if (outside := values.outside(field.spec, rows, choices_only=True)).any():
            given = ", ".join(f"{x:g}" for x in rows[outside][0])
            raise BadEnvironment(
                f"The environment gave the observation {given} at path {field.path}, outside its "
                f"space, {field.spec}. Widen its observation_space, or give that a start."
            )
