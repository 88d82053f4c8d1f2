"""Flags given as Python keywords. The command line's parser reads them, so they mean the same."""

import csv
import io
import json
import os
from collections.abc import Mapping
from typing import Any

from seed_dist._src import user_code
from seed_dist._src.arguments import flag_files
from seed_dist._src.arguments.command_flags import CommandFlags
from seed_dist._src.errors import RunError
from seed_dist._src.runs.settings import Settings


def as_text(name: str, value: Any) -> str | None:
    """A keyword's value as a flag's. The text of a function still holds that function."""
    if value is None or isinstance(value, str):
        return value
    if name == "env_wrappers":
        return user_code.several(value if isinstance(value, list | tuple) else [value])
    if name.endswith("_factory") and callable(value):
        return user_code.named(value)
    if name == "picture_axes" and isinstance(value, Mapping):
        value = [f"{key}={axes}" for key, axes in value.items()]
    if isinstance(value, Mapping):
        try:
            return json.dumps(dict(value))
        except (TypeError, ValueError) as error:
            raise RunError(f"{name} must be JSON: {error}. Give a function as `env`.") from None
    if isinstance(value, list | tuple):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        return line.getvalue()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def environment_flags(env: Any) -> dict[str, str | None]:
    """`env_name` and `env_factory`, for an id or a function."""
    if isinstance(env, str):
        return {"env_name": env, "env_factory": None}
    if callable(env):
        return {"env_name": None, "env_factory": user_code.named(env)}
    raise RunError(
        f"`env` must be an id, or a function that makes a new environment, but got {env!r}. "
        "Each of --num_envs needs its own, as `lambda: gymnasium.make(...)` gives."
    )


def settings_of(keywords: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Any `flagfile`, a path or a list of them, is read first. `overrides` are not parsed."""
    paths = keywords.get("flagfile") or []
    texts = {name: as_text(name, x) for name, x in keywords.items() if name != "flagfile"}
    given = CommandFlags()
    given.add_settings()
    words = [
        f"--flagfile={path}" for path in (paths if isinstance(paths, list | tuple) else [paths])
    ]
    known = given.flag_values
    words += [f"--{k}={x}" for k, x in texts.items() if x is not None or k not in known]
    flag_files.parse(words, given.flag_values)
    functions = {
        k: x for k, x in texts.items() if isinstance(x, user_code.Named | user_code.Several)
    }
    return Settings.from_flags({**given.values(), **functions, **overrides})
