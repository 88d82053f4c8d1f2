"""The plain values that the functions of an environment close over.

A run records a function by name, and every lambda has the same one. These values tell
`lambda: Toy(0)` from `lambda: Toy(100)`.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seed_dist._learners import credentials
from seed_dist._learners.settings.combined import EnvironmentSettings

_LONGEST_SHOWN = 40
_LARGEST_ARRAY = 2**12


def of(settings: EnvironmentSettings) -> dict[str, str]:
    """Each value as short text, by a name for it. Only functions given from Python have any."""
    wrappers = {f"wrapper {i}": x for i, x in enumerate(settings.env_wrappers, 1)}
    found = {}
    for owner, code in {"env": settings.env_factory, **wrappers}.items():
        if code and code.function:
            for label, value in _values(code.function):
                with contextlib.suppress(TypeError, ValueError, RecursionError):  # Not plain.
                    found[f"{owner}'s {label}"] = _summary(value, label)
    return found


def _summary(value: Any, label: str) -> str:
    """Text may be a secret under any name, so it gets a digest too short to recover it from."""
    data = json.loads(json.dumps(value, default=_as_list, sort_keys=True))
    text = json.dumps(credentials.hidden_in_data(data, credentials.is_credential(label)))
    if '"' in text or len(text) > _LONGEST_SHOWN:
        return f"#{hashlib.sha256(text.encode()).hexdigest()[:4]}"
    return text


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or value.size > _LARGEST_ARRAY:
        raise TypeError(type(value))
    return value.tolist()


def _values(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """Its arguments, variables and constants, with the attributes that it reads of them."""
    if isinstance(function, functools.partial):
        yield from ((f"argument {i}", x) for i, x in enumerate(function.args, 1))
        yield from function.keywords.items()
        yield from (x for x in _values(function.func) if x[0] not in function.keywords)
        return
    if inspect.isclass(function):
        return
    method = function if inspect.isroutine(function) else type(function).__call__
    plain = getattr(method, "__func__", method)
    if not inspect.isfunction(plain):
        return
    variables = {"self": getattr(function, "__self__", function), **_variables(plain)}
    names = plain.__code__.co_names
    for name, value in list(variables.items()):
        attributes = {} if inspect.isclass(value) else getattr(value, "__dict__", {})
        variables |= {f"{name}.{x}": attributes[x] for x in names if x in attributes}
    loads = (x for x in dis.get_instructions(plain) if x.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
    constants = [x.argval for x in loads if isinstance(x.argval, int | float | str)]
    variables |= {f"constant {i}": x for i, x in enumerate(constants, 1)}
    # In `Env(api_key=key)`, nothing short of parsing tells which text is the credential.
    words = [x for y in plain.__code__.co_consts for x in (y if isinstance(y, tuple) else [y])]
    has_credential = any(isinstance(x, str) and credentials.is_credential(x) for x in words)
    yield from (x for x in variables.items() if not (has_credential and isinstance(x[1], str)))


def _variables(function: Any) -> dict[str, Any]:
    code = function.__code__
    read = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # An empty cell.
            found[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return found | {x.name: x.default for x in parameters if x.default is not x.empty}
