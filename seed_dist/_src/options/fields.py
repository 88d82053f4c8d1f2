"""Dataclass fields that are also flags. Loads no TensorFlow."""

import dataclasses
import types
import typing
from typing import Any

from absl import flags

_PARSERS = {int: flags.IntegerParser, float: flags.FloatParser, bool: flags.BooleanParser}


def flag(default: Any, description: str, **rules: Any) -> Any:
    """A field of a settings class. Its name and its type are those of a flag.

    Args:
        default: Its value when it is not given.
        description: Its help: a sentence that stands alone.
        **rules: Any of `choices`; the bounds `low` (at least), `above` and `high` (at most);
            `limit`, the most that training will allocate for; `alias`, SEED RL's name for it;
            `unset`, a value that stands for None; `required`; and `repeats`, to collect every
            value that is given.
    """
    return dataclasses.field(default=default, metadata={"help": description, **rules})


def type_of(field: dataclasses.Field[Any]) -> Any:
    """The type of a field's values, other than None."""
    is_optional = isinstance(field.type, types.UnionType)
    return typing.get_args(field.type)[0] if is_optional else field.type


def absl_parser(kind: type, choices: tuple[str, ...] | None = None) -> flags.ArgumentParser[Any]:
    """For an int, a float, a bool or a str. It takes text, or a value of that type."""
    if choices:
        return flags.EnumParser(choices, case_sensitive=False)
    return _PARSERS.get(kind, flags.ArgumentParser)()
