"""Dataclass fields that the command line turns into flags. Loads no TensorFlow."""

import csv
import dataclasses
import math
import typing
from typing import Any

from seed_dist._src.errors import RunError


def flag(default: Any, description: str, **rules: Any) -> Any:
    """A field of a settings class, and a flag of the same name.

    Args:
        default: Its value when it is not given.
        description: Its help: a sentence that stands alone.
        **rules: Any of `choices`, `low` (at least), `above` and `high` (at most); `limit`, the
            most that training will allocate for; `alias`, SEED RL's name for it; and `unset`, a
            value that stands for None.
    """
    return dataclasses.field(default=default, metadata={"help": description, **rules})


def comma_separated(text: str | None) -> tuple[str, ...]:
    """The entries of a flag's list. One that has a comma is in double quotes."""
    rows = csv.reader((text or "").splitlines(), skipinitialspace=True)
    return tuple(entry for row in rows for entry in row)


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """The type of a field's values, other than None."""
    if typing.get_origin(field.type) is tuple:
        return tuple
    return (*typing.get_args(field.type), field.type)[0]


def check_value(field: dataclasses.Field[Any], value: Any) -> None:
    """Raises RunError if a value breaks the type or the rules of its field."""
    kind, choices = kind_of(field), field.metadata.get("choices")
    if not isinstance(value, {float: int | float, tuple: tuple | str}.get(kind, kind)):
        raise RunError(f"--{field.name} must be of type {kind.__name__}, but got {value!r}.")
    if choices and value not in choices:
        raise RunError(f"--{field.name} must be one of {', '.join(choices)}, but got {value!r}.")
    if not isinstance(value, int | float):
        return
    rules = field.metadata
    for broken, wanted in (
        (isinstance(value, float) and not math.isfinite(value), "finite"),
        (value < rules.get("low", -math.inf), f"at least {rules.get('low')}"),
        (value <= rules.get("above", -math.inf), f"above {rules.get('above')}"),
        (value > rules.get("high", math.inf), f"at most {rules.get('high')}"),
    ):
        if broken:
            raise RunError(f"--{field.name} must be {wanted}, but got {value!r}.")
