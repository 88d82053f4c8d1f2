"""A flag's value: from text, a keyword or stored JSON to the type of its field, and back."""

import csv
import dataclasses
import io
import json
import math
import os
import re
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_dist._learners import credentials
from seed_dist._learners.errors import RunError
from seed_dist._learners.user_code import UserFunction
from seed_dist._src.for_learners import absl_parser, type_of

Field = dataclasses.Field[Any]


def section(cls: Any, given: Mapping[str, Any]) -> Any:
    """The dataclass `cls`, from the values that are given for its fields, and its defaults."""
    values = {x.name: checked(x, given.get(x.name)) for x in dataclasses.fields(cls)}
    return cls(**{name: value for name, value in values.items() if value is not None})


def checked(field: Field, given: Any) -> Any:
    """`converted`, and held to the field's bounds. None means that the flag is unset."""
    value, rules = converted(field, given), field.metadata
    if rules.get("required") and not value:
        raise RunError(f"Give --{field.name}: {rules['help']}")
    if value == rules.get("unset"):
        return None
    for x in value if isinstance(value, tuple) else [value]:
        for broken, wanted in _bounds(rules, x) if isinstance(x, int | float) else ():
            if broken:
                raise RunError(f"--{field.name} must be {wanted}, but got {as_stored(value)!r}.")
    return value


def _bounds(rules: Mapping[str, Any], x: float) -> list[tuple[bool, str]]:
    return [
        (isinstance(x, float) and not math.isfinite(x), "finite"),
        (x < rules.get("low", -math.inf), f"at least {rules.get('low')}"),
        (x <= rules.get("above", -math.inf), f"above {rules.get('above')}"),
        (x > rules.get("high", math.inf), f"at most {rules.get('high')}"),
    ]


def converted(field: Field, given: Any) -> Any:
    """The value as the field's type, or None for None. Raises RunError if it cannot be one."""
    kind, choices = type_of(field), field.metadata.get("choices")
    if given is None:
        return None
    if typing.get_origin(kind) is dict:
        return _json_object(field.name, given)
    is_list = typing.get_origin(kind) is tuple
    kind = typing.get_args(kind)[0] if is_list else kind
    try:
        if not is_list:
            return _scalar(field, kind, given)
        # 1,024 is no list of two numbers.
        if kind is int and isinstance(given, str) and re.search(r",0\d", given):
            raise ValueError
        values = (_scalar(field, kind, str(x) if kind is str else x) for x in _entries(given))
        return tuple(x for x in values if x is not None)
    except (ValueError, TypeError, AttributeError, OverflowError, csv.Error):
        wanted = "module:function" if kind is UserFunction else f"of type {kind.__name__}"
        wanted = f"one of {', '.join(choices)}" if choices else wanted
        wanted += ", with commas between" if is_list else ""
        raise RunError(f"--{field.name} must be {wanted}, but got {given!r}.") from None


def _scalar(field: Field, kind: type, given: Any) -> Any:
    if isinstance(given, np.generic | np.ndarray):
        given = given.item()
    if kind is UserFunction:
        if callable(given):
            return UserFunction.of(given, field.name)
        if isinstance(given, UserFunction):
            return given
        return UserFunction(given.strip(), field.name) if given.strip() else None
    if kind is str:
        given = os.fsdecode(given)  # It may be a path.
    is_exponent = isinstance(given, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,2}", given)
    if kind is int and (is_exponent or isinstance(given, float)) and float(given).is_integer():
        given = int(float(given))  # Frame counts are often written as 1e6.
    return absl_parser(kind, field.metadata.get("choices")).parse(given)


def _entries(given: Any) -> list[Any]:
    """Those of a list. In text, an entry that has a comma is in double quotes."""
    if isinstance(given, str):
        rows = csv.reader(io.StringIO(given, newline=""), skipinitialspace=True)
        return [entry for row in rows for entry in row]
    if isinstance(given, Mapping):
        return [f"{key}={value}" for key, value in given.items()]
    return list(given) if isinstance(given, list | tuple) else [given]


def _json_object(name: str, given: Any) -> dict[str, Any] | None:
    """None if it is empty. No error repeats the value, which may hold a credential."""
    try:
        text = json.dumps(dict(given)) if isinstance(given, Mapping) else given
    except (TypeError, ValueError) as error:
        raise RunError(f"{name} must be JSON: {error}. Give a function as `env`.") from None
    try:
        if isinstance(data := json.loads(text or "{}"), dict):
            return data or None
        cause = f"got a {type(data).__name__}"
    except (TypeError, ValueError, RecursionError) as error:
        cause = str(error)
    raise RunError(
        f"""--{name} must be a JSON object on one line, in single quotes, as '{{"g": 9.8}}' is: """
        f"{cause}."
    )


def as_stored(value: Any) -> Any:
    """As `run.flags` and checkpoints hold it: a number, a bool, text or None."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, tuple):
        return str(value) if isinstance(value, UserFunction) else value
    entries = list(map(str, value))
    if any(re.search(r'[,"\r\n]|^ |^$', entry) for entry in entries):
        entries = ['"' + entry.replace('"', '""') + '"' for entry in entries]
    return ",".join(entries)


def check_not_hidden(flags: Mapping[str, Any]) -> None:
    """Asks for a credential again, if a flag's value comes from what a run recorded."""
    for name, value in flags.items():
        if credentials.HIDDEN in (text := str(as_stored(value))):
            raise RunError(
                f"A run stores no credential. Give --{name} again, with its real value in place "
                f"of {credentials.HIDDEN}: {text}"
            )
