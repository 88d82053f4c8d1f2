"""A user's functions, as flags name them: 'module:function'."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from seed_dist._src.errors import RunError


class Named(str):
    """The name that a run records for a function given from Python, with the function itself."""

    function: Callable[..., Any]


class Several(str):
    """Names with commas between, of which some may be `Named`."""

    each: tuple[str, ...]


def named(function: Callable[..., Any]) -> Named:
    """A `functools.partial` or another object goes by the name of its class."""
    owner = function if hasattr(function, "__qualname__") else type(function)
    name = Named(f"{owner.__module__}:{owner.__qualname__}")
    name.function = function
    return name


def several(each: Iterable[str | Callable[..., Any]]) -> Several:
    names = tuple(named(x) if callable(x) else x for x in each)
    text = Several(",".join(map(str, names)))
    text.each = names
    return text


def names_in(text: str) -> tuple[str, ...]:
    """Those of a flag that takes several."""
    if isinstance(text, Several):
        return text.each
    return tuple(filter(None, map(str.strip, text.split(","))))


def search_in(directory: str) -> None:
    """Lets modules be found there too."""
    if directory not in sys.path:
        sys.path.append(directory)


def load(name: str, flag: str) -> Any:
    """What the value of `--flag` names."""
    if isinstance(name, Named):
        return name.function
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise RunError(f"--{flag} must be module:function, but got {name!r}.")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise RunError(f"Cannot load --{flag}={name!r}: {error}") from None


def call(name: str, flag: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls what `--flag` names. Only an error from inside it comes out as itself."""
    function = load(name, flag)
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise RunError(f"Cannot call --{flag}={name!r}: {error}.") from None
    except ValueError:  # A compiled function may have no signature.
        pass
    return function(*arguments, **keywords)
